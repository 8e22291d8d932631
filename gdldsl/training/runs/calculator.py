"""A trained potential as an ASE calculator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.outputs import Properties, all_outputs
from ase.stress import full_3x3_to_voigt_6_stress
from torch import Tensor, nn

from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.data.arrays import Array
from gdldsl.data.compositions import compositions
from gdldsl.data.coverage import undetermined, unseen
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import input_fields
from gdldsl.data.formats.atoms.frames import frame_of, periodic_cell, volume
from gdldsl.data.formats.atoms.xyz import dataset_of
from gdldsl.data.formats.atoms.xyz_fields import folded
from gdldsl.data.vocabularies import decoded, with_lexicons
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error
from gdldsl.kernels.geometry.skin import NeighbourLists
from gdldsl.training.devices import WITHOUT_FLOAT64, check_device, choose_device
from gdldsl.training.preflight.logarithms import checking_logarithms
from gdldsl.training.runs.atom_energies import AtomEnergies
from gdldsl.training.runs.potential import find_potential
from gdldsl.training.runs.run import StoredRun
from gdldsl.training.scaling.offsets import keep_float64

ENERGIES = ("energy", "free_energy", "energies", "energy_spread")  # these rest on the offsets
SPREADS = ("energy", "forces")
SHAPES = {"energy": (), "forces": (-1, 3), "stress": (3, 3)}


class RunCalculator(Calculator):
    """Gives the energy, and the forces and stress that the spec derives from it.

    They are the mean over the run's models, and a spread is their standard deviation. `model` is
    the first. The atoms and the other models follow it to another dtype or device.
    """

    def __init__(self, run: Path, dtype: object, device: object, skin: object) -> None:
        super().__init__()
        numbers, chosen = _dtype_of(dtype), choose_device(str(device), "device")
        self._run, self._span = StoredRun.open(run), Span(str(run))
        try:
            self._potential = find_potential(self._run.blueprint)
        except Refusal as refusal:
            raise refusal.at(self._span) from None
        self._blueprint = self._run.blueprint.model_copy(update={"data": self._potential.sources})
        fields = self._run.record.worded(input_fields(self._blueprint))
        self._fields = [replace(field, is_precise=True) for field in fields]
        self._inputs: Dataset | None = None  # those of `results`
        self._covered: list[bytes] | None = None  # the last kinds whose energy was determined
        self.model = self._run.model
        for model in self._run.models:
            keep_float64(model.to(numbers).requires_grad_(False))
        check_device(chosen, self.model, self._blueprint)
        self.model.to(chosen)
        self._neighbours = NeighbourLists(_checked_skin(skin, self._blueprint))
        self._atom_energies: AtomEnergies | None = None
        self._lacking = self._refusals()
        offered = *self._potential.properties, *ENERGIES, "forces_spread", "hessian"
        self.implemented_properties = [n for n in dict.fromkeys(offered) if n not in self._lacking]

    def _refusals(self) -> dict[str, str]:
        """Why this run cannot give a property, for each such one."""
        reasons = {}
        try:
            energy, _ = self._potential.properties["energy"]
            self._atom_energies = AtomEnergies(self._blueprint, energy)
        except Refusal as refusal:
            reasons["energies"] = f"{refusal.message}; {refusal.remedy}"
        if len(self._run.models) == 1:
            reason = "a spread needs several models; train with `ensemble = 4`, or with `--folds`"
            reasons |= dict.fromkeys(["energy_spread", "forces_spread"], reason)
        if "forces" not in self._potential.properties:
            reason = "the spec has no forces; train one with `-gradient(energy, positions)`"
            reasons |= dict.fromkeys(["forces", "forces_spread", "hessian"], reason)
        return reasons

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        if name in self._lacking:
            raise PropertyNotImplementedError(self._lacking[name])
        return super().get_property(name, atoms, allow_calculation)

    def get_hessian(self, atoms: Atoms | None = None) -> Array:
        """The energy's second derivatives by the flattened positions: [3 N, 3 N]."""
        return self.get_property("hessian", atoms)

    def export_properties(self) -> Properties:
        """ASE's table raises for a result that it does not know."""
        return Properties({key: x for key, x in self.results.items() if key in all_outputs})

    def check_state(self, atoms: Atoms, tol: float | None = None) -> list[str]:
        """ASE compares only what it knows, and a spec may read any property.

        Without a `tol` it compares exactly, which is quicker.
        """
        changes: list[str] = super().check_state(atoms, tol)
        if changes or self._inputs is None or not self._reads_more(atoms, self._inputs):
            return changes
        try:
            now, before = self._read(atoms.copy()), self._inputs
        except GdlError:  # `calculate` will raise it
            return list(all_changes)
        return [n for n in now.arrays if not np.array_equal(now.dense(n), before.dense(n))]

    def _reads_more(self, atoms: Atoms, before: Dataset) -> bool:
        """Whether an input comes, or came, from other than the elements, positions and cell."""
        assert self.atoms is not None
        read = {folded(name) for names in before.record.sources.values() for name in names}
        names = {str(name) for each in (atoms, self.atoms) for name in (*each.info, *each.arrays)}
        return not read.isdisjoint(map(folded, names - {"positions"}))

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        if system_changes:
            self.results = {}
        has_volume = self.atoms.cell.rank == 3
        if "stress" in properties and not has_volume:
            raise PropertyNotImplementedError("a stress needs a cell with three lattice vectors")
        self._inputs = self._read(self.atoms)
        has_energy = self._check_coverage(self._inputs, properties)
        members = self._predicted(self._inputs, properties)
        found = {key: np.mean([own[key] for own in members], 0) for key in members[0]}
        for key in (key for key in SPREADS if f"{key}_spread" in self.implemented_properties):
            found[f"{key}_spread"] = np.std([own[key] for own in members], 0)
        found["free_energy"] = found["energy"]
        if (stress := found.pop("stress", None)) is not None and has_volume:
            # ASE's volume includes any vacuum along open axes.
            share = volume(periodic_cell(self.atoms)) / self.atoms.get_volume()
            found["stress"] = full_3x3_to_voigt_6_stress(stress * share)
        for key in (key for key in found if has_energy or key not in ENERGIES):
            self.results[key] = found[key] if found[key].ndim else found[key].item()

    def _read(self, atoms: Atoms) -> Dataset:
        """`atoms` must come without their calculator, which may be this one."""
        path, fields = self._span.path, with_lexicons(self._fields)
        try:
            inputs = dataset_of([frame_of(atoms, path)], path, self._blueprint, fields)
        except Refusal as refusal:
            raise refusal.at(self._span) from None
        return decoded(inputs, fields, self._run.record.classes)

    def _check_coverage(self, inputs: Dataset, properties: Sequence[str]) -> bool:
        """Whether the energy is determined. Raises GdlError if one of `properties` is not."""
        arrays = *inputs.parents.values(), *map(inputs.dense, inputs.arrays)
        kinds = [(np.isnan(x) if x.dtype.kind == "f" else x).tobytes() for x in arrays]
        if kinds == self._covered:
            return True
        arguments = self._blueprint, self._run.coverages, compositions(inputs)
        if gap := unseen(*arguments):
            raise gap.refusal().at(self._span)
        gap = undetermined(*arguments).get(self._potential.properties["energy"][0])
        if gap and not set(ENERGIES).isdisjoint(properties):
            raise gap.refusal().at(self._span)
        self._covered = None if gap else kinds
        return gap is None

    def _predicted(self, inputs: Dataset, properties: Sequence[str]) -> list[dict[str, Array]]:
        """Each model's results."""
        device = next(self.model.parameters()).device
        arrays = {batch_argument(name): owners for name, owners in inputs.parents.items()}
        arrays |= {field.name: inputs.dense(field.name) for field in self._fields}
        # The model rounds numbers itself, once it has subtracted the points.
        numbers = torch.float32 if device.type in WITHOUT_FLOAT64 else torch.float64
        arguments = {
            name: torch.tensor(array, dtype=numbers if array.dtype.kind == "f" else torch.int64)
            for name, array in arrays.items()
        }
        arguments = {name: tensor.to(device) for name, tensor in arguments.items()}
        members = []
        for fold, model in enumerate(self._run.aligned()):
            for name, coded in inputs.coded.items():
                positions = coded.positions(self._run.coverages[fold].vocabularies[name])
                arguments[name] = torch.tensor(positions, dtype=torch.int64, device=device)
            with (
                checking_logarithms([model], self._blueprint, inputs.path),
                self._neighbours.in_use(),
                torch.set_grad_enabled("hessian" in properties),
            ):
                found = self._of_model(model, arguments, properties)
            members.append({key: x.detach().cpu().double().numpy() for key, x in found.items()})
        return members

    def _of_model(
        self, model: nn.Module, arguments: dict[str, Tensor], properties: Sequence[str]
    ) -> dict[str, Tensor]:
        """Those results that cost more are given only if they are among the `properties`."""
        positions = arguments[self._potential.positions].requires_grad_("hessian" in properties)
        found = {}
        if "energies" in properties and self._atom_energies:
            result, found["energies"] = self._atom_energies(model, **arguments, num_samples=1)
        else:
            result = model(**arguments, num_samples=1)
        names = [output.name for output in self._blueprint.outputs]
        outputs = dict(zip(names, [result] if len(names) == 1 else result, strict=True))
        for key, (name, factor) in self._potential.properties.items():
            found[key] = factor * outputs[name].reshape(SHAPES[key])
        if "hessian" in properties and "forces" in found:
            found["hessian"] = -_jacobian(found["forces"], positions)
        return found


def _jacobian(y: Tensor, x: Tensor) -> Tensor:
    """dy/dx of flattened tensors, by one pass back for each row: [y.numel(), x.numel()]."""
    rows = x.new_empty(y.numel(), x.numel())
    for row, entry in zip(rows, y.flatten(), strict=True):
        (slope,) = torch.autograd.grad(entry, x, retain_graph=True, materialize_grads=True)
        row.copy_(slope.flatten())
    return rows


def _dtype_of(given: object) -> torch.dtype:
    name = str(getattr(given, "__name__", given)).removeprefix("torch.")
    if name not in ("float32", "float64"):
        message = f"a calculator cannot compute in `{name}`"
        raise error(Code.ARGUMENT, message, Span("dtype"), 'give "float32" or "float64"')
    return getattr(torch, name)


def _checked_skin(skin: object, blueprint: Blueprint) -> float:
    if not (isinstance(skin, Real) and 0 <= float(skin) < math.inf):
        remedy = "give a length, such as 0.5, or 0 to search at each step"
        raise error(Code.ARGUMENT, f"`skin` is {skin!r}", Span("skin"), remedy)
    if skin and not any(isinstance(search, Radius) for search in blueprint.searches):
        message = "a skin lies beyond a `radius`, and this spec has none"
        raise error(Code.ARGUMENT, message, Span("skin"), "leave `skin` out")
    return float(skin)

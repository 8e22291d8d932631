"""A trained potential as an ASE calculator."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.stress import full_3x3_to_voigt_6_stress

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
from gdldsl.diagnostics import GdlError, Refusal, Span
from gdldsl.training.devices import WITHOUT_FLOAT64
from gdldsl.training.preflight.logarithms import checking_logarithms
from gdldsl.training.runs.potential import find_potential
from gdldsl.training.runs.run import StoredRun
from gdldsl.training.scaling.offsets import keep_float64

ENERGIES = ("energy", "free_energy")


class RunCalculator(Calculator):
    """Gives the energy, and the forces and stress that the spec derives from it.

    They are the mean over the run's folds. `model` is the first fold's, and starts on the CPU in
    float64. The atoms and the other folds follow it to another dtype or device.
    """

    def __init__(self, run: Path) -> None:
        super().__init__()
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
            keep_float64(model.double().requires_grad_(False))
        self.implemented_properties = ["free_energy", *self._potential.properties]

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """ASE compares only what it knows, and a spec may read any property."""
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
        self.results = {}
        has_volume = self.atoms.cell.rank == 3
        if "stress" in properties and not has_volume:
            raise PropertyNotImplementedError("a stress needs a cell with three lattice vectors")
        self._inputs = self._read(self.atoms)
        has_energy = self._check_coverage(self._inputs, properties)
        found = self._predicted(self._inputs)
        if has_energy:
            self.results = dict.fromkeys(ENERGIES, found["energy"].item())
        if "forces" in found:
            self.results["forces"] = found["forces"].reshape(-1, 3)
        if "stress" in found and has_volume:
            # ASE's volume includes any vacuum along open axes.
            share = volume(periodic_cell(self.atoms)) / self.atoms.get_volume()
            self.results["stress"] = full_3x3_to_voigt_6_stress(found["stress"][0] * share)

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

    @torch.no_grad()
    def _predicted(self, inputs: Dataset) -> dict[str, Array]:
        """Each of ASE's properties."""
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
        names, folds = [output.name for output in self._blueprint.outputs], []
        for fold, model in enumerate(self._run.aligned()):
            for name, coded in inputs.coded.items():
                positions = coded.positions(self._run.coverages[fold].vocabularies[name])
                arguments[name] = torch.tensor(positions, dtype=torch.int64, device=device)
            with checking_logarithms([model], self._blueprint, inputs.path):
                result = model(**arguments, num_samples=1)
            folds.append(dict(zip(names, [result] if len(names) == 1 else result, strict=True)))
        return {
            key: factor * np.mean([fold[name].cpu().double().numpy() for fold in folds], 0)
            for key, (name, factor) in self._potential.properties.items()
        }

"""A trained potential as an ASE calculator."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.stress import full_3x3_to_voigt_6_stress

from gdldsl.blueprint.names import batch_argument
from gdldsl.data.frames import frame_of, periodic_cell, volume
from gdldsl.data.xyz import check_cells
from gdldsl.data.xyz_fields import canonical, frame_field
from gdldsl.diagnostics import Refusal, Span
from gdldsl.training.offsets import keep_float64
from gdldsl.training.potential import find_potential
from gdldsl.training.run import open_run


class RunCalculator(Calculator):
    """Gives the energy, and the forces and stress that the spec derives from it.

    `model` starts on the CPU in float64. The atoms follow it to another dtype or device.
    """

    def __init__(self, run: Path) -> None:
        super().__init__()
        self._run = str(run)
        self._blueprint, self.model = open_run(run)
        try:
            self._potential = find_potential(self._blueprint)
        except Refusal as refusal:
            raise refusal.at(Span(self._run)) from None
        keep_float64(self.model.double().requires_grad_(False))
        self.implemented_properties = ["free_energy", *self._potential.properties]

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """ASE compares only what it knows, and a spec may read any property."""
        changes: list[str] = super().check_state(atoms, tol)
        if not changes and self.atoms is not None:
            now, before = ({**each.info, **each.arrays} for each in (atoms, self.atoms))
            names = {n for _, names in self._potential.inputs for n in names}
            read = {canonical(name, now) for name in names}
            changes = [n for n in read if not np.array_equal(now.get(n, ()), before.get(n, ()))]
        return changes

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
        with torch.no_grad():
            result = self.model(**self._arguments(self.atoms), num_samples=1)
        names = [output.name for output in self._blueprint.outputs]
        outputs = dict(zip(names, [result] if len(names) == 1 else result, strict=True))
        found = {
            key: factor * outputs[name].cpu().double().numpy()
            for key, (name, factor) in self._potential.properties.items()
        }
        self.results = dict.fromkeys(["energy", "free_energy"], found["energy"].item())
        if "forces" in found:
            self.results["forces"] = found["forces"].reshape(-1, 3)
        if "stress" in found and has_volume:
            # ASE's volume includes any vacuum along open axes.
            share = volume(periodic_cell(self.atoms)) / self.atoms.get_volume()
            self.results["stress"] = full_3x3_to_voigt_6_stress(found["stress"][0] * share)

    def _arguments(self, atoms: Atoms) -> dict[str, torch.Tensor]:
        frame, like = frame_of(atoms, self._run), next(self.model.parameters())
        inputs = [
            (field, [canonical(name, frame.offered(field.rows)) for name in names])
            for field, names in self._potential.inputs
        ]
        check_cells([frame], self._blueprint, {name for _, names in inputs for name in names})
        arguments = {
            batch_argument(name): like.new_zeros(len(atoms), dtype=torch.int64)
            for name in self._blueprint.sets
        }
        for field, names in inputs:
            values = torch.from_numpy(frame_field(frame, field, names))
            arguments[field.name] = values.to(
                like.device, torch.int64 if field.classes else like.dtype
            )
        return arguments

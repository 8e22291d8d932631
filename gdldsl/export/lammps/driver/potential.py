"""The exported models, as a function of all the atoms and their cell."""

import importlib.util
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .description import DESCRIPTION, MODULE, SHARES, WEIGHTS, Array, Description, SetUpError


class Results(NamedTuple):
    """The mean over a committee, in eV and angstroms."""

    energy: float
    forces: Array  # [N, 3]
    virial: Array  # [3, 3]: minus the energy's derivative by a strain
    energies: Array  # [N]; NaN if the energy is no sum over the atoms
    energy_spread: float
    force_spread: float  # the largest of any atom


class Potential:
    def __init__(self, folder: Path, dtype: str = "float64", device: str = "cpu") -> None:
        if dtype not in ("float32", "float64"):
            raise SetUpError(f"`gdlc_dtype` is `{dtype}`; give float32 or float64")
        self.description: Description = json.loads((folder / DESCRIPTION).read_bytes())
        self._device, self._models = torch.device(device), []
        self._with_shares = _imported(folder / SHARES).with_shares
        build = getattr(_imported(folder / MODULE), self.description["model"])
        for weights in torch.load(folder / WEIGHTS, weights_only=True):
            model = build().double().eval().requires_grad_(False)
            model.load_state_dict(weights)
            for module in model.modules():
                if hasattr(module, "keeps_float64"):  # it adds the offsets, which are large
                    module.keeps_float64 = True
            self._models.append(model.to(self._device, getattr(torch, dtype)))
        self._tables = [
            {name: self._tensor(np.array(values)) for name, values in member["inputs"].items()}
            for member in self.description["members"]
        ]

    def __call__(self, elements: Array, positions: Array, cell: Array) -> Results:
        """`elements` [N] are places in the description's; `cell` [3, 3] has zeros on open axes."""
        if cell.any() and not self.description["cells"]:
            raise SetUpError(
                "the box is periodic, but the potential reads no cell, so it would miss the "
                "neighbours across the boundary; for a molecule, set `boundary m m m`, or else "
                "train a spec with `radius(..., cell=cell)`"
            )
        rows, points, vectors = map(self._tensor, (elements, positions, cell[None]))
        members = [
            self._of_model(model, {name: x[rows] for name, x in tables.items()}, points, vectors)
            for model, tables in zip(self._models, self._tables, strict=True)
        ]
        energy, forces, virial, energies = map(np.array, zip(*members, strict=True))
        if not all(np.isfinite(x).all() for x in (energy, forces, virial)):
            raise SetUpError(
                "the energy or a force is not finite; look for atoms that overlap, or take a "
                "shorter timestep"
            )
        spreads = float(energy.std()), float(np.sqrt(forces.var(0).sum(1).max(initial=0)))
        means = forces.mean(0), virial.mean(0), energies.mean(0)
        return Results(float(energy.mean()), *means, *spreads)

    def _tensor(self, array: Array) -> Tensor:
        """Numbers stay float64: the model rounds them itself, once it has subtracted the points."""
        return torch.tensor(array, device=self._device)

    def _of_model(
        self, model: Any, inputs: dict[str, Tensor], points: Tensor, cell: Tensor
    ) -> list[Array]:
        """The energy, forces, virial and atoms' energies."""
        about = self.description
        lacks_stress = "stress" not in about["properties"] and bool(cell.any())
        cell.requires_grad_(lacks_stress)
        arguments = {about["positions"]: points, **dict.fromkeys(about["cells"], cell), **inputs}
        with torch.set_grad_enabled(lacks_stress):
            if about["pools"] is None:
                result = model(**arguments, num_samples=1)
                energies = points.new_full(points.shape[:1], torch.nan)
            else:
                result, energies = self._with_shares(
                    model, about["pools"], about["offsets"], **arguments, num_samples=1
                )
            outputs = dict(zip(about["outputs"], result, strict=True))
            found = {
                key: c * outputs[name].double() for key, (name, c) in about["properties"].items()
            }
            energy, forces = found["energy"].sum(), found["forces"].reshape(-1, 3)
        vectors = cell.detach()[0]
        if "stress" in found:
            # The model counts an open axis as one unit long.
            volume = (vectors @ vectors.T + torch.diag(~vectors.any(1))).det().sqrt()
            virial = -volume * found["stress"].reshape(3, 3)
        else:
            virial = (points - points.mean(0)).T @ forces
            if lacks_stress:
                (slope,) = torch.autograd.grad(energy, cell, materialize_grads=True)
                virial = virial - vectors.T @ slope[0]
        return [x.detach().cpu().numpy() for x in (energy, forces, virial, energies)]


def _imported(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"gdlc_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

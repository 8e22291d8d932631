"""A filter as a function of the eigenvalue, for studies and pictures. No module holds this."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def is_filter(module: nn.Module) -> bool:
    return all(hasattr(module, name) for name in ("maps", "mapped", "prior"))


def _functions(spectral: Any, eigenvalues: Tensor) -> Tensor:
    """Each f_k: [n] -> [n, K]."""
    if hasattr(spectral, "poles"):
        shifts = spectral.shifts(eigenvalues)
        return F.pad(shifts / (eigenvalues[:, None] + shifts), (1, 0), value=1.0)
    found = [torch.ones_like(eigenvalues), 2 * eigenvalues / spectral.bound - 1]
    while len(found) < len(spectral.maps):
        found.append(2 * found[1] * found[-1] - found[-2])
    return torch.stack(found, -1)


def filter_response(spectral: Any, eigenvalues: Tensor) -> Tensor:
    """g at each eigenvalue: [n] -> [n, outputs, inputs]."""
    like, count = next(spectral.maps.parameters()), len(spectral.maps)
    units = torch.eye(math.prod(spectral.inputs)).to(like).unflatten(1, spectral.inputs)
    matrices = torch.stack([spectral.mapped(k, units).flatten(1) for k in range(count)])
    return torch.einsum("nk,kio->noi", _functions(spectral, eigenvalues.to(like)), matrices)

"""Expands tied weights in one pass, and keeps them in evaluation."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gdldsl.kernels.dispatch import Formula, is_hooked, is_tunable
from gdldsl.torch_internals import is_traced

_ROWS: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()
_KEPT: WeakKeyDictionary[Any, tuple[object, Tensor, Tensor]] = WeakKeyDictionary()


def _is_gather(basis: Any) -> bool:
    """Whether each entry simply equals a coordinate."""
    return not getattr(basis, "is_signed", True)


def _expanded(formula: Formula[Tensor], tying: Any, coordinates: Tensor) -> Tensor:
    """Where the output channels come last, whole rows of coordinates go straight to their place."""
    if not _is_gather(tying.basis) or tying.sizes[3] > 1:
        return formula(tying, coordinates)
    if (rows := _ROWS.get(tying)) is None:
        with torch.inference_mode(False):
            sizes = coordinates.shape[:3]
            rows = torch.arange(sizes.numel(), device="cpu").view(sizes)[:, tying.basis.places]
            rows = _ROWS[tying] = rows.view(-1, *tying.sizes[:3], sizes[2]).movedim(-1, 2).flatten()
    return coordinates.flatten(0, 2).index_select(0, rows).view(-1, tying.outputs)


def tied_matrices(formula: Formula[Tensor], self: Any, coordinates: Tensor) -> Tensor:
    """In evaluation, the result is kept for as long as the coordinates have the same content.

    A tensor's version would miss a change through `.data`. Comparing would wait for a GPU.
    """
    basis = self.basis
    if not is_traced() and is_hooked(basis):
        return formula(self, coordinates)
    is_untied = basis.dimension == basis.squares and math.prod(self.sizes[:4]) == 1
    if is_untied and (isinstance(basis, nn.Identity) or _is_gather(basis)):
        return coordinates.reshape(-1, self.outputs)
    if not is_tunable(coordinates):
        return formula(self, coordinates)
    if self.training or (torch.is_grad_enabled() and coordinates.requires_grad):
        return _expanded(formula, self, coordinates)
    kind, kept = (coordinates.dtype, torch.is_inference_mode_enabled()), _KEPT.get(self)
    if kept is None or kept[0] != kind or not torch.equal(kept[1], coordinates):
        copy = coordinates.clone()
        kept = _KEPT[self] = kind, copy, _expanded(formula, self, copy)
    return kept[2]


def written(formula: Formula[Tensor], self: Any, y: Tensor) -> Tensor:
    """Where the indices are in order already, one view takes the place of three."""
    side = self.sharing.writes
    if side.order != sorted(side.order):
        return formula(self, y)
    leading, count = y.shape[: -1 - len(side.shared + side.free)], len(side.layout.axes)
    return y.reshape(*leading, *side.sizes[:count], math.prod(side.sizes[count:]))

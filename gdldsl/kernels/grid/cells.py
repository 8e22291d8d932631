"""Grows the border of a grid in one pass."""

import math

import torch
from torch import Tensor

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.grid.cells import Shape, _as_image, _extended


def padded_image(
    x: Tensor, shape: Shape, before: Shape, after: Shape, wrap: tuple[int, ...]
) -> Tensor:
    """`_as_image`, grown as `_extended` says."""
    if any(before) or any(after):
        cells = torch.arange(math.prod(shape), device=x.device).view(shape)
        cells = _extended(cells, before, after, wrap)
        starts = torch.arange(math.prod(x.shape[:-2]), device=x.device) * x.shape[-2]
        # Whole rows of a matrix are gathered, and added back, much faster than slices of a batch.
        x = _selected(x.flatten(0, -2), 0, (starts[:, None] + cells.flatten()).flatten())
        shape = tuple(cells.shape)
    return _as_image(x, shape)

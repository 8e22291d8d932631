"""Between the scales of a grid, exactly symmetric at every size.

A coarse cell stands for an interval of each axis. The intervals are `width` long and `stride`
apart, and lie symmetrically about the centre. What they overhang is split between the two ends,
so on some sizes they end in the middle of a cell, which then counts half. The formulas read both
halves of each unit of length, whether or not they lie in one cell, so a trace holds at every size.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.grid.cells import Shape, _as_image, _from_image


def coarser(shape: Shape, stride: int) -> Shape:
    return tuple([(size + stride - 1) // stride for size in shape])


def whole_blocks(x: Tensor, shape: Shape, pool: Callable[..., Tensor], width: int) -> Tensor:
    """Pools [..., cells, F] over blocks of a `width` that divides each side of the grid."""
    return _from_image(pool(_as_image(x, shape), width), x)


def _midway(a: Tensor, b: Tensor) -> Tensor:
    return (a + b) / 2


def _by_block(image: Tensor, like: Tensor, dims: int) -> Tensor:
    """[N, F, *coarse, *block] -> [..., coarse cells, members, F], which starts as `like` does."""
    counts = math.prod(image.shape[2 : 2 + dims]), math.prod(image.shape[2 + dims :])
    return image.movedim(1, -1).reshape(*like.shape[:-2], *counts, like.shape[-1])


class Blocks(NamedTuple):
    """Each method takes the values [..., cells, F] of a fine grid of `shape`."""

    width: int
    stride: int
    wrap: bool = False

    def _overhangs(self, shape: Shape) -> list[int]:
        sizes = zip(shape, coarser(shape, self.stride), strict=True)
        return [(coarse - 1) * self.stride + self.width - fine for fine, coarse in sizes]

    def _taken(self, image: Tensor, axis: int, cells: Tensor) -> Tensor:
        size = image.shape[axis]
        return _selected(image, axis, cells % size if self.wrap else cells.clamp(0, size - 1))

    def _covered(self, x: Tensor, shape: Shape, join: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """The image of the units of length that blocks cover, each the `join` of its halves."""
        image = _as_image(x, shape)
        for axis, overhang in enumerate(self._overhangs(shape), 2):
            steps = torch.arange(image.shape[axis] + overhang, device=x.device)
            image = join(*[self._taken(image, axis, steps - (overhang + i) // 2) for i in (0, 1)])
        return image

    @tuned
    def mean(self, x: Tensor, shape: Shape) -> Tensor:
        pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(shape) - 1]
        return _from_image(pool(self._covered(x, shape, _midway), self.width, self.stride), x)

    @tuned
    def max(self, x: Tensor, shape: Shape) -> Tensor:
        pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(shape) - 1]
        return _from_image(pool(self._covered(x, shape, torch.maximum), self.width, self.stride), x)

    @tuned
    def members(self, x: Tensor, shape: Shape) -> Tensor:
        """The values in each block: [..., coarse cells, members, F]."""
        image, coarse = _as_image(x, shape), coarser(shape, self.stride)
        for axis, overhang in enumerate(self._overhangs(shape), 2):
            starts = torch.arange(coarse[axis - 2], device=x.device) * self.stride
            steps = torch.arange(self.width + overhang % 2, device=x.device)
            cells = starts[:, None] + steps - (overhang + 1) // 2
            image = self._taken(image, axis, cells.flatten()).unflatten(axis, cells.shape)
            image = image.movedim(axis + 1, -1)
        return _by_block(image, x, len(shape))


@tuned
def refine_cells(x: Tensor, shape: Shape, stride: int) -> Tensor:
    """Gives each cell of `shape` the value of its block, or the mean of two it lies between."""
    image = _as_image(x, coarser(shape, stride))
    for axis, size in enumerate(shape, 2):
        steps, overhang = torch.arange(size, device=x.device), image.shape[axis] * stride - size
        halves = [(steps + (overhang + i) // 2) // stride for i in (0, 1)]
        image = _midway(*[_selected(image, axis, blocks) for blocks in halves])
    return _from_image(image, x)

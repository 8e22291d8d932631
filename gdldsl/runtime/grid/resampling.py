"""Between the scales of a grid, exactly symmetric at every size.

A coarse cell stands for an interval of each axis. The intervals are `widths` long and `strides`
apart, and lie symmetrically about the centre. What they overhang is split between the two ends,
so on some sizes they end in the middle of a cell, which then counts half. The formulas read both
halves of each unit of length, whether or not they lie in one cell, so a trace holds at every size.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.grid.cells import Shape, _as_image, _from_image


def coarser(shape: Shape, strides: Shape) -> Shape:
    return tuple([(size + step - 1) // step for size, step in zip(shape, strides, strict=True)])


def whole_blocks(x: Tensor, shape: Shape, pool: Callable[..., Tensor], widths: Shape) -> Tensor:
    """Pools [..., cells, F] over blocks whose `widths` divide the sides of the grid."""
    return _from_image(pool(_as_image(x, shape), widths), x)


def _midway(a: Tensor, b: Tensor) -> Tensor:
    return (a + b) / 2


def _by_block(image: Tensor, like: Tensor, dims: int) -> Tensor:
    """[N, F, *coarse, *block] -> [..., coarse cells, members, F], which starts as `like` does."""
    counts = math.prod(image.shape[2 : 2 + dims]), math.prod(image.shape[2 + dims :])
    return image.movedim(1, -1).reshape(*like.shape[:-2], *counts, like.shape[-1])


class Blocks:
    """Each method takes the values [..., cells, F] of a fine grid of `shape`."""

    def __init__(self, widths: Shape, strides: Shape, wrap: tuple[int, ...] = ()) -> None:
        self.widths, self.strides, self.wrap = widths, strides, wrap

    def _extents(self, shape: Shape) -> list[tuple[int, int]]:
        """For each axis, the length that blocks cover, and their half cells before the first."""
        axes = zip(shape, coarser(shape, self.strides), self.strides, self.widths, strict=True)
        return [((m - 1) * step + w, (m - 1) * step + w - n) for n, m, step, w in axes]

    def _taken(self, image: Tensor, axis: int, cells: Tensor) -> Tensor:
        n = image.shape[axis]
        return _selected(image, axis, cells % n if axis - 2 in self.wrap else cells.clamp(0, n - 1))

    def _covered(self, x: Tensor, shape: Shape, join: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """The image of the units of length that blocks cover, each the `join` of its halves."""
        image = _as_image(x, shape)
        for axis, (length, lead) in enumerate(self._extents(shape), 2):
            steps = torch.arange(length, device=x.device)
            image = join(*[self._taken(image, axis, steps - (lead + i) // 2) for i in (0, 1)])
        return image

    @tuned
    def mean(self, x: Tensor, shape: Shape) -> Tensor:
        pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(shape) - 1]
        return _from_image(pool(self._covered(x, shape, _midway), self.widths, self.strides), x)

    @tuned
    def max(self, x: Tensor, shape: Shape) -> Tensor:
        pool, join = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(shape) - 1], torch.maximum
        return _from_image(pool(self._covered(x, shape, join), self.widths, self.strides), x)

    @tuned
    def members(self, x: Tensor, shape: Shape) -> Tensor:
        """The values in each block: [..., coarse cells, members, F]."""
        image, coarse = _as_image(x, shape), coarser(shape, self.strides)
        for axis, (_, lead) in enumerate(self._extents(shape)):
            starts = torch.arange(coarse[axis], device=x.device) * self.strides[axis]
            steps = torch.arange(self.widths[axis] + lead % 2, device=x.device)
            cells = starts[:, None] + steps - (lead + 1) // 2
            image = self._taken(image, axis + 2, cells.flatten()).unflatten(axis + 2, cells.shape)
            image = image.movedim(axis + 3, -1)
        return _by_block(image, x, len(shape))


class CausalBlocks(Blocks):
    """Along the `causal` axes they count from the first cell: block j ends at (j + 1) stride."""

    def __init__(
        self, widths: Shape, strides: Shape, causal: tuple[int, ...], wrap: tuple[int, ...] = ()
    ) -> None:
        super().__init__(widths, strides, wrap)
        self.causal = causal

    def _extents(self, shape: Shape) -> list[tuple[int, int]]:
        return [
            (length, 2 * (self.widths[axis] - self.strides[axis]) if axis in self.causal else lead)
            for axis, (length, lead) in enumerate(super()._extents(shape))
        ]


@tuned
def refine_cells(x: Tensor, shape: Shape, strides: Shape) -> Tensor:
    """Gives each cell of `shape` the value of its block, or the mean of two it lies between."""
    image = _as_image(x, coarser(shape, strides))
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True), 2):
        steps, overhang = torch.arange(size, device=x.device), image.shape[axis] * stride - size
        halves = [(steps + (overhang + i) // 2) // stride for i in (0, 1)]
        image = _midway(*[_selected(image, axis, blocks) for blocks in halves])
    return _from_image(image, x)


def refine_causally(x: Tensor, shape: Shape, strides: Shape, causal: tuple[int, ...]) -> Tensor:
    """Along the `causal` axes, a cell gets the last block that has ended with it, or else zeros."""
    image = _as_image(x, coarser(shape, strides))
    for axis in causal:
        ended = torch.arange(1, shape[axis] + 1, device=x.device) // strides[axis]
        none = torch.zeros_like(image.narrow(axis + 2, 0, 1))
        image = _selected(torch.cat([none, image], axis + 2), axis + 2, ended)
    others = tuple([1 if axis in causal else stride for axis, stride in enumerate(strides)])
    x = _from_image(image, x)
    return refine_cells(x, shape, others) if max(others) > 1 else x

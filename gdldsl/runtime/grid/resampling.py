"""Between the scales of a grid, exactly symmetric at every size.

A coarse cell stands for an interval of each axis. The intervals are `width` long and `stride`
apart, and lie symmetrically about the centre. What they overhang is split between the two ends,
so on some sizes they end in the middle of a cell, which then counts half.

A trace at open sizes cannot ask which sizes those are. It reads both halves of each unit of length,
whether or not they lie in one cell.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.grid.cells import Shape, _as_image, _from_image, _padded_image


def coarser(shape: Shape, stride: int) -> Shape:
    return tuple([(size + stride - 1) // stride for size in shape])


def _box_means(image: Tensor, widths: list[int], strides: list[int]) -> Tensor:
    if max(widths) == 1:
        return image
    pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(widths) - 1]
    return pool(image, widths, strides)


def _is_symbolic(shape: Shape) -> bool:
    if torch.compiler.is_dynamo_compiling():  # which passes a symbolic size off as an int
        sizes = torch.fx.experimental.symbolic_shapes
        return not all(sizes.has_static_value(size) for size in shape)
    return any(isinstance(size, torch.SymInt) for size in shape)


def _midway(a: Tensor, b: Tensor) -> Tensor:
    return (a + b) / 2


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

    def _covered(
        self, x: Tensor, shape: Shape, join: Callable[[Tensor, Tensor], Tensor] | None = None
    ) -> tuple[Tensor, list[int]]:
        """The image grown to all cells that a block touches, and which axes have halved cells.

        At symbolic sizes none has, since `join` has put the halves together.
        """
        overhangs = self._overhangs(shape)
        if join is not None and _is_symbolic(shape):
            image = _as_image(x, shape)
            for axis, overhang in enumerate(overhangs, 2):
                steps = torch.arange(image.shape[axis] + overhang, device=x.device)
                image = join(
                    *[self._taken(image, axis, steps - (overhang + i) // 2) for i in (0, 1)]
                )
            return image, [0] * len(shape)
        ends = tuple([(overhang + 1) // 2 for overhang in overhangs])
        return _padded_image(x, shape, ends, ends, self.wrap), [each % 2 for each in overhangs]

    def mean(self, x: Tensor, shape: Shape) -> Tensor:
        image, halved = self._covered(x, shape, _midway)
        image = _box_means(image, [1 + half for half in halved], [1] * len(shape))
        # Blocks that overlap are cheaper one axis at a time.
        axes = range(len(shape))
        for pooled in [list(axes)] if self.width == self.stride else [[axis] for axis in axes]:
            widths = [self.width if axis in pooled else 1 for axis in axes]
            image = _box_means(image, widths, [min(width, self.stride) for width in widths])
        return _from_image(image, x)

    def max(self, x: Tensor, shape: Shape) -> Tensor:
        image, halved = self._covered(x, shape, torch.maximum)
        pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(shape) - 1]
        return _from_image(pool(image, [self.width + half for half in halved], self.stride), x)

    def members(self, x: Tensor, shape: Shape) -> Tensor:
        """The values in each block: [..., coarse cells, members, F]."""
        if _is_symbolic(shape):
            image, coarse = _as_image(x, shape), coarser(shape, self.stride)
            for axis, overhang in enumerate(self._overhangs(shape), 2):
                starts = torch.arange(coarse[axis - 2], device=x.device) * self.stride
                steps = torch.arange(self.width + overhang % 2, device=x.device)
                cells = starts[:, None] + steps - (overhang + 1) // 2
                image = self._taken(image, axis, cells.flatten()).unflatten(axis, cells.shape)
                image = image.movedim(axis + 1, -1)
        else:
            image, halved = self._covered(x, shape)
            for axis, half in enumerate(halved, 2):
                image = image.unfold(axis, self.width + half, self.stride)
        sizes = image.shape[2:]
        counts = math.prod(sizes[: len(shape)]), math.prod(sizes[len(shape) :])
        return image.movedim(1, -1).reshape(*x.shape[:-2], *counts, x.shape[-1])


def refine_cells(x: Tensor, shape: Shape, stride: int) -> Tensor:
    """Gives each cell of `shape` the value of its block, or the mean of two it lies between."""
    coarse = coarser(shape, stride)
    if _is_symbolic(shape):
        image = _as_image(x, coarse)
        for axis, size in enumerate(shape, 2):
            steps, overhang = torch.arange(size, device=x.device), image.shape[axis] * stride - size
            halves = [(steps + (overhang + i) // 2) // stride for i in (0, 1)]
            image = _midway(*[_selected(image, axis, blocks) for blocks in halves])
        return _from_image(image, x)
    # The first has the faster gradient, but can round to the wrong block for other strides.
    mode = "nearest" if stride == 2 else "nearest-exact"
    image = F.interpolate(_as_image(x, coarse), [n * stride for n in coarse], mode=mode)
    overhangs = [grown - size for grown, size in zip(image.shape[2:], shape, strict=True)]
    for axis, (size, overhang) in enumerate(zip(shape, overhangs, strict=True), 2):
        if overhang > 1:
            image = image.narrow(axis, overhang // 2, size + overhang % 2)
    return _from_image(_box_means(image, [1 + n % 2 for n in overhangs], [1] * len(shape)), x)

"""Between the scales of a grid, exactly symmetric at every size.

A coarse cell stands for an interval of each axis. The intervals are `width` long and `stride`
apart, and lie symmetrically about the centre. What they overhang is split between the two ends,
so on some sizes they end in the middle of a cell, which then counts half.
"""

import math
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.cells import Shape, _as_image, _from_image, _padded_image


def coarser(shape: Shape, stride: int) -> Shape:
    return tuple([(size + stride - 1) // stride for size in shape])


def _box_means(image: Tensor, widths: list[int], strides: list[int]) -> Tensor:
    if max(widths) == 1:
        return image
    pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(widths) - 1]
    return pool(image, widths, strides)


class Blocks(NamedTuple):
    """Each method takes the values [..., cells, F] of a fine grid of `shape`."""

    width: int
    stride: int
    wrap: bool = False

    def _covered(self, x: Tensor, shape: Shape) -> tuple[Tensor, list[int]]:
        """The image grown to all cells that a block touches, and which axes have halved cells."""
        sizes = zip(shape, coarser(shape, self.stride), strict=True)
        overhangs = [(coarse - 1) * self.stride + self.width - fine for fine, coarse in sizes]
        ends = tuple([(overhang + 1) // 2 for overhang in overhangs])
        return _padded_image(x, shape, ends, ends, self.wrap), [each % 2 for each in overhangs]

    def mean(self, x: Tensor, shape: Shape) -> Tensor:
        image, halved = self._covered(x, shape)
        image = _box_means(image, [1 + half for half in halved], [1] * len(shape))
        # Blocks that overlap are cheaper one axis at a time.
        axes = range(len(shape))
        for pooled in [list(axes)] if self.width == self.stride else [[axis] for axis in axes]:
            widths = [self.width if axis in pooled else 1 for axis in axes]
            image = _box_means(image, widths, [min(width, self.stride) for width in widths])
        return _from_image(image, x)

    def max(self, x: Tensor, shape: Shape) -> Tensor:
        image, halved = self._covered(x, shape)
        pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(shape) - 1]
        return _from_image(pool(image, [self.width + half for half in halved], self.stride), x)

    def members(self, x: Tensor, shape: Shape) -> Tensor:
        """The values in each block: [..., coarse cells, members, F]."""
        image, halved = self._covered(x, shape)
        for axis, half in enumerate(halved, 2):
            image = image.unfold(axis, self.width + half, self.stride)
        sizes = image.shape[2:]
        counts = math.prod(sizes[: len(shape)]), math.prod(sizes[len(shape) :])
        return image.movedim(1, -1).reshape(*x.shape[:-2], *counts, x.shape[-1])


def refine_cells(x: Tensor, shape: Shape, stride: int) -> Tensor:
    """Gives each cell of `shape` the value of its block, or the mean of two it lies between."""
    coarse = coarser(shape, stride)
    # The first has the faster gradient, but can round to the wrong block for other strides.
    mode = "nearest" if stride == 2 else "nearest-exact"
    image = F.interpolate(_as_image(x, coarse), [n * stride for n in coarse], mode=mode)
    overhangs = [grown - size for grown, size in zip(image.shape[2:], shape, strict=True)]
    for axis, (size, overhang) in enumerate(zip(shape, overhangs, strict=True), 2):
        if overhang > 1:
            image = image.narrow(axis, overhang // 2, size + overhang % 2)
    return _from_image(_box_means(image, [1 + n % 2 for n in overhangs], [1] * len(shape)), x)

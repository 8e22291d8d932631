"""Resampling at known sizes, which tell the axes whose blocks end in the middle of a cell."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.kernels.dispatch import Formula
from gdldsl.kernels.grid.cells import padded_image
from gdldsl.kernels.paths import note
from gdldsl.runtime.grid.cells import Shape, _as_image, _from_image
from gdldsl.runtime.grid.resampling import _by_block, coarser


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


def _applies(shape: Shape) -> bool:
    reason = "the grid's size is symbolic" if _is_symbolic(shape) else ""
    note("resampling", "plain" if reason else "torch", reason)
    return not reason


def _touched(blocks: Any, x: Tensor, shape: Shape) -> tuple[Tensor, list[int]]:
    """The image grown to all cells that a block touches, and which axes have halved cells."""
    extents = blocks._extents(shape)
    before = tuple([(lead + 1) // 2 for _, lead in extents])
    after = tuple(
        [length - n - lead // 2 for n, (length, lead) in zip(shape, extents, strict=True)]
    )
    return padded_image(x, shape, before, after, blocks.wrap), [lead % 2 for _, lead in extents]


def block_means(formula: Formula[Tensor], self: Any, x: Tensor, shape: Shape) -> Tensor:
    if not _applies(shape):
        return formula(self, x, shape)
    (image, halved), axes = _touched(self, x, shape), range(len(shape))
    image = _box_means(image, [1 + half for half in halved], [1] * len(shape))
    # Blocks that overlap are cheaper one axis at a time.
    for pooled in [list(axes)] if self.widths == self.strides else [[axis] for axis in axes]:
        widths = [self.widths[axis] if axis in pooled else 1 for axis in axes]
        image = _box_means(image, widths, [min(widths[axis], self.strides[axis]) for axis in axes])
    return _from_image(image, x)


def block_maxima(formula: Formula[Tensor], self: Any, x: Tensor, shape: Shape) -> Tensor:
    if not _applies(shape):
        return formula(self, x, shape)
    image, halved = _touched(self, x, shape)
    pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(shape) - 1]
    widths = [width + half for width, half in zip(self.widths, halved, strict=True)]
    return _from_image(pool(image, widths, self.strides), x)


def block_members(formula: Formula[Tensor], self: Any, x: Tensor, shape: Shape) -> Tensor:
    if not _applies(shape):
        return formula(self, x, shape)
    image, halved = _touched(self, x, shape)
    for axis, half in enumerate(halved):
        image = image.unfold(axis + 2, self.widths[axis] + half, self.strides[axis])
    return _by_block(image, x, len(shape))


def refined(formula: Formula[Tensor], x: Tensor, shape: Shape, strides: Shape) -> Tensor:
    if not _applies(shape):
        return formula(x, shape, strides)
    coarse = coarser(shape, strides)
    # The first has the faster gradient, but can round to the wrong block for other strides.
    mode = "nearest" if max(strides) == 2 else "nearest-exact"
    sides = [n * stride for n, stride in zip(coarse, strides, strict=True)]
    image = F.interpolate(_as_image(x, coarse), sides, mode=mode)
    overhangs = [grown - size for grown, size in zip(image.shape[2:], shape, strict=True)]
    for axis, (size, overhang) in enumerate(zip(shape, overhangs, strict=True), 2):
        if overhang > 1:
            image = image.narrow(axis, overhang // 2, size + overhang % 2)
    return _from_image(_box_means(image, [1 + n % 2 for n in overhangs], [1] * len(shape)), x)

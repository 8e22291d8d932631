"""Convolutions in few passes over the grid, and by tiles where that is faster."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_tunable
from gdldsl.kernels.grid.cells import padded_image
from gdldsl.kernels.grid.tiles import TiledConvolution, tile_bands
from gdldsl.kernels.paths import note
from gdldsl.runtime.grid.cells import Shape, _as_image, _from_image
from gdldsl.runtime.grid.windows import Window, _margins

# Tiles pay from so many cells, and from so many products for each number that they transform.
_TILES_FROM_CELLS = 1 << 13
_TILES_FROM_PRODUCTS = 20


def _suits_tiles(window: Window, sizes: Sequence[int], used: float = 1) -> bool:
    """`sizes` are a tap's groups, inputs and outputs. `used` of the tiles lies on the grid."""
    groups, inputs, outputs = sizes
    is_square = (window.offsets, groups) == ((range(-1, 2),) * 2, 1)
    is_alike = window.wrap is None or len(window.wrap.axes) == 2
    return (
        is_square
        and is_alike
        and used * inputs * outputs >= _TILES_FROM_PRODUCTS * (inputs + outputs)
    )


def _directly(
    window: Window, x: Tensor, shape: Shape, kernel: Tensor, bias: Tensor | None
) -> Tensor:
    """Leaves the zeros around an open grid to the library, which needs no copy for them."""
    (before, after), dims, groups = _margins(window), len(shape), kernel.shape[1]
    weight = _as_image(kernel.permute(1, 3, 0, 2).flatten(0, 1), tuple(map(len, window.offsets)))
    steps, wrap = [o.step for o in window.offsets], () if window.wrap is None else window.wrap.axes
    first, last = (tuple([n * (a in wrap) for a, n in enumerate(each)]) for each in (before, after))
    image = padded_image(x, shape, first, last, wrap)
    ends = [(0, 0) if axis in wrap else (before[axis], after[axis]) for axis in range(dims)]
    padding = [min(each) for each in ends]
    if any(uneven := [n - min(each) for each in ends[::-1] for n in each]):
        image = F.pad(image.movedim(1, -1), [0, 0, *uneven]).movedim(-1, 1)
    if dims == 1:
        # conv1d would copy its input to put the channels first.
        image, weight = (each.mT.unsqueeze(1).movedim(-1, 1) for each in (image, weight))
        padding, steps = [0, *padding], [1, *steps]
    convolve = F.conv3d if dims == 3 else F.conv2d
    return _from_image(convolve(image, weight, bias, 1, padding, steps, groups), x)


def convolved(
    _: Formula[Tensor], self: Any, x: Tensor, shape: Shape, kernel: Tensor, bias: Tensor | None
) -> Tensor:
    """Tiles round more, so they serve only in training."""
    note("convolution", "torch")
    if not (
        is_tunable(x)
        and torch.is_grad_enabled()
        and x.numel() >= _TILES_FROM_CELLS * x.shape[-1]
        and _suits_tiles(self.window, kernel.shape[1:], math.prod(n / (n + -n % 4) for n in shape))
    ):
        return _directly(self.window, x, shape, kernel, bias)

    def plain(rows: Tensor, taps: Tensor, offset: Tensor | None) -> Tensor:
        images = rows.unflatten(0, (-1, math.prod(shape)))
        return _directly(self.window, images, shape, taps[:, None], offset).flatten(0, 1)

    rows = x.flatten(0, -2).contiguous()
    bands = tile_bands(
        len(rows) // x.shape[-2], tuple(shape), self.window.wrap is not None, x.dtype
    )
    return TiledConvolution.apply(plain, bands, rows, kernel[:, 0], bias).view(*x.shape[:-1], -1)


def whole_kernel(layer: Any) -> Tensor:
    """[taps, 1, in, out] for a layer with no axes. Its residual is the identity at offset 0."""
    kernel: Tensor = layer.tying(layer.weight).view(layer.kernel_shape)
    if layer.residual:
        kernel, centre = kernel.clone(), 0
        for each in layer.window.offsets:
            centre = centre * len(each) - each[0] // each.step
        kernel[centre, 0].diagonal().add_(1)
    return kernel


def with_residual(_: Formula[Tensor], self: Any, x: Tensor, shape: Shape) -> Tensor:
    return self.convolve(x, shape, whole_kernel(self), self.offset())


def together(
    _: Formula[Tensor], layers: Sequence[Any], xs: Sequence[Tensor], shape: Shape
) -> Tensor:
    """One convolution of all inputs side by side."""
    kernel = torch.cat([whole_kernel(layer) for layer in layers], 2)
    biases = [layer.offset() for layer in layers if layer.bias is not None]
    bias = sum(biases[1:], biases[0]) if biases else None
    return layers[0].convolve(torch.cat(list(xs), -1), shape, kernel, bias)

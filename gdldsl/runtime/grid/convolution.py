"""Equivariant linear maps in which each cell of a grid reads a window."""

import math
from collections.abc import Collection, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gdldsl.runtime.accumulation import _selected, _summable
from gdldsl.runtime.dispatch import _is_tunable
from gdldsl.runtime.grid.cells import (
    Shape,
    _as_image,
    _frame,
    _from_image,
    _padded_image,
    _turned_cells,
    cell_index,
)
from gdldsl.runtime.grid.tiles import _bands, _TiledConvolution
from gdldsl.runtime.grid.windows import Window, _harmonics, _neighbours
from gdldsl.runtime.layers import Exact
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.equivariant import EquivariantLinear, _bias, _EquivariantMap
from gdldsl.runtime.linear.tying import Pairs
from gdldsl.runtime.sharing import Sharing

# Tiles pay from so many cells, and from so many products for each number that they transform.
_TILES_FROM_CELLS = 1 << 13
_TILES_FROM_PRODUCTS = 20


def _convolve_directly(
    x: Tensor, shape: Shape, window: Window, kernel: Tensor, bias: Tensor | None
) -> Tensor:
    """[..., cells, groups * in] -> [..., cells, groups * out], by `kernel` [taps, groups, in, out].

    Beyond the border of an open grid lie zeros.
    """
    (before, after), groups = window.margins, kernel.shape[1]
    weight = kernel.permute(1, 3, 0, 2).flatten(0, 1)
    weight = _as_image(weight, (window.width,) * len(shape))
    if window.wrap:
        image, before = _padded_image(x, shape, before, after, True), (0,) * len(shape)
    else:
        image = _as_image(x, shape)
        if before != after:
            image = F.pad(image, (0, window.dilation) * len(shape))
    if len(shape) == 1:
        # conv1d would copy its input to put the channels first.
        image, weight = (each.mT.unsqueeze(1).movedim(-1, 1) for each in (image, weight))
        before = (0, *before)
    convolve = F.conv3d if len(shape) == 3 else F.conv2d
    return _from_image(convolve(image, weight, bias, 1, before, window.dilation, groups), x)


def _suits_tiles(window: Window, sizes: Sequence[int], used: float = 1) -> bool:
    """`sizes` are a tap's groups, inputs and outputs. `used` of the tiles lies on the grid."""
    groups, inputs, outputs = sizes
    is_square = (window.vectors.size, window.width, window.dilation, groups) == (2, 3, 1, 1)
    return is_square and used * inputs * outputs >= _TILES_FROM_PRODUCTS * (inputs + outputs)


def _convolve(
    x: Tensor, shape: Shape, window: Window, kernel: Tensor, bias: Tensor | None = None
) -> Tensor:
    """`_convolve_directly`, by tiles where that is faster. They round more, so only in training."""
    if not (
        _is_tunable(x)
        and torch.is_grad_enabled()
        and x.numel() >= _TILES_FROM_CELLS * x.shape[-1]
        and _suits_tiles(window, kernel.shape[1:], math.prod(n / (n + -n % 4) for n in shape))
    ):
        return _convolve_directly(x, shape, window, kernel, bias)

    def plain(rows: Tensor, taps: Tensor, offset: Tensor | None) -> Tensor:
        images = rows.unflatten(0, (-1, math.prod(shape)))
        return _convolve_directly(images, shape, window, taps[:, None], offset).flatten(0, 1)

    rows = x.flatten(0, -2).contiguous()
    bands = _bands(len(rows) // x.shape[-2], tuple(shape), window.wrap, x.dtype)
    result: Tensor = _TiledConvolution.apply(plain, bands, rows, kernel[:, 0], bias)
    return result.view(*x.shape[:-1], -1)


class Convolution(nn.Module):
    """[..., cells, *source] -> [..., cells, *target], with the same kernel at every cell.

    The kernel has one parameter for each dimension of the solutions of
    K(g o) = g_target K(o) g_source^-1 at the window's offsets o. Where a turn does not take cells
    to cells, it is made of band-limited kernels that it does turn. With `residual`, the input is
    added to the result. The other arguments are those of `EquivariantLinear`.
    """

    constant: _EquivariantMap | None
    bias: nn.Parameter | None

    def __init__(
        self,
        source: Layout,
        target: Layout,
        window: Window,
        across: Collection[str] = (),
        graphs: Mapping[str, Pairs] | None = None,
        shared: bool = False,
        bias: bool = True,
        gain: float = 1.0,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.window, self.residual, self.harmonics = window, residual, None
        if window.vectors.matrices:
            with torch.device("cpu"):
                taps, values = _harmonics(window)
            self.harmonics = Exact(values)
        else:
            taps = cell_index("taps", (window.width,) * window.vectors.size, window.vectors)
        sharing = Sharing(source, target, {*across, *(graphs or ())}, shared)
        self.linear = _EquivariantMap(sharing, graphs or {}, taps)
        self.weight = self.linear.coordinates(gain)
        self.constant, self.bias = _bias(sharing, gain) if bias else (None, None)
        self.suits_tiles = _suits_tiles(window, (self.linear.tying.own, *self.linear.tying.matrix))

    def _taps(self, matrix: Tensor) -> Tensor:
        """The tied weights as a kernel [taps, groups, in, out]."""
        tying = self.linear.tying
        matrix = matrix.view(tying.taps, -1)
        matrix = matrix if self.harmonics is None else self.harmonics(matrix) @ matrix
        return matrix.view(matrix.shape[0], tying.own, *tying.matrix)

    def kernel(self) -> Tensor:
        """[taps, 1, in, out], for layouts that have neither axes nor free indices."""
        kernel = self._taps(self.linear.tying(self.weight))
        if self.residual:
            kernel, width = kernel.clone(), self.window.width
            centre = sum((width - 1) // 2 * width**axis for axis in range(self.window.vectors.size))
            kernel[centre, 0].diagonal().add_(1)
        return kernel

    def offset(self) -> Tensor | None:
        return None if self.constant is None else self.constant(None, self.bias)

    def forward(self, x: Tensor, shape: Shape) -> Tensor:
        bias = self.offset()
        if self.linear.is_one_matrix:
            # The bias and the residual go into the one call, which spares two passes over the grid.
            return _convolve(x, shape, self.window, self.kernel(), bias)

        def product(z: Tensor, matrix: Tensor) -> Tensor:
            per_cell = self.linear.shared_elements * math.prod(z.shape[1:-1])
            z = z.reshape(-1, math.prod(shape), per_cell, z.shape[-1]).transpose(1, 2)
            return _convolve(z, shape, self.window, self._taps(matrix)).transpose(1, 2)

        y = self.linear(x, self.weight, product)
        y = y if bias is None else y + bias
        return x + y if self.residual else y


def convolve_together(
    convolutions: Sequence[Convolution], xs: Sequence[Tensor], shape: Shape
) -> Tensor:
    """The sum of each of `convolutions` on its one of `xs`, in one call. One at most has a bias."""
    kernel = torch.cat([each.kernel() for each in convolutions], 2)
    biases = [each.offset() for each in convolutions if each.bias is not None]
    return _convolve(torch.cat(list(xs), -1), shape, convolutions[0].window, kernel, *biases)


def in_each_frame(
    convolution: Convolution, copies: Tensor, shape: Shape, axis: int, turns: Index
) -> Tensor:
    """Convolves `copies` [rows, elements, ...], each on the grid as its element g^-1 turns it.

    `turns` has the action of each element on the grid's vectors. The cells lie along `axis`.
    """
    results = []
    for element, x in enumerate(copies.unbind(1)):
        frame = _frame(shape, turns, element)
        cells = _turned_cells(frame, turns, element, x.device).flatten()
        y = convolution(x.index_select(axis, cells.argsort()), frame)
        results.append(y.index_select(axis, cells))
    return torch.stack(results, 1)


class PlacedWindow(nn.Module):
    """[..., cells, *source] -> [..., cells, *target], with a kernel of its own at every cell.

    It has a matrix for each pair of a cell and a neighbour, shared along the orbits of such pairs.
    """

    pairs: Tensor

    def __init__(
        self,
        source: Layout,
        target: Layout,
        window: Window,
        shape: Shape,
        across: Collection[str] = (),
        graphs: Mapping[str, Pairs] | None = None,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        cells = cell_index("", shape, window.vectors)
        with torch.device("cpu"):
            neighbours, centres = _neighbours(window, shape, torch.device("cpu"))
            codes = (neighbours * cells.size + centres).unique()
            pairs = torch.stack([codes // cells.size, codes % cells.size])
            moved = (torch.tensor(image)[pairs] for image in cells.images)
            found = (torch.searchsorted(codes, a * cells.size + b) for a, b in moved)
            links = Index("_links", len(codes), tuple(tuple(each.tolist()) for each in found))
        self.register_buffer("pairs", pairs.to(torch.get_default_device()), persistent=False)
        self.axes = -2 - len(source.axes), -2 - len(target.axes)
        source, target = (side._replace(axes=(links, *side.axes)) for side in (source, target))
        gain *= math.sqrt(cells.size / links.size)
        self.linear = EquivariantLinear(source, target, across, graphs, bias=False, gain=gain)

    def forward(self, x: Tensor) -> Tensor:
        read, written = self.axes
        y = self.linear(_selected(x, read, self.pairs[0]))
        terms = _summable(y)
        zeros = terms.new_zeros(*x.shape[: read + 1], *y.shape[written + 1 :])
        return zeros.index_add(written, self.pairs[1], terms).to(y.dtype)

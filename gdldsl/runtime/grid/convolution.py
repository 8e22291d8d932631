"""Equivariant linear maps in which each cell of a grid reads a window."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gdldsl.runtime.accumulation import _selected, _summable
from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.grid.cells import (
    Shape,
    _as_image,
    _frame,
    _from_image,
    _turned_cells,
    cell_index,
)
from gdldsl.runtime.grid.windows import Window, _window_cells
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.axes import AxisTying, _AxisLayer
from gdldsl.runtime.linear.partitions import FreeTying
from gdldsl.runtime.linear.tying import EquivariantLinear


class Convolution(EquivariantLinear):
    """[..., cells, source] -> [..., cells, target], plus its input if it is `residual`.

    The kernel solves K(g o) = g_target K(o) g_source^-1 at the window's offsets o.
    """

    def __init__(
        self, source: Layout, target: Layout, window: Window, residual: bool = False, **options: Any
    ) -> None:
        taps = Index("taps", math.prod(map(len, window.offsets)), window.images)
        super().__init__(source, target, taps=[taps], **options)
        self.window, self.residual = window, residual
        self.kernel_shape = taps.size, -1, self.tying.inputs, self.tying.outputs

    @tuned
    def convolve(self, x: Tensor, shape: Shape, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """By `kernel` [taps, groups, inputs, outputs]. Around an open grid lie zeros."""
        _, offsets, wrap, _ = self.window
        weight = _as_image(kernel.permute(1, 3, 0, 2).flatten(0, 1), tuple(map(len, offsets)))
        ends, steps = [n for o in offsets[::-1] for n in (-o[0], o[-1])], [o.step for o in offsets]
        image = (F.pad if wrap is None else wrap)(_as_image(x, shape), ends)
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(shape) - 1]
        return _from_image(convolve(image, weight, bias, 1, 0, steps, kernel.shape[1]), x)

    @tuned
    def forward(self, x: Tensor, shape: Shape) -> Tensor:  # type: ignore[override]
        y = self.convolve(x, shape, self.tying(self.weight).view(self.kernel_shape), self.offset())
        return x + y if self.residual else y


class AxisConvolution(Convolution, _AxisLayer):
    """[..., cells, *source] -> [..., cells, *target], which treats axes as `AxisLinear` does."""

    tie = AxisTying

    def forward(self, x: Tensor, shape: Shape) -> Tensor:  # type: ignore[override]
        axis = x.dim() - len(self.source.axes) - 2

        def product(z: Tensor, matrix: Tensor) -> Tensor:
            y = self.convolve(z.movedim(axis, -2), shape, matrix.view(self.kernel_shape), None)
            return y.movedim(-2, axis)

        y = self.with_bias(self.tying.mapped(x, self.tying(self.weight), product))
        return x + y if self.residual else y


class FreeConvolution(AxisConvolution):
    tie = FreeTying


@tuned
def convolve_together(layers: Sequence[Convolution], xs: Sequence[Tensor], shape: Shape) -> Tensor:
    """The sum of each of `layers` on its one of `xs`. They have one window, and no axes."""
    first, *others = [layer(x, shape) for layer, x in zip(layers, xs, strict=True)]
    return sum(others, first)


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
    These are the first axis of a layer of the class `linear`.
    """

    pairs: Tensor

    def __init__(
        self,
        source: Layout,
        target: Layout,
        window: Window,
        shape: Shape,
        linear: type[nn.Module],
        gain: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__()
        cells = cell_index("", shape, window.vectors)
        with torch.device("cpu"):
            around = _window_cells(window, shape, torch.device("cpu"))
            codes = (around * cells.size + torch.arange(cells.size)[:, None])[around >= 0].unique()
            pairs = torch.stack([codes // cells.size, codes % cells.size])
            moved = (torch.tensor(image)[pairs] for image in cells.images)
            found = (torch.searchsorted(codes, a * cells.size + b) for a, b in moved)
            links = Index("_links", len(codes), tuple(tuple(each.tolist()) for each in found))
        self.register_buffer("pairs", pairs.to(torch.get_default_device()), persistent=False)
        self.axes = -2 - len(source.axes), -2 - len(target.axes)
        source, target = (side._replace(axes=(links, *side.axes)) for side in (source, target))
        gain *= math.sqrt(cells.size / links.size)
        self.linear = linear(source, target, bias=False, gain=gain, **options)

    def forward(self, x: Tensor) -> Tensor:
        read, written = self.axes
        y = self.linear(_selected(x, read, self.pairs[0]))
        terms = _summable(y)
        zeros = terms.new_zeros(*x.shape[: read + 1], *y.shape[written + 1 :])
        return zeros.index_add(written, self.pairs[1], terms).to(y.dtype)


class PartlyPlacedWindow(nn.Module):
    """A `PlacedWindow` whose kernels repeat along the axes on which `placed` has a side of 1.

    It has a matrix for each of those kernels' taps that lies within the grid, shared along orbits.
    """

    pairs: Tensor

    def __init__(
        self,
        source: Layout,
        target: Layout,
        window: Window,
        placed: Shape,
        shape: Shape,
        linear: type[nn.Module],
        gain: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__()
        places, cells = cell_index("", placed, window.vectors), math.prod(shape)
        with torch.device("cpu"):
            owners = torch.arange(places.size).view(placed).expand(shape).flatten()
            centres = owners.argsort(stable=True).view(places.size, -1).T  # [repeats, places]
            around = _window_cells(window, shape, torch.device("cpu"))[centres]
            taps, codes = around.shape[2], (around >= 0).any(0).flatten().nonzero()[:, 0]
            turns = zip(places.images, window.images, strict=True)
            moved = (
                (torch.tensor(a)[:, None] * taps + torch.tensor(b)).flatten() for a, b in turns
            )
            found = (torch.searchsorted(codes, each[codes]) for each in moved)
            links = Index("_links", len(codes), tuple(tuple(each.tolist()) for each in found))
            neighbours = around.flatten(1)[:, codes]
            # What a tap past the border reads goes to a further cell, which is dropped.
            receivers = centres[:, codes // taps].where(neighbours >= 0, cells)
            pairs = torch.stack([neighbours.clamp(min=0), receivers]).flatten(1)
        self.register_buffer("pairs", pairs.to(torch.get_default_device()), persistent=False)
        self.axes, self.sizes = (-2 - len(source.axes), -2 - len(target.axes)), neighbours.shape
        source, target = (side._replace(axes=(links, *side.axes)) for side in (source, target))
        gain *= math.sqrt(places.size / links.size)
        self.linear = linear(source, target, bias=False, gain=gain, **options)

    def forward(self, x: Tensor) -> Tensor:
        (read, written), cells = self.axes, x.shape[self.axes[0]]
        y = self.linear(_selected(x, read, self.pairs[0]).unflatten(read, self.sizes))
        terms = _summable(y.flatten(written - 1, written))
        zeros = terms.new_zeros(*x.shape[:read], cells + 1, *y.shape[written + 1 :])
        return zeros.index_add(written, self.pairs[1], terms).narrow(written, 0, cells).to(y.dtype)

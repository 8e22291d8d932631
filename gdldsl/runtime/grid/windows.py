"""The box around each cell of a grid: as the taps of a kernel, and as a graph."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.grid.cells import Shape, _extended
from gdldsl.runtime.layouts import Index


class Window(NamedTuple):
    """The steps from a cell to those that it reads. The group moves the axes as `vectors`."""

    vectors: Index
    offsets: tuple[range, ...]  # along each axis
    wrap: Any = None  # the `Torus` that grows the border, if any axis wraps
    images: tuple[tuple[int, ...], ...] = ()  # where each generator takes each of its cells


class Torus:
    """Pads as `F.pad` does, but round these `axes`, even more than once."""

    def __init__(self, *axes: int) -> None:
        self.axes = axes

    def __call__(self, image: Tensor, ends: list[int], value: float = 0) -> Tensor:
        ends = list(ends)
        for axis in self.axes:
            at, size = len(ends) - 2 * axis - 2, image.shape[2 + axis]
            steps = torch.arange(-ends[at], size + ends[at + 1], device=image.device)
            image, ends[at], ends[at + 1] = _selected(image, 2 + axis, steps % size), 0, 0
        return F.pad(image, ends, value=value) if any(ends) else image


def _margins(window: Window) -> tuple[Shape, Shape]:
    """How far it reaches along each axis, backwards and forwards."""
    return tuple([-each[0] for each in window.offsets]), tuple([e[-1] for e in window.offsets])


def _neighbours(window: Window, shape: Shape, device: torch.device) -> Tensor:
    """[2, cells * taps]: each cell of each window, and its centre. The border is repeated."""
    centres = torch.arange(math.prod(shape), device=device)
    wrap = () if window.wrap is None else window.wrap.axes
    boxes = _boxes(window, _extended(centres.view(shape), *_margins(window), wrap))
    return torch.stack([boxes.flatten(), centres.repeat_interleave(boxes.shape[1])])


def _window_cells(window: Window, shape: Shape, device: torch.device) -> Tensor:
    """[cells, taps]: each cell of each window, or -1 past an open border."""
    image = torch.arange(math.prod(shape), device=device).view(1, 1, *shape)
    ends = [end for each in window.offsets[::-1] for end in (-each[0], each[-1])]
    pad = F.pad if window.wrap is None else window.wrap
    return _boxes(window, pad(image, ends, value=-1)[0, 0])


def _boxes(window: Window, grown: Tensor) -> Tensor:
    """[cells, taps], from a grid that has the window's margins."""
    for axis, each in enumerate(window.offsets):
        grown = grown.unfold(axis, each[-1] - each[0] + 1, 1)[..., :: each.step]
    return grown.reshape(-1, math.prod([len(each) for each in window.offsets]))


def window_graph(window: Window, shape: Shape, like: Tensor) -> Graph:
    cells = math.prod(shape)
    return Graph(_neighbours(window, shape, like.device), cells, cells)

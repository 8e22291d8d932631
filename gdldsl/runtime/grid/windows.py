"""The box around each cell of a grid: as the taps of a kernel, and as a graph."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.grid.cells import Shape, _extended
from gdldsl.runtime.layouts import Index


class Window(NamedTuple):
    """`width` cells along each axis, `dilation` apart. The group moves its axes as `vectors`."""

    vectors: Index
    width: int
    dilation: int = 1
    wrap: Callable[..., Tensor] | None = None  # grows the border of a grid that wraps
    images: tuple[tuple[int, ...], ...] = ()  # where each generator takes each of its cells


def _margins(window: Window) -> tuple[int, int]:
    """How far it reaches along each axis, backwards and forwards."""
    return (window.width - 1) // 2 * window.dilation, window.width // 2 * window.dilation


def round_torus(image: Tensor, before: int, after: int) -> Tensor:
    """Grows each side of [N, F, *shape]. Unlike `F.pad`, it can go round more than once."""
    for axis, size in enumerate(image.shape[2:], 2):
        steps = torch.arange(-before, size + after, device=image.device)
        image = _selected(image, axis, steps % size)
    return image


def _neighbours(window: Window, shape: Shape, device: torch.device) -> Tensor:
    """[2, cells * taps]: each cell of each window, and its centre. The border is repeated."""
    centres = torch.arange(math.prod(shape), device=device)
    before, after = [(margin,) * len(shape) for margin in _margins(window)]
    cells = _extended(centres.view(shape), before, after, window.wrap is not None)
    taps = window.width ** len(shape)
    return torch.stack([_boxes(window, cells).flatten(), centres.repeat_interleave(taps)])


def _window_cells(window: Window, shape: Shape, device: torch.device) -> Tensor:
    """[cells, taps]: each cell of each window, or -1 past the border of an open grid."""
    image, ends = torch.arange(math.prod(shape), device=device).view(1, 1, *shape), _margins(window)
    grown = window.wrap(image, *ends) if window.wrap else F.pad(image, ends * len(shape), value=-1)
    return _boxes(window, grown[0, 0]).reshape(-1, window.width ** len(shape))


def _boxes(window: Window, grown: Tensor) -> Tensor:
    """[*shape, *taps], from a grid that has the window's margins."""
    for axis in range(grown.dim()):
        span = (window.width - 1) * window.dilation + 1
        grown = grown.unfold(axis, span, 1)[..., :: window.dilation]
    return grown


def window_graph(window: Window, shape: Shape, like: Tensor) -> Graph:
    cells = math.prod(shape)
    return Graph(_neighbours(window, shape, like.device), cells, cells)

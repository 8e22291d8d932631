"""The box around each cell of a grid: as the taps of a kernel, and as a graph."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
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
    for axis in range(len(shape)):
        span = (window.width - 1) * window.dilation + 1
        cells = cells.unfold(axis, span, 1)[..., :: window.dilation]
    return torch.stack([cells.flatten(), centres.repeat_interleave(window.width ** len(shape))])


def window_graph(window: Window, shape: Shape, like: Tensor) -> Graph:
    cells = math.prod(shape)
    return Graph(_neighbours(window, shape, like.device), cells, cells)

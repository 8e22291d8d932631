"""The box around each cell of a grid: as the taps of a kernel, and as a graph."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.grid.cells import Shape, _extended
from gdldsl.runtime.layouts import Index


class Window(NamedTuple):
    """`width` cells along each axis, `dilation` apart. The group moves its axes as `vectors`."""

    vectors: Index
    width: int
    dilation: int = 1
    wrap: bool = False

    @property
    def margins(self) -> tuple[Shape, Shape]:
        """How far it reaches along each axis, backwards and forwards."""
        before, after = (self.width - 1) // 2 * self.dilation, self.width // 2 * self.dilation
        return (before,) * self.vectors.size, (after,) * self.vectors.size


def _neighbours(window: Window, shape: Shape, device: torch.device) -> Tensor:
    """[2, cells * taps]: each cell of each window, and its centre. The border is repeated."""
    centres = torch.arange(math.prod(shape), device=device)
    cells = _extended(centres.view(shape), *window.margins, window.wrap)
    for axis in range(len(shape)):
        span = (window.width - 1) * window.dilation + 1
        cells = cells.unfold(axis, span, 1)[..., :: window.dilation]
    return torch.stack([cells.flatten(), centres.repeat_interleave(window.width ** len(shape))])


def window_graph(window: Window, shape: Shape, like: Tensor) -> Graph:
    cells = math.prod(shape)
    return Graph(_neighbours(window, shape, like.device), cells, cells)


def _harmonics(window: Window) -> tuple[Index, Tensor]:
    """Band-limited 2-D kernels: how the group acts on them, and their taps [taps, kernels].

    Each is a Gaussian ring of radius r times cos or sin of m times the angle, for m <= r + 1. The
    cells can carry such a kernel at any angle, so turning its coefficients nearly turns its taps.
    """
    radius = window.width // 2
    steps = torch.arange(-radius, radius + 1, dtype=torch.float64)
    points = torch.complex(*torch.meshgrid(steps, steps, indexing="ij")).flatten()
    turns = torch.tensor(window.vectors.matrices, dtype=torch.float64)
    angles, flips = torch.atan2(turns[:, 1, 0], turns[:, 0, 0]), turns.det().round()
    columns, blocks = [], []
    for ring in range(radius + 1):
        # The outermost ring is narrower, since the window cuts off what lies beyond it.
        profile = (-(((points.abs() - ring) / (0.4 if ring == radius else 0.6)) ** 2) / 2).exp()
        columns.append(profile[:, None] / profile.norm())
        blocks.append(turns.new_ones(len(turns), 1, 1))
        for m in range(1, ring + 2) if ring else ():
            wave = torch.view_as_real(profile * points.sgn() ** m)
            columns.append(wave * math.sqrt(2) / wave.norm())
            cos, sin = (m * angles).cos(), (m * angles).sin()
            blocks.append(torch.stack([cos, -sin * flips, sin, cos * flips], 1).view(-1, 2, 2))
    taps = torch.cat(columns, 1)
    actions = (torch.block_diag(*each).tolist() for each in zip(*blocks, strict=True))
    matrices = tuple(tuple(map(tuple, action)) for action in actions)
    return Index("harmonics", taps.shape[1], matrices=matrices), taps

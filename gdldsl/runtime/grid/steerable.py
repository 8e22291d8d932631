"""Band-limited kernels, which follow even the turns that do not take cells to cells."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.runtime.grid.windows import Window
from gdldsl.runtime.layers import Exact
from gdldsl.runtime.layouts import Index


def _harmonics(window: Window) -> tuple[Index, Tensor]:
    """Band-limited 2-D kernels: how the group acts on them, and their taps [taps, kernels].

    Each is a Gaussian ring of radius r times cos or sin of m times the angle, for m <= r + 1. The
    cells can carry such a kernel at any angle, so turning its coefficients nearly turns its taps.
    """
    radius = len(window.offsets[0]) // 2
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


class _SampledBasis(nn.Module):
    """A `basis` whose first index counts harmonics, at the `taps` [taps, harmonics]."""

    def __init__(self, basis: Any, taps: Tensor) -> None:
        super().__init__()
        self.basis, self.taps = basis, Exact(taps)
        self.dimension, self.squares = basis.dimension, basis.squares

    def forward(self, coordinates: Tensor) -> Tensor:
        taps, table = self.taps(coordinates), self.basis(coordinates)
        sampled: Tensor = taps @ table.reshape(table.shape[0], taps.shape[1], -1)
        return sampled.view(table.shape[0], -1, *table.shape[2:])


def band_limited(window: Window, solve: Callable[..., Any]) -> Callable[..., Any]:
    """`solve`, with the harmonics of `window` in place of its taps."""

    def sampled(groups: Sequence[Index], *arguments: Any) -> Any:
        if not groups:  # a bias has no taps
            return solve(groups, *arguments)
        with torch.device("cpu"):
            harmonics, taps = _harmonics(window)
        return _SampledBasis(solve((harmonics, *groups[1:]), *arguments), taps)

    return sampled

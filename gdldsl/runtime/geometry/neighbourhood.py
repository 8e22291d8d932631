"""From pairs of points to their steps and fades, which can be differentiated any number of times.

The pairs are `ends`, int64 [2, runs, block]: sources and targets, with one target in each run. A
pair is padding exactly if its ends are equal. No size here depends on values, so a trace holds it
all, whether the pairs come from a search or from a list.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.graph.edges import Graph

# `nearest_points` reaches this many times the squared distance of the k-th nearest.
_NEAREST_SLACK = (1 + 1e-4) ** 2

# The edges in one run. Each point costs up to so many of padding.
_BLOCK = 8


class Neighbourhood(NamedTuple):
    """Edges from neighbour to centre, with their `steps` [E, d] and weights, `fade` [E, 1].

    Each run of `block` edges has one target. Padding is a loop, with a step and a fade of 0.
    """

    graph: Graph
    steps: Tensor
    fade: Tensor
    block: int

    def to(self, dtype: torch.dtype) -> "Neighbourhood":
        return self._replace(steps=self.steps.to(dtype), fade=self.fade.to(dtype))


def _pair_differences(x: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return _selected(x, 0, source) - _selected(x, 0, target)


def _faded_steps(pairs: Tensor, x: Tensor, r: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """A step of length s between the points `x` fades by (1 - (s / r)^6)^3, smoothly to 0 at r."""
    steps = _pair_differences(x, pairs[0], pairs[1]).to(dtype)
    fade = (1 - (steps / r).square().sum(1).pow(3)).clamp(min=0).pow(3)
    return steps, (fade * (pairs[0] != pairs[1]))[:, None]


def _radius_neighbourhood(ends: Tensor, points: Tensor, r: float) -> Neighbourhood:
    pairs, count = ends.flatten(1), points.shape[0]
    steps, fade = _faded_steps(pairs, points, r, points.dtype)
    return Neighbourhood(Graph(pairs, count, count), steps, fade, ends.shape[2])


def _nearest_neighbourhood(
    ends: Tensor, points: Tensor, last: Tensor, band: Tensor
) -> Neighbourhood:
    """`last` [N] has each point's k-th nearest, at the distance D; `band` [B] all edges beyond D.

    With t going from 0 at D to 1 at (1 + 1e-4) D, the fade is 1 - 10 t^3 + 15 t^4 - 6 t^5. That is
    so flat at D that a tie broken by rounding still weighs 1.
    """
    pairs, count, exact = ends.flatten(1), points.shape[0], points.double()
    source, target = pairs.index_select(1, band).unbind()
    squares = _pair_differences(exact, source, target).square().sum(1)
    limits = _pair_differences(exact, last.index_select(0, target), target).square().sum(1)
    # Where D is 0, all that lies beyond it gets a ratio of 2.
    ratios = torch.where(
        limits > 0, squares / torch.where(limits > 0, limits, 1), 2 * (squares > 0)
    )
    t = ((ratios - 1) / (_NEAREST_SLACK - 1)).clamp(0, 1)
    weights = ((1 - t).pow(3) * (1 + t * (3 + 6 * t)) * (source != target)).to(points.dtype)
    fade = (pairs[0] != pairs[1]).to(points.dtype).scatter(0, band, weights)
    steps = _pair_differences(points, pairs[0], pairs[1])
    return Neighbourhood(Graph(pairs, count, count), steps, fade[:, None], ends.shape[2])

"""Embeds the distance and direction of each neighbour, and weighs messages by its fade."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.geometry.products import Coupling
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.layers import Exact
from gdldsl.runtime.layouts import RADIAL_WAVES
from gdldsl.runtime.segments import _per_row, gather, segment_max, segment_sum


def radial_waves(lengths: Tensor) -> Tensor:
    """[E, 1] -> [E, waves]. Faster waves are smaller: all have one slope, and forces start mild."""
    frequencies = 4 * torch.arange(1, RADIAL_WAVES + 1, device=lengths.device)
    return (frequencies * lengths).cos() * (9 / frequencies.to(lengths.dtype))


class EdgeEmbedding(NamedTuple):
    """The tanh of each edge's length [E, 1], its direction [E, d], and that one's harmonics.

    `harmonics[l]` is [E, components], times the edge's weight; so the first is that weight.
    """

    graph: Graph
    block: int
    lengths: Tensor
    directions: Tensor
    harmonics: list[Tensor]


class EdgeEmbedder(nn.Module):
    """Embeds steps, in units of `scale`. All is smooth where two points coincide.

    Each of `ladder` makes the next harmonic from the one before and the direction. A point's
    weights are divided by 1 + their sum, to the power `temper`. `gdlc train` may fit a `spacing`
    d, and then a step of length s first has its weight multiplied by (8 / (5 + 3 (s / d)^2))^2.
    """

    fitted: Tensor | None

    def __init__(self, scale: float, ladder: Sequence[Coupling] = (), temper: float = 0.5) -> None:
        super().__init__()
        self.scale, self.ladder, self.temper = scale, tuple(ladder), temper
        self.couplings = nn.ModuleList(Exact(each.dense().flatten(0, 1)) for each in ladder)
        self.spacing = 0.0
        self.register_buffer("fitted", None)
        self.register_load_state_dict_pre_hook(EdgeEmbedder._make_room)

    def _make_room(self, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        fitted = state.get(f"{prefix}fitted")
        self.fitted, self.spacing = (None, 0) if fitted is None else (fitted.clone(), float(fitted))

    @tuned
    def forward(self, near: Neighbourhood) -> EdgeEmbedding:
        steps, fade, target = near.steps / self.scale, near.fade, near.graph.target
        if self.spacing:
            fade = fade * (8 / (5 + 3 * (near.steps / self.spacing).square().sum(1, True))) ** 2
        length = (steps.square().sum(-1, keepdim=True) + 0.01).sqrt()
        directions = steps * (math.sqrt(steps.shape[1]) / length)
        weights = fade * gather((1 + segment_sum(fade, target)) ** -self.temper, target)
        harmonics = [weights, weights * directions]
        for coupling in self.couplings:
            products = harmonics[-1][:, :, None] * directions[:, None]
            harmonics.append(products.flatten(1) @ coupling(steps))
        return EdgeEmbedding(near.graph, near.block, length.tanh(), directions, harmonics)


def faded(x: Tensor, edges: EdgeEmbedding) -> Tensor:
    """Each edge's numbers times its weight, which is 0 at the cutoff: [E, ...] -> [E, ...]."""
    return x * _per_row(edges.harmonics[0][:, 0], x)


def faded_sum(x: Tensor, edges: EdgeEmbedding) -> Tensor:
    """The weighted sum over each point's edges: [E, ...] -> [points, ...]."""
    return segment_sum(faded(x, edges), edges.graph.target)


def attended(edges: EdgeEmbedding, score: Tensor) -> EdgeEmbedding:
    """Weighs the edges by a softmax of `score` [E, 1], beside a null edge with the score 0.

    The scores are bounded, so that no edge can outweigh its fade at the cutoff.
    """
    shares, target = (8 * (score / 8).tanh()).exp(), edges.graph.target
    shares = shares / gather(1 + segment_sum(shares * edges.harmonics[0], target), target)
    return edges._replace(harmonics=[each * shares for each in edges.harmonics])


def faded_max(x: Tensor, edges: EdgeEmbedding) -> Tensor:
    """The largest weighted softplus(x) on each point's edges, or 0."""
    return segment_max(faded(nn.functional.softplus(x), edges), edges.graph.target)

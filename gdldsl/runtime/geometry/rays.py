"""Messages that depend on the distance and direction of each neighbour."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gdldsl.runtime.accumulation import _summable
from gdldsl.runtime.dispatch import _is_traced, _is_tunable
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.geometry.products import Contraction, Coupling, Route, _weighted
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.layers import Dense, Exact
from gdldsl.runtime.layouts import RADIAL_WAVES
from gdldsl.runtime.segments import Segments, _per_row, gather, segment_max, segment_sum

_RADIAL_WIDTH = 64

# On the CPU, edges are taken in chunks with so many numbers a component, whose memory is reused.
_RAY_CHUNK = 131_072


class Rays(NamedTuple):
    """For each edge of a neighbourhood: waves of its length, and its direction's harmonics.

    `harmonics[0]` is the edge's weight, by which the higher ones are multiplied.
    """

    graph: Graph
    block: int
    lengths: Tensor
    directions: Tensor
    harmonics: list[Tensor]


class Surroundings(nn.Module):
    """Turns steps, in units of `scale`, into rays. All is smooth where two points coincide.

    Each of `ladder` makes the next harmonic from the one before and the direction. A point's
    weights are divided by 1 + their sum, to the power `temper`.
    """

    def __init__(self, scale: float, ladder: Sequence[Coupling] = (), temper: float = 0.5) -> None:
        super().__init__()
        self.scale, self.temper, self.rungs = scale, temper, nn.ModuleList()
        for coupling in ladder:
            matrix = torch.zeros(coupling.sizes, dtype=torch.float64, device="cpu")
            for i, j, k, value in coupling.terms:
                matrix[i, j, k] = value
            self.rungs.append(Exact(matrix.flatten(0, 1)))

    def forward(self, near: Neighbourhood) -> Rays:
        steps, target = near.steps / self.scale, near.graph.target
        length = (steps.square().sum(-1, keepdim=True) + 0.01).sqrt()
        directions = steps * (math.sqrt(steps.shape[1]) / length)
        frequencies = 4 * torch.arange(1, RADIAL_WAVES + 1, device=steps.device)
        # The faster waves are smaller, so that all have the same slope and forces start out mild.
        waves_of_length = (frequencies * length.tanh()).cos() * (9 / frequencies.to(steps.dtype))
        weights = near.fade * gather((1 + segment_sum(near.fade, target)) ** -self.temper, target)
        harmonics = [weights, weights * directions]
        for rung in self.rungs:
            harmonics.append(
                (harmonics[-1][:, :, None] * directions[:, None]).flatten(1) @ rung(steps)
            )
        return Rays(near.graph, near.block, waves_of_length, directions, harmonics)


def faded(x: Tensor, rays: Rays) -> Tensor:
    """Each edge's numbers times its weight, which is 0 at the cutoff: [E, ...] -> [E, ...]."""
    return x * _per_row(rays.harmonics[0][:, 0], x)


def faded_sum(x: Tensor, rays: Rays) -> Tensor:
    """The weighted sum over each point's edges: [E, ...] -> [points, ...]."""
    return segment_sum(faded(x, rays), rays.graph.target)


def attended(rays: Rays, score: Tensor) -> Rays:
    """Weighs the edges by a softmax of `score` [E, 1], in which hearing nothing has the score 0.

    The scores are bounded, so that no edge can outweigh its fade at the cutoff.
    """
    shares, target = (8 * (score / 8).tanh()).exp(), rays.graph.target
    shares = shares / gather(1 + segment_sum(shares * rays.harmonics[0], target), target)
    return rays._replace(harmonics=[each * shares for each in rays.harmonics])


def faded_max(x: Tensor, rays: Rays) -> Tensor:
    """The largest weighted softplus(x) on each point's edges, or 0."""
    return segment_max(faded(nn.functional.softplus(x), rays), rays.graph.target)


class Interaction(nn.Module):
    """For each result, the sum over neighbours j and routes of w(length) (x_j times a harmonic).

    The sum over a point's neighbours is a matrix product with their harmonics, and comes first. So
    the couplings are applied once a point, and an edge only weighs the components of x_j. A trace
    gets the terms one by one instead, which a compiler can fuse, unless `unrolls` is turned off.
    """

    def __init__(self, routes: Sequence[Route], channels: int, signs: Sequence[int] = ()) -> None:
        super().__init__()
        self.contract, width = Contraction(routes, channels, signs), _RADIAL_WIDTH
        self.unrolls = not signs
        self.radial = nn.Sequential(
            Dense(RADIAL_WAVES, width, gain=1.4),
            nn.SiLU(),
            Dense(width, width, gain=1.7),
            nn.SiLU(),
        )
        self.weight = nn.Parameter(torch.randn(width, len(routes) * channels) * 1.7 / width**0.5)

    def forward(self, states: Sequence[Tensor], rays: Rays) -> tuple[Tensor, ...]:
        sums = self._unrolled if self.unrolls and _is_traced() else self._by_matrices
        target = rays.graph.target
        owners = Segments(target.index[:: rays.block], target.total)
        total = segment_sum(sums(states, rays), owners)
        return tuple(total.split(self.contract.sizes, 1))

    def _by_matrices(self, states: Sequence[Tensor], rays: Rays) -> Tensor:
        """The sums over each block of edges: [blocks, components, ...]."""
        pairs, channels = self.contract.pairs, self.contract.channels
        weights = self.weight.split([count * channels for _, _, count in pairs], 1)

        def sums_of(lengths: Tensor, *on_edges: Tensor) -> Tensor:
            hidden, sums = self.radial(lengths), []
            for (a, degree, count), weight in zip(pairs, weights, strict=True):
                messages = _weighted(on_edges[a], (hidden @ weight).unflatten(1, (count, channels)))
                harmonics = on_edges[len(states) + degree].unflatten(0, (-1, rays.block))
                total = harmonics.mT @ messages.flatten(1).unflatten(0, (-1, rays.block))
                sums.append(total.unflatten(2, messages.shape[1:]).flatten(1, 2))
            return self.contract(sums, states[0].shape[2:])

        fields = [rays.lengths, *(gather(x, rays.graph.source) for x in states), *rays.harmonics]
        edges = -(-_RAY_CHUNK // (math.prod(states[0].shape[2:]) * rays.block)) * rays.block
        if not _is_tunable(states[0]) or rays.lengths.shape[0] <= edges:
            return sums_of(*fields)
        return torch.cat(list(map(sums_of, *(field.split(edges) for field in fields))))

    def _unrolled(self, states: Sequence[Tensor], rays: Rays) -> Tensor:
        channels, source = self.contract.channels, rays.graph.source
        by_channels = (x.flatten(2).unflatten(2, (-1, channels)) for x in states)
        # Compiled, its gradient needs no atomic additions, unlike that of `index_select`.
        at = source.index[:, None, None].expand(
            -1, math.prod(states[0].shape[2:]) // channels, channels
        )
        heard = [
            [_summable(each).gather(0, at).to(x.dtype) for each in x.unbind(1)] for x in by_channels
        ]
        like, hidden = heard[0][0], self.radial(rays.lengths)
        harmonics = [
            [y[:, None, None].expand_as(like) for y in each.unbind(1)] for each in rays.harmonics
        ]
        sums: list[list[list[Tensor]]] = [[[] for _ in range(size)] for size in self.contract.sizes]
        for route, weight in zip(self.contract.routes, self.weight.split(channels, 1), strict=True):
            a, degree, result, coupling = route
            radial = (hidden @ (weight * self.contract.shares[result]))[:, None]
            for k, total in enumerate(sums[result]):
                terms = [
                    c * heard[a][i] * harmonics[degree][j]
                    for i, j, at, c in coupling.terms
                    if at == k
                ]
                total += [radial * sum(terms[1:], terms[0])] if terms else []
        components = [
            sum(each[1:], each[0]) if each else 0 * like for result in sums for each in result
        ]
        blocks = torch.stack([each.unflatten(0, (-1, rays.block)).sum(1) for each in components], 1)
        return blocks.flatten(2).unflatten(2, states[0].shape[2:])

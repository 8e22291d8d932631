"""Messages that depend on the distance and direction of each neighbour."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.geometry.embedding import EdgeEmbedding, radial_waves
from gdldsl.runtime.geometry.products import Contraction, Route, _weighted
from gdldsl.runtime.layers import Dense
from gdldsl.runtime.layouts import RADIAL_WAVES, RADIAL_WIDTH
from gdldsl.runtime.segments import Segments, gather, segment_sum


class Interaction(nn.Module):
    """For each result, the sum over neighbours j and routes of w(length) (x_j times a harmonic).

    The sum over a run of edges is a matrix product with their harmonics. The couplings follow it.
    """

    def __init__(self, routes: Sequence[Route], channels: int, signs: Sequence[int] = ()) -> None:
        super().__init__()
        self.contract, width = Contraction(routes, channels, signs), RADIAL_WIDTH
        first, second = Dense(RADIAL_WAVES, width, gain=1.4), Dense(width, width, gain=1.7)
        self.radial = nn.Sequential(first, nn.SiLU(), second, nn.SiLU())
        self.weight = nn.Parameter(torch.randn(width, len(routes) * channels) * 1.7 / width**0.5)

    @tuned
    def forward(self, states: Sequence[Tensor], edges: EdgeEmbedding) -> tuple[Tensor, ...]:
        sums = self._run_sums([gather(x, edges.graph.source) for x in states], edges)
        targets = Segments(edges.graph.target.index[:: edges.block], edges.graph.target.total)
        return tuple(segment_sum(sums, targets).split(self.contract.sizes, 1))

    def _run_sums(self, sources: Sequence[Tensor], edges: EdgeEmbedding) -> Tensor:
        """[E, components, ...] for each state -> [runs, all results' components, ...]."""
        pairs, channels, runs = self.contract.pairs, self.contract.channels, (-1, edges.block)
        weights = self.weight.split([count * channels for _, _, count in pairs], 1)
        hidden, sums = self.radial(radial_waves(edges.lengths)), []
        for (a, degree, count), weight in zip(pairs, weights, strict=True):
            messages = _weighted(sources[a], (hidden @ weight).unflatten(1, (count, channels)))
            harmonics = edges.harmonics[degree].unflatten(0, runs)
            total = harmonics.mT @ messages.flatten(1).unflatten(0, runs)
            sums.append(total.unflatten(2, messages.shape[1:]).flatten(1, 2))
        return self.contract(sums, sources[0].shape[2:])

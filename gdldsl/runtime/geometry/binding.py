"""The energy that it costs an atom to lose its last neighbour."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.layers import Exact
from gdldsl.runtime.segments import gather, segment_sum


class Binding(nn.Module):
    """Each atom's depth times (1 - n)^3 where its coordination n is below 1, and else 0: [N, 1].

    A neighbour at the distance s adds ((1 - (s / R)^2) / 0.64)^3 to n, which is 1 at 0.6 R.
    R is twice the sum of two species' `radii`, at most `r`. `gdlc train` fits the depths.
    """

    def __init__(self, radii: Sequence[float], r: float, depth: float) -> None:
        super().__init__()
        self.r, self.depths = r, nn.Buffer(torch.full((len(radii), 1), depth))
        self.radii = Exact(torch.tensor(radii, dtype=torch.float64, device="cpu")[:, None])

    def forward(self, near: Neighbourhood, species: Tensor | None = None) -> Tensor:
        graph, table = near.graph, self.radii(near.steps)
        own = table.expand(graph.target.total, -1) if species is None else table[species]
        reach = (2 * (gather(own, graph.source) + gather(own, graph.target))).clamp(max=self.r)
        rest = (1 - near.steps.square().sum(1, True) / reach.square()).clamp(min=0)
        share = rest.pow(3) * (near.fade > 0)  # padding has none
        depths = self.depths if species is None else self.depths[species]
        return depths * (1 - segment_sum(share, graph.target) / 0.64**3).clamp(min=0).pow(3)

"""The screened repulsion of nuclei, after Ziegler, Biersack and Littmark (1985)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.layers import Exact
from gdldsl.runtime.segments import gather, segment_sum

SCREENING = (0.18175, 3.1998), (0.50986, 0.94229), (0.28022, 0.4029), (0.02817, 0.20162)


class Repulsion(nn.Module):
    """Each atom's half of Z Z' k / s * screening(s / a) * (1 - (s / R)^4)^4 over its pairs: [N, 1].

    `elements` has each species' Z and covalent radius, and R is the sum of two, at most `r`. All
    are in angstroms. The data's units are so many `angstroms` and `volts`, which are eV.
    """

    def __init__(
        self, elements: Sequence[tuple[int, float]], r: float, angstroms: float, volts: float
    ) -> None:
        super().__init__()
        self.r, self.angstroms, self.half_coulomb = r, angstroms, 14.3996454784 / 2 / volts
        rows = [(z, z**0.23 / 0.4685, radius) for z, radius in elements]
        self.table = Exact(torch.tensor(rows, dtype=torch.float64, device="cpu"))
        self.mark = nn.Buffer(torch.zeros(0))  # so weights that were trained without it are refused

    @tuned
    def forward(self, near: Neighbourhood, species: Tensor | None = None) -> Tensor:
        graph, table = near.graph, self.table(near.steps)
        own = table.expand(graph.target.total, -1) if species is None else table[species]
        a, b = gather(own, graph.source), gather(own, graph.target)
        charges, reach = a[:, 0] * b[:, 0], (a[:, 2] + b[:, 2]).clamp(max=self.r)
        # Softened within 0.01 angstroms, so that atoms may coincide.
        fourth = near.steps.square().sum(1).square() * self.angstroms**4 + 1e-8
        s = fourth.sqrt().sqrt()
        x = s * (a[:, 1] + b[:, 1])
        screening = sum(share * (-rate * x).exp() for share, rate in SCREENING)
        fade = (1 - fourth / reach**4).clamp(min=0).square().square()
        factor = self.half_coulomb * charges * (near.fade[:, 0] > 0)  # padding has none
        return segment_sum(factor * fade * screening / s, graph.target)[:, None]

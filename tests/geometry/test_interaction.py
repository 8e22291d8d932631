"""Each way to compute an interaction, against a loop over the edges."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from gdldsl.runtime.geometry.embedding import radial_waves
from gdldsl.runtime.geometry.products import Coupling
from gdldsl.runtime.geometry.search import within_radius
from gdldsl.runtime.segments import Segments
from tests.kernels.support import linked
from tests.support import randn

SCALE = Coupling((1, 2, 2), ((0, 0, 0, 1.0), (0, 1, 1, 1.0)))
DOT = Coupling((2, 2, 1), ((0, 0, 0, 1.0), (1, 1, 0, 1.0)))
CROSS = Coupling((2, 2, 1), ((0, 1, 0, 1.0), (1, 0, 0, -1.0)))


@pytest.mark.parametrize("way", ["plain", "generated", "traced"])
def test_an_interaction_is_a_sum_over_edges(way):
    torch.manual_seed(0)
    module = linked("Interaction", "EdgeEmbedder", kernels=way != "plain")
    layer = module.Interaction([(1, 1, 0, DOT), (1, 1, 0, CROSS), (0, 1, 1, SCALE)], 3).double()
    near = within_radius("at", randn(12, 2), Segments(torch.zeros(12, dtype=torch.int64), 1), 1.5)
    edges, s, v = module.EdgeEmbedder(1.5)(near), randn(12, 1, 4, 6), randn(12, 2, 4, 6)
    scalars, vectors = torch.zeros_like(s), torch.zeros_like(v)
    weights = (
        (layer.radial(radial_waves(edges.lengths)) @ layer.weight).view(-1, 3, 3).repeat(1, 1, 2)
    )
    ends = near.graph.source.index, near.graph.target.index
    for j, i, (dot, cross, scale), (x, y) in zip(*ends, weights, edges.harmonics[1], strict=True):
        products = dot * (v[j, 0] * x + v[j, 1] * y) + cross * (v[j, 0] * y - v[j, 1] * x)
        scalars[i, 0] += products / 2**0.5
        vectors[i] += torch.stack([x * scale * s[j, 0], y * scale * s[j, 0]])

    def interact(s, v):
        return layer([s, v], edges)

    found = (make_fx(interact)(s, v) if way == "traced" else interact)(s, v)
    torch.testing.assert_close(found, (scalars, vectors))

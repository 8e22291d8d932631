"""Inputs for a `spectrum`."""

import pytest
import torch

from gdldsl.check.samples import draws, spectra
from tests.check.symmetry.support import spec

GRAPH = """domain nodes = set() domain links = edges(nodes)
input x: scalar on nodes  input m: scalar on nodes  input w: scalar on links
output y: scalar on nodes = local(x, m, w, within=spectrum(links, %s))"""


@pytest.mark.parametrize("given", ["", "weights=w,", "mass=m,", "weights=w, mass=m,"])
def test_drawn_graphs_have_a_laplacian_within_the_bound(given):
    torch.manual_seed(0)
    blueprint = spec(GRAPH % f'{given} laplacian="combinatorial", bound=6')
    batch = draws.draw_mixture(blueprint, 16, empties=True)
    nodes, links, fields = batch.count("nodes"), batch.edges["links"], batch.fields
    weights = fields["w"] if "weights" in given else torch.ones_like(fields["w"])
    mass = fields["m"] if "mass" in given else torch.ones_like(fields["m"])
    adjacent = weights.new_zeros(nodes, nodes).index_put(tuple(links), weights, accumulate=True)
    assert torch.allclose(adjacent, adjacent.T) and weights.min() >= 0 and mass.min() > 0
    laplacian = (adjacent.sum(1).diag() - adjacent) / mass.outer(mass).sqrt()
    assert 3 < torch.linalg.eigvalsh(laplacian).max() <= 6
    assert spectra.has_laplacians(batch)
    assert not spectra.has_laplacians(batch.take({"links": (links[0] < links[1]).nonzero()[:, 0]}))

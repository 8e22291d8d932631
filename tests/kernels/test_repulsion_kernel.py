"""The repulsion's kernel against its formula, to the second derivative."""

import pytest
import torch

from gdldsl.kernels import paths
from gdldsl.runtime.geometry.search import within_radius
from gdldsl.runtime.segments import Segments
from tests.kernels.support import linked

ELEMENTS = (1, 0.31), (8, 0.66), (79, 1.36)


def derivatives(layer, species):
    """Among them are points that coincide, pairs beyond their radii, and padding."""
    torch.manual_seed(0)
    points = 2 * torch.rand(12, 3, dtype=torch.float64)
    points[1] = points[0]
    owners = Segments(torch.zeros(12, dtype=torch.int64), 1)
    found = [layer(within_radius("at", points.requires_grad_(), owners, 1.5), species)]
    for _ in range(2):
        total = (found[-1] * torch.rand_like(found[-1])).sum()
        found += torch.autograd.grad(total, points, create_graph=True)
    return found


@pytest.mark.parametrize(
    ("elements", "species"), [(ELEMENTS, torch.arange(12) % 3), (ELEMENTS[1:2], None)]
)
def test_it_agrees_with_the_formula(elements, species):
    fast, plain = (
        linked("Repulsion", kernels=kernels).Repulsion(elements, 1.5, 0.9, 0.4)
        for kernels in (True, False)
    )
    with paths.recorded() as taken:
        found = derivatives(fast, species)
    assert taken == [paths.Path("repulsion", "generated")]
    torch.testing.assert_close(found, derivatives(plain, species), rtol=1e-9, atol=1e-9)

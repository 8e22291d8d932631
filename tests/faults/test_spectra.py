"""A spectral filter gives the right number, or an error."""

import numpy as np
import pytest
import torch

import gdldsl
from gdldsl.runtime.spectral.response import filter_response, is_filter
from tests.faults.support import gdlc, refusal, train

SPEC = """model Filter {
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar on nodes
  %s
  output y: scalar on nodes = linear(x, within=spectrum(links, %s), bias=false)
}"""
BOUNDED = SPEC % ("", 'laplacian="combinatorial", bound=%s, degree=8')
PLATE = SPEC % ("input area: scalar on nodes", 'mass=area, filter="rational"')


def both_ways(sources, targets):
    return torch.stack([torch.cat([sources, targets]), torch.cat([targets, sources])])


def ring(n):
    return both_ways(torch.arange(n), torch.arange(1, n + 1) % n)


def star(n):
    return both_ways(torch.zeros(n - 1, dtype=torch.int64), torch.arange(1, n))


def laplacian(edges, weights=None):
    nodes = int(edges.max()) + 1
    weights = torch.ones(edges.shape[1], dtype=torch.float64) if weights is None else weights
    adjacent = weights.new_zeros(nodes, nodes).index_put(tuple(edges), weights, accumulate=True)
    return adjacent.sum(1).diag() - adjacent


def saved(name, edges):
    x = np.random.default_rng(edges.shape[1]).normal(size=int(edges.max()) + 1)
    np.savez(name, x=x, links=edges.numpy(), y=x**2)
    return name


def test_a_graph_past_the_bound_is_refused_in_prediction_and_in_held_out_data():
    train(BOUNDED % 4, saved("ring.npz", ring(30)))
    assert gdlc(f"gdlc predict run --data {saved('other.npz', ring(12))} -o p.npz")[0] == 0
    code, printed = gdlc(f"gdlc predict run --data {saved('star.npz', star(21))} -o q.npz")
    assert code == 2 and "star.npz" in printed and "bound=21.1" in printed
    text = refusal(train, BOUNDED % 4, "ring.npz", "second", test="star.npz")
    assert "star.npz" in text and "above the `bound`" in text


@pytest.mark.parametrize("kind", ["combinatorial", "normalized"])
def test_the_module_refuses_just_the_graphs_past_the_bound(kind):
    torch.manual_seed(0)
    edges = both_ways(*torch.cat([ring(40), torch.randint(40, (2, 90))], 1))
    matrix = laplacian(edges)
    root = edges[0].bincount().double().sqrt() if kind == "normalized" else torch.ones(40)
    top = float(torch.linalg.eigvalsh(matrix / root.outer(root)).max())
    tight, short = (
        gdldsl.load(SPEC % ("", f'laplacian="{kind}", bound={bound}'))()
        for bound in (top, 0.98 * top)
    )
    assert tight(torch.randn(40), edges).isfinite().all()
    with pytest.raises(ValueError, match=r"links: .* above the `bound`"):
        short(torch.randn(40), edges)


def test_where_no_value_can_be_read_a_star_past_the_bound_gets_no_number():
    model = torch.vmap(gdldsl.load(BOUNDED % 4)(), in_dims=(0, None))
    assert model(torch.randn(2, 21), star(21)).isnan().all()
    assert model(torch.randn(2, 21), ring(20)).isfinite().all()


def test_the_bound_is_that_of_the_coarsened_graph():
    spec = """model Coarse {
      domain groups = set()
      domain nodes = set(within=groups)
      domain links = edges(nodes)
      input x: scalar on nodes
      locality smooth = spectrum(links, laplacian="combinatorial", bound=4)
      output y: scalar on groups = linear(coarsen(x, to=groups), within=smooth)
    }"""
    gdldsl.compile(spec)  # the check draws graphs that are within it
    groups, numbers = np.arange(100) // 10, np.random.default_rng(0).normal(size=110)
    data = {"x": numbers[:100], "y": numbers[100:], "nodes_batch": groups}
    np.savez("stars.npz", links=torch.cat([star(10) + 10 * i for i in range(10)], 1), **data)
    np.savez("pairs.npz", links=both_ways(torch.arange(10), torch.arange(10, 20)), **data)
    train(spec, "stars.npz")  # each star lies within one group
    assert "above the `bound`" in refusal(train, spec, "pairs.npz", "second")


def test_the_check_draws_graphs_within_a_normalized_bound_under_2():
    assert "class Filter" in gdldsl.compile(
        SPEC % ("input w: scalar on links", "weights=w, bound=1")
    )


def plate(width, side=12):
    """A square lattice of that width, with each node's area."""
    cells = torch.arange(side * side).view(side, side)
    ends = [(cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1])]
    edges = both_ways(
        *(torch.cat([each.flatten() for each in end]) for end in zip(*ends, strict=True))
    )
    return edges, (width / side) ** 2 * (0.5 + torch.rand(side * side))


@pytest.mark.parametrize("width", [0.02, 0.5, 10.0])
def test_a_rational_filter_is_right_in_float32_in_any_usual_unit(width):
    torch.manual_seed(0)
    (edges, area), x = plate(width), (1 + torch.randn(144)).requires_grad_()
    model = gdldsl.load(PLATE)()
    (spectral,) = (module for module in model.modules() if is_filter(module))
    found = model(x, area, edges)
    (slope,) = torch.autograd.grad(found[0], x)

    root = area.double().sqrt()
    values, vectors = torch.linalg.eigh(laplacian(edges) / root.outer(root))
    values[0] = 0
    gains = filter_response(spectral.double(), values).detach().flatten()
    matrix = (vectors * gains) @ vectors.T * root / root[:, None]
    torch.testing.assert_close(found.double(), matrix @ x.double(), rtol=0, atol=2e-4)
    torch.testing.assert_close(slope.double(), matrix[0], rtol=0, atol=1e-5)


def test_a_rational_filter_that_no_precision_resolves_is_an_error():
    edges, area = plate(1e-7)
    with pytest.raises(ValueError, match="cannot resolve"):
        gdldsl.load(PLATE)()(torch.randn(144), area, edges)


def test_a_hook_on_the_maps_of_a_filter_is_called():
    model, x = gdldsl.load(BOUNDED % 4)(), torch.randn(10)
    (spectral,) = (module for module in model.modules() if is_filter(module))
    before = model(x, ring(10))
    for each in spectral.maps:
        each.register_forward_hook(lambda module, given, result: 2 * result)
    torch.testing.assert_close(model(x, ring(10)), 2 * before)

"""`order=2` is as strong as 3-WL, and no stronger."""

import networkx as nx
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.support import build, undirected

SPEC = """
domain a = set()  domain e = edges(a)
output y: scalar[4] = local(pool(local(within=along(e), order={}, depth=3, width=16), over=a))
"""
STEPS = [(0, 1), (1, 0), (1, 1)]
SHRIKHANDE = nx.Graph(
    ((i, j), ((i + a) % 4, (j + b) % 4)) for i in range(4) for j in range(4) for a, b in STEPS
)
ROOKS = nx.cartesian_product(nx.complete_graph(4), nx.complete_graph(4))


def cycles(*lengths):
    return nx.disjoint_union_all(map(nx.cycle_graph, lengths))


def batch(*graphs):
    edges = undirected(list(nx.disjoint_union_all(graphs).edges))
    return edges, torch.tensor([i for i, graph in enumerate(graphs) for _ in graph])


def gap(order, *graphs):
    edges, owners = batch(*graphs)
    first, second = build(SPEC.format(order))(edges, a_batch=owners)
    return (first - second).abs().max() / first.abs().max()


@pytest.mark.parametrize(
    "graphs",
    [
        (cycles(6), cycles(3, 3)),
        (cycles(20), cycles(10, 10)),
        (nx.circulant_graph(41, [1, 9]), nx.circulant_graph(41, [1, 11])),
    ],
)
def test_pairs_tell_apart_what_messages_cannot(graphs):
    assert gap(1, *graphs) < 1e-13 < 1e-8 < gap(2, *graphs)


def test_strongly_regular_graphs_look_alike_as_they_do_to_3_wl():
    assert not nx.is_isomorphic(SHRIKHANDE, ROOKS)
    assert gap(2, SHRIKHANDE, ROOKS) < 1e-13


def test_a_trace_pads_samples_and_gives_the_same():
    model = build(SPEC.format(2))
    edges, owners = batch(nx.path_graph(3), nx.star_graph(5), cycles(4))
    trace = make_fx(
        lambda e, a: model(e, a_batch=a, num_samples=4), _error_on_data_dependent_ops=False
    )
    expected = model(edges, a_batch=owners, num_samples=4)
    torch.testing.assert_close(trace(edges, owners)(edges, owners), expected)


def test_a_sample_past_the_limit_is_refused_before_any_work():
    edges, owners = undirected([[0, 1]]), (torch.arange(100_003) >= 3).long()
    with pytest.raises(ValueError, match=r"a: .* at most 256 elements, got 100000"):
        build(SPEC.format(2))(edges, a_batch=owners)


def test_pairs_compare_the_vectors_at_their_ends():
    model = build(
        "domain S = space(3) domain a = set() symmetry rotate(S) input v: vector(S) on a "
        "output y: scalar on a = local(v, order=2, depth=1, width=4)"
    )
    v = torch.eye(3, dtype=torch.float64)
    turned = v[[1, 2, 0]]
    torch.testing.assert_close(model(turned), model(v))
    assert not torch.allclose(model(v[[0, 0, 2]])[0], model(v)[0])

"""Graphs are snapshots, and their cache is never stale."""

import copy
import pickle

import pytest
import torch

import gdldsl
from gdldsl.kernels.programs.rows import edges_of
from gdldsl.runtime.segments import Segments
from tests.kernels.support import linked

Graph, GraphCache = linked("GraphCache").Graph, linked("GraphCache").GraphCache


@pytest.fixture
def edges():
    return torch.tensor([[2, 0, 1, 2], [3, 1, 0, 0]])


def ends(graph):
    return [graph.source.index.tolist(), graph.target.index.tolist()]


def test_a_graph_is_a_snapshot(edges):
    graph, before = Graph(edges, 3, 4), edges.tolist()
    edges.zero_()
    assert ends(graph) == before


def test_reversal_shares_what_is_prepared(edges):
    graph = Graph(edges, 3, 4)
    turned = graph.reversed()
    assert ends(turned) == edges.flip(0).tolist()
    assert (turned.source.total, turned.target.total) == (4, 3)
    assert edges_of(turned) is edges_of(graph.reversed())
    assert edges_of(turned.reversed()) is edges_of(graph)
    assert edges_of(turned) is not edges_of(graph)


def test_coarsening_replaces_ends_by_owners(edges):
    sources, targets = Segments(torch.tensor([1, 1, 0]), 2), Segments(torch.tensor([4, 0, 0, 2]), 5)
    coarse = Graph(edges, 3, 4).coarsened(sources, targets)
    assert ends(coarse) == [[0, 1, 1, 0], [2, 0, 4, 4]]
    assert (coarse.source.total, coarse.target.total) == (2, 5)


def test_equal_content_is_reused(edges):
    cache = GraphCache("bonds")
    assert cache(edges, 3, 4) is cache(edges.clone(), 3, 4)


@pytest.mark.parametrize("row", [0, 1])
def test_an_edit_that_torch_cannot_see_is_noticed(edges, row):
    cache = GraphCache("bonds")
    cache(edges, 3, 4)
    edges.numpy()[row, 0] = 0
    assert ends(cache(edges, 3, 4)) == edges.tolist()


def test_new_sizes_are_noticed(edges):
    cache = GraphCache("bonds")
    cache(edges, 3, 4)
    assert cache(edges, 5, 4).source.total == 5
    assert cache(edges, 5, 6).target.total == 6
    assert ends(cache(edges[:, :2], 5, 6)) == edges[:, :2].tolist()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_leaves_the_graph_behind(edges, duplicate):
    cache = GraphCache("bonds")
    graph = cache(edges, 3, 4)
    twin = duplicate(cache)
    assert vars(twin) == vars(GraphCache("bonds"))
    assert cache(edges, 3, 4) is graph


def test_a_prepared_graph_passes_through(edges):
    graph = Graph(edges, 3, 4)
    assert GraphCache("bonds")(graph, 3, 4) is graph


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda e: e.tolist(), "got list"),
        (lambda e: e.int(), "int32"),
        (lambda e: e.T, r"\[4, 2\]"),
        (lambda e: e[:, 0], r"\[2\]"),
        (lambda e: e.to_sparse(), "sparse"),
        (lambda e: e - 1, "source index -1"),
        (lambda e: e.flip(0), "source index 3"),
        (lambda e: e + torch.tensor([[0], [1]]), "target index 4"),
        (lambda e: Graph(e, 3, 5), "from 3 to 5"),
        (lambda e: Graph(e + 1, 3, 4), "source index 3"),
    ],
)
def test_bad_edges_name_the_field_every_time(edges, spoil, cause):
    cache = GraphCache("bonds")
    cache(edges, 3, 4)
    for _ in range(2):
        with pytest.raises(ValueError, match=f"bonds: .*{cause}"):
            cache(spoil(edges), 3, 4)


def test_a_laplacian_that_inference_mode_met_first_has_a_gradient_by_its_weights():
    model = gdldsl.load(
        """model M {
          domain nodes = set()
          domain links = edges(nodes)
          input x: scalar on nodes
          input w: scalar on links
          output y: scalar on nodes = linear(x, within=spectrum(links, weights=w, degree=1))
        }"""
    )()
    x, w, links = torch.randn(3), torch.ones(4), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    fresh = copy.deepcopy(model)
    with torch.inference_mode():
        model(x, w, links)
    w.requires_grad_()
    found, expected = (torch.autograd.grad(f(x, w, links).sum(), w) for f in (model, fresh))
    torch.testing.assert_close(found, expected)

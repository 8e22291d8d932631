"""What stages compute, against formulas and facts that do not come from the compiler."""

import itertools

import networkx as nx
import pytest
import torch
from torch.autograd.functional import jacobian

from tests.support import build, parameters, randn, undirected

GRAPH = "domain a = set()  domain e = edges(a)  input x: scalar on a\n"
NESTED = "domain p = set()  domain a = set(within=p)  input x: scalar on a\n"
PATH = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]])
MESSAGES = ["mlp", "linear", "attention"]


def hears(function, x):
    return (jacobian(function, x) != 0).int().tolist()


@pytest.mark.parametrize("message", MESSAGES)
@pytest.mark.parametrize("depth", [1, 3])
def test_each_layer_reaches_one_step_along_the_edges(message, depth):
    stage = f'local(x, within=along(e), depth={depth}, message="{message}")'
    model = build(GRAPH + f"output y: scalar on a = {stage}")
    expected = [[int(0 <= i - j <= depth) for j in range(5)] for i in range(5)]
    assert hears(lambda x: model(x, PATH), randn(5)) == expected


@pytest.mark.parametrize("message", MESSAGES)
def test_everywhere_reaches_its_owner_and_no_further(message):
    stage = f'local(x, within=everywhere(a, within=p), message="{message}")'
    model = build(NESTED + f"output y: scalar on a = {stage}")
    batches = {"a_batch": torch.tensor([0, 1, 0]), "p_batch": torch.tensor([0, 0])}
    assert hears(lambda x: model(x, **batches), randn(3)) == [[1, 0, 1], [0, 1, 0], [1, 0, 1]]


def test_edges_between_two_sets_carry_both_ways():
    model = build("""
        domain a = set()  domain b = set()  domain e = edges(a, b)  input x: scalar on a
        output y: scalar on a = local(x, within=along(e), depth=2)
    """)
    edges, b_batch = torch.tensor([[0, 1], [0, 0]]), torch.tensor([0])
    heard = hears(lambda x: model(x, edges, b_batch=b_batch), randn(3))
    assert heard == [[1, 1, 0], [1, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("definition", ["", "= h"], ids=["derived", "bare stage"])
def test_a_link_reads_its_ends_and_carries_no_message(definition):
    model = build(GRAPH + f"stage h = local(x)  output y: scalar on e {definition}")
    heard = hears(lambda x: model(x, PATH), randn(5))
    assert heard == [[int(j in (i, i + 1)) for j in range(5)] for i in range(4)]


@pytest.mark.parametrize(
    ("by", "expected"), [("sum", [4, -2, 0]), ("mean", [2, -2, 0]), ("max", [3, -2, 0])]
)
def test_pool(by, expected):
    model = build(
        f'domain a = set()  input x: scalar on a  output y: scalar = pool(x, over=a, by="{by}")'
    )
    x = torch.tensor([1.0, -2.0, 3.0]).double()
    assert model(x, a_batch=torch.tensor([0, 1, 0]), num_samples=3).tolist() == expected


@pytest.mark.parametrize(
    "centred",
    [
        "output y: scalar on a = x - refine(coarsen(x, to=p))",
        'output y: scalar on a = x - pool(x, over=a, by="mean")',
        "stage s = x - coarsen(x, to=p)  output y: scalar on a = s",
    ],
)
def test_coarsen_and_refine(centred):
    model = build(NESTED + centred)
    x = torch.tensor([1.0, 7.0, 3.0]).double()
    result = model(x, a_batch=torch.tensor([0, 1, 0]), p_batch=torch.tensor([0, 0]))
    assert result.tolist() == [-1, 0, 1]


def test_a_locality_applies_at_the_coarser_scale():
    stage = "local(coarsen(x, to=p), within=along(e), depth=1)"
    model = build(NESTED + f"domain e = edges(a)  output y: scalar on p = {stage}")
    batches = {"a_batch": torch.tensor([0, 0, 1, 2]), "p_batch": torch.tensor([0, 0, 0])}
    heard = hears(lambda x: model(x, torch.tensor([[1], [2]]), **batches), randn(4))
    assert heard == [[1, 1, 0, 0], [1, 1, 1, 0], [0, 0, 0, 1]]


def test_derived_blueprint_sees_how_a_nested_set_is_grouped():
    model, x = build(NESTED + "output y: scalar"), randn(4)
    groupings = [torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 0, 1])]
    one, other = (model(x, a_batch=each, p_batch=torch.tensor([0, 0])) for each in groupings)
    assert abs(one - other) > 1e-6


def test_deep_set_tells_apart_sets_with_equal_sums():
    model = build("domain a = set()  input x: scalar on a  output y: scalar")
    one, other = (model(torch.tensor(x).double()) for x in ([1.0, 2.0], [0.0, 3.0]))
    assert abs(one - other) > 1e-6


def test_linear_is_a_map_of_an_element_and_its_neighbours_sum():
    model = build(GRAPH + "output y: scalar on a = linear(x, within=along(e))")
    x, edges = randn(5), torch.randint(5, (2, 12))
    heard = torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])
    terms = torch.stack([x, heard, torch.ones_like(x)], 1)
    y = model(x, edges).detach()[:, None]
    assert parameters(model) == 3
    torch.testing.assert_close(terms @ torch.linalg.lstsq(terms, y).solution, y)


def test_an_output_lands_before_its_sum():
    model = build(
        "domain a = set()  input x: scalar on a  output y: scalar = pool(local(x), over=a)"
    )
    x = randn(5)
    torch.testing.assert_close(model(x.repeat(2)), 2 * model(x))


@pytest.mark.parametrize("message", MESSAGES)
def test_second_derivatives_and_gradients_for_all_parameters(message):
    stage = f'local(x, w, within=[along(e), everywhere(a)], width=8, message="{message}")'
    model = build(GRAPH + f"input w: scalar on e  output y: scalar on a = {stage}")
    edges = torch.randint(4, (2, 9))
    inputs = randn(4).requires_grad_(), randn(9).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x, w: model(x, w, edges), inputs)
    model(*inputs, edges).square().sum().backward()
    assert all(p.grad.abs().max() > 1e-12 for p in model.parameters())


@pytest.mark.parametrize("message", MESSAGES)
def test_a_hub_and_a_deep_stage_do_not_blow_up(message):
    stage = f'local(x, within=[along(e), everywhere(a)], depth=12, width=16, message="{message}")'
    star = undirected([(0, leaf) for leaf in range(1, 1000)])
    assert build(GRAPH + f"output y: scalar on a = {stage}")(randn(1000), star).abs().max() < 50


def colourings(graphs):
    model = build("""
        domain a = set()  domain e = edges(a)
        output y: scalar[16] = pool(local(within=along(e), depth=6), over=a)
    """)
    union = nx.disjoint_union_all(graphs)
    batch = torch.tensor([i for i, graph in enumerate(graphs) for _ in graph])
    return model(undirected(list(union.edges)), a_batch=batch).detach()


def test_a_hexagon_looks_like_two_triangles():
    triangles = nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3))
    hexagon, pair, path = colourings([nx.cycle_graph(6), triangles, nx.path_graph(6)])
    assert (hexagon - pair).abs().max() < 1e-12 < 1e-3 < (hexagon - path).abs().max()


def test_message_passing_is_exactly_as_strong_as_weisfeiler_lehman():
    graphs = [graph for graph in nx.graph_atlas_g() if len(graph) == 7]
    for graph in graphs:
        nx.set_node_attributes(graph, "", "colour")
    hashes = [nx.weisfeiler_lehman_graph_hash(g, node_attr="colour", iterations=7) for g in graphs]
    expected = {
        (i, j) for i, j in itertools.combinations(range(len(graphs)), 2) if hashes[i] == hashes[j]
    }
    y = colourings(graphs)
    alike = (torch.cdist(y, y, p=float("inf")) < 1e-10 * y.abs().max()).triu(1).nonzero()
    assert expected
    assert set(map(tuple, alike.tolist())) == expected


def test_an_output_reads_the_part_that_refine_leaves_where_it_is():
    model = build(
        "domain p = set() domain a = set(within=p) input x: scalar on a input s: scalar "
        "stage h = local(x, s)  output z: scalar on a = h "
        "output y: scalar = refine(local(coarsen(h, to=p)))"
    )
    owners = torch.tensor([0, 1])
    assert model(randn(2), randn(2), a_batch=owners, p_batch=owners).y.shape == (2,)

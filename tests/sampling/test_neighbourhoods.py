from itertools import combinations

import numpy as np
import pytest
import torch

from gdldsl import GdlError
from gdldsl.training.sampling import layerwise
from gdldsl.training.sampling.neighbours import Neighbours
from tests.sampling.graphs import Case, compiled

GRAPH = """
domain nodes = set()
domain links = edges(nodes)
input x: scalar[2] on nodes
"""
WEIGHTED = GRAPH + "input w: scalar on links\n"
SHOP = """
domain groups = set()
domain users = set(within=groups)
domain items = set()
domain bought = edges(users, items)
domain follows = edges(users)
input season: scalar
input size: scalar on groups
input age: scalar on users
input kind: category(3) on items
input price: scalar on bought
"""
SPECS = {
    "stages in turn and side by side": WEIGHTED
    + """
    stage a = local(x, w, within=along(links), depth=2, width=4, message="attention")
    stage b = local(a, x, within=along(links), depth=1, width=4, aggregate="max")
    output y: scalar on nodes = linear(b, within=along(links)) + local(x, width=4)
    """,
    "several sets and edges": SHOP
    + """
    stage h = local(season, size, age, kind, price, within=along(bought, follows), width=4)
    output y: category(3) on items = h
    output z: scalar on users = h
    """,
    "an output on undirected edges": WEIGHTED.replace("(nodes)", "(nodes, undirected=true)")
    + """
    stage h = linear(x, w, within=along(links), width=4)
    output y: scalar on links = local(h, within=along(links), width=4, depth=1, aggregate="mean")
    """,
    "filters": WEIGHTED
    + """
    input m: scalar on nodes
    stage h = local(x, within=spectrum(links, weights=w, mass=m, bound=200), width=4)
    output y: scalar on nodes = local(h, within=[spectrum(links), along(links)], depth=1, width=4)
    """,
    "vectors and labels": """
    domain nodes = set()
    domain links = edges(nodes)
    domain plane = space(2)
    domain pair = labels(2)
    symmetry rotate(plane)
    symmetry translate(plane)
    symmetry permute(pair)
    input p: point(plane) on nodes
    input x: scalar on nodes, pair
    output y: vector(plane) on nodes, pair = local(p, x, within=along(links), width=2)
    """,
}


@pytest.fixture(autouse=True)
def plain_formulas(monkeypatch):
    monkeypatch.setenv("GDLC_KERNELS", "0")


@pytest.mark.parametrize("body", SPECS.values(), ids=SPECS)
def test_whole_neighbourhoods_and_layers_in_pieces_are_as_the_whole_graph(body, monkeypatch):
    monkeypatch.setattr(layerwise, "PIECE_ELEMENTS", 60)
    case = Case(body)

    def gradients(results):
        loss = sum(y.sin().sum() for y in results.values())
        return torch.autograd.grad(loss, list(case.model.parameters()), materialize_grads=True)

    step, (exact,) = case.step(), case.layerwise.in_order()
    found, expected = step.results(case.model), case.on_whole_graph(step.rows)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients(found), gradients(expected))
    torch.testing.assert_close(exact.results(case.model), case.on_whole_graph(exact.rows))


def test_a_pass_holds_one_piece_however_far_the_model_reaches(monkeypatch):
    monkeypatch.setattr(layerwise, "PIECE_ELEMENTS", 100)
    body = GRAPH + "output y: scalar on nodes = local(x, within=along(links), depth=4, width=4)"
    case, seen = Case(body, nodes=200, edges=600), []
    case.model.register_forward_pre_hook(
        lambda _, __, given: seen.append(given["links"].shape[1]), with_kwargs=True
    )
    next(case.layerwise.in_order()).results(case.model)
    assert max(seen) <= 100 + np.bincount(case.data.dense("links")[1]).max() < 200
    assert sum(seen) <= 4 * 600


@pytest.mark.parametrize(
    "body",
    [
        SHOP.replace("season: scalar", "season: scalar on follows")
        + "output y: scalar on users = "
        + "linear(linear(season, size, age, kind, price, within=along(bought, follows), width=2), "
        + "within=along(bought, follows))",
        WEIGHTED + "output y: scalar on nodes = linear(x, within=spectrum(links, w, degree=3))",
    ],
    ids=["sums", "a filter"],
)
def test_a_linear_model_is_unbiased(body):
    case = Case(body.replace(", w,", ", weights=w,"), fanout=2)
    with torch.no_grad():
        draws = torch.stack([case.step(chance).results(case.model)["y"] for chance in range(120)])
        exact = case.on_whole_graph(case.step().rows)["y"]
    spread = draws.std(0)
    assert spread.max() > 0.01
    assert ((draws.mean(0) - exact).abs() <= 4 * spread / 120**0.5 + 1e-9).all()


@pytest.mark.parametrize(
    "how", ["depth=2", 'aggregate="mean"', 'message="attention"', 'aggregate="max"']
)
def test_alike_neighbours_give_the_exact_result_so_only_sums_are_rescaled(how):
    options = f"within=along(links), width=4, {how}".replace("depth=2", "depth=1")
    case = Case(GRAPH + f"output y: scalar on nodes = local(x, {options})", fanout=1)
    case.data.arrays["x"][:] = 1
    if how != "depth=2":  # then all nodes with an edge have one state
        case.data.arrays["links"][:] %= 6
    step = case.step()
    assert len(step.arguments["links"][0]) < 30
    torch.testing.assert_close(step.results(case.model), case.on_whole_graph(step.rows))


def test_each_choice_of_edges_is_equally_likely_whoever_else_is_drawn_for():
    nodes, key = 3000, np.zeros(1, np.uint64)
    lists = Neighbours(np.arange(5).repeat(nodes), np.tile(np.arange(nodes), 5), nodes)
    drawn = lists.drawn(np.arange(nodes), 3, key).senders.reshape(nodes, 3)
    choices, counts = np.unique(np.sort(drawn, 1), axis=0, return_counts=True)
    assert list(map(tuple, choices)) == list(combinations(range(5), 3))
    assert abs(counts - 300).max() < 4 * 300**0.5
    assert (lists.drawn(np.array([7]), 3, key).senders == drawn[7]).all()


def test_the_first_entry_is_for_the_targets_own_neighbours():
    body = GRAPH + "output y: scalar on nodes = local(x, within=along(links), width=4)"
    case = Case(body, fanout="[3, 1]", nodes=200, edges=20_000)
    case.drawing.samples = case.drawing.samples[1:2]
    assert case.step().arguments["links"].shape[1] == 3 + (1 + 3) * 1


@pytest.mark.parametrize(
    ("rest", "fanout", "reason"),
    [
        ("local(x, within=[along(links), everywhere(nodes)])", 2, "all `nodes` of a sample"),
        ("local(x, pool(x, over=nodes), within=along(links))", 2, "all `nodes` of a sample"),
        ("local(x, within=along(links), order=2)", 2, "pairs all elements"),
        ("local(x, within=along(links), lipschitz=1)", 2, "degrees of both"),
        ('local(x, within=spectrum(links, filter="rational"))', 2, "solves a system"),
        ("local(x)", 2, "none to draw"),
        ("local(x, within=along(links), depth=3)", "[2, 2]", "2 entries.* 3 hops"),
        ("local(x, within=along(links))", "[2, -1]", "at least 1"),
    ],
)
def test_what_needs_more_than_a_neighbourhood_is_refused(rest, fanout, reason):
    with pytest.raises(GdlError, match=reason):
        compiled(GRAPH + f"output y: scalar on nodes = {rest}", fanout)

"""In each kind of domain, the part that the spec lets the prediction read comes first."""

import numpy as np
import pytest
import torch

from gdldsl.data.coverage import Coverage
from gdldsl.data.record import Record
from tests.studies.relevance.support import assert_first, run_of, saved

RING = np.array([np.arange(8), np.roll(np.arange(8), -1)])
ONE_HOP = "local(x, within=along(e), depth=1, width=8)"
GRAPH = "domain a = set()  domain e = edges(a, undirected=true)  input x: scalar on a"


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("domains", "site", "kind", "shape"),
    [
        ("domain d = labels(5)", "d", "scalar(missing=true)", (5,)),
        ("domain d = grid(3, 4)  symmetry mirror(d)", "d", "scalar", (3, 4)),
        ("domain d = sphere(3, 4)", "d", "scalar", (3, 4)),
        ("domain d = grid(3)  domain k = labels(2)", "k, d", "category(4)", (2, 3)),
    ],
)
def test_on_labels_and_grids(domains, site, kind, shape, random, tmp_path):
    run = run_of(
        f"{domains}  input x: {kind} on {site}  input gate: scalar on {site}"
        f"  output y: scalar = pool(gate * linear(local(x, width=8), width=1), over=[{site}])"
    )
    x, gate = random.integers(4, size=(20, *shape)), np.zeros((20, *shape))
    x = x if "category" in kind else np.where((x == 0) & ("missing" in kind), np.nan, x)
    gate.reshape(20, -1)[:, 1] = 1
    found = run.relevance(saved(tmp_path, x=x, gate=gate), inputs=["x"], samples=[3], restarts=4)
    assert list(found) == ["x"] and found["x"].isnan().flatten(1).all(1).sum() == 19
    assert_first(found["x"][3], gate[3])


def test_a_larger_term_is_more_relevant_and_each_channel_can_have_its_own(random, tmp_path):
    run = run_of("input x: scalar[4]  output y: scalar = linear(x, bias=false)")
    (weights,) = run.model.parameters()
    weights.data.copy_(torch.tensor([0.0, 3, 1, 2]).view_as(weights))
    x = random.normal(size=(60, 4))
    x[0] = 2
    found = run.relevance(saved(tmp_path, x=x), samples=[0], channels=True)["x"][0]
    assert found.argsort().tolist() == [0, 2, 3, 1] and found[0] < 1e-6
    assert all(weight.requires_grad and weight.grad is None for weight in run.model.parameters())


def test_in_nested_sets_whose_rows_the_file_has_in_any_order(random, tmp_path):
    run = run_of(
        "domain p = set()  domain a = set(within=p)  input x: scalar on a  input gate: scalar on p"
        "  output y: scalar = pool(gate * pool(linear(x, width=1), over=a), over=p)"
    )
    parents, gate = random.permutation(np.arange(12) % 4), np.array([0.0, 0, 1, 0])
    x = random.normal(size=12) + 3 * gate[parents]
    data = saved(tmp_path, x=x, gate=gate, a_batch=parents, p_batch=[0, 1, 1, 0])
    found = run.relevance(data, inputs=["x"], restarts=4)["x"]
    assert_first(found, gate[parents], margin=0.1)
    assert not found[np.isin(parents, [0, 3])].any()  # that sample's prediction is always 0


def test_an_undirected_edge_that_is_listed_once_has_one_row_and_so_has_its_field(random, tmp_path):
    run = run_of(
        f"{GRAPH}  input kind: scalar on e  input gate: scalar on a  output y: scalar ="
        " pool(gate * linear(local(x, kind, within=along(e), depth=1, width=8), width=1), over=a)"
    )
    arrays = {"x": random.normal(size=8), "kind": random.normal(size=8), "gate": np.eye(8)[3]}
    data = saved(tmp_path, e=RING, **arrays)
    for name in ("e", "kind"):
        found = run.relevance(data, inputs=[name], restarts=4)[name]
        assert set(found.argsort()[-2:].tolist()) == {2, 3} and len(found) == 8


def test_one_row_of_a_big_graph_rests_on_its_neighbourhood_alone(random, tmp_path):
    run = run_of(f"{GRAPH}  output y: scalar on a = {ONE_HOP}")
    chain = np.array([np.arange(2999), np.arange(1, 3000)])
    data = saved(tmp_path, x=random.normal(size=3000), e=chain)
    found = run.relevance(data, rows=[700], restarts=4)
    assert {700} < set(found["x"].nonzero().flatten().tolist()) <= {699, 700, 701}
    assert set(found["e"].nonzero().flatten().tolist()) <= {699, 700} and found["e"].any()


def test_among_many_outputs_a_unit_is_judged_by_those_near_it(random, tmp_path):
    run = run_of(
        f"{GRAPH}  input gate: scalar on a"
        f"  output y: scalar on a = gate * linear({ONE_HOP}, width=1)"
    )
    pairs, gate = np.arange(600).reshape(-1, 2).T, np.arange(600) // 2 % 2
    data = saved(tmp_path, x=np.ones(600) + random.normal(size=600) / 20, e=pairs, gate=gate)
    assert_first(run.relevance(data, inputs=["e"])["e"], gate[::2], margin=0)


def test_a_link_rests_on_the_edges_at_its_ends_and_never_on_itself(random, tmp_path):
    run = run_of(
        f"{GRAPH}  domain q = queries(e)  stage h = {ONE_HOP}"
        "  output y: category(2) on q = dot(source(h, q), target(h, q))"
    )
    data = saved(tmp_path, x=random.normal(size=8), e=RING)
    found, back = (
        run.relevance(data, queries=np.array(pair), inputs=["e"], restarts=4)["e"]
        for pair in ([[2], [3]], [[3], [2]])
    )
    assert found.nonzero().flatten().tolist() == [1, 3] and torch.equal(found, back)
    assert run.relevance(data, restarts=2)["e"].any()


def test_an_output_on_edges_rests_on_their_ends(random, tmp_path):
    run = run_of(f"{GRAPH}  output y: scalar on e = local(source({ONE_HOP}, e), width=8)")
    found = run.relevance(saved(tmp_path, x=random.normal(size=8), e=RING), rows=[4], restarts=2)
    assert found["e"].argmax() == 4 and not found["x"][[0, 1, 2, 7]].any()


def test_forces_rest_on_the_points_that_are_near(tmp_path):
    run = run_of(
        "domain a = set()  domain s = space(2)  symmetry translate(s)  symmetry rotate(s)"
        "  input p: point(s) on a  input cell: vector(s)[2]"
        "  locality near = radius(p, 1.5, cell=cell)"
        "  output u: scalar = pool(local(within=near, depth=1, width=2), over=a)"
        "  output f: vector(s) on a = -gradient(u, p)"
    )
    points = np.array(
        [[0.2, 1], [19.3, 1.1], [8, 9], [12, 3]]
    )  # the first two meet across the border
    data = saved(tmp_path, p=points, cell=20 * np.eye(2)[None])
    found = run.relevance(data, outputs=["f"], inputs=["p"], rows=[0], restarts=2)["p"]
    assert_first(found, [1, 1, 0, 0])


def test_a_series_has_its_moments_as_a_prediction_does(random, tmp_path):
    run = run_of(
        "domain t = grid(4)  input x: scalar on t  output y: scalar = linear(x, bias=false)"
        '  data { x = frames("u", range(-3, 1))  y = frames("u", 1) }'
    )
    (weights,) = run.model.parameters()
    weights.data.copy_(torch.eye(4)[2].view_as(weights))
    data = saved(tmp_path, u=random.normal(size=(2, 9)))
    found = run.relevance(data, samples=[7], restarts=2)["x"]
    assert found.shape == (*run.predict(data)["y"].shape, 4)
    assert_first(found[1, 1], [0, 0, 1, 0])
    assert found.isnan().sum() == found.numel() - 4


def test_samples_of_different_sizes_keep_their_order():
    run = run_of(
        "domain t = grid(dims=1)  symmetry shift(t)  input x: scalar on t  input gate: scalar on t"
        "  output y: scalar = pool(gate * linear(x, width=1), over=t)"
    )
    items = [{"x": torch.randn(n), "gate": torch.eye(n)[n - 2]} for n in (3, 5, 3)]
    found = run.relevance(items, inputs=["x"], restarts=2)["x"]
    assert [(len(row), int(row.argmax())) for row in found] == [(3, 1), (5, 3), (3, 1)]


def test_each_fold_reads_its_own_vocabulary_and_all_count(tmp_path):
    classes = [("u", "v", "<other>"), ("w", "u", "<other>")]
    run = run_of(
        "domain k = labels(3)  input x: category(3, other=true) on k"
        "  output y: scalar = linear(x, within=everywhere(k), bias=false)",
        count=2,
        coverages=[Coverage(vocabularies={"x": own}) for own in classes],
        record=Record(classes={"x": classes[0]}),
    )
    # The first fold reads `u` at label 0, and the second `w`, which the first lacks, at label 2.
    for model, place in zip(run.models, [0, 6], strict=True):
        (weights,) = model.parameters()
        weights.data.copy_(torch.eye(9)[place].view_as(weights))
    words = np.array([["u", "v", "w"], *[["z", "z", "z"]] * 9])
    data = saved(tmp_path, x=words)
    assert run.predict(data)["y"][0] == 1
    assert_first(run.relevance(data, samples=[0], restarts=4)["x"][0], [1, 0, 1])

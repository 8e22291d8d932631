"""Relevance moves with its input, although so short a search is far from settled."""

import pytest
import torch

from gdldsl.check.isolation import seeded
from gdldsl.check.samples import draws
from gdldsl.check.samples.batches import concatenate
from gdldsl.check.samples.generators import whole_product
from gdldsl.studies.relevance import descent, distortion
from gdldsl.studies.relevance.units import all_units
from tests.studies.relevance.support import run_of, saved

SMALL = "depth=1, width=4"
BODIES = {
    "board": "domain g = grid(3, 3)  symmetry rotate(g)"
    "  input x: category(3) on g  input v: vector(g) on g"
    f"  output y: category(g) = local(x, v, within=window(g, 3), {SMALL})",
    "torus": "domain g = grid(4, 4, wrap=true)  symmetry shift(g, by=2)  symmetry transpose(g)"
    f"  input x: scalar on g  output y: scalar on g = local(x, within=window(g, 3), {SMALL})",
    "cards": "domain c = labels(4)  domain s = labels(3)  symmetry permute(c)  symmetry permute(s)"
    "  input x: category(s) on c  input n: category(2) on c"
    f"  output y: scalar on c = local(x, n, within=everywhere(c), {SMALL})",
    "signs": "domain o = labels(4)  symmetry cycle(o, [0, 1]) & negate(x, at=[2])"
    f"  input x: scalar on o  output y: scalar on o = local(x, within=everywhere(o), {SMALL})",
    "even permutations": "domain o = labels(5)  symmetry cycle(o, [0, 1, 2])  symmetry shift(o)"
    f"  input x: scalar on o  output y: scalar on o = local(x, within=everywhere(o), {SMALL})",
    "graph": "domain a = set()  domain e = edges(a)  input x: category(2) on a"
    f"  input k: category(2) on e  output y: scalar on a = local(x, k, within=along(e), {SMALL})",
    "points": "domain a = set()  domain s = space(2)  symmetry translate(s)  symmetry rotate(s)"
    "  symmetry mirror(s)  input p: point(s) on a  input x: category(2) on a"
    f"  output y: vector(s) on a = local(x, within=all_pairs(p), {SMALL})",
    "boosts": "domain a = set()  domain s = space(1, 1)  symmetry boost(s)"
    "  input p: vector(s) on a"
    f"  output y: vector(s) on a = local(p, within=everywhere(a), {SMALL})",
}


@pytest.fixture(autouse=True)
def shorter_search(short_search, monkeypatch):
    monkeypatch.setattr(descent, "STEPS", 3)
    monkeypatch.setattr(distortion, "MOST_DRAWS", 4)


def written(batch, folder):
    parents = {f"{name}_batch": owners for name, owners in batch.parents.items()}
    return saved(folder, **batch.fields, **batch.edges, **parents)


@pytest.mark.parametrize("name", BODIES)
def test_it_moves_with_the_input_though_another_seed_gives_another_result(name, tmp_path):
    run = run_of(BODIES[name])
    blueprint = run._stored.blueprint
    with seeded(2):
        batch = concatenate(
            [draws.draw_batch(blueprint, s, 1) for s in (draws.TIES, draws.ORDINARY)]
        )
        (move,) = whole_product(batch)
    found = run.relevance(written(batch, tmp_path), restarts=1)
    other = run.relevance(tmp_path / "data.npz", samples=[1], restarts=1, seed=1)
    moved = run.relevance(written(move.on_batch(batch), tmp_path), restarts=1)
    for units in all_units(blueprint, by_channel=False):
        unsigned = units.model_copy(update={"name": ""})
        expected = move.on_field(blueprint, unsigned, found[units.name])
        torch.testing.assert_close(moved[units.name], expected, atol=1e-3, rtol=0)
    assert max((found[n] - other[n]).nan_to_num().abs().max() for n in found) > 0.05
    assert max((found[n] - moved[n]).abs().max() for n in found) > 0.05


def test_the_parts_that_a_samples_own_symmetry_exchanges_are_equal(tmp_path):
    run = run_of(BODIES["graph"])
    star = [[0, 0, 0, 3], [1, 2, 3, 4]]  # the leaves 1 and 2 are alike
    found = run.relevance(saved(tmp_path, x=[0, 1, 1, 1, 0], k=[0] * 4, e=star), restarts=4)
    assert found["x"][1] == found["x"][2] != found["x"][3]
    assert found["e"][0] == found["e"][1] != found["e"][2]

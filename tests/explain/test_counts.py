import random

import pytest
import torch
from torch import nn

from gdldsl import GdlError
from gdldsl.algebra.grids import block
from gdldsl.compiler import analyse_text
from gdldsl.explain import costs, samples
from gdldsl.explain.page import render_page
from gdldsl.explain.text import render
from tests.explain.support import example, explained, stages, torch_counts
from tests.spec_drawing import CONTINUOUS_PARTS, FINITE_PARTS, GRID_PARTS, wild_spec
from tests.support import SPECS, parameters

GRAPH = """
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar[3] on nodes
"""


def odd_sizes(blueprint):
    """Unlike those that the formulas were found at. All points are neighbours, or the nearest."""
    counts = {name: 7 + 2 * i for i, name in enumerate(blueprint.sets)}
    sizes = [f"{name}={count}" for name, count in counts.items()]
    sizes += [f"{name}={22 + 4 * i}" for i, name in enumerate(blueprint.edges)]
    for name, grid in blueprint.any_size_grids.items():
        sides = (block(blueprint, name) * (3 + axis) for axis in range(grid.dimensions))
        sizes.append(f"{name}={'x'.join(map(str, sides))}")
    for search in blueprint.searches[:1]:
        (count,) = (counts[f.site.rows] for f in blueprint.inputs if f.name == search.points)
        sizes.append(f"neighbours={count * getattr(search, 'k', count - 1)}")
    return sizes


def compare_with_torch(text, plain=False):
    built, facts = explained(text, *odd_sizes(analyse_text(text)))
    counted, total = torch_counts(built, samples.draw(built.blueprint, facts.size), plain)
    stated = {s.name: s.multiply_adds.total for s in facts.stages if s.name in counted}
    assert stated == counted, text
    for stage in facts.stages:
        assert stage.parameters <= stage.ordinary <= stage.unshared.total, text
    return built, facts, total


@pytest.mark.parametrize("name", sorted(path.stem for path in SPECS.glob("*.gdl")))
def test_each_example_has_the_parameters_of_its_model_and_the_cost_that_torch_counts(name):
    torch.manual_seed(0)
    built, facts, total = compare_with_torch(example(name))
    assert facts.totals.parameters == parameters(built.compiled.model_class()())
    # The total has the passes back as well. It lacks only a cell's few 3 x 3 products.
    assert facts.totals.multiply_adds == pytest.approx(total, rel=1e-3 * (name == "crystal"))


@pytest.mark.parametrize("parts", [FINITE_PARTS, GRID_PARTS, CONTINUOUS_PARTS], ids="".join)
def test_random_specs_are_explained_and_drawn(parts):
    done, rng = 0, random.Random("".join(parts))
    while done < 6:
        text = wild_spec(rng, parts)
        if "dims=3" in text or ("radius(" in text and "nearest(" in text):
            continue
        try:
            built, facts, _ = compare_with_torch(text, plain=True)
        except GdlError:
            continue
        assert facts.totals.parameters == parameters(built.model)
        assert facts.model in render(facts)
        assert "</html>" in render_page(built, facts, None)
        done += 1


def test_costs_are_told_apart_by_what_they_grow_with():
    stage = stages(example("mutag"))["colours"]
    # Three layers of five maps on the atoms, and of one map of four kinds on the bonds.
    assert [(t.count, t.per) for t in stage.multiply_adds.terms] == [
        (3 * 5 * 64 * 64, {"atoms": 1}),
        (3 * 4 * 64, {"bonds": 1}),
    ]
    assert [(t.count, t.per) for t in stage.aggregated.terms] == [(3 * 64, {"bonds": 1})]
    pairs = stages(example("skip_links"))["pairs"].multiply_adds.terms[0]
    assert (pairs.count, pairs.per) == (4 * 32, {"nodes": 3})


def test_a_laplacian_costs_its_edges_and_its_nodes_and_a_solve_is_not_counted():
    body = "output y: scalar on nodes = local(x, within=spectrum(links, degree=3), width=32)"
    terms = stages(GRAPH + body)["y"].aggregated.terms
    assert {(t.count, *t.per) for t in terms} == {(2 * 3 * 32, "nodes"), (2 * 3 * 32, "links")}
    _, facts = explained(example("surface"))
    assert facts.totals.aggregated is None
    assert "depends on the values" in render(facts)


def test_the_ordinary_network_is_the_one_that_torch_would_build():
    found = stages(example("digits"))
    assert found["parts"].ordinary == parameters(
        nn.Sequential(nn.Conv2d(32, 64, 3), nn.Conv2d(64, 64, 3))
    )
    assert found["parts"].unshared.total == 14 * 14 * found["parts"].ordinary
    joined = stages(example("segment"), "pixels=10x6")["region"]
    layers = nn.Conv2d(32 + 64, 32, 3), nn.Conv2d(32, 32, 3), nn.Conv2d(32, 4, 1)
    assert joined.ordinary == parameters(nn.Sequential(*layers))
    assert joined.unshared.total == 60 * joined.ordinary


@pytest.mark.parametrize(
    ("within", "entries"),
    [
        ("", 6),
        (", within=everywhere(L)", 36),
        (", within=along(L, [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [5, 0]])", 18),
    ],
)
def test_without_symmetry_a_linear_stage_has_just_the_ordinary_weights(within, entries):
    body = f"""
      domain L = labels(6)
      input x: scalar[2] on L
      output y: scalar[3] on L = linear(x{within})
    """
    tied, free = stages(body + "symmetry shift(L)")["y"], stages(body)["y"]
    assert tied.ordinary == free.parameters == free.ordinary == entries * 2 * 3 + 6 * 3
    assert tied.parameters * 6 == tied.ordinary


def test_so_has_one_on_pairs_of_joined_labels():
    stage = stages(
        """domain L = labels(4)
        input x: scalar on L, L
        output y: scalar on L, L = linear(x, within=along(L, [[0, 1], [1, 2], [2, 3]]))"""
    )["y"]
    assert stage.ordinary == stage.parameters < 16 * 17


def test_with_nothing_shared_each_element_has_its_own_weights():
    stage = stages(GRAPH + "output y: scalar on nodes = local(x, within=along(links))", "nodes=37")
    assert stage["y"].ordinary == stage["y"].parameters
    assert stage["y"].unshared.total == 37 * stage["y"].parameters


def test_an_external_block_is_left_out_and_said_to_be():
    body = GRAPH + 'output y: scalar on nodes = linear(external("mine", x, width=5))'
    _, facts = explained(body, "nodes=10")
    assert (facts.totals.parameters, facts.totals.multiply_adds) == (6, 50)
    assert "`mine` maps 3 numbers to 5" in facts.notes[-1]


def test_a_huge_grid_is_counted_from_shapes_alone():
    text = example("flow").replace("32, 32", "1000, 1000")
    small, huge = explained(example("flow"))[1], explained(text)
    per_cell = small.totals.multiply_adds // 32**2
    assert huge[1].totals.multiply_adds == pytest.approx(per_cell * 1e6, rel=1e-3)
    page = render_page(*huge, None)
    assert "pictures are left out" in page and len(page) < 100_000


def test_a_model_that_cannot_be_run_says_so(monkeypatch):
    monkeypatch.setattr(costs, "REAL_WORK", 0)
    monkeypatch.setattr(costs, "MOST_WORK", 0)
    built, facts = explained(example("handedness"))
    assert facts.totals.multiply_adds is None and facts.totals.parameters > 0
    assert "too large to run" in render(facts)
    assert "too large to run" in render_page(built, facts, None)

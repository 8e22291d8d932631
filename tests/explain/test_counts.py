import random
import re
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from gdldsl import GdlError
from gdldsl.algebra.grids import block
from gdldsl.blueprint.names import attribute
from gdldsl.compiler import analyse_text
from gdldsl.explain import samples
from gdldsl.explain.built import Placeholder
from gdldsl.explain.page import render_page
from gdldsl.explain.text import render
from tests.explain.support import example, explained, stages
from tests.kernels.support import class_of
from tests.spec_drawing import CONTINUOUS_PARTS, FINITE_PARTS, GRID_PARTS, wild_spec
from tests.support import SPECS, parameters

GRAPH = """
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar[3] on nodes
"""


def odd_sizes(blueprint):
    """Each searched point has the 8 others as neighbours, which fill one run without padding."""
    searched = {
        f.site.rows for f in blueprint.inputs for s in blueprint.searches if f.name == s.points
    }
    sizes = [f"{n}={9 if n in searched else 7 + 4 * i}" for i, n in enumerate(blueprint.sets)]
    sizes += [f"{name}={22 + 4 * i}" for i, name in enumerate(blueprint.edges)]
    for name in blueprint.any_size_grids:
        sides = (cells * 2 + axis for axis, cells in enumerate(block(blueprint, name)))
        sizes.append(f"{name}={'x'.join(map(str, sides))}")
    return [*sizes, "neighbours=72"] if searched else sizes


def torch_counts(built, sizes):
    """The multiply-adds of each stage's plain formulas as torch counts them, and of the call."""
    counter, counts = FlopCounterMode(display=False), {}
    # Its own hooks on modules cannot run beside a model that takes derivatives.
    counter.mod_tracker = type("Tracker", (nullcontext,), {"parents": {"Global"}})()
    plain = class_of(built.compiled.code, built.blueprint.name, kernels=False)
    model = plain(**{n: Placeholder(w) for n, (_, w) in built.lowered.blocks.items()})
    for name in built.modules:

        def note(*_, name=name):
            counts[name] = counter.get_total_flops() // 2 - counts.get(name, 0)

        getattr(model, attribute(name)).register_forward_pre_hook(note)
        getattr(model, attribute(name)).register_forward_hook(note)
    with torch.no_grad(), counter:
        model.eval().requires_grad_(False)(**samples.draw(built.blueprint, sizes))
    return counts, counter.get_total_flops() // 2


def compare_with_torch(text):
    torch.manual_seed(0)
    text = re.sub(r"(nearest\(\w+), (k=)?\w+", r"\1, 8", text)
    built, facts = explained(text, *odd_sizes(analyse_text(text)))
    counted, total = torch_counts(built, facts.size)
    stated = {s.name: s.multiply_adds.total for s in facts.stages if s.name in counted}
    assert stated == counted, text
    assert facts.totals.parameters == parameters(built.model)
    for stage in facts.stages:
        assert stage.parameters <= stage.ordinary <= stage.unshared.total, text
    return built, facts, total


@pytest.mark.parametrize("name", sorted(path.stem for path in SPECS.glob("*.gdl")))
def test_each_example_has_the_cost_that_torch_counts(name):
    _, facts, total = compare_with_torch(example(name))
    # The total has the passes back as well. It lacks only a cell's few 3 x 3 products.
    slack = 1e-3 if name == "crystal" else 0
    assert facts.totals.multiply_adds == pytest.approx(total, rel=slack)


@pytest.mark.parametrize("past", ["", ", past(G, 2, axis=1)"])
def test_a_filter_on_a_grid_has_the_cost_that_torch_counts(past):
    fields = "input x: vector(G) on L, G  output y: scalar[2] on L, G"
    body = f"domain G = grid(4, 3, 5, wrap=[true, false, false])  domain L = labels(2)  {fields}"
    compare_with_torch(f"model M {{ {body} = local(x, within=[spectrum(G, 3){past}], width=4) }}")


@pytest.mark.parametrize("parts", [FINITE_PARTS, GRID_PARTS, CONTINUOUS_PARTS], ids="".join)
def test_random_specs_are_explained_and_drawn(parts):
    done, rng = 0, random.Random("".join(parts))
    while done < 2:
        text = wild_spec(rng, parts)
        if "dims=3" in text or "lipschitz" in text:  # the bounds of a cap are not counted
            continue
        try:
            built, facts, _ = compare_with_torch(text)
        except GdlError:
            continue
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


@pytest.mark.parametrize(
    ("options", "each_layer"),
    [
        ("within=along(links)", 22 * 8),
        ('within=along(links), message="linear", aggregate="max"', 22 * 8),
        ("within=along(links), lipschitz=1", 22 * 8),
        # A softmax takes a maximum and a sum for each of the 4 heads.
        ('within=along(links), message="attention"', 22 * (8 + 2 * 4)),
        ("within=everywhere(nodes)", 7 * 8),
        # The first step of a solve has no product.
        ('within=spectrum(links, filter="rational", degree=2, iterations=5)', 2 * 4 * 29 * 8),
    ],
)
def test_aggregated_numbers(options, each_layer):
    body = f"output y: scalar on nodes = local(x, {options}, width=8, depth=3)"
    assert stages(GRAPH + body, "nodes=7", "links=22")["y"].aggregated.total == 3 * each_layer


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


def test_a_huge_grid_is_counted_and_not_drawn():
    text = example("flow").replace("32, 32", "1000, 1000")
    small, huge = explained(example("flow"))[1], explained(text)
    per_cell = small.totals.multiply_adds // 32**2
    assert huge[1].totals.multiply_adds == pytest.approx(per_cell * 1e6, rel=1e-3)
    page = render_page(*huge, None)
    assert "pictures are left out" in page and len(page) < 100_000

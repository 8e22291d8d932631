"""The paths that `gdlc explain` names are those that run."""

import json
from unittest import mock

import pytest
import torch

from gdldsl.compiler import compile_text
from gdldsl.explain import text
from gdldsl.explain.built import Built
from gdldsl.explain.explanation import explain
from gdldsl.explain.page import render_page
from gdldsl.explain.paths import Path, paths_of
from gdldsl.explain.sizes import stated_sizes
from gdldsl.kernels import running
from gdldsl.kernels.cpu import launch
from tests.support import spec

POINTS = """
    domain s = space(3)  domain a = set()
    symmetry translate(s)  symmetry rotate(s)
    input p: point(s) on a
    stage near = local(within=radius(p, 1.0), width=4, depth=1, degree=1)
    output y: scalar on a = 2 * linear(near)
"""


@pytest.fixture
def launches():
    with mock.patch.object(launch, "launch", wraps=launch.launch) as spy:
        yield spy


def built_from(body, name="M"):
    return Built(compile_text(spec(body, name)))


def path_for(work, paths):
    (found,) = (path for path in paths if work in path.work)
    return found


def test_a_kernel_is_named_at_its_stage_alone(launches):
    found = paths_of(built_from(POINTS)).stages
    assert path_for("interaction", found.pop("near")).by == "generated" and launches.called
    assert not any("interaction" in path.work for paths in found.values() for path in paths)
    assert found["y"] == (Path("plain", (), "no kernel stands for its operations"),)


def test_switched_off(monkeypatch, launches):
    monkeypatch.setenv("GDLC_KERNELS", "0")
    found = paths_of(built_from(POINTS, "SwitchedOff"))
    assert set(found.stages.values()) == {(Path("plain", (), "GDLC_KERNELS is 0"),)}
    assert not found.outside and not launches.called


def test_without_the_code_generator(monkeypatch, launches):
    monkeypatch.setitem(running._BACK_ENDS, "cpu", "not_installed")
    monkeypatch.setattr(running, "_back_end", running._back_end.__wrapped__)
    path = path_for("interaction", paths_of(built_from(POINTS)).stages["near"])
    assert path.by == "plain" and "not_installed" in path.reason and not launches.called


NETWORK = """
    input x: scalar[3]
    stage h = local(x, width=8, depth=1)
    output y: scalar = local(h, width=8, depth=1)
"""


def test_a_model_that_is_one_kernel(launches):
    built = built_from(NETWORK)
    found = paths_of(built)
    assert found.outside == (Path("generated", ("`M.forward`",), ""),)
    whole = Path("generated", (), "one kernel computes the whole model")
    assert found.stages == {"h": (whole,), "y": (whole,)}
    launches.reset_mock()
    built.model(torch.ones(1, 3))
    assert launches.call_count == 1


def test_a_hook_leaves_only_what_it_is_within_to_the_plain_formula():
    built = built_from(NETWORK)
    built.model.y.head.register_forward_hook(lambda *_: None)
    found = paths_of(built)
    assert [path.by for path in found.stages["h"]] == ["generated"]
    assert [path.by for path in found.stages["y"]] == ["plain", "generated"]  # then its layer
    for path in (found.stages["y"][0], *found.outside):
        assert path.by == "plain" and "hook" in path.reason


def test_a_convolution_runs_in_torch(launches):
    body = """
        domain g = grid(6, 6)  symmetry shift(g)  input x: scalar on g
        output y: scalar on g = linear(x, within=window(g, 3))
    """
    assert paths_of(built_from(body)).stages == {"y": (Path("torch", ("convolution",), ""),)}
    assert not launches.called


def test_the_text_the_json_and_the_page_have_the_paths():
    built = built_from("""
        domain a = set()  input x: scalar[3] on a
        output y: scalar on a = 2 * local(x, width=8, depth=1)
    """)
    facts = explain(built, stated_sizes(built.blueprint, ["a=5000"]), paths_of(built))
    for shown in (text.render(facts), render_page(built, facts, None)):
        assert "generated kernels for " in shown
        assert "the plain formula: no kernel stands for its operations" in shown
    assert "the paths are those of a sample of 100 `a`" in facts.notes[-1]
    (path,) = json.loads(facts.to_json())["stages"][-1]["paths"]
    assert path == {"by": "plain", "work": [], "reason": "no kernel stands for its operations"}


def test_a_costly_model_runs_on_less_or_not_at_all():
    layers = "local(x, within=window(g, 3), width=256, depth=8)"
    body = f"symmetry shift(g)  input x: scalar on g  output y: scalar on g = {layers}"
    assert paths_of(built_from(f"domain g = grid(dims=2)  {body}")).sample.grids == {"g": (4, 4)}
    assert paths_of(built_from(f"domain g = grid(256, 256)  {body}")).sample is None

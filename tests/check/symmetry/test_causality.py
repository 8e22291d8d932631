"""Planted leaks from the future, in hand-written modules and in a generated one."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gdldsl.compiler import analyse_text, compile_text, model_of
from gdldsl.verify import check_model
from tests.support import spec

BODY = (
    "domain time = grid({})  input x: scalar[2] on time  "
    "output y: scalar[2] on time = local(x, within=past(time, 3), depth=1, width=4)"
)


class Forecaster(nn.Module):
    def __init__(self, first, padding):
        super().__init__()
        self.first, self.padding, self.convolve = first, padding, nn.Conv1d(2, 2, 3)

    def forward(self, x):
        return self.convolve(F.pad(self.first(x), *self.padding)).tanh()


def failures(first=lambda x: x, padding=((2, 0),), grid="dims=1", weights=None):
    blueprint = analyse_text(spec(BODY.format(grid)))
    report = check_model(
        blueprint, lambda: Forecaster(first, padding), weights=weights, sizes=sizes(grid)
    )
    assert any(finding.property == "causality" for finding in report.findings)
    return {f.move: f.mode for f in report.failures if f.property == "causality"}


def sizes(grid):
    return {"time": [(8,)]} if grid == "dims=1" else None


def in_pairs(x):
    return F.max_pool1d(x, 2, ceil_mode=True).repeat_interleave(2, -1)[..., : x.shape[-1]]


@pytest.mark.parametrize("grid", ["8", "dims=1"])
def test_a_causal_module_passes(grid):
    assert not failures(lambda x: x.cumsum(-1), grid=grid)


@pytest.mark.parametrize(
    "leak",
    [
        {"first": nn.GroupNorm(1, 2)},
        {"first": in_pairs},
        {"first": lambda x: x - x.amax(-1, keepdim=True), "grid": "8"},
        {"padding": [(1, 1)]},
        {"padding": [(2, 0), "circular"], "grid": "8"},
        {"first": lambda x: x / x.detach().square().mean((1, 2), keepdim=True).sqrt()},
    ],
    ids=["norm", "pooling", "maximum", "centred padding", "circular padding", "fitted scale"],
)
def test_a_leak_is_caught_in_both_modes(leak):
    assert failures(**leak)["later cells of time"] == "either"


def test_a_norm_that_leaks_in_training_alone_is_caught():
    assert failures(nn.BatchNorm1d(2))["later cells of time"] == "training"


def test_a_position_from_the_end_is_caught_by_the_length():
    found = failures(lambda x: x + torch.linspace(-1, 1, x.shape[-1], dtype=x.dtype))
    assert found == {"the length of time": "either"}


def test_a_leak_is_caught_with_given_weights():
    weights = Forecaster(None, ()).state_dict()
    assert "later cells of time" in failures(padding=[(1, 1)], weights=weights)


def test_a_generated_model_passes_until_its_window_is_moved():
    compiled = compile_text(spec(BODY.format(6)))
    blueprint, build = compiled.blueprint, compiled.model_class()

    def moved():
        model = build()
        for layer in (each for each in model.modules() if hasattr(each, "window")):
            layer.window = layer.window._replace(offsets=(range(-1, 2),))
        return model

    assert check_model(blueprint, build, resize=model_of).passed
    assert check_model(blueprint, moved, resize=model_of).failures[0].property == "causality"

"""What may and may not pass: vacuous results, small and rare faults, weights and modes."""

import json
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gdldsl.verify import check_model
from tests.check.symmetry.support import VECTOR, check_formula, failed, spec

BOARD = """
domain board = grid(3, 3)
symmetry rotate(board)
input x: scalar on board
input legal: scalar on board
output move: category(board, mask=legal) = local(x, legal)
"""
PLAIN = "domain a = labels(3) symmetry permute(a) input x: scalar on a output y: scalar on a"


@pytest.mark.parametrize(
    ("function", "title"),
    [
        (lambda v, **_: 0 * v, "non-constant output"),
        (lambda v, **_: (v + 0.1) - 0.1 - v, "non-constant output"),
        (lambda v, **_: v * math.nan, "finite output"),
        (lambda v, **_: v / v.norm(dim=1, keepdim=True), "finite output"),
    ],
    ids=["zero", "rounding noise", "nan", "zero length"],
)
def test_vacuous_results_do_not_pass(function, title):
    assert failed(check_formula(VECTOR, function)) == {title}


@pytest.mark.parametrize(
    "function", [lambda v, **_: 1e-5 * v.relu(), lambda v, **_: v + 1e-8 * v.relu()]
)
def test_small_faults_do_not_pass(function):
    assert "symmetry: rotate(plane, order=4)" in failed(check_formula(VECTOR, function))


def test_a_large_offset_does_not_hide_a_fault():
    assert not check_formula(PLAIN, lambda x, **_: 1e12 + x.cumsum(1)).passed


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_error_is_relative(scale):
    assert check_formula(PLAIN, lambda x, **_: scale * x * x.sum(1, keepdim=True)).passed


def test_a_sample_whose_result_cancels_is_no_failure():
    assert check_formula(PLAIN, lambda x, **_: x / 7 - (x / 21).sum(1, keepdim=True)).passed


def test_an_output_that_cannot_vary_is_called_constant():
    body = "domain a = labels(4) symmetry permute(a) input c: category(a) output y: scalar"
    report = check_formula(body, lambda c, **_: (F.one_hot(c, 4).double() + 0.3).sin().sum(1))
    assert failed(report) == {"non-constant output"}
    assert "the same for every input" in report.summary()


def test_one_constant_output_among_several_is_named():
    report = check_formula(PLAIN + " output z: scalar", lambda x, **_: (x, x.new_ones(len(x))))
    assert [(f.property, f.output) for f in report.failures] == [("non-constant output", "z")]


@pytest.mark.parametrize("seed", range(5))
def test_a_fault_in_one_input_of_a_hundred(seed):
    report = check_formula(VECTOR, lambda v, **_: v * (1 + (v[:, :1] > 2.33)), seed)
    assert not report.passed
    assert f"seed {seed}" in report.summary()


@pytest.mark.parametrize("lowest", [torch.finfo(torch.float64).min, -math.inf, -1e9])
def test_masked_logits_swamp_nothing(lowest):
    def masked(function):
        return lambda x, legal, **_: function(x).masked_fill(legal == 0, lowest).flatten(1)

    assert check_formula(BOARD, masked(torch.tanh)).passed
    assert check_formula(BOARD, masked(lambda x: x + 1e-6 * x.mT)).worst_error > 1e-7
    assert failed(check_formula(BOARD, masked(torch.zeros_like))) == {"non-constant output"}


def test_a_mask_in_the_wrong_place():
    report = check_formula(BOARD, lambda x, legal, **_: x.where(legal.mT > 0, -1e30).flatten(1))
    assert "symmetry: rotate(board)" in failed(report)


class Biased(nn.Module):
    """Symmetric as initialized, and for no other bias."""

    def __init__(self):
        super().__init__()
        self.gain, self.bias = nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(2))

    def forward(self, v):
        return self.gain * v + self.bias


def test_parameters_are_redrawn_unless_weights_are_given():
    assert not check_model(spec(VECTOR), Biased).passed
    weights = Biased().state_dict()
    assert check_model(spec(VECTOR), Biased, weights=weights).passed
    assert not check_model(spec(VECTOR), Biased, weights=weights | {"bias": torch.ones(2)}).passed


class Elementwise(nn.Sequential):
    def forward(self, x):
        return super().forward(x[..., None])[..., 0]


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.SiLU])
def test_a_deep_network_neither_collapses_nor_blows_up(activation):
    def build():
        layers = [layer for _ in range(30) for layer in (activation(), nn.Linear(16, 16))]
        return Elementwise(nn.Linear(1, 16), *layers, nn.Linear(16, 1))

    report = check_model(spec(PLAIN), build)
    assert report.passed, report.render()


def test_weights_that_magnify_rounding_are_drawn_again_smaller():
    class Sharp(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(100))

        def forward(self, x):
            return (x * x.sum(1, keepdim=True) * (4 * self.weight.std()) ** 12).sin()

    assert all(check_model(spec(PLAIN), Sharp, seed=seed).passed for seed in range(5))
    assert not check_model(spec(PLAIN), Sharp, weights={"weight": torch.arange(100) % 3}).passed


@pytest.mark.parametrize("mode", ["training", "evaluation"])
def test_a_fault_in_one_mode(mode):
    class Moody(nn.Module):
        def forward(self, v):
            return v.relu() if self.training == (mode == "training") else v

    assert {finding.mode for finding in check_model(spec(VECTOR), Moody).failures} == {mode}


def test_running_statistics_are_redrawn():
    class Normalized(nn.BatchNorm1d):
        def forward(self, v):
            return super().forward(v)

    report = check_model(spec(VECTOR), lambda: Normalized(2, affine=False))
    assert {finding.mode for finding in report.failures} == {"evaluation"}


class Dropped(nn.Module):
    def __init__(self, whole, functional):
        super().__init__()
        self.dropout, self.whole, self.functional = nn.Dropout(0.5), whole, functional

    def forward(self, v):
        ones = torch.ones_like(v[:, :1] if self.whole else v)
        return v * (F.dropout(ones, 0.5, self.training) if self.functional else self.dropout(ones))


@pytest.mark.parametrize("functional", [False, True])
def test_dropout_must_hold_in_distribution(functional):
    blueprint = spec(VECTOR.replace("order=4", "order=8"))
    report = check_model(blueprint, lambda: Dropped(True, functional))
    assert report.passed
    assert "symmetry in distribution" in report.render()
    assert ("not compared exactly" if functional else "dropout was off") in report.render()
    report = check_model(blueprint, lambda: Dropped(False, functional))
    assert failed(report) == {"symmetry in distribution: rotate(plane, order=8)"}


def test_dropout_on_a_set_is_no_failure():
    body = "domain items = set() input x: scalar on items output y: scalar on items"

    class Noisy(nn.Dropout):
        def forward(self, x, **_):
            return super().forward(x)

    report = check_model(spec(body), Noisy)
    assert report.passed
    assert "symmetry in distribution: permute(items)" in report.render()


def test_randomness_in_evaluation_mode_fails():
    report = check_formula(VECTOR, lambda v, **_: F.dropout(v))
    assert "draws random numbers" in report.summary()


def test_a_seed_repeats_and_json_is_strict():
    first, again, other = (check_model(spec(VECTOR), Biased, seed=s) for s in (3, 3, 4))
    assert first == again
    assert first.worst_error != other.worst_error
    document = json.loads(first.to_json())
    assert (document["passed"], document["seed"]) == (False, 3)
    assert document["worst_error"] == first.worst_error
    broken = check_formula(VECTOR, lambda v, **_: v * math.nan)
    assert broken.worst_error == math.inf
    assert json.loads(broken.to_json(), parse_constant=pytest.fail)["worst_error"] is None

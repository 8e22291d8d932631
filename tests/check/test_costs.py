"""A check is sized by the model's cost, says what it tried, and can still fail."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

from gdldsl import GdlError
from gdldsl.check.harness import budget, measuring
from gdldsl.check.harness.costs import WORK_A_NUMBER
from gdldsl.check.harness.measuring import Meter, measure
from gdldsl.check.harness.preparation import prepare
from gdldsl.check.samples import draws
from gdldsl.check.symmetry import rebuilding
from gdldsl.check.symmetry.schedule import TrialSchedule
from gdldsl.check.symmetry.thorough import Thorough
from gdldsl.cli import progress
from gdldsl.compiler import compile_text, model_of
from gdldsl.verify import audit_model, check_model
from tests.check.symmetry.support import SET, DeepSet, Formula, failed, spec

PAIRS = "domain l = labels(40) symmetry permute(l) input x: scalar on l, l output y: scalar"
IMAGE = "domain g = grid(dims=2) symmetry rotate(g) input x: scalar on g output y: scalar on g"
CLOUD = """domain p = set() domain s = space(3) symmetry rotate(s) input r: point(s) on p
  output y: scalar = pool(local(r, within=radius(r, 1.0), width=4, depth=1), over=p)"""
WIDE = """model Wide {
  domain l = labels(30) symmetry permute(l) input x: scalar on l, l
  stage h = local(x, within=everywhere(l), width=48, depth=3)
  output y: scalar on l, l = linear(h)
}"""


class Heavy(nn.Module):
    """An even function of each number, through `width` features. Counts the numbers it got."""

    def __init__(self, width, fault=lambda x, training: 0):
        super().__init__()
        self.scales, self.fault, self.seen = nn.Parameter(torch.randn(width)), fault, []

    def forward(self, x):
        self.seen.append(x.numel())
        y = (x[..., None] * self.scales).cos().mean(-1) + self.fault(x, self.training)
        return y if x.shape[1:] != (40, 40) else y.mean((1, 2))


def steps(report):
    return {step.title: step for step in report.steps}


def test_work_on_the_weights_alone_is_kept_apart():
    x, weights = torch.randn(5, 8), torch.randn(8, 3)
    with Meter([x], 1e9, 1e9) as meter:
        (x @ weights.repeat(1, 100)).sum()
    assert meter.setup.written == 8 * 300
    assert (meter.growing.multiplications, meter.growing.written) == (5 * 8 * 300, 5 * 300 + 1)


@pytest.mark.parametrize(("body", "style"), [(CLOUD, draws.LARGE), (SET, draws.HUGE)])
def test_the_price_of_a_larger_batch_is_about_its_work(body, style):
    blueprint = spec(body)
    model = prepare(blueprint, model_of(blueprint))
    measure(model, {})
    torch.manual_seed(0)
    batch = draws.draw_batch(blueprint, style, 2)
    with Meter([*batch.fields.values(), *batch.parents.values()], 1e12, 1e12) as meter:
        model(batch)
    assert model.cost.growth(batch) > 10
    assert 0.6 < model.cost.growing.work * model.cost.growth(batch) / meter.growing.work < 3


def test_the_work_stays_within_the_effort_and_the_report_counts_it():
    def numbers_written(effort):
        torch.manual_seed(0)
        module = Heavy(64)
        report = check_model(spec(PAIRS), lambda: module, effort=effort)
        assert report.passed
        assert sum(step.samples for step in report.steps) * 40 * 40 == sum(module.seen)
        assert sum(step.calls for step in report.steps) == len(module.seen)
        return 2 * 64 * sum(module.seen), report

    (few, brief), (many, whole) = numbers_written(0.002), numbers_written(1)
    assert few * WORK_A_NUMBER < 0.002 * 8 * 1.5e10 < many * WORK_A_NUMBER
    assert brief.summary().endswith("shortened") and "shortened" not in whole.summary()
    assert "only an ordinary sample" in "\n".join(brief.coverage())
    assert numbers_written(0.002)[1] == brief


FAULTS = {
    "one label": (lambda x, _: 1e-3 * x[:, :1, :1], "evaluation"),
    "only the swap": (lambda x, _: 1e-2 * x * x.roll(1, 1), "evaluation"),
    "in training": (lambda x, training: 1e-3 * training * x[:, :1, :1], "training"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_shortened_check_finds_a_fault(name):
    fault, mode = FAULTS[name]
    report = check_model(spec(PAIRS), lambda: Heavy(64, fault), effort=0.002)
    assert "symmetry: permute(l)" in failed(report)
    assert report.failures[0].mode in (mode, "either")


def test_a_costly_model_gets_smaller_grids_and_says_so():
    body = IMAGE + " = local(x, within=window(g, 31))"
    report = check_model(spec(body), lambda: Heavy(2000), effort=0.01)
    assert report.passed and "32 x 32" not in report.sizes
    assert "in place of 32 x 32, for cost: some weights meet no cell" in report.render()
    tilted = check_model(spec(body), lambda: Heavy(2000, lambda x, _: x.cumsum(1)), effort=0.01)
    assert "symmetry: rotate(g)" in failed(tilted)


def test_a_model_past_all_limits_is_refused_before_it_takes_the_memory(monkeypatch):
    monkeypatch.setattr(budget, "MEMORY", 1e6)
    reached = []

    def forward(x, **_):
        large = x[..., None] * torch.ones(100)
        reached.append(True)
        return large.sum((1, 2, 3))

    with pytest.raises(GdlError, match="costs too much to check") as refusal:
        check_model(spec(PAIRS), lambda: Formula(forward))
    assert "--effort" in str(refusal.value) and not reached


def test_the_audit_says_which_experiments_it_could_not_pay_for():
    audit = audit_model(spec(PAIRS), lambda: Heavy(64), effort=0.002)
    short = [c for each in audit.findings for c in each.checks if "too much work" in c.figure]
    assert audit.passed and short and {check.verdict for check in short} == {"inconclusive"}
    document = json.loads(audit.to_json())
    assert any("too much work" in line for step in document["steps"] for line in step["shortened"])


def spoiled(build):
    def made():
        model = build()
        model.h.register_forward_hook(lambda _, __, h: h + 1e-3 * h[:, :1])
        return model

    return made


def test_a_narrow_copy_stands_in_and_a_fault_in_either_is_found(monkeypatch):
    monkeypatch.setattr(rebuilding, "COSTLY", 3e9)
    blueprint = compile_text(WIDE).blueprint
    model = model_of(blueprint)

    report = check_model(blueprint, model, resize=model_of, effort=0.02)
    assert report.passed and report.reduced.startswith("widths of at most")
    assert steps(report)["symmetry in evaluation mode"].group_elements
    assert steps(report)["symmetry in evaluation mode, on the copy"].group_elements

    report = check_model(blueprint, spoiled(model), resize=model_of, effort=0.02)
    assert not report.passed and "in the copy" not in report.summary()
    report = check_model(blueprint, model, resize=lambda b: spoiled(model_of(b)), effort=0.02)
    assert not report.passed and "in the copy" in report.summary()


def test_a_model_that_cannot_be_measured_leaves_the_check_to_its_copy(monkeypatch):
    monkeypatch.setattr(measuring, "MOST_WORK", 5e9)
    blueprint = compile_text(WIDE).blueprint
    report = check_model(blueprint, model_of(blueprint), resize=model_of, effort=0.02)
    own = steps(report)["symmetry in evaluation mode"]
    assert report.reduced and not own.calls and "more than a check can run" in own.shortened[-1]
    assert "costs too much to run; its copy passes" in report.summary()


def test_pairs_get_no_larger_sample_than_they_take():
    body = """domain n = set() domain e = edges(n) input x: scalar on n
      output y: scalar on n = local(x, within=along(e), order=2, width=2, depth=1)"""
    blueprint = spec(body)
    schedule = TrialSchedule(prepare(blueprint, model_of(blueprint)), None, model_of, {})
    for _, draw in Thorough(schedule)._further_inputs(blueprint):
        assert draw().sample_of("n").bincount().max() <= 256


def test_each_step_is_announced():
    told = []
    report = check_model(spec(SET), DeepSet, progress=told.append)
    assert [title for title in told if title in steps(report)] == list(steps(report)) != []


@pytest.mark.parametrize("seconds", [0, 1000])
def test_a_log_gets_lines_only_from_a_long_run(seconds, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", seconds)
    with progress.shown_steps(Path("a.gdl")) as show:
        show("rare faults [1]")
    out, err = capsys.readouterr()
    assert not out and err == ("" if seconds else "checking a.gdl, 0 s: rare faults [1]\n")

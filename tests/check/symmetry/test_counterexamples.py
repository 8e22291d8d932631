"""A failure names its submodule, shrinks, and replays."""

import json
import shlex
import tempfile

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from gdldsl.check.harness.loading import load_builder, load_weights
from gdldsl.check.harness.replay import replay
from gdldsl.check.samples import spectra
from gdldsl.diagnostics import GdlError
from gdldsl.verify import assert_symmetric, check_model, save_counterexample
from tests.check.convolutions import Isotropic, Stack, plain_halved
from tests.check.symmetry.support import SET, Formula, mlp, spec, total
from tests.check.symmetry.test_stages import Step
from tests.forks import python

ROWS = "domain items = set() input x: scalar[3] on items output y: scalar[3] on items"
IMAGE = """domain g = grid(dims=2) symmetry rotate(g)
input x: scalar[1] on g output y: scalar[2] on g"""
POOLED = IMAGE.replace("scalar[2] on g", "scalar[2]")
SOURCE = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(x).cumsum(0)
"""


def check(body, build):
    return check_model(spec(body), build, thorough=True)


def sequence(*layers):
    return lambda: nn.Sequential(*layers)


@pytest.mark.parametrize(
    ("body", "build", "submodule"),
    [
        (
            ROWS,
            sequence(
                mlp(3, 3),
                nn.Sequential(mlp(3, 3), nn.GRUCell(3, 3), Step(lambda h: h.cumsum(0))),
                mlp(3, 3),
            ),
            "1.2",
        ),
        (ROWS, sequence(mlp(3, 3), Step(torch.sqrt), mlp(3, 3)), "1"),
        (IMAGE, sequence(Isotropic(1, 2), nn.Conv2d(2, 2, 3, padding=1), Isotropic(2, 2)), "1"),
        (
            POOLED,
            sequence(Isotropic(1, 2), Step(plain_halved), Step(lambda h: h.mean((2, 3)))),
            "1",
        ),
    ],
    ids=["order", "NaN", "kernel", "blocks"],
)
def test_the_first_broken_submodule_is_named(body, build, submodule):
    report = check(body, build)
    assert report.failures[0].submodule == submodule, report.render()
    assert f"first in submodule `{submodule}`" in report.summary()


def test_a_fault_between_submodules_is_put_down_to_neither():
    first = check(IMAGE, lambda: Stack(Isotropic(1, 2), lambda h: h.cumsum(2), Isotropic(2, 2)))
    assert first.failures[0].submodule is None
    assert "own `forward`, before `layers.1`" in first.summary()


def test_features_too_wide_to_fit_are_not_guessed_at():
    body = "domain s = space(2) symmetry rotate(s) input v: vector(s) output y: scalar[1]"
    report = check(body, sequence(nn.Linear(2, 900), nn.Tanh(), nn.Linear(900, 1)))
    assert report.failures[0].submodule is None
    assert "cannot be told, from `0` on" in report.summary()


def test_an_input_shrinks_to_what_the_fault_needs():
    def order_matters_above_four(x, items_batch=None, num_samples=1):
        batch = x.new_zeros(len(x)).long() if items_batch is None else items_batch
        is_first = torch.ones(1, dtype=torch.bool).expand(len(x)) & (batch != batch.roll(1))
        is_first[:1] = True
        weights = 1 + (is_first & (batch.bincount()[batch] > 4))
        return total(x[:, 0] * weights, batch, num_samples)

    example = check(SET, lambda: Formula(order_matters_above_four)).counterexample
    assert example.size == "1 sample, 5 of `items`"
    assert example.case.batch.fields["x"].count_nonzero() == 1


def test_a_grid_shrinks():
    build = sequence(Isotropic(1, 2), Step(plain_halved), Step(lambda h: h.mean((2, 3))))
    sides = sorted(check(POOLED, build).counterexample.case.batch.fields["x"].shape)
    assert sides in ([1, 1, 1, 3], [1, 1, 1, 5])


def test_a_shrunk_graph_keeps_its_laplacian():
    body = """domain n = set() domain e = edges(n) input x: scalar on n input w: scalar on e
    input m: scalar on n
    output y: scalar on n = local(x, within=spectrum(e, weights=w, mass=m, bound=4))"""
    report = check(
        body, lambda: Formula(lambda x, e, w, **_: total(w * (e[0] < e[1]), e[1], len(x)))
    )
    batch = report.counterexample.case.batch
    assert spectra.has_laplacians(batch) and batch.count("e") == 2


@pytest.mark.parametrize("output", ["point(s)[2]", "tensor(s, 2)"])
def test_a_replay_knows_how_the_output_moves(output, tmp_path):
    def build(wrong):
        def function(p, **_):
            step = p[:, 1] - p[:, 0]
            step = step.relu() if wrong else step
            return p + step[:, None] if "point" in output else step[:, :, None] * step[:, None]

        return lambda: Formula(function)

    body = "domain s = space(3) symmetry rotate(s) symmetry translate(s) input p: point(s)[2]"
    save_counterexample(check(f"{body} output y: {output}", build(True)), tmp_path)
    assert not replay(build(True), tmp_path / "case.safetensors")
    assert replay(build(False), tmp_path / "case.safetensors")


def test_assert_symmetric_saves_a_script_that_needs_no_gdlc(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source = tmp_path / 'it\'s """ mine.py'
    source.write_text(SOURCE)
    with pytest.raises(AssertionError, match="1 sample, 2 of `items`") as failure:
        assert_symmetric(load_builder(f"{source}:Net")(), spec(ROWS))
    _, script = shlex.split(str(failure.value).partition("replay: ")[2])
    without = "import runpy, sys; sys.modules.update(gdldsl=None, safetensors=None); "
    code = f"{without}runpy.run_path({script!r}, run_name='__main__')"
    done = python(code)
    assert done.returncode == 1 and "FAILS: relative error" in done.stdout, done.stderr


def test_the_json_holds_the_counterexample():
    document = json.loads(check(ROWS, sequence(Step(lambda h: h.cumsum(0)))).to_json())
    assert document["counterexample"]["arguments"][0].startswith("input = [[")
    assert "case" not in document["counterexample"] | document["findings"][0]


def test_weights_from_a_run_folder(tmp_path):
    with pytest.raises(GdlError, match=r"no `weights\.safetensors`"):
        load_weights(tmp_path)
    save_file({"gain": torch.ones(2)}, tmp_path / "weights.safetensors")
    assert load_weights(tmp_path)["gain"].tolist() == [1, 1]


def test_a_module_that_works_in_float32_alone():
    class Narrow(nn.Module):
        def __init__(self):
            super().__init__()
            self.mixing = torch.randn(3, 3)  # which `.double()` misses

        def forward(self, x):
            return x @ self.mixing + torch.ones(1, len(x)) @ x

    report = check(ROWS, Narrow)
    assert report.passed and report.worst_error < 1e-13
    assert "given float64 ones" in report.render()

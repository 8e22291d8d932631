"""`gdlc check`, with files of a user's."""

import json
import sys
import tempfile

import pytest
import torch
import typer
from safetensors.torch import save_file
from typer.testing import CliRunner

from gdldsl.check.samples.sizes import parse_sizes
from gdldsl.cli.check import check
from gdldsl.compiler import compile_file
from gdldsl.diagnostics import GdlError
from tests.check.symmetry.support import spec

SPEC = """model Pooled {
  const size = 8
  domain items = set()
  input x: scalar on items
  output y: scalar on items = local(x, width=size)
}"""

ODD = "model Odd { symmetry negate(x, y) input x: scalar output y: scalar = local(x, width=8) }"

MODELS = """
from torch import nn

from squashing import squash

print("chatter")

class Right(nn.Module):
    def forward(self, x, items_batch=None, num_samples=None):
        return squash(x)

class Wrong(nn.Module):
    def forward(self, x, items_batch=None, num_samples=None):
        return x.cumsum(0)

class Raises(nn.Module):
    def forward(self, x):
        raise KeyError("oops")

class Leaks(nn.Module):
    def forward(self, x):
        return x + x.sum()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {
        "pooled.gdl": SPEC,
        "models.py": MODELS,
        "squashing.py": "from torch import tanh as squash",
        "unparsed.py": "def f(:",
        "odd.gdl": ODD,
        "odd.csv": "a,y\n" + "".join(f"{x},{-x}\n" for x in range(-20, 21)),
        "even.csv": "a,y\n" + "".join(f"{x},{x * x}\n" for x in range(-20, 21)),
        "exits.py": "raise SystemExit(0)",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    app = typer.Typer()
    app.command()(check)
    return lambda *options, spec="pooled.gdl": CliRunner().invoke(app, [spec, *options])


def test_exit_codes(run):
    right, wrong = (run("--module", f"models.py:{name}") for name in ("Right", "Wrong"))
    assert (right.exit_code, wrong.exit_code) == (0, 1)
    assert "fails symmetry: permute(items)" in wrong.stdout


def test_a_broken_locality_exits_with_1(run):
    result = run("--module", "models.py:Leaks")
    assert (result.exit_code, "fails locality" in result.stdout.splitlines()[0]) == (1, True)


def test_a_failing_input_is_saved_with_its_script(run, tmp_path):
    assert "kept/replay.py" in run("--module", "models.py:Wrong", "--save", "kept").stdout
    assert (tmp_path / "kept" / "case.safetensors").is_file()


def test_data_and_precision_join_the_report(run):
    result = run("--data", "odd.csv", "--bind", "x=a", "--precision", "--json", spec="odd.gdl")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["passed"], document["data"]["passed"]) == (0, True, True)
    assert (len(document["desiderata"]), len(document["precisions"])) == (7, 3)
    result = run("--data", "even.csv", "--bind", "x=a", "--json", spec="odd.gdl")
    assert (result.exit_code, json.loads(result.stdout)["passed"]) == (1, False)


def test_json_stays_clear_of_what_a_module_prints(run):
    document = json.loads(run("--module", "models.py:Wrong", "--json", "--seed", "7").stdout)
    assert (document["passed"], document["seed"]) == (False, 7)


def test_the_generated_model_with_saved_weights(run, tmp_path):
    weights = compile_file(tmp_path / "pooled.gdl", ["size=6"]).model_class()().state_dict()
    save_file(weights, "fresh.safetensors")
    save_file({key: torch.zeros_like(value) for key, value in weights.items()}, "zero.safetensors")
    assert run().exit_code == 0
    assert run("--weights", "fresh.safetensors", "--set", "size=6").exit_code == 0
    assert "non-constant" in run("--weights", "zero.safetensors", "--set", "size=6").stdout[:40]
    assert "do not fit" in str(run("--weights", "fresh.safetensors").exception)


def test_sizes_are_given_with_or_without_the_name_of_the_grid():
    blueprint = spec("domain g = grid(dims=2) input x: scalar on g output y: scalar")
    assert parse_sizes(blueprint, ["8x9", "g = 17 X 17"]) == {"g": [(8, 9), (17, 17)]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--module", "models.py"], "names no model"),
        (["--module", "absent.py:Right"], "no such file"),
        (["--module", "models.py:Rihgt"], "did you mean `Right`"),
        (["--module", "unparsed.py:f"], "SyntaxError"),
        (["--module", "exits.py:f"], "SystemExit"),
        (["--module", "models.py:Raises"], "KeyError: 'oops' (models.py:18)"),
        (["--device", "abacus"], "no device `abacus`"),
        (["--data", "absent.csv"], "cannot read the data"),
        (["--size", "8x"], "not a size"),
        (["--size", "8"], "no grid of any size"),
        (["--weights", "absent.safetensors"], "no such file"),
        (["--weights", "models.py"], "cannot read this as safetensors"),
    ],
)
def test_bad_arguments_are_diagnostics(run, options, message):
    failure = run(*options).exception
    assert isinstance(failure, GdlError)
    assert message in str(failure)

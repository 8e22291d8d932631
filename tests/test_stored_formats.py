"""What an earlier release stored must open whole. The fixtures are never regenerated."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

import gdldsl
from gdldsl.blueprint.model import Blueprint
from gdldsl.cli.app import app
from gdldsl.codegen import emit
from gdldsl.loading import model_class
from gdldsl.lowering import lower
from gdldsl.passes import optimized
from tests.support import ROOT

FIXTURES = pytest.mark.parametrize(
    "folder",
    sorted((ROOT / "tests" / "fixtures").glob("format-1-*")),
    ids=lambda folder: folder.name,
)


@FIXTURES
def test_a_stored_run_predicts_what_it_did(folder, tmp_path):
    arguments = ["predict", folder / "run", "--data", folder / "data.npz", "-o", tmp_path / "p.npz"]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    found = np.load(tmp_path / "p.npz")
    for name, expected in np.load(folder / "predictions.npz").items():
        np.testing.assert_allclose(found[name], expected, atol=1e-4)


@FIXTURES
@pytest.mark.parametrize("source", ["spec.gdl", "blueprint.json"])
def test_stored_weights_mean_the_same_to_todays_compiler(folder, source):
    path = folder / "run" / source
    if source == "spec.gdl":
        model = gdldsl.load(path)()
    else:
        blueprint = Blueprint.from_json(path.read_text())
        model = model_class(emit(optimized(lower(blueprint))), blueprint.name)()
    model.load_state_dict(load_file(folder / "run" / "weights.safetensors"))
    data, expected = np.load(folder / "data.npz"), np.load(folder / "predictions.npz")
    with torch.no_grad():
        result = model.eval()(**{k: torch.from_numpy(data[k]) for k in data if k not in expected})
    for name, found in result._asdict().items():
        if f"{name}.probabilities" in expected:
            name, found = f"{name}.probabilities", found.softmax(1)
        np.testing.assert_allclose(found, expected[name], atol=1e-4)


def test_a_stored_checkpoint_is_resumed_to_the_stored_run(tmp_path):
    folder = ROOT / "tests" / "fixtures" / "format-1-checkpoint"
    shutil.copytree(folder / "unfinished", tmp_path / "run")
    spec, data = folder / "run" / "spec.gdl", folder / "data.npz"
    run = gdldsl.train(spec, data, tmp_path / "run", device="cpu", precision=64, resume=True)
    expected = load_file(folder / "run" / "weights.safetensors")
    torch.testing.assert_close(dict(run.model.state_dict()), expected, rtol=0, atol=1e-7)
    kept, log = (pd.read_csv(each / "log.csv") for each in (folder / "unfinished", run.folder))
    assert kept.equals(log[kept.columns][: len(kept)])  # with its clock, so not redone

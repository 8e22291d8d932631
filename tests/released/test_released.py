"""Two promises: released weights keep their meaning, and released runs predict as they did.

`make.py` made the fixtures with the release. They are never regenerated.
"""

import json
import re
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl
from gdldsl.blueprint.model import Blueprint
from gdldsl.compiler import compile_file, compile_text, model_of
from tests.editor.pages import gdlc
from tests.kernels.support import class_of
from tests.released.support import blocks_of, data_of, signature, stored_blocks
from tests.support import ROOT, SPECS

RELEASED = ROOT / "tests" / "fixtures" / "released"
MODELS = sorted(path.name for path in (RELEASED / "models").iterdir())
RUNS = sorted(path.name.removesuffix(".tar.xz") for path in (RELEASED / "archives").iterdir())


@cache
def compiled_model(name):
    path = RELEASED / "models" / name / "spec.gdl"
    return compile_text(restored(path, "momentum")) if name == "jets" else compile_file(path)


def restored(path, field):
    """The spec with the changelog's lines in place of its outputs."""
    changelog = (ROOT / "CHANGELOG.md").read_text()
    (lines,) = re.findall(rf"```\n(stage features = local\({field}.*?)```", changelog, re.S)
    declarations = re.sub(r"  output .*\n", "", path.read_text()).rstrip().removesuffix("}")
    return f"{declarations}{lines}}}"


def tensors(path, group):
    with np.load(path) as arrays:
        keys = [key for key in arrays if key.startswith(f"{group}/")]
        return {key.removeprefix(f"{group}/"): torch.from_numpy(arrays[key]) for key in keys}


@pytest.mark.parametrize("kernels", [True, False], ids=["kernels", "plain"])
@pytest.mark.parametrize("name", MODELS)
def test_released_weights_compute_what_they_did(name, kernels):
    compiled = compiled_model(name)
    build = class_of(compiled.code, compiled.blueprint.name, kernels)
    assert_computes_the_stored_outputs(build, RELEASED / "models" / name)


def test_weights_of_a_narrowed_model_are_refused():
    model = gdldsl.load(SPECS / "policy.gdl")()
    with pytest.raises(RuntimeError, match="size mismatch for features"):
        model.load_state_dict(tensors(RELEASED / "policy" / "tensors.npz", "weights"))


def test_the_changelogs_lines_restore_a_narrowed_model():
    text = restored(RELEASED / "policy" / "spec.gdl", "obs")
    assert_computes_the_stored_outputs(gdldsl.load(text), RELEASED / "policy")


def test_the_released_blueprint_of_a_narrowed_model_keeps_its_widths():
    blueprint = Blueprint.from_json((RELEASED / "policy" / "blueprint.json").read_text())
    assert_computes_the_stored_outputs(model_of(blueprint), RELEASED / "policy")


def test_weights_of_a_model_with_more_symmetry_are_refused_and_its_blueprint_keeps_it():
    folder = RELEASED / "models" / "jets"
    with pytest.raises(RuntimeError, match=r"Missing key.*cones"):
        gdldsl.load(folder / "spec.gdl")().load_state_dict(
            tensors(folder / "tensors.npz", "weights")
        )
    stored = Blueprint.from_json((folder / "blueprint.json").read_text())
    resumed = compile_file(folder / "spec.gdl", trained=stored)
    for build in (model_of(stored), resumed.model_class()):
        assert_computes_the_stored_outputs(build, folder)


def assert_computes_the_stored_outputs(build, folder):
    weights, inputs, expected = (
        tensors(folder / "tensors.npz", group) for group in ("weights", "inputs", "outputs")
    )
    model = build(**blocks_of(build))
    assert signature(model) == (folder / "signature.txt").read_text()
    shapes = {key: values.shape for key, values in model.state_dict().items()}
    assert shapes == {key: values.shape for key, values in weights.items()}
    model.load_state_dict(weights)
    with torch.no_grad():
        result = model.double().eval()(**inputs)
    found = result._asdict() if isinstance(result, tuple) else {"": result}
    assert list(found) == list(expected)
    for output, values in expected.items():
        tolerance = 1e-8 * float(values.abs().max())
        torch.testing.assert_close(found[output], values, rtol=0, atol=tolerance)


def assert_same(found, stored, precision):
    """To within rounding, which is measured by the spread, since an offset may dwarf it."""
    with np.load(stored) as arrays:
        assert set(found) == set(arrays)
        for name, expected in arrays.items():
            values = np.asarray(found[name])
            assert (values.dtype, values.shape) == (expected.dtype, expected.shape)
            relative, share = (1e-6, 1e-4) if precision == 32 else (1e-12, 1e-10)
            np.testing.assert_allclose(values, expected, rtol=relative, atol=share * expected.std())


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_predicts_what_it_did(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(RELEASED / "archives" / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")
    (new,) = Path().glob("new*")
    precision = 64 if name == "precision_64" else 32
    if Path("returned.npz").exists():
        run = gdldsl.open_run("run", blocks=stored_blocks(Path()))
        assert run.metrics == json.loads(Path("run/metrics.json").read_text())
        assert_same(run.predict(data_of(new)), "returned.npz", precision)
        return
    code, printed = gdlc(f"gdlc predict run --data {new} -o found.npz --device cpu")
    assert code == 0, printed
    if name == "constant_output":  # its symmetry leaves 0, so all that is stored is rounding
        np.testing.assert_allclose(np.load("found.npz")["y"], np.zeros(20), atol=1e-5)
        return
    assert_same(dict(np.load("found.npz")), "predictions.npz", precision)
    if Path("predictions.csv").exists():
        code, printed = gdlc(f"gdlc predict run --data {new} -o found.csv --device cpu")
        assert code == 0, printed
        found, expected = pd.read_csv("found.csv"), pd.read_csv("predictions.csv")
        added = found.filter(regex=r"^(id|source|target)$|\.probability\[").columns
        pd.testing.assert_frame_equal(found.drop(columns=added), expected, rtol=1e-4, atol=1e-4)

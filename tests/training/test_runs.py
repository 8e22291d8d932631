"""The run folder, and the commands around it."""

import csv
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

from gdldsl.diagnostics import GdlError
from gdldsl.training.runs import folder

SPEC = """model Sign {
  input x: scalar
  output y: category(["minus", "plus"]) = local(x, width=8)
  train { epochs = 2  learning_rate = 0.05 }
}"""
X = np.linspace(-1, 1, 60)
ARRAYS = {"x": X, "y": (X > 0).astype(int)}


def contents(run):
    files = (path for path in Path(run).rglob("*") if path.is_file())
    return {path.relative_to(run).as_posix(): path.read_bytes() for path in files}


def test_folds_give_means_and_weights_that_load_without_gdldsl(fit):
    metrics = fit(SPEC, ARRAYS, "--folds 3 --epochs 1")
    accuracies = [fold["test"]["y"]["accuracy"] for fold in metrics["folds"]]
    assert metrics["test"]["y"]["accuracy"] == pytest.approx(sum(accuracies) / 3)
    assert [fold["epochs"] for fold in metrics["folds"]] == [1, 1, 1]
    files = contents("run")
    weights = json.loads(files["run.json"])["weights"]
    assert weights == ["weights.safetensors", "folds/2.safetensors", "folds/3.safetensors"]
    assert files["spec.gdl"].decode() == SPEC
    assert len({files[name] for name in weights}) == 3
    model = runpy.run_path("run/model.py")["Sign"]()
    for name in weights:
        assert load_file(f"run/{name}").keys() == model.state_dict().keys()


def test_tables_in_and_out(gdlc):
    Path("spec.gdl").write_text(SPEC)
    Path("data.csv").write_text("".join(f"{'plus' if x > 0 else 'minus'},{x}\n" for x in X))
    said = gdlc("train spec.gdl --data data.csv --out run --bind x=1 --bind y=0 --epochs 20")
    assert "12 samples are held out" in said
    assert "\x1b" not in said
    Path("new.csv").write_text("Value\n0.9\n-0.8\n0.7\n")
    gdlc("predict run --data new.csv --bind x=value -o out.csv")
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [row["y"] for row in rows] == ["plus", "minus", "plus"]


def test_a_run_is_replaced_only_when_asked_and_other_files_survive(fit):
    fit(SPEC, ARRAYS, "--folds 2")
    Path("run/notes.txt").write_text("mine")
    before = contents("run")
    with pytest.raises(GdlError, match="--overwrite"):
        fit(SPEC, {})  # the refusal comes before the data is even read
    assert contents("run") == before
    fit(SPEC, ARRAYS, "--overwrite")
    after = contents("run")
    assert {name for name in set(before) - set(after) if "tfevents" not in name} == {
        "folds/2.safetensors"
    }
    assert after["notes.txt"] == b"mine"
    assert after["metrics.json"] != before["metrics.json"]


def test_a_foreign_folder_is_never_replaced(fit):
    Path("run").mkdir()
    Path("run/run.json").write_text('{"version": 1}')
    with pytest.raises(GdlError, match="is not a run"):
        fit(SPEC, ARRAYS, "--overwrite")
    assert contents("run") == {"run.json": b'{"version": 1}'}


def test_a_full_disk_leaves_the_old_run_whole(fit, monkeypatch):
    fit(SPEC, ARRAYS)
    before, write = contents("run"), folder.write_through

    def write_until_full(file, content):
        write(file, content[:10])
        if "weights" in file.name:
            raise OSError(28, "No space left on device")
        write(file, content[10:])

    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_through", write_until_full)
        with pytest.raises(GdlError, match=r"(?s)No space left.*--resume.*last good checkpoint"):
            fit(SPEC, ARRAYS, "--overwrite --seed 1")
    after = contents("run")
    assert not [name for name in after if "partial" in name]
    assert before.items() <= after.items()  # its logs too
    fit(SPEC, ARRAYS, "--resume --seed 1")
    assert contents("run")["weights.safetensors"] != before["weights.safetensors"]
    assert contents("run")["log.csv"] == after["replacement/log.csv"] != before["log.csv"]
    assert not Path("run/replacement").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", "{", "not a run"),
        ("run.json", '{"format": "gdlc run", "version": 99}', "upgrade"),
        ("blueprint.json", "[]", "blueprint.json: error"),
        ("reading.json", "{}", "reading.json: error"),
        ("weights.safetensors", "", "weights.safetensors: error"),
    ],
)
def test_a_damaged_run_is_reported(fit, gdlc, name, content, message):
    fit(SPEC, ARRAYS)
    Path("run", name).write_text(content)
    with pytest.raises(GdlError, match=message):
        gdlc("predict run --data data.npz -o out.csv")
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (SPEC, "--folds 3 --test data.npz", "both say how to split"),
        (SPEC, "--device abacus", "no device `abacus`"),
        (SPEC, "--out data.npz/run", "cannot write the run"),
        (SPEC.replace("(x,", '(external("mine", x, width=4),'), "", "external block `mine`"),
        ("model M { input x: scalar  output y: scalar = 2 * x }", "", "no weights"),
    ],
)
def test_what_cannot_be_trained_is_refused(fit, spec, options, message):
    with pytest.raises(GdlError, match=message):
        fit(spec, ARRAYS, options)
    assert not Path("run").exists()

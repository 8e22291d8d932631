"""A run is data: it is whole or refused, runs no code, and predicts what it was scored on."""

import json
import runpy
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gdldsl
from gdldsl.training.loop import Trainer
from tests.faults.support import gdlc, refusal, train

SPEC = """model M {
  input x: scalar[4]
  output y: scalar = local(x, width=16)
  output c: category(2) = local(x, width=4, depth=1)
}"""
X = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    np.savez(folder / "data.npz", x=X, y=X.sum(1), c=X[:, 0] > 0)
    train(SPEC, folder / "data.npz", folder / "run", folds=3)
    return folder


@pytest.fixture(autouse=True)
def copied(trained, in_a_folder_of_its_own):
    shutil.copytree(trained, ".", dirs_exist_ok=True)


def damage(path):
    content = bytearray(Path(path).read_bytes())
    content[-600:-88] = bytes(512)
    Path(path).write_bytes(content)


def test_predictions_are_the_mean_of_the_folds():
    model, results = runpy.run_path("run/model.py")["M"]().eval(), []
    for name in ("weights", "folds/2", "folds/3"):
        model.load_state_dict(load_file(f"run/{name}.safetensors"))
        with torch.no_grad():
            y, c = model(torch.from_numpy(X))
        results.append((y, c.softmax(1)))
    y, c = (torch.stack(each).mean(0) for each in zip(*results, strict=True))
    assert gdlc("gdlc predict run --data data.npz -o out.npz")[0] == 0
    np.testing.assert_allclose(np.load("out.npz")["y"], y, atol=1e-5)
    np.testing.assert_allclose(np.load("out.npz")["c.probabilities"], c, atol=1e-6)
    run = gdldsl.open_run("run")
    torch.testing.assert_close(run.model(torch.from_numpy(X)).y, results[0][0])
    run.model.double()
    torch.testing.assert_close(run.predict("data.npz")["y"], y.double(), atol=1e-5, rtol=0)


def test_opening_a_run_executes_nothing_from_it():
    expected = gdldsl.open_run("run").predict("data.npz")
    with Path("run/model.py").open("a") as module:
        module.write("\nopen('executed', 'w').close()\n")
    status, printed = gdlc("gdlc predict run --data data.npz -o out.npz")
    assert not Path("executed").exists()
    assert status == 0 and "model.py: note: this was changed" in printed
    Path("run/model.py").unlink()
    torch.testing.assert_close(gdldsl.open_run("run").predict("data.npz"), expected)


def test_a_blueprint_cannot_carry_code():
    path, manifest = Path("run/blueprint.json"), json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(manifest | {"version": 1}))  # it has no checksums
    path.write_text(
        path.read_text().replace('"M"', "\"M: pass\\nopen('executed', 'w')\\nclass N\"")
    )
    assert "blueprint.json: error" in refusal(gdldsl.open_run, "run")
    assert not Path("executed").exists()


@pytest.mark.parametrize("name", ["weights.safetensors", "folds/3.safetensors"])
def test_damaged_weights_are_refused(name):
    damage(f"run/{name}")
    assert "checksum" in refusal(gdldsl.open_run, "run")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("blueprint.json", '"depth": 2', '"depth":2'), ("metrics.json", "0.", "1.")],
)
def test_changed_text_is_refused_but_other_line_ends_are_not(name, old, new):
    path = Path("run", name)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert gdldsl.open_run("run").metrics["test"]
    path.write_text(path.read_text().replace(old, new, 1))
    assert f"{name}: error" in refusal(gdldsl.open_run, "run")


def test_a_run_without_its_weights_is_not_finished():
    Path("m.gdl").write_text(SPEC)
    resume = "gdlc train m.gdl --data data.npz --out run --folds 3 --epochs 1 --resume"
    assert "finished already" in gdlc(resume)[1]
    Path("run/weights.safetensors").unlink()
    status, printed = gdlc(resume)
    assert status == 2 and "weights.safetensors: error" in printed


def test_a_damaged_checkpoint_is_neither_resumed_nor_used(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", lambda _: signal.raise_signal(signal.SIGINT))
        train(SPEC, "data.npz", "stopped")
    assert gdldsl.open_run("stopped").predict("data.npz")["y"].shape == (30,)
    path = Path("stopped/checkpoint.safetensors")
    content = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    content[start + 64 : start + 68] = b"\x01\x02\x03\x04"
    path.write_bytes(content)
    assert "checksum" in refusal(gdldsl.open_run, "stopped")
    assert "checksum" in refusal(train, SPEC, "data.npz", "stopped", resume=True)

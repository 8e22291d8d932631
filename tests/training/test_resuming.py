"""Checkpoints: whatever stops a run, `--resume` ends with the weights of an unbroken one."""

import csv
import os
import signal
import struct
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboardX.proto.event_pb2 import Event

import gdldsl
from gdldsl.diagnostics import GdlError
from gdldsl.training.loop import Trainer
from tests.forks import python
from tests.training import cases


def train(out, **options):
    defaults = {"spec": cases.GRAPHS, "data": cases.graphs(16), "settings": {"dropout": 0.3}}
    return gdldsl.train(out=out, device="cpu", **defaults | options)


def results(run):
    """What must not depend on stops: weights, metrics, and the log but for its clock."""
    names = ["metrics.json", *(path.relative_to(run) for path in run.rglob("*.safetensors"))]
    log = list(csv.DictReader((run / "log.csv").read_text().splitlines()))
    return {str(n): (run / n).read_bytes() for n in names}, [row | {"seconds": 0} for row in log]


def events(run):
    """(step, loss) as TensorBoard reads them: records of length, checksum, event and checksum."""
    found = []
    for path in sorted(run.glob("tensorboard/*/*")):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            found += [(event.step, v.simple_value) for v in event.summary.value if v.tag == "loss"]
    return found


@pytest.fixture
def at_step(monkeypatch):
    """Calls `action` within the so-manieth step from now."""
    advance = Trainer.advance

    def arrange(number, action):
        calls = count(1)

        def acting(trainer):
            if next(calls) == number:
                action()
            return advance(trainer)

        monkeypatch.setattr(Trainer, "advance", acting)

    return arrange


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_a_run_killed_at_ten_moments_ends_as_an_unbroken_one(tmp_path):
    done = python("from tests.training import kills; kills.main()", tmp_path)
    assert done.returncode == 0, done.stderr
    assert len({line for line in done.stderr.splitlines() if "resuming from" in line}) >= 5
    killed, unbroken = tmp_path / "killed", tmp_path / "unbroken"
    assert results(killed) == results(unbroken)
    assert {path.name for path in killed.iterdir()} == {path.name for path in unbroken.iterdir()}
    assert (killed / "curves.png").read_bytes() == (unbroken / "curves.png").read_bytes()
    logged = [(int(row["step"]), np.float32(row["loss"])) for row in results(killed)[1]]
    assert events(killed) == logged


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGINT, {"folds": 2}),
        (signal.SIGTERM, {"spec": cases.FORCES, "data": cases.molecules(20), "settings": {}}),
    ],
    ids=["ctrl-c, folds and dropout", "sigterm and soap"],
)
def test_a_signal_stops_after_the_step_and_loses_none(tmp_path, at_step, number, options):
    handler = signal.getsignal(number)
    train(tmp_path / "unbroken", **options)
    at_step(8, lambda: signal.raise_signal(number))
    with pytest.raises(KeyboardInterrupt, match=r"checkpoint, from step [28] of .*--resume"):
        train(tmp_path / "run", **options)
    assert signal.getsignal(number) == handler
    with pytest.raises(GdlError, match=r"(?s)unfinished run.*--resume"):
        train(tmp_path / "run", **options)
    train(tmp_path / "run", **options, resume=True)
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")


def test_only_the_same_run_is_resumed_and_a_finished_one_is_left_alone(tmp_path, at_step):
    def refusals():
        changed = cases.graphs(16)
        changed[3]["x"][0, 0] += 1
        for options, message in [
            ({"seed": 1}, "`seed` as 0, not 1"),
            ({"epochs": 4}, "`epochs` as 3, not 4"),
            ({"precision": 64}, "`precision`"),
            ({"settings": {"dropout": 0.2}}, "another spec"),
            ({"data": changed}, "other data"),
            ({"folds": 2}, "other splits"),
        ]:
            with pytest.raises(GdlError, match=f"cannot resume.*{message}"):
                train(run, resume=True, **options)

    def stamps():
        return {path: path.stat().st_mtime_ns for path in run.rglob("*")}

    run = tmp_path / "run"
    at_step(2, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(run, resume=True)  # with no checkpoint, it starts afresh
    refusals()
    metrics = train(run, resume=True, spec=f"# A comment changes nothing.\n{cases.GRAPHS}").metrics
    before = stamps()
    refusals()
    assert train(run, resume=True).metrics == metrics
    assert stamps() == before


def test_a_second_trainer_is_kept_out(tmp_path, at_step):
    def intrude():
        with pytest.raises(GdlError, match="another `gdlc train` is writing"):
            train(tmp_path, overwrite=True, seed=1)
        tried.append(True)

    tried = []
    at_step(2, intrude)
    train(tmp_path)
    assert tried


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train("run", epochs=1)
    torch.save(Planted(), "run/weights.safetensors")
    torch.save(Planted(), "run/checkpoint.safetensors")
    with pytest.raises(GdlError, match=r"weights\.safetensors: error"):
        gdldsl.open_run("run")
    with pytest.raises(GdlError, match=r"(?s)checkpoint\.safetensors: error.*--overwrite"):
        train("run", epochs=1, resume=True)
    assert not Path("unpickled").exists()

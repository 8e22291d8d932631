"""Several processes, on loopback."""

import json
import os
import socket
import sys

import pytest
import torch
from safetensors.torch import load_file

from gdldsl.diagnostics import GdlError
from gdldsl.training.launch import assemble
from gdldsl.training.team import launched
from tests.forks import CAN_FORK, python
from tests.training import cases

# Its workers are forked, so they share these imports.
TORCHRUN = """
import gdldsl.training.fabric, gdldsl.training.runs.experiment
from torch.distributed.run import main
main()
"""


@pytest.mark.skipif(not CAN_FORK, reason="needs fork")
def test_two_processes_under_torchrun_reach_the_weights_of_one(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --start-method fork"
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    done = python(TORCHRUN, *options.split(), "--run-path", cases.__file__, tmp_path / "two")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("only one process has work") == 1  # so there were two, and one spoke
    assert done.stdout.count("both were refused") == 2

    cases.train_all(tmp_path / "one")
    for name in cases.cases():
        one, two = tmp_path / "one" / name, tmp_path / "two" / name
        for file in json.loads((one / "run.json").read_text())["weights"]:
            expected, found = load_file(one / file), load_file(two / file)
            for key, value in expected.items():
                # Offsets are stored as the bits of their float64.
                error = found[key].view(torch.float64) - value.view(torch.float64)
                assert (error.abs() < 1e-9).all(), (name, key)
        expected, found = (json.loads((run / "metrics.json").read_text()) for run in (one, two))
        for output, metrics in expected["test"].items():
            assert found["test"][output] == pytest.approx(metrics, rel=1e-7)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_NTASKS": "8", "SLURM_NNODES": "2", "SLURM_JOB_NAME": "fit"}, (8, 2)),
        ({"SLURM_NTASKS": "8", "SLURM_JOB_NAME": "interactive"}, (1, 1)),
        ({"SLURM_NTASKS": "8", "ENVIRONMENT": "BATCH"}, (1, 1)),
        ({"SLURM_NTASKS": "8", "ENVIRONMENT": "BATCH", "SLURM_STEP_ID": "0"}, (8, 1)),
        (
            {
                "SLURM_NTASKS": "2",
                "TORCHELASTIC_RUN_ID": "none",
                "WORLD_SIZE": "8",
                "GROUP_WORLD_SIZE": "2",
            },
            (8, 2),
        ),
    ],
)
def test_the_launcher_says_how_many_there_are(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    assert launched() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "16"}, "choose 32, 64, tf32 or bf16"),
        ({"devices": "0"}, "does not say which devices"),
        ({"devices": "0,1"}, "does not say which devices"),
    ],
)
def test_what_cannot_run_is_refused(options, message):
    with pytest.raises(GdlError, match=message):
        assemble("cpu", **options)

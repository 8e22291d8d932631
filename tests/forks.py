"""Runs Python in a process of its own, without the seconds that importing torch takes.

Each is forked from one server, which has imported torch and nothing of gdlc.
"""

import gc
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

import torch

CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
CONTEXT = multiprocessing.get_context("forkserver" if CAN_FORK else "spawn")
if CAN_FORK:
    CONTEXT.set_forkserver_preload(["torch", "torch._dynamo"])


def python(code, *arguments):
    """As `python -c code arguments` in this folder and environment, with both outputs as text."""
    argv = ["-c", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "out"), Path(folder, "err")
        process = CONTEXT.Process(target=_run, args=(code, argv, dict(os.environ), outputs))
        process.start()
        process.join(600)
        process.kill()
        process.join()
        return CompletedProcess(argv, process.exitcode, *(path.read_text() for path in outputs))


def _run(code, argv, environment, outputs):
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    gc.freeze()  # a collection would copy every page that it visits
    gc.set_threshold(200_000, 50, 50)
    torch.set_num_threads(1)
    exec(code, {"__name__": "__main__"})

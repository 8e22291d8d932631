"""Trains one run unbroken, and another in processes of which ten die by SIGKILL.

They are forked from this one, which spares their imports. Each dies at a drawn call that changes
a file, the last while the finished run's files take their places.
"""

import os
import random
import signal
import sys
from itertools import count
from pathlib import Path

import gdldsl
from tests.training import cases


def train(out):
    options = {"folds": 2, "epochs": 6, "settings": {"dropout": 0.3}, "checkpoint_every": 0}
    gdldsl.train(cases.GRAPHS, cases.graphs(16), out, device="cpu", resume=True, **options)


def die_at(is_the_moment):
    def hook(event, arguments):
        if event in ("open", "os.rename", "os.remove") and is_the_moment(event, str(arguments[0])):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def after(calls):
    counter = count()
    return lambda _, path: "killed" in path and next(counter) == calls


def after_a_checkpoint(calls):
    is_due, written = after(calls), []

    def is_the_moment(event, path):
        if event == "os.rename" and "checkpoint" in path:
            written.append(path)
        return bool(written) and is_due(event, path)

    return is_the_moment


def main():
    folder, draw = Path(sys.argv[1]), random.Random(0)
    train(folder / "unbroken")
    moments = [after(6), after(20), after(45)]
    moments += [after_a_checkpoint(draw.randrange(1, 10)) for _ in range(6)]
    moments.append(lambda event, path: event == "os.rename" and "metrics.json" in path)
    for moment in moments:
        if not (child := os.fork()):
            die_at(moment)
            train(folder / "killed")
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    train(folder / "killed")

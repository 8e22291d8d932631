"""Untrained runs whose prediction rests, by their spec, on a known part of the input."""

from pathlib import Path

import numpy as np
import torch

from gdldsl import Run
from gdldsl.compiler import compile_text
from gdldsl.data.record import Record
from gdldsl.training.runs.run import StoredRun
from tests.support import spec


def run_of(body, count=1, coverages=(), record=None):
    compiled = compile_text(spec(body))
    torch.manual_seed(0)
    models = [compiled.model_class()().eval() for _ in range(count)]
    stored = StoredRun(Path("run"), compiled.blueprint, models, record or Record(), coverages, {})
    return Run(stored.folder, models, stored.metrics, stored)


def saved(folder, name="data", **arrays):
    np.savez(folder / f"{name}.npz", **arrays)
    return folder / f"{name}.npz"


def assert_first(values, is_relevant, margin=0.25):
    """All that is relevant lies above all else, and the most has 1."""
    values, is_relevant = np.asarray(values), np.asarray(is_relevant, bool)
    assert values.shape == is_relevant.shape
    assert values.max() == 1 and values.min() >= 0
    assert values[is_relevant].min() > values[~is_relevant].max() + margin, values

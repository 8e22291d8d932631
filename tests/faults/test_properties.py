"""Two properties that hold for every kind of data."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

import gdldsl
from tests.data_kinds import KINDS, with_copies
from tests.faults.support import train


def saved(kind, samples, labels, random):
    return kind.save(samples, labels, Path(tempfile.mkdtemp(dir=".")), random)


@pytest.mark.parametrize("name", KINDS)
def test_copies_stay_together_and_a_prediction_depends_on_its_sample_alone(name):
    kind, random = KINDS[name], np.random.default_rng(list(KINDS).index(name))
    samples, original_of, labels = with_copies(kind, 32, random.integers(1, 4, 32), random)
    data = saved(kind, samples, labels, random)
    train(kind.spec, data, folds=2)

    stored, run = np.load("run/splits.npz"), gdldsl.open_run("run")
    original_of = (kind.rows * original_of[:, None] + np.arange(kind.rows)).ravel()
    suffix = "/y" if kind.rows > 1 else ""
    for fold in "12":
        roles = [stored[f"{fold}/{role}{suffix}"] for role in ("train", "valid", "test")]
        assert sorted(np.concatenate(roles)) == list(range(len(original_of)))
        assert sum(len(set(original_of[rows])) for rows in roles) == 32 * kind.rows
    assert run.metrics["repeats"] == 0

    expected = run.predict(data)["y"].reshape(len(samples), -1)
    assert expected.std(0).min() > 1e-4
    for count in (len(samples), 5, 2, 1, 1):
        chosen = random.permutation(len(samples))[:count]
        part = saved(kind, [samples[i] for i in chosen], [labels[i] for i in chosen], random)
        found = run.predict(part)["y"].reshape(count, -1)
        torch.testing.assert_close(found, expected[chosen], rtol=0, atol=2e-6)

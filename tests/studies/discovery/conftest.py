import itertools

import numpy as np
import pytest

import gdldsl
from gdldsl.studies.ablation import timed
from tests.support import spec


@pytest.fixture(autouse=True)
def counted_clock(monkeypatch):
    """Each step takes 50 ms by this clock, so the results depend on no machine's speed."""
    ticks = itertools.count()
    monkeypatch.setattr(timed, "clock", lambda device: next(ticks) / 20)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def discover(tmp_path):
    def run(body, effort=0.25, **arrays):
        np.savez(tmp_path / "data", **arrays)
        return gdldsl.discover(spec(body), tmp_path / "data.npz", effort=effort, worth=False)

    return run

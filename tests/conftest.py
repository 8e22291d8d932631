import gc
import os
import sys
import tempfile
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings

from gdldsl.kernels import running

# Test workers share the cores, and torch's threads would only wait for each other.
torch.set_num_threads(1)

# Tracing makes millions of lasting objects, which frequent collections would visit again and again.
gc.set_threshold(200_000, 50, 50)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# To build kernels for every tiny model would double the suite's time. These have them.
WITH_KERNELS = (
    "tests/kernels/",
    "tests/released/",
    "tests/geometry/test_interaction.py",
    "tests/geometry/test_search.py",
    "tests/check/symmetry/test_agreement.py",
    "tests/explain/test_paths.py",
    "tests/training/test_potentials.py",
    "tests/training/test_spacing.py",
    "tests/training/test_processes.py",
    "tests/training/test_resuming.py",
)
BACK_END = running._back_end


def pytest_addoption(parser):
    parser.addoption("--all-kernels", action="store_true", help="generate kernels in every test")


def pytest_configure(config):
    """The workers share a cache of their own, so no test depends on an earlier run."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["GDLC_CACHE"] = cache.name


def pytest_runtest_protocol(item):
    """Before any fixture, so that those of a whole file take the same path as its tests."""
    has_kernels = item.nodeid.startswith(WITH_KERNELS) or item.config.option.all_kernels
    running._back_end = BACK_END if has_kernels else lambda _: "this test builds none"


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def without_curves():
    """Drawing them takes longer than most trainings here. Those in other processes draw theirs."""
    curves = SimpleNamespace(draw_curves=lambda to, *_: (to / "curves.png").write_bytes(b"\x89PNG"))
    parity = SimpleNamespace(draw_parity=lambda to, _: (to / "parity.png").write_bytes(b"\x89PNG"))
    with pytest.MonkeyPatch.context() as patches:
        patches.setitem(sys.modules, "gdldsl.training.runs.parity", parity)
        patches.setitem(sys.modules, "gdldsl.training.runs.curves", curves)
        yield

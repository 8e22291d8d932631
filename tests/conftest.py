import gc
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings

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


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def without_curves():
    """Drawing them takes longer than most trainings here. Those in other processes draw theirs."""
    curves = SimpleNamespace(draw_curves=lambda to, *_: (to / "curves.png").write_bytes(b"\x89PNG"))
    with pytest.MonkeyPatch.context() as patches:
        patches.setitem(sys.modules, "gdldsl.training.runs.curves", curves)
        yield

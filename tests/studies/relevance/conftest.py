import pytest

from gdldsl.studies.relevance import descent, distortion


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(descent, "STEPS", 8)
    monkeypatch.setattr(descent, "STEP_SIZE", 0.4)
    monkeypatch.setattr(distortion, "PROBES", 1)

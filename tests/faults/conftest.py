import pytest


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_curves(monkeypatch):
    """Drawing them takes longer than these trainings do."""
    monkeypatch.setattr("gdldsl.training.runs.curves.draw_curves", lambda folder, *_: touch(folder))


def touch(folder):
    (folder / "curves.png").write_bytes(b"\x89PNG")

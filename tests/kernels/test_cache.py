"""Built kernels on disk."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gdldsl.kernels import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GDLC_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def test_only_the_same_description_finds_a_build():
    assert cache.kept(("a", 1), lambda: b"first") == b"first"
    assert cache.kept(("a", 1), lambda: b"second") == b"first"
    assert cache.kept(("a", 2), lambda: b"third") == b"third"


def test_another_generator_builds_anew(monkeypatch):
    cache.kept("a", lambda: b"old")
    monkeypatch.setattr(cache, "_generator", lambda: b"changed")
    assert cache.kept("a", lambda: b"new") == b"new"


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: b"", lambda x: x[:-1] + b"?"])
def test_a_damaged_file_is_never_run(folder, damage):
    cache.kept("a", lambda: b"code")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.kept("a", lambda: b"again") == b"again"
    assert cache.kept("a", lambda: b"not again") == b"again"


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.write_text("a file in the folder's place")
    assert cache.kept("a", lambda: b"code") == b"code"


def test_rival_writers_leave_one_whole_file(folder):
    code = bytes(range(256)) * 4096
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cache.kept("a", lambda: code), range(16))) == {code}
    assert len(list(folder.iterdir())) == 1

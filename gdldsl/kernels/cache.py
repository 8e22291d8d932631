"""Built kernels on disk, by the content of what they were built from."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from gdldsl.diagnostics import GdlError
from gdldsl.files import write_whole


def folder() -> Path:
    return Path(os.environ.get("GDLC_CACHE") or user_cache_path("gdlc"))


def make_folder() -> None:
    """For its owner alone, since what it holds is run."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)


@functools.cache
def _generator() -> bytes:
    """Stands for the source that turns descriptions into code, so a change to it rebuilds all."""
    here = Path(__file__).parent
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(here.glob("*/*.py"))))).digest()


def kept(description: object, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, or gave before for the same `repr` of `description`.

    A file appears whole or not at all, so processes need no lock. A damaged one is built anew.
    """
    key = hashlib.sha256(_generator() + repr(description).encode())
    path = folder() / f"{key.hexdigest()}.kernel"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(key.digest() + stored[32:]).digest():
            return stored[32:]
    built = build()
    # Without a place to write, each process builds its own.
    with contextlib.suppress(OSError, GdlError):
        make_folder()
        write_whole(path, hashlib.sha256(key.digest() + built).digest() + built)
    return built

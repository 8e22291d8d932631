"""Writing files so that a failure leaves none half-written."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gdldsl.diagnostics import Code, Span, error

PARTIAL = ".*.partial"  # matches what a writer leaves behind when it is killed


def write_whole(path: Path, content: bytes) -> None:
    """Replaces `path` in one step, making its folder if need be."""
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, if the block ends well."""
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_through(file: BinaryIO, content: bytes) -> None:
    """Returns once `content` is on the disk, so that it outlasts a power cut."""
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def writing(path: Path, what: str = "this file") -> Iterator[None]:
    """Turns a failure to write `path` into a GdlError."""
    try:
        yield
    except OSError as failure:
        is_full = failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "make room on the disk" if is_full else "choose a folder that you can write to"
        message = f"cannot write {what}: {failure.strerror}"
        raise error(Code.FILE, message, Span(str(path)), remedy) from None

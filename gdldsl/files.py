"""Writing files so that a failure leaves none half-written."""

import os
from pathlib import Path

from gdldsl.diagnostics import Code, Span, error


def write_whole(path: Path, content: bytes) -> None:
    """Replaces `path` in one step, making its folder if need be."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as failure:
        raise error(
            Code.FILE,
            f"cannot write this file: {failure.strerror}",
            Span(str(path)),
            "choose a folder that you can write to",
        ) from None

"""Finds, reads and rewrites the files that `gdlc fmt` is given."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gdldsl import limits
from gdldsl.diagnostics import Code, Span, error
from gdldsl.editor.formatter import format_text, plain_lines
from gdldsl.files import Writer
from gdldsl.syntax.parser import parse
from gdldsl.syntax.source import Source


def specs_at(path: Path) -> list[Path]:
    """A folder's `.gdl` files, outside hidden folders; anything else stands for itself."""
    if not os.path.isdir(path):
        return [path]
    found = sorted(_specs_below(path))
    if not found:
        raise error(Code.FILE, "this folder has no .gdl file", Span(str(path)), "name a spec")
    return found


def _specs_below(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(".")]
        shown = (name for name in names if not name.startswith("."))
        yield from (Path(folder, name) for name in shown if name.lower().endswith(".gdl"))


def format_stream(stream: BinaryIO, name: str) -> tuple[bytes, bytes]:
    """What was read, and its formatted form. Raises GdlError."""
    content = stream.read(4 * limits.SPEC_CHARACTERS + 8)  # more is past the limit in any case
    # The errors are the compiler's, but a comment keeps any bytes that are not UTF-8.
    parse(Source(plain_lines(content.decode("utf-8-sig", "replace")), name))
    formatted = format_text(content.decode(errors="surrogateescape"), name)
    return content, formatted.encode(errors="surrogateescape")


def format_file(path: Path, write: bool) -> bool:
    """Whether formatting changes the file. A link stays a link, and the file keeps its mode."""
    try:
        with path.open("rb") as file:
            content, formatted = format_stream(file, str(path))
        if write and formatted != content:
            mode = path.stat().st_mode
            if not stat.S_ISREG(mode) or not mode & stat.S_IWUSR:
                remedy = "make it writable, or print the result with `gdlc fmt - < FILE`"
                raise error(Code.FILE, "this file is read-only", Span(str(path)), remedy)
            Writer(overwrite=True).write(path, formatted)
    except OSError as failure:
        message = f"cannot format this spec: {failure.strerror}"
        raise error(Code.FILE, message, Span(str(path)), "give the path of a .gdl file") from None
    return formatted != content

"""A language and compiler for geometric deep learning. docs/python.md is the manual.

A bad spec, file or argument raises `GdlError`, whose text is the report that `gdlc` would print.
"""

from gdldsl.api import (
    Run,
    assert_symmetric,
    calculator,
    compile,
    discover,
    load,
    open_run,
    symmetrize,
    train,
)
from gdldsl.diagnostics import GdlError

__all__ = [
    "GdlError",
    "Run",
    "assert_symmetric",
    "calculator",
    "compile",
    "discover",
    "load",
    "open_run",
    "symmetrize",
    "train",
]

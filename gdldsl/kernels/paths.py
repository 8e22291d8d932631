"""A record of which path each formula took, and why."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple


class Path(NamedTuple):
    """`work` ran as `generated` code, as tuned `torch` operations, or as the `plain` formula."""

    work: str
    by: Literal["generated", "torch", "plain"]
    reason: str = ""


_records: list[list[Path]] = []


@contextmanager
def recorded() -> Iterator[list[Path]]:
    """The paths that are taken within the block, in their order."""
    _records.append([])
    try:
        yield _records[-1]
    finally:
        _records.pop()


@contextmanager
def apart() -> Iterator[list[Path]]:
    """As `recorded`, and the paths enter no other record."""
    outer, _records[:] = _records[:], [[]]
    try:
        yield _records[0]
    finally:
        _records[:] = outer


def note(work: str, by: Literal["generated", "torch", "plain"], reason: str = "") -> None:
    for record in _records:
        record.append(Path(work, by, reason))

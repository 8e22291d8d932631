"""The tables of graphs, in which spaces may separate cells, and `#` or `%` may start a comment."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from gdldsl.data.formats.tables.cells import (
    QUOTED,
    SAMPLED_LINES,
    SEPARATORS,
    TextCells,
    cells_of,
    separator_of,
)
from gdldsl.data.formats.tables.values import MISSING_WORDS, are_numbers, fold
from gdldsl.diagnostics import Code, Span, error

MARKERS = ("#", "%")
_CELL = re.compile(r'"[^"]*"(?=\s|$)|\S+')
_SEPARATOR = re.compile(f"[{SEPARATORS}]")


def spaced_cells(
    path: Path, text: str, names: Collection[str] = (), ids: Collection[str] | None = None
) -> TextCells:
    """A comment that has some of `names` may be the header, as `numpy.savetxt` writes one.

    `ids` is for a file whose rows each start with one of them.
    """
    lines = text.split("\n")
    marked = [index for index, line in enumerate(lines) if line.startswith(MARKERS)]
    comments = {}
    if marked:
        table = _Table(lines, set(map(fold, names)))
        tags = {name[0] for name in ids or () if name.startswith(MARKERS)}
        for index in marked:
            line = lines[index]
            if not (table.has_row(path, index) if ids is None else _names_one(line, ids, tags)):
                comments[index + 1], lines[index] = line, ""
        first = next((index for index, line in enumerate(lines) if line.strip()), 0)
        if first in comments and table.is_header(comments[first], lines[first]):
            lines[first - 1] = comments.pop(first).lstrip("#% ")
    if _is_spaced(lines):
        split = _CELL.findall if '"' in text else str.split
        lines = ["\t".join(split(line)) for line in lines]
    return replace(cells_of(path, "\n".join(lines)), comments=comments)


class _Table:
    """The shape of the lines that are surely no comments."""

    def __init__(self, lines: Sequence[str], names: Collection[str]) -> None:
        self.lines, self.names = list(lines), names
        plain = [n for n, line in enumerate(lines) if line.strip() and line[0] not in MARKERS]
        self.first = plain[0] if plain else len(lines)
        sample = [lines[n] for n in plain[-SAMPLED_LINES:]] or list(filter(_is_tag, lines)) or [""]
        unquoted = [QUOTED.sub("_", line) for line in sample]
        self.separator = None if _is_spaced(sample) else separator_of(unquoted)
        self.width = Counter(len(self.cells(line)) for line in sample).most_common(1)[0][0]
        self.has_numbers = self._has_numbers(sample[-1])

    def cells(self, line: str) -> list[str]:
        return [cell.strip() for cell in QUOTED.sub("_", line).split(self.separator)]

    def has_row(self, path: Path, index: int) -> bool:
        """Whether a line that starts like a comment is a row, such as that of a hashtag."""
        line = self.lines[index]
        if len(self.cells(line)) != self.width or not line.strip("#% \t-=*"):
            return False
        if fold(self.cells(line)[0]) in MISSING_WORDS:
            return True
        is_alike = self._has_numbers(line) or not self.has_numbers
        if index < self.first:
            return _is_tag(line) and is_alike and not self._named(line.lstrip("#%"))
        if _is_tag(line):
            return is_alike or self.separator is not None
        if is_alike and self.separator:
            raise error(
                Code.DATA_FORMAT,
                f"row {index + 1} starts like a comment, but has the cells of a row",
                Span(str(path), index + 1, text=line),
                "remove it if it is a comment, or else put its first cell in quotes",
            )
        return False

    def is_header(self, comment: str, below: str) -> bool:
        line = comment.lstrip("#% ")
        cells, named = self.cells(line), self._named(line)
        if len(cells) != self.width or self._has_numbers(line) or self._named(below):
            return False
        # Between spaces, any sentence of the right length has the cells of a header.
        return bool(named) and (bool(self.separator) or len(named) > 1 or named == cells[:1])

    def _named(self, line: str) -> list[str]:
        return [cell for cell in self.cells(line) if fold(cell) in self.names]

    def _has_numbers(self, line: str) -> bool:
        return bool(are_numbers(self.cells(line)).any())


def _is_tag(line: str) -> bool:
    return line.startswith(MARKERS) and bool(line[1:2].strip())


def _names_one(line: str, ids: Collection[str], tags: Collection[str]) -> bool:
    if line[0] not in tags:
        return False
    return _is_tag(line) or _SEPARATOR.split(line)[0].strip() in ids


def _is_spaced(lines: Sequence[str]) -> bool:
    last = [line for line in lines if line.strip()][-2:]  # the first ones may be a title
    return not any(_SEPARATOR.search(QUOTED.sub("_", line.strip())) for line in last)

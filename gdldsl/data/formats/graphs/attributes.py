"""Edge lists as networkx writes them, with a dict for each edge: `0 1 {'weight': 0.5}`."""

import ast
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from gdldsl.data.formats.tables.cells import TextCells, cells_of
from gdldsl.data.formats.tables.spaced import MARKERS
from gdldsl.diagnostics import Code, Span, error

_EDGE = re.compile(r"\s*([^\s,;|]+)[\s,;|]+([^\s,;|]+)[\s,;|]+(\{.*\})\s*")
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+(?=\()")


def has_attributes(text: str) -> bool:
    return bool(_EDGE.fullmatch(text.rstrip().rpartition("\n")[2]))


def attribute_cells(path: Path, text: str, ids: Collection[str]) -> TextCells:
    """A table whose first row is a header: `source`, `target`, and each key of any dict."""
    lines = text.split("\n")
    comments = {
        number: line
        for number, line in enumerate(lines, 1)
        if line.lstrip().startswith(MARKERS)
        and not ((edge := _EDGE.fullmatch(line)) and edge[1] in ids)
    }
    edges = [
        _edge(Span(str(path), number, text="" if number in comments else line))
        for number, line in enumerate(lines, 1)
    ]
    keys = list(dict.fromkeys(key for _, attributes in edges for key in attributes))
    rows = [[*ends, *(attributes.get(key, "") for key in keys)] for ends, attributes in edges]
    cells = cells_of(path, "\n".join(map(_row, [["source", "target", *keys], *rows])))
    numbers = (cells.line_numbers - 1).clip(1)
    return replace(cells, lines=lines, line_numbers=numbers, comments=comments, empty_rows=())


def _edge(line: Span) -> tuple[tuple[str, ...], dict[object, object]]:
    if not line.text.strip():
        return (), {}
    try:
        if found := _EDGE.fullmatch(line.text):
            return found.groups()[:2], {**ast.literal_eval(_NUMPY_SCALAR.sub("", found[3]))}
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        pass
    message = "this is not two ids and a dict of plain values, as networkx writes an edge"
    raise error(Code.DATA_FORMAT, message, line, "write it as `0 1 {'weight': 0.5}`")


def _row(values: list[object]) -> str:
    return "\t".join(" ".join(str(value).replace('"', "'").split()) for value in values)

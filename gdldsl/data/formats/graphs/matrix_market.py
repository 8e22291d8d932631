"""Edge lists in Matrix Market's format: a banner, a line of sizes, and entries from 1."""

import re

from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.ids import Ids
from gdldsl.diagnostics import Code, Span, error

_BANNER = re.compile(
    r"%+matrixmarket\s+matrix\s+coordinate\s+(real|integer|pattern)\s+(general|symmetric)\b"
)


def is_matrix_market(text: str) -> bool:
    return text.lstrip()[:20].lstrip("%").lower().startswith("matrixmarket")


def entries(cells: TextCells, ids: Ids) -> tuple[TextCells, Ids]:
    """The rows below the line of sizes, and the nodes by their numbers there."""
    number, banner = min(cells.comments.items(), default=(1, ""))
    if not _BANNER.match(banner.lower()):
        raise error(
            Code.DATA_FORMAT,
            "this Matrix Market file is no list of edges",
            Span(cells.path, number, text=banner),
            "save a sparse matrix of real numbers, as `general` or `symmetric`",
        )
    sizes = list(filter(None, cells.row(0))) if len(cells) else []
    if sizes != [str(len(ids.names))] * 2 + [str(len(cells) - 1)]:
        raise error(
            Code.DATA_SHAPE,
            f"`{ids.table}` has {len(ids.names)} nodes and this file {max(len(cells) - 1, 0)} "
            "entries, which its line of sizes does not say",
            cells.span(0) if sizes else Span(cells.path),
            "give a row and a column to each node, and fetch the file again if it is cut short",
        )
    if ids.known == set(map(str, range(len(ids.names)))):
        ids = Ids(ids.table, [str(int(name) + 1) for name in ids.names])
    return cells.starting_at(1), ids

"""One file of related tables: where it is, how it is written, and which row heads it."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.sources import Table
from gdldsl.data.formats.folders import named_file
from gdldsl.data.formats.tables.cells import QUOTED, TextCells, cells_of, read_text
from gdldsl.data.formats.tables.counting import counts_columns
from gdldsl.data.formats.tables.header import below_header, headed_by, header_by_names
from gdldsl.data.formats.tables.precedent import Precedent
from gdldsl.data.formats.tables.values import MISSING_WORDS, are_numbers, fold
from gdldsl.diagnostics import Code, Refusal, Span, error, listing, suggest

UNIT_SEPARATOR = "\x1f"  # stands in for one of several characters
SAMPLED_ROWS = 50


def find_file(data: Path, name: str, all_names: Collection[str]) -> Path:
    """A spec with one table may be given that file."""
    if not data.is_dir():
        if len(all_names) > 1 and data.exists():
            message = f"this is one file, and the spec reads {listing(all_names)}"
            remedy = "give the folder that has them; in Python, also a dict of DataFrames by name"
            raise Refusal(Code.DATA_FORMAT, message, remedy)
        return data
    return named_file(data, name, "give the folder that has it, or correct its `table(...)`")


def read_table_cells(path: Path, table: Table) -> TextCells:
    remedy = 'state its encoding, as in `table(..., encoding="cp1252")`, or save it in UTF-8'
    text = read_text(path, encoding=table.encoding or "UTF-8", remedy=remedy)
    separator = table.separator or ""
    if separator == " ":
        text = re.sub(rf"(?m)({QUOTED.pattern})|^[ \t]+|[ \t]+$", r"\1", text)
        text = re.sub(rf"({QUOTED.pattern})|[ \t]+", lambda found: found[1] or " ", text)
    elif len(separator.encode()) > 1:
        text, separator = text.replace(separator, UNIT_SEPARATOR), UNIT_SEPARATOR
    cells = cells_of(path, text, separator)
    if not len(cells):
        remedy = "give it a header, even if it has no rows"
        raise error(Code.DATA_MISSING, "this table is empty", Span(str(path)), remedy)
    return cells


def body_of(
    cells: TextCells, table: Table, names: Sequence[str], ids: Collection[str], before: Precedent
) -> TextCells:
    """The rows below the header, which has `names` if the spec calls any column by one.

    With numbers alone, a first row that has one of `ids` is data.
    """
    if table.header is False:
        return cells
    if table.header or names:
        return headed_by(cells, header_by_names(cells, [*names, *before.names()]))
    body = below_header(cells, before.names(), ids, (), before.is_headerless)
    if body.header and set(map(fold, before.names())) & set(map(fold, body.header)):
        return body
    if body.header and not _has_numbers(body):
        if before.is_headerless:
            return cells.starting_at(cells.row_above(body))
        row = cells.row_above(body)
    elif not body.header and len(body) > 1 and counts_columns(body.row(0)):
        if before.is_headerless:
            return body
        row = len(cells) - len(body)
    else:
        return body
    message = f"row {cells.line_numbers[row]} may be a header, or data"
    remedy = "say which with `header=true` or `header=false` in its `table(...)`"
    raise error(Code.DATA_FORMAT, message, cells.span(row), remedy)


def column_of(cells: TextCells, body: TextCells, column: Label, meaning: str, remedy: str) -> int:
    """The place of a `column` that is given by its name or number. Raises GdlError."""
    header, width = list(body.header), body.width
    found = [c for c, name in enumerate(header) if name == column]
    found = found or [c for c, name in enumerate(header) if fold(name) == fold(str(column))]
    if isinstance(column, int):
        found = [column] if column < width else []
    if len(found) == 1:
        return found[0]
    present = list(filter(None, header))
    held = listing(present) or f"the columns 0 to {width - 1}"
    what = "there are several columns" if found else "there is no column"
    raise error(
        Code.DATA_FORMAT if found else Code.DATA_MISSING,
        f"{what} `{column}` for {meaning}; the table has {held}",
        cells.span(cells.row_above(body)),
        remedy if found or width == 1 else suggest(str(column), present, remedy),
    )


def moved_keys(
    cells: TextCells, body: TextCells, before: Precedent, keys: Sequence[int]
) -> list[int] | None:
    """Where training's columns `keys` are, since a later file may have lost a target's."""
    moved, width = before.find(body, keys), body.width
    if before.layout and not moved and len(body) and width != before.layout.width:
        raise error(
            Code.DATA_SHAPE,
            f"this table has {width} columns, and that of training had {before.layout.width}; "
            "with no names to go by, its keys cannot be found",
            cells.span(cells.row_above(body)),
            "give it the same columns; a target's cells may be empty",
        )
    return moved


def _has_numbers(body: TextCells) -> bool:
    """Whether a column holds numbers, so that a word above them is a name."""
    for column, name in zip(body.words[body.codes[:SAMPLED_ROWS]].T, body.header, strict=False):
        filled = [word for word in column if fold(word) not in MISSING_WORDS]
        if filled and are_numbers(filled).all() and fold(name) not in MISSING_WORDS:
            return True
    return False

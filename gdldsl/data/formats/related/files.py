"""One file of related tables: where it is, how it is written, and which row heads it."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from gdldsl.blueprint.sources import Table
from gdldsl.data.formats.folders import files_in, plain_name
from gdldsl.data.formats.tables.cells import QUOTED, TextCells, cells_of, read_text
from gdldsl.data.formats.tables.counting import counts_columns
from gdldsl.data.formats.tables.header import below_header, headed_by, header_by_names
from gdldsl.data.formats.tables.precedent import Precedent
from gdldsl.data.formats.tables.values import MISSING_WORDS, fold, to_numbers
from gdldsl.diagnostics import Code, Refusal, error, listing, suggest

UNIT_SEPARATOR = "\x1f"  # stands in for one of several characters
SAMPLED_ROWS = 50


def find_file(data: Path, name: str, all_names: Collection[str]) -> Path:
    """In any letter case, and gzipped or not. A spec with one table may be given that file."""
    if not data.is_dir():
        if len(all_names) > 1 and data.exists():
            message = f"this is one file, and the spec reads {listing(all_names)}"
            remedy = "give the folder that has them; in Python, also a dict of DataFrames by name"
            raise Refusal(Code.DATA_FORMAT, message, remedy)
        return data
    wanted = data / name
    files = files_in(wanted.parent) if wanted.parent.is_dir() else []
    alike = [file for file in files if plain_name(file) == plain_name(wanted)]
    if wanted.is_file() or len(alike) == 1:
        return wanted if wanted.is_file() else alike[0]
    names = [file.name for file in files]
    raise Refusal(
        Code.DATA_MISSING,
        f"there is no table `{name}` among {listing(names) or 'the files'}",
        suggest(wanted.name, names, "give the folder that has it, or correct its `table(...)`"),
    )


def read_table_cells(path: Path, table: Table) -> TextCells:
    remedy = 'state its encoding, as in `table(..., encoding="cp1252")`, or save it in UTF-8'
    text = read_text(path, encoding=table.encoding or "UTF-8", remedy=remedy)
    separator = table.separator
    if separator == " ":
        text = re.sub(rf"(?m)({QUOTED.pattern})|^[ \t]+|[ \t]+$", r"\1", text)
        text = re.sub(rf"({QUOTED.pattern})|[ \t]+", lambda found: found[1] or " ", text)
    elif separator and len(separator.encode()) > 1:
        text, separator = text.replace(separator, UNIT_SEPARATOR), UNIT_SEPARATOR
    return cells_of(path, text, separator or "")


def body_of(
    cells: TextCells, table: Table, names: Sequence[str], ids: Collection[str], before: Precedent
) -> TextCells:
    """The rows below the header, which has `names` if the spec calls any column by one.

    With numbers alone, a first row that has one of `ids` is data.
    """
    if not len(cells) or table.header is False:
        return cells
    if table.header or names:
        return headed_by(cells, header_by_names(cells, [*names, *before.names()]))
    body = below_header(cells, before.names(), ids, (), before.is_headerless)
    if body.header and set(map(fold, before.names())) & set(map(fold, body.header)):
        return body
    if body.header and not _has_numbers(body):
        if before.is_headerless:
            return cells.starting_at(len(cells) - len(body) - 1)
        row = len(cells) - len(body) - 1
    elif not body.header and len(body) > 1 and counts_columns(body.row(0)):
        if before.is_headerless:
            return body
        row = len(cells) - len(body)
    else:
        return body
    message = f"row {cells.line_numbers[row]} may be a header, or data"
    remedy = "say which with `header=true` or `header=false` in its `table(...)`"
    raise error(Code.DATA_FORMAT, message, cells.span(row), remedy)


def _has_numbers(body: TextCells) -> bool:
    """Whether a column holds numbers, so that a word above them is a name."""
    for column, name in zip(body.words[body.codes[:SAMPLED_ROWS]].T, body.header, strict=False):
        numbers = to_numbers([word for word in column if fold(word) not in MISSING_WORDS])
        if len(numbers) and (numbers == numbers).all() and fold(name) not in MISSING_WORDS:
            return True
    return False

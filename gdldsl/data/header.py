"""Where a table's data starts: below any title and header."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gdldsl.data.cells import Cells
from gdldsl.data.fields import Field
from gdldsl.data.spelling import is_spelled, spells
from gdldsl.data.values import UNKNOWN, fold, to_numbers, to_positions

TITLE_ROWS = 50  # the most that may stand above the data


def header_by_names(cells: Cells, names: Sequence[str]) -> int:
    """The first of the top rows that has the most of `names`, and fills the most cells."""
    wanted = set(map(fold, names))
    rows = [cells.row(row) for row in range(min(len(cells), TITLE_ROWS))]
    width = _filled_width(cells)

    def likeness(row: int) -> tuple[int, bool]:
        return len(wanted.intersection(map(fold, rows[row]))), _is_full(rows[row], width)

    return max(range(len(rows)), key=likeness)


def header_by_content(
    cells: Cells, columns: Mapping[Field, Sequence[int]]
) -> tuple[Cells, tuple[str, ...]]:
    """The rows of data, where only numbers name the `columns`, and a note on what was skipped.

    A title or header is a row in which most of those columns hold no data. The first such row
    that fills the table's width is the header, and nothing below it is skipped.
    """
    width, start = _filled_width(cells), 0
    header: tuple[str, ...] = ()
    while not header and start < min(len(cells), TITLE_ROWS):
        words = cells.row(start)
        if not _is_heading(words, columns):
            break
        if _is_full(words, width):
            header = tuple(words[: cells.widths[start]])
            _check_first_column(cells, start, columns)
        start += 1
    notes = [f"the data starts in row {line}" for line in cells.line_numbers[start:][:1] if start]
    if not header and start < len(cells) and counts_columns(cells.row(start)):
        line = cells.line_numbers[start]
        notes.append(f"row {line} is read as data; remove it if it only numbers the columns")
    return cells.starting_at(start, header), tuple(notes)


def below_header(cells: Cells, names: Collection[str], values: Collection[str] = ()) -> Cells:
    """The rows of data, where the header is optional and nothing says which columns are read.

    A header has one of `names`, or is the first full row above any number and any of `values`.
    """
    if not len(cells):
        return cells
    wanted, width = set(map(fold, names)), _filled_width(cells)
    body = cells
    for row in range(min(len(cells), TITLE_ROWS)):
        words = cells.row(row)[: cells.widths[row]]
        if width > 1 and not _is_full(words, width - (not words[0])):
            body = body if body.header else cells.starting_at(row + 1)
        elif any(word in values for word in words) and not _is_pandas_header(cells, row):
            return body
        elif wanted.intersection(map(fold, words)) or not words[0]:
            return cells.starting_at(row + 1, tuple(words))
        elif not np.isnan(to_numbers(words)).all():
            return body
        elif not body.header or width == 1:
            body = cells.starting_at(row + 1, tuple(words))
    return cells


def _filled_width(cells: Cells) -> int:
    """The number of cells that a row of data usually fills."""
    return int(np.median((cells.words[cells.codes[: 4 * TITLE_ROWS]] != "").sum(1)).round())


def _is_full(words: Sequence[str], width: int) -> bool:
    return 2 * sum(map(bool, words)) > width + (width > 2)


def _is_heading(words: Sequence[str], columns: Mapping[Field, Sequence[int]]) -> bool:
    fits, is_text, is_empty = [], [], []
    for field, given in columns.items():
        own = [words[column] for column in given]
        is_number = ~np.isnan(to_numbers(own))
        if not field.classes:
            fit = is_number
        elif is_spelled(field, len(given)):
            fit = np.array([spells(own[0], field)])
        else:
            fit = to_positions(own, field.classes) != UNKNOWN
        empty = np.array([not word for word in own])
        fits += list(fit)
        is_text += list(~fit & ~is_number & ~empty)
        is_empty += list(empty)
    if counts_columns(words):
        return not all(fits)
    has_text = any(is_text) or all(is_empty)
    return has_text and 2 * (sum(is_text) + sum(is_empty)) > len(fits)


def counts_columns(words: Sequence[str]) -> bool:
    """Whether the row reads `0, 1, 2, ...`, the header that pandas gives unnamed columns."""
    filled = list(filter(None, words))
    return len(filled) > 1 and filled == list(map(str, range(len(filled))))


def _is_pandas_header(cells: Cells, row: int) -> bool:
    """Whether the row reads `,0,1,...`, above a column of the rows' own numbers."""
    words = list(cells.row(row)[: cells.widths[row]])
    if words != ["", *map(str, range(len(words) - 1))]:
        return False
    numbers = cells.words[cells.codes[row + 1 :, 0]]
    return len(set(numbers) - {""}) == len(numbers)


def _check_first_column(cells: Cells, row: int, columns: Mapping[Field, Sequence[int]]) -> None:
    for field, given in columns.items():
        if 0 in given and not cells.row(row)[0]:
            raise cells.fault(
                row,
                0,
                f"`{field.name}` reads this column, which has no name and may only number the rows",
                "remove the column, or give it a name if it is data",
            )

"""Where a table's data starts: below any title and header."""

from collections.abc import Collection, Sequence

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.counting import (
    counts_columns,
    heads_fractions,
    in_doubt,
    is_likely_sample,
)
from gdldsl.data.formats.tables.notes import start_of
from gdldsl.data.formats.tables.spelling import is_spelled, spells
from gdldsl.data.formats.tables.table_fields import ColumnsOf
from gdldsl.data.formats.tables.values import (
    MISSING_WORDS,
    UNKNOWN,
    are_numbers,
    fold,
    to_positions,
)
from gdldsl.diagnostics import Code, error

TITLE_ROWS = 50  # the most that may stand above the data
ID_NAMES = ("id", "node", "node_id", "nodeid", "node id")


def headed_by(cells: TextCells, row: int) -> TextCells:
    return cells.starting_at(row + 1, tuple(cells.row(row)[: cells.widths[row]]))


def header_by_names(cells: TextCells, names: Sequence[str]) -> int:
    """The first of the top rows that has the most of `names`, and fills the most cells."""
    wanted = set(map(fold, names))
    rows = [cells.row(row) for row in range(min(len(cells), TITLE_ROWS))]
    width = _filled_width(cells)

    def likeness(row: int) -> tuple[int, bool]:
        return len(wanted.intersection(map(fold, rows[row]))), _is_full(rows[row], width)

    return max(range(len(rows)), key=likeness)


def header_with_all(cells: TextCells, names: Sequence[str]) -> int | None:
    """The top row that has all of `names`. Numbers are names only in the first row."""
    row = 0 if are_numbers(names).all() else header_by_names(cells, names)
    return row if names and set(map(fold, names)) <= set(map(fold, cells.row(row))) else None


def check_titles(cells: TextCells, header: int, columns: ColumnsOf) -> None:
    """Refuses data above the row `header`, where sorting a file leaves it."""
    for row in range(header):
        if (fits := _kinds(cells.row(row), columns)[0]).size and fits.all():
            message = f"row {cells.line_numbers[row]} reads as data, but stands above the header"
            remedy = f"move the header, row {cells.line_numbers[header]}, to the top"
            raise error(Code.DATA_FORMAT, message, cells.span(row), remedy)


def header_by_content(
    cells: TextCells, columns: ColumnsOf, is_headerless: bool
) -> tuple[TextCells, list[str]]:
    """The rows of data, where only numbers name the `columns`, and a note on what was skipped.

    A title or header is a row in which most of those columns hold no data. The first such row
    that fills the table's width is the header, and nothing below it is skipped. Where the training
    data `is_headerless`, a row in doubt is data.
    """
    width, body, notes = _filled_width(cells), cells, []
    for row in range(min(len(cells), TITLE_ROWS)):
        words = cells.row(row)
        is_full = _is_full(words, width)
        if not _is_heading(words, columns, is_headerless and is_full):
            break
        body = headed_by(cells, row) if is_full else cells.starting_at(row + 1)
        if is_full:
            _check_first_column(cells, row, columns)
            break
    if not body.header and len(body) > 1 and counts_columns(body.row(0)):
        is_header = heads_fractions(body, 0)
        if is_header and not is_headerless:
            body = headed_by(body, 0)
        elif is_header or not (is_headerless or is_likely_sample(body)):
            raise in_doubt(body, "a sample")
        else:
            notes.append(f"row {body.line_numbers[0]} is read as data")
    return body, [start_of(body), *notes] if 0 < len(body) < len(cells) else notes


def below_header(
    cells: TextCells,
    names: Collection[str],
    ids: Collection[str] = (),
    classes: Collection[str] = (),
    is_headerless: bool = False,
) -> TextCells:
    """The rows of data, where the header is optional and nothing says which columns are read.

    A header has one of `names`, or is the first full row above any number, id or class.
    """
    if not len(cells):
        return cells
    wanted, width = set(map(fold, names)), _filled_width(cells)
    header: int | None = None
    for row in range(min(len(cells), TITLE_ROWS)):
        words = cells.row(row)[: cells.widths[row]]
        named = [word for word in words if fold(word) in wanted]
        if width > 1 and not _is_full(words, width - (not words[0])):
            if header is None and named == words and len(named) > 1:
                return headed_by(cells, row)
            continue
        is_data = sum(word in ids for word in words) > len(named)
        is_data = is_data and not _has_words_above_numbers(cells, row)
        if (is_data and not _is_pandas_header(cells, row)) or _has_class(
            cells, row, classes, named
        ):
            break
        if named and _is_data_with_a_name(cells, row, named, is_headerless):
            break
        if named or (any(words) and not words[0]):
            return headed_by(cells, row)
        if are_numbers(words).any() or not any(words):
            if header is None and not (ids or is_headerless) and heads_fractions(cells, row):
                return headed_by(cells, row)
            break
        if header is None or width == 1:
            header = row
    else:
        return cells
    if header is not None:
        return headed_by(cells, header)
    # A row that lacks its targets is as empty as a title, but has more than one cell.
    while row and cells.widths[row - 1] == cells.widths[row] and all(cells.row(row - 1)[:2]):
        row -= 1
    return cells.starting_at(row)


def _has_words_above_numbers(cells: TextCells, row: int) -> bool:
    """As the header `u,v,w` has, where nodes are called `u` and `v` too."""
    words = cells.row(row)
    if len(cells) < row + 2 or are_numbers(words).any():
        return False
    is_odd = [n > 1 and fold(word) not in MISSING_WORDS for n, word in enumerate(words)]
    below = cells.words[cells.codes[row + 1 : row + TITLE_ROWS]]
    return any(are_numbers(below[:, column]).all() for column in np.flatnonzero(is_odd))


def _has_class(cells: TextCells, row: int, classes: Collection[str], named: Sequence[str]) -> bool:
    """Whether `row` has one of `classes`, in a column that has one in the next row too."""
    words, below = cells.row(row), cells.row(min(row + 1, len(cells) - 1))
    is_class = [
        word in classes and word not in named and (other in classes or not other)
        for word, other in zip(words, below, strict=True)
    ]
    # Classes that are numbers may also be the names of pandas.
    return bool((is_class & ~are_numbers(words)).any()) and len(named) < 2


def _is_data_with_a_name(
    cells: TextCells, row: int, named: Sequence[str], is_headerless: bool
) -> bool:
    """Whether `row` is data that happens to hold a field's name, as the node `x` in `x,1,0`."""
    words = cells.row(row)
    if fold(named[0]) in ID_NAMES or len(named) > 1 or not are_numbers(words).any():
        return False
    below, firsts = cells.row(min(row + 1, len(cells) - 1)), cells.codes[row:, 0]
    is_id = named[0] == words[0] and len(np.unique(firsts)) == len(firsts)
    return (is_headerless or is_id) and bool((are_numbers(words) == are_numbers(below)).all())


def _filled_width(cells: TextCells) -> int:
    """The number of cells that a row of data usually fills."""
    return int(np.median((cells.words[cells.codes[: 4 * TITLE_ROWS]] != "").sum(1)).round())


def _is_full(words: Sequence[str], width: int) -> bool:
    return 2 * sum(map(bool, words)) > width + (width > 2)


def _kinds(words: Sequence[str], columns: ColumnsOf) -> Array:
    """bool [4, cells that are read]: a value; other text; empty; a target that is left out."""
    kinds = []
    for field, given in columns.items():
        own = [words[column] for column in given]
        # These may hold any text, so only a field's own name tells of a header.
        if field.is_annotation or (field.has_other and fold(own[0]) != fold(field.name)):
            continue
        is_number = are_numbers(own)
        if not field.classes:
            fits = is_number
        elif is_spelled(field, len(given)):
            fits = np.array([spells(own[0], field)])
        else:
            fits = to_positions(own, field.classes) != UNKNOWN
        is_empty = np.array([not word for word in own])
        is_missing = np.array(
            [field.may_be_missing and fold(word) in MISSING_WORDS for word in own]
        )
        kinds.append([fits, ~(fits | is_number | is_empty | is_missing), is_empty, is_missing])
    return np.hstack([np.zeros((4, 0), dtype=bool), *kinds])


def _is_heading(words: Sequence[str], columns: ColumnsOf, is_doubted: bool) -> bool:
    """A row that `is_doubted` may as well be a sample with a gap or an unknown word."""
    fits, is_text, is_empty, is_missing = _kinds(words, columns)
    if counts_columns(words):
        return not fits.all()
    numbers = [word for word, is_number in zip(words, are_numbers(words), strict=True) if is_number]
    if is_text.any() and len(numbers) > 2 and counts_columns(numbers) and not is_doubted:
        return True  # pandas' numbers, beside a column that was given a name
    if is_doubted:
        read = {
            f: {fold(words[c]) for c in own} for f, own in columns.items() if not f.is_annotation
        }
        is_named = any(fold(field.name) in own for field, own in read.items())
        is_numeric = any(own - MISSING_WORDS and not f.classes for f, own in read.items())
        if not (is_named or is_numeric or len(set().union(*read.values())) > 2):
            return False
    is_odd = (is_text | is_empty) & ~is_missing
    return bool((is_text.any() or is_empty.all()) and 2 * is_odd.sum() > (~is_missing).sum())


def _is_pandas_header(cells: TextCells, row: int) -> bool:
    """Whether the row reads `,0,1,...`, above a column of the rows' own numbers."""
    words = list(cells.row(row)[: cells.widths[row]])
    if words != ["", *map(str, range(len(words) - 1))]:
        return False
    numbers = cells.words[cells.codes[row + 1 :, 0]]
    return len(set(numbers) - {""}) == len(numbers)


def _check_first_column(cells: TextCells, row: int, columns: ColumnsOf) -> None:
    for field, given in columns.items():
        if 0 in given and not cells.row(row)[0]:
            raise cells.fault(
                row,
                0,
                f"`{field.name}` reads this column, which has no name and may only number the rows",
                "remove the column, or give it a name if it is data",
            )

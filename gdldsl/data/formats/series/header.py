"""Where the moments of a table begin: below any title, and any header, which may be numbers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.data.formats.series.times import are_dates
from gdldsl.data.formats.tables.cells import TextCells, cells_of, read_text
from gdldsl.data.formats.tables.header import TITLE_ROWS, headed_by, header_by_names
from gdldsl.data.formats.tables.spaced import spaced_cells
from gdldsl.data.formats.tables.values import (
    MISSING_WORDS,
    are_numbers,
    fold,
    to_numbers,
)
from gdldsl.diagnostics import Code, error

SAMPLED_ROWS = 200
MOSTLY = 0.9


def table_cells(path: Path) -> TextCells:
    """Spaces separate cells where nothing else does, as `numpy.savetxt` has it."""
    cells = cells_of(path, text := read_text(path))
    last = cells.row(len(cells) - 1)[0].split() if len(cells) and cells.usual_width == 1 else []
    return spaced_cells(path, text, (), None) if len(last) > 1 and are_numbers(last[-1:]) else cells


def moments_in(cells: TextCells, names: Sequence[str], has_header: bool | None) -> TextCells:
    """Without any title. `names` are those that a header may have."""
    if len(cells) and names and has_header is not False:
        row = header_by_names(cells, names)
        shared = set(map(fold, filter(None, names))) & set(map(fold, cells.row(row)))
        if shared and (
            len(shared) == len(set(filter(None, names))) > 2 or not are_numbers(list(shared)).all()
        ):
            return headed_by(cells, row)
    for row in range(min(len(cells) - 1, TITLE_ROWS)):
        if _is_title(cells.starting_at(row)):
            continue
        body = cells.starting_at(row)
        return headed_by(body, 0) if has_header or (has_header is None and _heads(body)) else body
    return cells


def _is_title(cells: TextCells) -> bool:
    """Whether the first row is a few words, where the data has many cells or a header follows."""
    filled = list(filter(None, cells.row(0)))
    if cells.usual_width == 1:
        last = cells.row(len(cells) - 1)[:1]
        return bool(are_numbers(last).all() and not are_numbers([*filled, cells.row(1)[0]]).any())
    is_short = cells.widths[0] < cells.usual_width or bool(cells.row(0)[0])
    is_sparse = len(filled) == 1 or 2 * len(filled) <= cells.usual_width
    return (
        is_short
        and is_sparse
        and not (are_numbers(filled[:1]).any() or are_dates(np.array(filled[:1], object)))
    )


def _heads(cells: TextCells) -> bool:
    """Whether the first row names the columns. Raises GdlError where it may be a moment too."""
    words = np.array(cells.row(0)[: cells.usual_width], object)
    below = cells.words[cells.codes[1:SAMPLED_ROWS, : len(words)]]
    is_missing = np.array([fold(word) in MISSING_WORDS for word in words])
    numbers = to_numbers(below.ravel()).reshape(below.shape)
    is_numeric = ~np.isnan(numbers).all(0)
    if (is_numeric & ~is_missing & ~are_numbers(words)).any():
        return True
    for word, column in zip(words[~is_numeric], below.T[~is_numeric], strict=True):
        is_timed = are_dates(column)
        if is_timed != are_dates(np.array([word], object)) or not (is_timed or word in column):
            return True
    is_index = not words[0] and len(set(below[:, 0])) == len(below)
    words, numbers = words[is_numeric & ~is_missing], numbers[:, is_numeric & ~is_missing]
    ids = to_numbers(words)
    if not len(ids) or len(set(ids)) < len(ids) or (ids % 1).any():
        return False
    # Distinct whole numbers may be ids, or the names that pandas gives to columns.
    lowest, highest = np.nanmin(numbers), np.nanmax(numbers)
    is_far = (np.abs(ids - (lowest + highest) / 2) > 2 * (highest - lowest)).all()
    is_unlike = np.mean([not word.lstrip("-").isdecimal() for word in below.flat]) >= MOSTLY
    is_plain = all(map(str.isdecimal, words))
    counts = is_plain and ids[0] in (0, 1) and (np.diff(ids) == 1).all()
    if len(words) > 1 and (is_far or (counts and is_index)):
        return True
    if len(words) > 2 and counts and ids[0] == 0 and is_unlike:
        return True
    if is_far or (is_plain and is_unlike) or (counts and len(words) > 2):
        message = f"row {cells.line_numbers[0]} may be a header, or the first moment"
        remedy = "say which with `header=true` or `header=false` in its `frames(...)`"
        raise error(Code.DATA_FORMAT, message, cells.span(0), remedy)
    return False

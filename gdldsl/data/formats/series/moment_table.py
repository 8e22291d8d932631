"""A table with a row for each moment: its header, its times, and its columns of values."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, sources
from gdldsl.data.formats.series.times import TIME_NAMES, are_dates, is_regular, time_fault
from gdldsl.data.formats.tables.accounts import unused_rows
from gdldsl.data.formats.tables.cells import TextCells, cells_of, read_text
from gdldsl.data.formats.tables.header import TITLE_ROWS, headed_by, header_by_names
from gdldsl.data.formats.tables.spaced import spaced_cells
from gdldsl.data.formats.tables.table import named_columns
from gdldsl.data.formats.tables.values import (
    MISSING_WORDS,
    Block,
    check_decimal_marks,
    fold,
    read_field,
    to_numbers,
)
from gdldsl.data.formats.tables.vocabulary import is_numbered, learn_words, worded
from gdldsl.data.record import Recorder, TableLayout
from gdldsl.diagnostics import Code, Span, error

INDEX_NAMES = ("", "index", "unnamed: 0")
# Only as the first column of a table that is read whole, since each may also be a measurement.
COUNTER_NAMES = ("t", "step", "moment", "period", "year", "quarter", "month", "week", "day", "hour")
SAMPLED_ROWS = 200
FEWEST_STEPS = 8  # from which even ones tell a column that has no known name
MOSTLY = 0.9


class MomentTable:
    """`columns` has the names that the spec reads, or none if it reads all but the times.

    `job` is what the record calls it. `values` are the columns with neither times nor an index.
    """

    def __init__(
        self,
        path: Path,
        job: str,
        columns: Sequence[str],
        header: bool | None,
        blueprint: Blueprint,
        recorder: Recorder,
    ) -> None:
        self._job, self._recorder, self.before = job, recorder, recorder.layouts.get(job)
        self.cells = cells = table_cells(path)
        if header is None and self.before and not self.before.header:
            header = False if len(cells) and _numbers(cells.row(0)).all() else None
        known = [*columns, *(self.before.header if self.before else ())]
        self.body = body = _below_header(cells, known, bool(columns) or header)
        if not len(body):
            message = "this table has no rows of data"
            raise error(Code.DATA_MISSING, message, Span(str(path)), "give it a row a moment")
        self._width = max(len(np.trim_zeros(list(map(len, body.header)), "b")), body.usual_width)
        body.check_widths(self._width, self._width)
        self.notes = unused_rows(cells, body)
        self._times = self._time_columns(blueprint, columns)
        skipped = {*self._times, *([0] if self._name(0) in INDEX_NAMES and body.header else [])}
        self.values = [column for column in range(self._width) if column not in skipped]
        self.times = self._checked_times(is_regular(blueprint))

    @property
    def names(self) -> list[str]:
        """Of the `values`; none without a header."""
        header = [*self.body.header, *[""] * self._width]
        return [header[column] for column in self.values] if self.body.header else []

    @property
    def names_before(self) -> list[str]:
        """The same for the table that training read."""
        header, keys = (self.before.header, self.before.keys) if self.before else ((), ())
        return [name for column, name in enumerate(header) if column not in keys]

    def named(self, field: Field, names: Sequence[Label]) -> list[int]:
        return named_columns(self.cells, len(self.cells) - len(self.body) - 1, field, names)

    def read(self, columns: Sequence[int], field: Field) -> Array:
        """[moments, columns]. An input ends with its last row that has a value."""
        body, recorder, before = self.body, self._recorder, self.before
        flat = replace(field, shape=(len(columns),))
        if not field.may_be_missing:
            block = Block(body, columns)
            is_empty = block.where(lambda word: fold(word) in MISSING_WORDS)[block.codes].min(1)
            body = body.rows(np.arange(len(body) - is_empty[::-1].argmin()))
        mark = before.decimal_mark if before and before.separator == body.separator else ""
        if not field.classes:
            mark = check_decimal_marks(body, columns, mark)
        elif is_numbered(flat, columns):
            self.notes += learn_words(recorder, flat, list(Block(body, columns).words))
        layout = TableLayout(
            header=body.header[: self._width],
            width=self._width,
            fields={},
            keys=tuple(column for column in range(self._width) if column not in self.values),
            separator=body.separator,
            decimal_mark=mark,
        )
        recorder.layouts.setdefault(self._job, layout)
        return read_field(body, columns, worded(recorder, flat))

    def _name(self, column: int) -> str:
        return fold("".join(self.body.header[column : column + 1]))

    def _words(self, column: int, count: int | None = None) -> Array:
        return self.body.words[self.body.codes[:count, column]]

    def _time_columns(self, blueprint: Blueprint, read: Sequence[str]) -> list[int]:
        if blueprint.train.order_by is not None:
            stated = sources(blueprint, "order_by")
            names = [self._name(column) for column in range(self._width)]
            found = [s if isinstance(s, int) else [*names, fold(s)].index(fold(s)) for s in stated]
            if max(found) < self._width:
                return found
            if self._recorder.given is None:
                option = Field("order_by", None, (), None, None, 1, False, is_annotation=True)
                self.named(option, list(map(str, stated)))
        free = [c for c in range(self._width) if self._name(c) not in map(fold, read) or not read]
        if found := [column for column in free if self._name(column) in TIME_NAMES]:
            # Two may be the date and the hour, or one time in two spellings.
            return found
        if self._width == 1:
            return []
        if found := [c for c in free[:2] if are_dates(self._words(c, SAMPLED_ROWS))]:
            return found
        if read or (self.body.header and self._name(0) in INDEX_NAMES):
            return []
        is_like_before = self.before and self.before.width == self._width
        if (
            self.before
            and is_like_before
            and self._name(0) == fold("".join(self.before.header[:1]))
        ):
            return [0] if 0 in self.before.keys else []
        is_counter = self._name(0) in COUNTER_NAMES or (self._counts(0) and not self._counts(1))
        return [0] if is_counter else []

    def _counts(self, column: int) -> bool:
        """Whether its numbers mostly change by one same step."""
        steps = np.diff(to_numbers(self._words(column, SAMPLED_ROWS)))
        usual = np.median(steps) if len(steps) >= FEWEST_STEPS else 0
        return bool(usual and np.isclose(steps, usual, 0.02, 0).mean() >= MOSTLY)

    def _checked_times(self, regular: bool) -> Array | None:
        body = self.body
        if not self._times:
            first, last = body.line_numbers[[0, -1]]
            if empty := [line for line in body.empty_rows if first < line < last]:
                raise error(
                    Code.DATA_VALUE,
                    f"row {empty[0]} is empty, and may be a missing moment",
                    Span(body.path, empty[0]),
                    "remove it, or write `NaN` in its cells; a column of times would tell",
                )
            return None
        columns = [self._words(column) for column in self._times]
        joined = [np.array(list(map(" ".join, zip(*columns, strict=True))), object)]
        faults = []
        for times in joined + columns * (len(columns) > 1):
            if not (fault := time_fault(times, regular)):
                name = "".join(body.header[self._times[0] :][:1])
                self.notes.append(
                    f"the times are in column {f'`{name}`' if name else self._times[0]}"
                )
                return times
            faults.append(fault)
        fault = max(faults, key=lambda each: each.moment)
        raise body.fault(fault.moment, self._times[0], fault.cause, fault.remedy)


def table_cells(path: Path) -> TextCells:
    """Spaces separate cells where nothing else does, as `numpy.savetxt` has it."""
    cells = cells_of(path, text := read_text(path))
    last = cells.row(len(cells) - 1)[0].split() if len(cells) and cells.usual_width == 1 else []
    return spaced_cells(path, text, (), None) if len(last) > 1 and _numbers(last[-1:]) else cells


def _numbers(words: Sequence[str]) -> Array:
    return ~np.isnan(to_numbers(words))


def _below_header(cells: TextCells, names: Sequence[str], has_header: bool | None) -> TextCells:
    """Without any title. `names` are those that a header may have."""
    if len(cells) and names and has_header is not False:
        row = header_by_names(cells, names)
        shared = set(map(fold, filter(None, names))) & set(map(fold, cells.row(row)))
        if shared and (
            len(shared) == len(set(filter(None, names))) > 2 or not _numbers(list(shared)).all()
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
        return bool(_numbers(last).all() and not _numbers([*filled, cells.row(1)[0]]).any())
    is_short = cells.widths[0] < cells.usual_width or bool(cells.row(0)[0])
    is_sparse = len(filled) == 1 or 2 * len(filled) <= cells.usual_width
    return (
        is_short
        and is_sparse
        and not (_numbers(filled[:1]).any() or are_dates(np.array(filled[:1], object)))
    )


def _heads(cells: TextCells) -> bool:
    """Whether the first row names the columns. Raises GdlError where it may be a moment too."""
    words = np.array(cells.row(0)[: cells.usual_width], object)
    below = cells.words[cells.codes[1:SAMPLED_ROWS, : len(words)]]
    is_missing = np.array([fold(word) in MISSING_WORDS for word in words])
    numbers = to_numbers(below.ravel()).reshape(below.shape)
    is_numeric = ~np.isnan(numbers).all(0)
    if (is_numeric & ~is_missing & ~_numbers(list(words))).any():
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

"""A table with a row for each moment: its times, and its columns of values."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.annotations import TIME_NAMES
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, sources
from gdldsl.data.formats.series.header import MOSTLY, SAMPLED_ROWS, moments_in, table_cells
from gdldsl.data.formats.series.times import are_dates, is_regular, time_fault
from gdldsl.data.formats.tables.notes import unused_rows
from gdldsl.data.formats.tables.precedent import checked_decimal_mark
from gdldsl.data.formats.tables.role_columns import RoleColumns
from gdldsl.data.formats.tables.table import named_columns
from gdldsl.data.formats.tables.values import (
    MISSING_WORDS,
    Block,
    are_numbers,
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
FEWEST_STEPS = 8  # from which even ones tell a column that has no known name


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
            header = False if len(cells) and are_numbers(cells.row(0)).all() else None
        known = [*columns, *(self.before.header if self.before else ())]
        self.body = body = moments_in(cells, known, bool(columns) or header)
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
        if columns and recorder.given is None:
            self._check_no_roles(blueprint, columns)
            if self.times is None and self._width > len(set(columns)):
                self.notes.append("no column of times is found, so the rows are taken in order")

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
        return named_columns(self.cells, self.cells.row_above(self.body), field, names)

    def read(self, columns: Sequence[int], field: Field) -> Array:
        """[moments, columns]. An input ends with its last row that has a value."""
        body, recorder = self.body, self._recorder
        flat = replace(field, shape=(len(columns),))
        if not field.may_be_missing:
            block = Block(body, columns)
            is_empty = block.where(lambda word: fold(word) in MISSING_WORDS)[block.codes].min(1)
            body = body.rows(np.arange(len(body) - is_empty[::-1].argmin()))
        mark = checked_decimal_mark(body, {field: columns}, self.before)
        if is_numbered(flat, columns):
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

    def _check_no_roles(self, blueprint: Blueprint, read: Sequence[str]) -> None:
        taken = [c for c in range(self._width) if self._name(c) in map(fold, read)]
        outputs = [output.name for output in blueprint.outputs]
        if found := RoleColumns(self.body, [*taken, *self._times], outputs).columns:
            cause = "this column states a split of rows, and a sample of a series spans several"
            remedy = "remove it; `test_share` holds out the end, and `--test` another file"
            raise self.body.fault(0, found[0], cause, remedy)

    def _name(self, column: int) -> str:
        return fold(self.body.heading(column))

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
        before, own = self.before, (self._width, self._name(0))
        if before and own == (before.width, fold("".join(before.header[:1]))):
            return [0] if 0 in before.keys else []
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
                name = body.heading(self._times[0])
                self.notes.append(
                    f"the times are in column {f'`{name}`' if name else self._times[0]}"
                )
                return times
            faults.append(fault)
        fault = max(faults, key=lambda each: each.moment)
        raise body.fault(fault.moment, self._times[0], fault.cause, fault.remedy)

"""Values that a reader works out, read into fields by the rules of a table's cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.table_fields import read_fields
from gdldsl.data.formats.tables.vocabulary import worded
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, GdlError, Refusal, counted

Fault = Callable[[int, str, str], GdlError]
"""The error for a row, a cause and a remedy."""


@dataclass(frozen=True, kw_only=True)
class Computed(TextCells):
    """Cells that stand in no file, so `located` has to say where a row comes from."""

    located: Fault

    @classmethod
    def of(cls, columns: Sequence[Sequence[object]], located: Fault) -> "Computed":
        table = np.column_stack([np.array(list(map(str, own)), dtype=object) for own in columns])
        codes, words = pd.factorize(table.ravel())
        return cls(
            path="",
            lines=[],
            separator=",",
            words=words,
            codes=codes.reshape(table.shape),
            line_numbers=np.arange(len(table)),
            widths=np.full(len(table), len(columns)),
            located=located,
        )

    def fault(self, row: int, column: int, cause: str, remedy: str) -> GdlError:
        return self.located(row, cause, remedy)

    def read(self, field: Field, recorder: Recorder) -> Array:
        """[rows, *field.shape], from all columns."""
        if len(self.columns) != field.size or field.any_size:
            given = counted(len(self.columns), "value")
            message = f"the source of `{field.name}` gives {given}, which its type does not hold"
            raise Refusal(Code.DATA_SHAPE, message, "change its type, or its source")
        arrays, _ = read_fields(self, {worded(recorder, field): self.columns})
        return np.asarray(arrays[field.name])

    @property
    def columns(self) -> range:
        return range(self.codes.shape[1])

"""The fields in a table of nodes, edges or graphs, whose columns need not have names."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.cells import Cells
from gdldsl.data.fields import Field, input_fields, output_fields, sources
from gdldsl.data.table import check_range, named_columns
from gdldsl.data.table_fields import check_counts, read_fields
from gdldsl.data.values import MISSING_WORDS, Block, check_decimal_marks, fold, to_numbers
from gdldsl.diagnostics import Code, error, listing

TARGET_NAMES = ("label", "labels", "class", "target")


class Columns:
    """`body` is the part of `cells` below its header, and has a row for each element of `rows`."""

    def __init__(self, cells: Cells, body: Cells, blueprint: Blueprint, rows: str | None) -> None:
        self.cells, self.body, self.blueprint, self.rows = cells, body, blueprint, rows
        self.header = list(map(fold, body.header))
        self.width = len(self.header) or body.usual_width
        self.notes: list[str] = []
        self.declared = fields_on(blueprint, rows)

    def called(self, names: Sequence[str]) -> int | None:
        """The column with the first of `names` that the header has."""
        return next((self.header.index(name) for name in names if name in self.header), None)

    def read(self, fields: Sequence[Field], keys: Collection[int] = ()) -> dict[str, Array]:
        """Those of `fields` that have these rows. The columns `keys` hold ids, and no field."""
        fields = [field for field in fields if field.rows == self.rows]
        if not len(self.body):
            return {f.name: np.zeros((0, *f.shape), f.stored_type) for f in fields}
        columns = self.named(fields)
        if unnamed := [field for field in fields if field not in columns]:
            columns |= self._in_order(unnamed, keys)
        check_counts(columns)
        check_range(self.body, columns, self.width)
        self.body.check_widths(1 + max([*keys, *map(max, columns.values())], default=0), self.width)
        numeric = [column for f in fields if not f.classes for column in columns[f]]
        arrays, _ = read_fields(self.body, {self._spelled(f, c): c for f, c in columns.items()})
        check_decimal_marks(self.body, numeric)
        return {name: np.asarray(array) for name, array in arrays.items()}

    def named(self, fields: Sequence[Field]) -> dict[Field, list[int]]:
        """The columns of the fields that have a source, or whose own name is in the header."""
        above = max(len(self.cells) - len(self.body) - 1, 0)
        return {
            field: named_columns(self.cells, above, field, sources(self.blueprint, field.name))
            for field in fields
            if field.name in self.blueprint.data or fold(field.name) in self.header
        }

    def _in_order(self, fields: Sequence[Field], keys: Collection[int]) -> dict[Field, list[int]]:
        """The columns that nothing names go to `fields` as declared, if their number fits."""
        taken, unread = set(keys), []
        wanted = {field.name for field in fields}
        for field in (field for field in self.declared if field.name not in wanted):
            given = sources(self.blueprint, field.name)
            found = {s if isinstance(s, int) else self.called([fold(s)]) for s in given}
            taken |= {column for column in found if column is not None}
            unread += [field.size] * (found == {None})
        free = [c for c in range(self.width) if c not in taken and self.header[c : c + 1] != [""]]
        if unread or any(field.is_target for field in fields):
            free.sort(key=lambda c: not set(TARGET_NAMES).isdisjoint(self.header[c : c + 1]))
        needed = sum(field.size for field in fields)
        # Targets that are not asked for may follow the inputs.
        if len(free) not in (needed, needed + sum(unread)):
            names = (
                f" ({listing(self.body.header[c] for c in free)})" if self.header and free else ""
            )
            raise error(
                Code.DATA_SHAPE,
                f"the columns for {listing(f.name for f in fields)} are not named, and the table "
                f"has {len(free)} to spare{names}, not {needed}",
                self.body.span(0),
                f"give names or numbers from 0 with `--bind {fields[0].name}=COLUMN` or in the "
                "spec's `data` block, or correct the number of channels",
            )
        columns = {}
        for field in fields:
            own, free = free[: field.size], free[field.size :]
            columns[field] = own
            first, last = (
                f"`{self.body.header[c]}`" if self.header else c for c in (own[0], own[-1])
            )
            span = f"column {first}" if len(own) == 1 else f"columns {first} to {last}"
            self.notes.append(f"`{field.name}` is read from {span}")
        return columns

    def _spelled(self, field: Field, columns: Sequence[int]) -> Field:
        """For `category(n)` over exactly n words, the field with these as its classes."""
        if not field.classes or field.classes != tuple(range(len(field.classes))):
            return field
        words = sorted(w for w in Block(self.body, columns).words if fold(w) not in MISSING_WORDS)
        is_spelled = len(set(map(fold, words))) == len(words) == len(field.classes)
        if not (is_spelled and len(columns) == field.size and np.isnan(to_numbers(words)).all()):
            return field
        self.notes.append(f"the classes of `{field.name}`, from 0, are {listing(words)}")
        return replace(field, classes=tuple(words))


def fields_on(blueprint: Blueprint, rows: str | None) -> list[Field]:
    return [f for f in (*input_fields(blueprint), *output_fields(blueprint)) if f.rows == rows]


def source_names(blueprint: Blueprint, rows: str | None) -> list[str]:
    """The names that a header may give to the fields on `rows`."""
    given = (s for field in fields_on(blueprint, rows) for s in sources(blueprint, field.name))
    return [source for source in given if isinstance(source, str)]

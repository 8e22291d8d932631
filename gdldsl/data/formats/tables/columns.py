"""The fields in a table of nodes, edges or graphs, whose columns need not have names."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, all_fields, sources
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.header import below_header
from gdldsl.data.formats.tables.notes import in_file, start_of, unused_rows
from gdldsl.data.formats.tables.precedent import Precedent
from gdldsl.data.formats.tables.role_columns import RoleColumns, Roles
from gdldsl.data.formats.tables.spaced import spaced_cells
from gdldsl.data.formats.tables.table import check_range, named_columns
from gdldsl.data.formats.tables.table_fields import check_counts, read_fields
from gdldsl.data.formats.tables.values import Block, fold
from gdldsl.data.formats.tables.vocabulary import is_numbered, learn_words, worded
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, error, listing

TARGET_NAMES = ("label", "labels", "class", "target")


class TableJob:
    """What a table is for. It has a row for each element of `rows`, and its header may have
    `names` beside those of the fields. The record knows the table by `name`.
    """

    def __init__(
        self,
        name: str,
        blueprint: Blueprint,
        rows: str | None,
        recorder: Recorder,
        names: Sequence[str] = (),
    ) -> None:
        self.name, self.blueprint, self.rows, self.recorder = name, blueprint, rows, recorder
        self.declared = [field for field in all_fields(blueprint) if field.rows == rows]
        given = (s for field in self.declared for s in sources(blueprint, field.name))
        recorded = [name for name in self.precedent.names() if not name.isdecimal()]
        self.names = [*names, *(source for source in given if isinstance(source, str)), *recorded]

    @property
    def precedent(self) -> Precedent:
        return Precedent(self.recorder, self.name, self.blueprint)

    def spaced(self, path: Path, text: str, ids: Collection[str] | None = None) -> TextCells:
        return spaced_cells(path, text, () if self.recorder.is_format_1 else self.names, ids)

    def body(self, cells: TextCells, ids: Collection[str] = ()) -> TextCells:
        fields = [worded(self.recorder, field) for field in self.declared]
        classes = {str(label) for field in fields for label in field.classes or ()}
        return below_header(cells, self.names, ids, classes, self.precedent.is_headerless)


class Columns:
    """`body` is the part of `cells` below its header."""

    def __init__(self, job: TableJob, cells: TextCells, body: TextCells) -> None:
        self.job, self.cells, self.body, self.precedent = job, cells, body, job.precedent
        self.blueprint, self.recorder, self.declared = job.blueprint, job.recorder, job.declared
        self.header = list(map(fold, body.header))
        self.width = body.width
        self.notes = unused_rows(cells, body)
        if len(body) and self.header and set(self.header).isdisjoint(map(fold, job.names)):
            self.notes.insert(0, start_of(body))
        self.columns: dict[Field, list[int]] = {}
        self._roles: RoleColumns | None = None

    @property
    def told(self) -> list[str]:
        """The notes, with the file's name."""
        return in_file(self.cells.path, dict.fromkeys(self.notes))

    def called(self, names: Sequence[str]) -> int | None:
        """The column with the first of `names` that the header has."""
        return next((self.header.index(name) for name in names if name in self.header), None)

    def recorded_keys(self) -> list[int] | None:
        """Where the columns of ids that training had are in this table, if they are."""
        layout = self.precedent.layout
        return self.precedent.find(self.body, layout.keys) if layout and layout.keys else None

    def claimed(self) -> set[int]:
        """The columns that the name or source of a field, read or not, points to."""
        return {column for field in self.declared for column in self._pointed_to(field)}

    def _pointed_to(self, field: Field) -> set[int]:
        given = sources(self.blueprint, field.name)
        found = (s if isinstance(s, int) else self.called([fold(s)]) for s in given)
        return {column for column in found if column is not None}

    def role_columns(self, taken: Collection[int] = ()) -> list[int]:
        if self.recorder.is_format_1 or not len(self.body):
            return []
        outputs = [output.name for output in self.blueprint.outputs]
        self._roles = RoleColumns(self.body, {*taken, *self.claimed()}, outputs)
        return self._roles.columns

    def roles(self, output: Field, rows: Array | slice = slice(None)) -> Roles:
        """What the table, once located, states for `output` in `rows`."""
        stated = self._roles.read(output.name) if self._roles else {}
        return {role: own[rows] for role, own in stated.items()}

    def read(self, fields: Sequence[Field], keys: Sequence[int] = ()) -> dict[str, Array]:
        """Those of `fields` that have these rows. The columns `keys` hold ids, and no field."""
        fields = [field for field in fields if field.rows == self.job.rows]
        if not len(self.body):
            return {f.name: np.zeros((0, *f.shape), f.stored_type) for f in fields}
        self.locate(fields, keys)
        for field in fields:
            self.notes += learn_words(self.recorder, field, self.words(field))
        return self.arrays()

    def locate(self, fields: Sequence[Field], keys: Sequence[int] = ()) -> None:
        columns = {field: own for field in fields if (own := self._recorded(field))}
        columns |= self.named([field for field in fields if field not in columns])
        taken = {*keys, *(column for own in columns.values() for column in own)}
        roles = self.role_columns(taken)
        if unnamed := [field for field in fields if field not in columns]:
            columns |= self._in_order(unnamed, {*taken, *roles}, columns)
        check_counts(columns)
        check_range(self.body, columns, self.width)
        self.body.check_widths(1 + max([*keys, *map(max, columns.values())], default=0), self.width)
        self.precedent.keep(self.body, columns, keys, roles)
        self.columns = columns

    def words(self, field: Field) -> list[str]:
        """The texts in the columns of `field`, if they may be the names of its classes."""
        own = self.columns.get(field, [])
        return list(Block(self.body, own).words) if is_numbered(field, own) else []

    def arrays(self) -> dict[str, Array]:
        columns = {worded(self.recorder, field): own for field, own in self.columns.items()}
        arrays, _ = read_fields(self.body, columns)
        return {name: np.asarray(array) for name, array in arrays.items()}

    def _recorded(self, field: Field) -> list[int] | None:
        # A header says more than the places that columns had without one.
        if self.precedent.is_headerless and self.header and field.name not in self.blueprint.data:
            return None
        return self.precedent.columns(self.cells, self.body, field)

    def named(self, fields: Sequence[Field]) -> dict[Field, list[int]]:
        """The columns of the fields that have a source, or whose own name is in the header."""
        above = self.cells.row_above(self.body)
        return {
            field: named_columns(self.cells, above, field, sources(self.blueprint, field.name))
            for field in fields
            if field.name in self.blueprint.data or fold(field.name) in self.header
        }

    def _in_order(
        self, fields: Sequence[Field], taken: set[int], located: Collection[Field]
    ) -> dict[Field, list[int]]:
        """The columns that nothing names go to `fields` as declared, if their number fits."""
        unread = []
        wanted = {field.name for field in (*fields, *located)}
        for field in (field for field in self.declared if field.name not in wanted):
            taken |= (found := self._pointed_to(field))
            if not found:
                unread.append(field.size)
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

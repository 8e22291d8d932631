"""One file of related tables, with the columns of all the sets and edges that it serves."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.sources import Table, stated_together
from gdldsl.data.arrays import Rows
from gdldsl.data.fields import Field, input_fields, sources
from gdldsl.data.formats.related.files import body_of, column_of, moved_keys, read_table_cells
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.notes import unused_rows
from gdldsl.data.formats.tables.precedent import Precedent
from gdldsl.data.formats.tables.role_columns import RoleColumns, Roles
from gdldsl.data.formats.tables.table import check_range, named_columns
from gdldsl.data.formats.tables.table_fields import check_counts, read_fields
from gdldsl.data.formats.tables.values import Block, fold
from gdldsl.data.formats.tables.vocabulary import is_numbered, learn_words, worded
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, Refusal


def job_of(tables: Mapping[str, Table]) -> str:
    """What the record calls the one file of these `tables`."""
    return f"table {next(iter(tables))}"


class TableFile:
    """`keys` has the column of each domain's `id`, `parent`, `source` and `target`.

    `columns` has those of the `fields` on these domains. `ids` are those of the sets read so far.
    """

    def __init__(
        self,
        path: Path,
        tables: Mapping[str, Table],
        blueprint: Blueprint,
        fields: Sequence[Field],
        recorder: Recorder,
        ids: Collection[str],
    ) -> None:
        self.tables, self.blueprint, self.recorder = tables, blueprint, recorder
        stated = stated_together(tables)
        self.name, self.cells = stated.file, read_table_cells(path, stated)
        self._precedent = Precedent(recorder, job_of(tables), blueprint)
        # Only a name that must be in this file says that it has a header.
        declared = [*input_fields(blueprint), *(f for f in fields if not f.is_annotation)]
        given = [s for f in declared if f.rows in tables for s in sources(blueprint, f.name)]
        given += [column for table in tables.values() for column in table.key_columns.values()]
        names = [name for name in given if isinstance(name, str)]
        self.body = body_of(self.cells, stated, names, ids, self._precedent)
        self.notes = unused_rows(self.cells, self.body)
        self._above = self.cells.row_above(self.body)
        self._width = self.body.width
        self.keys = self._key_columns()
        own = (f for f in fields if f.rows in tables and (not f.is_annotation or self.has(f)))
        self.columns = {field: self.columns_of(field) for field in own}
        self._check()

    def has(self, field: Field) -> bool:
        """Whether the header has the names in the source of `field`."""
        names = (name for name in sources(self.blueprint, field.name) if isinstance(name, str))
        return set(map(fold, names)) <= set(map(fold, self.body.header))

    def read(self, columns: Mapping[Field, Sequence[int]], body: TextCells) -> dict[str, Rows]:
        """The fields in these `columns` of some rows of the table."""
        if not len(body):
            return {field.name: np.zeros((0, *field.shape), field.stored_type) for field in columns}
        for field, own in columns.items():
            if is_numbered(field, own):
                self.notes += learn_words(self.recorder, field, list(Block(body, own).words))
        return read_fields(body, {worded(self.recorder, f): own for f, own in columns.items()})[0]

    def roles(self, domain: str, body: TextCells) -> dict[str, Roles]:
        """What columns such as `split` state for the outputs on `domain`."""
        outputs = [output.name for output in self.blueprint.outputs if output.site.rows == domain]
        if not (outputs and len(body) and self.recorder.targets):
            return {}
        taken = {*self.keys.values(), *(c for own in self.columns.values() for c in own)}
        columns = RoleColumns(body, taken, outputs)
        return {output: columns.read(output) for output in outputs}

    def _key_columns(self) -> dict[tuple[str, str], int]:
        given = {
            (n, key): c for n, table in self.tables.items() for key, c in table.key_columns.items()
        }
        layout, moved = self._precedent.layout, None
        by_number = any(isinstance(column, int) for column in given.values())
        if layout and by_number and set(self.tables).isdisjoint(self.recorder.bound):
            moved = moved_keys(self.cells, self.body, self._precedent, layout.keys)
        return {
            key: moved[index] if moved and isinstance(column, int) else self._key(*key, column)
            for index, (key, column) in enumerate(given.items())
        }

    def _key(self, domain: str, parameter: str, column: Label) -> int:
        remedy = f"give `{parameter}=` the column's name, or its number from 0"
        if self._width == 1:
            remedy = 'state what stands between the cells, as in `table(..., separator=" ")`'
        return column_of(self.cells, self.body, column, f"the `{parameter}` of `{domain}`", remedy)

    def columns_of(self, field: Field) -> list[int]:
        given = sources(self.blueprint, field.name)
        recorded = self._precedent.columns(self.cells, self.body, field)
        return recorded or named_columns(self.cells, self._above, field, given)

    def _check(self) -> None:
        check_counts(self.columns)
        check_range(self.cells, self.columns, self._width)
        self._check_targets_are_hidden()
        self._check_links_are_hidden()
        if len(self.body):
            read = [*self.keys.values(), *map(max, self.columns.values())]
            self.body.check_widths(1 + max(read, default=0), self._width)
        self._precedent.keep(self.body, self.columns, list(self.keys.values()))

    def _check_targets_are_hidden(self) -> None:
        """A foreign key gives its column to the model as surely as an input does."""
        given = {
            c: f"the `{key}` of `{name}`" for (name, key), c in self.keys.items() if key != "id"
        }
        inputs = {field.name for field in self.blueprint.inputs}
        for target in (field for field in self.columns if field.is_target):
            others = (f for f in self.columns if f.name in inputs and f.rows != target.rows)
            told = given | {c: f"the input `{f.name}`" for f in others for c in self.columns[f]}
            for column in self.columns[target]:
                if column in told:
                    remedy = "remove one of them; to predict which pairs are linked, use `queries`"
                    raise self._leak(f"the target `{target.name}`", told[column], column, remedy)
            if target.rows in self.blueprint.edges.keys() - self.blueprint.queries.values():
                for own in (f for f in self.columns if f.name in inputs):
                    for column in set(self.columns[own]) & set(self.columns[target]):
                        remedy = f"put the output on `queries({target.rows})`, which hides its edge"
                        names = f"the target `{target.name}`", f"the input `{own.name}`"
                        raise self._leak(*names, column, remedy)

    def _check_links_are_hidden(self) -> None:
        """Hiding a foreign key's edge hides nothing if its row holds the key in another way."""
        ids = {column for (_, key), column in self.keys.items() if key == "id"}
        told = {c: f"the `parent` of `{n}`" for (n, key), c in self.keys.items() if key == "parent"}
        for field in self.blueprint.inputs:
            if field.site.rows in self.blueprint.sets:
                own = (c for f in self.columns if f.name == field.name for c in self.columns[f])
                told |= dict.fromkeys(own, f"the input `{field.name}`")
        for asked, edges in self.blueprint.queries.items():
            ends = {column for (name, _), column in self.keys.items() if name == edges}
            if ends & ids and (shown := (ends - ids) & told.keys()):
                column, what = min(shown), f"`{edges}`, which `{asked}` asks about,"
                remedy = f"let only `{edges}` read that column"
                raise self._leak(what, told[column], column, remedy)

    def _leak(self, asked: str, given: str, column: int, remedy: str) -> Refusal:
        heading = self.body.heading(column) or column
        message = (
            f"{asked} and {given} both read column `{heading}` of `{self.name}`, so the model "
            "would be given its answer"
        )
        return Refusal(Code.DATA_SPLIT, message, remedy)

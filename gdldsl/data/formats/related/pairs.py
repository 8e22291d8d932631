"""Further rows of the table of some edges, in a file of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.sources import Table, stated_together
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, sources
from gdldsl.data.formats.related.files import body_of, column_of, moved_keys, read_table_cells
from gdldsl.data.formats.related.keys import Elements, read_ends
from gdldsl.data.formats.related.reader import tables_of
from gdldsl.data.formats.related.table_file import job_of
from gdldsl.data.formats.tables.cells import TextCells, read_bytes
from gdldsl.data.formats.tables.formulas import without_apostrophe
from gdldsl.data.formats.tables.header import check_titles, headed_by, header_by_names
from gdldsl.data.formats.tables.notes import in_file, unused_rows
from gdldsl.data.formats.tables.precedent import Precedent, checked_decimal_mark
from gdldsl.data.formats.tables.table_fields import check_counts, read_fields
from gdldsl.data.formats.tables.values import fold, shown
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, counted, error

ENDS = ("source", "target")
SAME_COLUMNS = "give this file the columns of the edges' table"


@dataclass(frozen=True)
class Pairs:
    """`ends` is [2, P]. `ids` has those of the sets that may have gained elements.

    `values` has the fields that were asked for: on the pairs, or on the new elements.
    """

    ends: Array
    values: dict[str, Array]
    notes: list[str]
    ids: dict[str, Array] = field(default_factory=dict)


def read_further_rows(
    path: Path,
    data: Dataset,
    spec: Blueprint,
    edges: str,
    fields: Sequence[Field],
    form: Mapping[str, object],
) -> Pairs:
    """The file is written as the table of `edges` is, but for what `form` says.

    `fields` are on the pairs, or on a set with no table, which gains the keys that it lacks.
    """
    tables = tables_of(spec)
    sharing = {name: each for name, each in tables.items() if each.file == tables[edges].file}
    keys = tables[edges].key_columns
    table = stated_together(sharing).model_copy(update={**keys, **form})
    recorder = Recorder(data.record, (), targets=any(f.is_target for f in fields))
    precedent = Precedent(recorder, job_of(sharing), spec)
    file = _PairFile(path, table, precedent, [data.ids[end] for end in spec.edges[edges].ends])
    body, notes = file.body, unused_rows(file.cells, file.body)
    on_pairs = {f: file.columns(f, sources(spec, f.name)) for f in fields if f.rows == edges}
    file.check(on_pairs)

    elements = {
        end: Elements(end, tables.get(end, table).file, data.ids[end])
        for end in spec.edges[edges].ends
    }
    ends = list(zip(spec.edges[edges].ends, file.ends, strict=True))
    parts = []
    for end, column in (each for each in ends if each[0] not in tables):
        elements[end], firsts = elements[end].with_keys(body, column)
        if len(firsts):
            parts.append(read_fields(firsts, {f: [column] for f in fields if f.rows == end})[0])
            notes.append(
                f"`{end}` gains {counted(len(firsts), 'element')} with no edge, such as "
                f"{shown(firsts.row(0)[column])} in row {firsts.line_numbers[0]}"
            )
    pairs, body = read_ends(edges, [(elements[end], column) for end, column in ends], body, notes)
    parts += [read_fields(body, on_pairs)[0]] if len(body) else []
    values = {
        name: np.concatenate([np.asarray(part[name]) for part in parts if name in part])
        for name in {name for part in parts for name in part}
    }
    implied = {end: own.ids for end, own in elements.items() if end not in tables}
    return Pairs(pairs, values, in_file(path, notes), implied)


class _PairFile:
    """It may have only the two keys, and may head them `source` and `target`, as predictions do."""

    def __init__(
        self, path: Path, table: Table, precedent: Precedent, ids: Sequence[Array]
    ) -> None:
        self.layout, self.cells = precedent.layout, _cells(path, table)
        keys = [table.key_columns[end] for end in ENDS]
        for names in filter(all, ([self._name(key) for key in keys], ENDS)):
            top = header_by_names(self.cells, names)
            if set(map(fold, names)) <= set(map(fold, self.cells.row(top))):
                self.body, keys = headed_by(self.cells, top), list(names)
                break
        else:
            named = [key for key in keys if isinstance(key, str)]
            known = {each for own in ids for each in own}
            self.body = body_of(self.cells, table, named, known, precedent)
            numbers = [key for key in keys if isinstance(key, int)]
            if not named and self.body.width == 2:
                keys = [sorted(numbers).index(number) for number in numbers]
            elif not named:
                keys = [*(moved_keys(self.cells, self.body, precedent, numbers) or numbers)]
        remedy = "write it as the edges' table is, or as a CSV file that starts `source,target`"
        self.ends = [
            column_of(self.cells, self.body, key, f"the {end} of each pair", remedy)
            for key, end in zip(keys, ENDS, strict=True)
        ]

    def columns(self, field: Field, given: Sequence[Label]) -> list[int]:
        """Those of its source, or else the one of its own name."""
        header = set(map(fold, self.body.header))
        names = [self._name(source) for source in given]
        if all(name and fold(name) in header for name in names):
            given = names
        elif fold(field.name) in header:
            given = [field.name]
        meaning = f"`{field.name}`"
        return [column_of(self.cells, self.body, source, meaning, SAME_COLUMNS) for source in given]

    def check(self, columns: Mapping[Field, Sequence[int]]) -> None:
        check_counts(columns)
        if self.body.header:
            check_titles(self.cells, self.cells.row_above(self.body), columns)
        for own, column in ((f, c) for f in columns for c in columns[f] if c in self.ends):
            message = f"column {column} (from 0) is a key here, and cannot hold `{own.name}`"
            raise error(Code.DATA_MISSING, message, self.cells.span(0), SAME_COLUMNS)
        if len(self.body):
            self.body.check_widths(
                1 + max(*self.ends, *map(max, columns.values())), self.body.width
            )
        checked_decimal_mark(self.body, columns, self.layout)

    def _name(self, column: Label) -> str:
        """What the header of training's table called it; empty if there was none."""
        if isinstance(column, str):
            return column
        header = self.layout.header if self.layout else ()
        return "".join(name for name in header[column : column + 1] if not name.isdecimal())


def _cells(path: Path, table: Table) -> TextCells:
    """A table that starts as one of `gdlc predict` does is read as that is written."""
    if not read_bytes(path).startswith((b"source,target", b"source\ttarget")):
        return read_table_cells(path, table)
    encoding = table.encoding if table.source == ENDS[0] else None
    cells = read_table_cells(path, Table(file=table.file, encoding=encoding))
    return replace(cells, words=np.array(list(map(without_apostrophe, cells.words)), object))

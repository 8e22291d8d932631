"""A folder of related tables as one sample: rows are elements, and foreign keys are edges."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.sources import Table
from gdldsl.data.arrays import Array, Rows, first_true
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.formats.folders import plain_name
from gdldsl.data.formats.related.files import find_file
from gdldsl.data.formats.related.keys import EMPTY, Elements, read_ends
from gdldsl.data.formats.related.table_file import TableFile
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.notes import in_file
from gdldsl.data.formats.tables.role_columns import Roles, as_masks
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import counted


def tables_of(blueprint: Blueprint) -> dict[str, Table]:
    """By domain: first the sets, each after its parent."""
    sources = {name: blueprint.data.get(name) for name in (*blueprint.sets, *blueprint.edges)}
    return {name: source for name, source in sources.items() if isinstance(source, Table)}


def is_related_table(blueprint: Blueprint, file: Path) -> bool:
    return any(plain_name(file) == plain_name(Path(t.file)) for t in tables_of(blueprint).values())


def read_related(
    path: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    reading = _Reading(path, blueprint, fields, recorder)
    listed = [name for name in blueprint.sets if name in reading.tables]
    for name in listed:
        reading.add_set(name)
    for name in (name for name in blueprint.sets if name not in listed):
        reading.add_implied_set(name)
    for name in (name for name in blueprint.edges if name in reading.tables):
        reading.add_edges(name)
    for field in (field for field in fields if field.name not in reading.arrays):
        reading.add_annotation(field)
    masks, told = as_masks(reading.roles)
    notes = [note for name, file in reading.files.items() for note in in_file(name, file.notes)]
    return Dataset(
        str(path),
        blueprint,
        1,
        reading.arrays,
        reading.parents,
        masks=masks,
        notes=tuple(dict.fromkeys([*notes, *reading.notes, *told])),
        ids={name: elements.ids for name, elements in reading.elements.items()},
    )


class _Reading:
    """Each file is read once, when a domain first needs it."""

    def __init__(
        self, path: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
    ) -> None:
        self.path, self.blueprint, self.fields, self.recorder = path, blueprint, fields, recorder
        self.tables = tables_of(blueprint)
        self.files: dict[str, TableFile] = {}
        self.elements: dict[str, Elements] = {}
        self.arrays: dict[str, Rows] = {}
        self.parents: dict[str, Array] = {}
        self.roles: dict[str, Roles] = {}
        self.notes: list[str] = []

    def add_set(self, name: str) -> None:
        file, within = self._file(name), self.blueprint.sets[name].within
        body = file.body
        if (name, "id") in file.keys:
            self.elements[name] = Elements.listed(name, file.name, body, file.keys[name, "id"])
        self.parents[name] = np.zeros(len(body), np.int64)
        if within:
            column = file.keys[name, "parent"]
            self.parents[name] = self.elements[within].named(body, column, file.notes)
            if at := first_true(self.parents[name] == EMPTY):
                cause = f"this element of `{name}` has no parent in `{within}`"
                remedy = (
                    f"fill it in; or, for a key that may be empty, use `edges({name}, {within})`"
                )
                raise body.fault(at[0], column, cause, remedy)
        self._add_fields(name, file, body)

    def add_implied_set(self, name: str) -> None:
        """One with no table has the keys that edges name, which also fill its inputs."""
        keys = [
            (self._file(domain), self._file(domain).keys[domain, key])
            for domain, edges in self.blueprint.edges.items()
            if domain in self.tables
            for key, end in zip(("source", "target"), edges.ends, strict=True)
            if end == name
        ]
        fields = [field for field in self.fields if field.rows == name]
        elements, parts = Elements(name, keys[0][0].name, np.zeros(0, object)), []
        for file, column in keys:
            elements, firsts = elements.with_keys(file.body, column)
            parts.append(file.read({field: [column] for field in fields}, firsts))
        for field in fields:
            self.arrays[field.name] = np.concatenate([np.asarray(p[field.name]) for p in parts])
        self.elements[name], self.parents[name] = elements, np.zeros(len(elements.ids), np.int64)
        self.notes.append(
            f"`{name}` has no table, so its elements are the "
            f"{counted(len(self.parents[name]), 'key')} that edges name"
        )

    def add_edges(self, name: str) -> None:
        file = self._file(name)
        ends = zip(("source", "target"), self.blueprint.edges[name].ends, strict=True)
        columns = [(self.elements[end], file.keys[name, key]) for key, end in ends]
        self.arrays[name], body = read_ends(name, columns, file.body, file.notes)
        self._add_fields(name, file, body)

    def add_annotation(self, field: Field) -> None:
        """One that its rows' table lacks is in the nearest that they name, as an order's date."""
        own = str(field.rows)
        found: list[tuple[str, Array | slice]] = [(own, slice(None))]
        for name, rows in found:
            if name in self.tables and (file := self._file(name)).has(field):
                values = file.read({field: file.columns_of(field)}, file.body)[field.name]
                self.arrays[field.name] = np.asarray(values)[rows]
                self.notes.append(f"`{field.name}` is read from `{file.name}`")
                return
            if edges := self.blueprint.edges.get(name):
                found += zip(edges.ends, np.asarray(self.arrays[name]), strict=True)
            elif within := self.blueprint.sets[name].within:
                found.append((within, self.parents[name][rows]))
        self._file(own).columns_of(field)  # raises, with the columns that there are

    def _add_fields(self, name: str, file: TableFile, body: TextCells) -> None:
        columns = {field: own for field, own in file.columns.items() if field.rows == name}
        self.arrays |= file.read(columns, body)
        self.roles |= file.roles(name, body)
        if not len(body):
            self.notes.append(f"the data has no `{name}`")

    def _file(self, domain: str) -> TableFile:
        name = self.tables[domain].file
        if name not in self.files:
            path = find_file(self.path, name, dict.fromkeys(t.file for t in self.tables.values()))
            own: Mapping[str, Table] = {d: t for d, t in self.tables.items() if t.file == name}
            ends = (end for d in own if (e := self.blueprint.edges.get(d)) for end in e.ends)
            ids = {i for end in ends if end in self.elements for i in self.elements[end].ids}
            self.files[name] = TableFile(path, own, self.blueprint, self.fields, self.recorder, ids)
        return self.files[name]

"""The tables beside meshes: one with a row for each mesh, and for a mesh one with its vertices."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field
from gdldsl.data.formats.folders import (
    LABEL_WORDS,
    at_most_one,
    files_in,
    is_csv,
    plain_name,
    tables_called,
)
from gdldsl.data.formats.tables.cells import read_cells, read_text
from gdldsl.data.formats.tables.columns import Columns, TableJob
from gdldsl.data.formats.tables.ids import Ids, numbered_rows
from gdldsl.data.formats.tables.index_files import (
    read_split,
    states_split,
)
from gdldsl.data.formats.tables.role_columns import SPLIT_WORDS, Roles, first_clash
from gdldsl.data.formats.tables.values import Block, to_positions
from gdldsl.data.formats.tables.vocabulary import learn_words
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, Refusal, Span, error, listing


class MeshIds(Ids):
    """A mesh goes by its file's name, with or without the suffix."""

    def __init__(self, files: Sequence[Path]) -> None:
        super().__init__(files[0].parent.name, [file.name for file in files], "mesh")
        self.stems = [plain_name(file).stem for file in files]
        self.known = frozenset([*self.names, *self.stems, *(file.stem for file in files)])

    def positions(self, words: Array) -> Array:
        by_name = to_positions(words, self.names)
        return np.where(by_name >= 0, by_name, to_positions(words, self.stems))


def read_labels(
    path: Path,
    files: Sequence[Path],
    blueprint: Blueprint,
    fields: Sequence[Field],
    recorder: Recorder,
) -> tuple[dict[str, Array], dict[str, Roles], list[str]]:
    """The fields on the sample, the meshes' roles for each output, and notes."""
    ids, stems = MeshIds(files), {plain_name(file).stem for file in files}
    beside = [file for file in files_in(files[0].parent) if plain_name(file).stem not in stems]
    own = [field for field in fields if not field.rows]
    outputs = [field for field in fields if field.is_target]
    has_roles = bool(outputs) and path.is_dir() and not recorder.is_format_1
    found = tables_called(beside, LABEL_WORDS)
    labels = at_most_one(found, "the labels") if own or len(found) == 1 else None
    if own and not labels:
        remedy = "add `labels.csv`, with a row for each mesh that starts with its file's name"
        message = f"no table beside the meshes gives {listing(field.name for field in own)}"
        raise Refusal(Code.DATA_MISSING, message, remedy)
    arrays, notes = {}, []
    roles: dict[str, Roles] = {output.name: {} for output in outputs}
    if labels and (own or has_roles):
        job = TableJob("meshes", blueprint, None, recorder, SPLIT_WORDS)
        cells = job.spaced(labels, read_text(labels))
        table = Columns(job, cells, job.body(cells, ids.known))
        if own or table.role_columns():
            key, rows = _rows_of_meshes(table, files, ids)
            arrays = {name: array[rows] for name, array in table.read(own, [key]).items()}
            roles = {output.name: table.roles(output, rows) for output in outputs}
            notes = table.told
    stating = [f for f in beside if f != labels and states_split(f)]
    for output in outputs if has_roles else ():
        roles[output.name], told = read_split(stating, ids, output.name, roles[output.name])
        notes += told
    return arrays, roles, notes


def _rows_of_meshes(table: Columns, files: Sequence[Path], ids: MeshIds) -> tuple[int, Array]:
    """The column that names the meshes, and the row of each."""
    body = table.body
    rows_of = defaultdict(list)
    key = (table.recorded_keys() or [_key(table, ids)])[0]
    for row, name in enumerate(body.column(key)):
        rows_of[name.lower()].append(row)
    rows = [rows_of[file.name.lower()] or rows_of[plain_name(file).stem] for file in files]
    for file, found in zip(files, rows, strict=True):
        if len(found) != 1:
            message = f"{len(found)} rows start with `{file.name}`"
            raise error(Code.DATA_SHAPE, message, Span(body.path), "give one row a mesh")
    if spare := len(body) - len(np.unique(rows)):
        table.notes.append(f"{spare:,} of the {len(body):,} rows are of meshes that are not read")
    return key, np.ravel(rows)


def _key(table: Columns, ids: MeshIds) -> int:
    """Under a header, the first column that no field claims and that names every mesh."""
    free = [column for column in range(len(table.header)) if column not in table.claimed()]
    for column in sorted(free, key=lambda column: not table.header[column]):
        if set(ids.positions(Block(table.body, [column]).words)) >= set(range(len(ids.names))):
            return column
    return 0


class VertexTables:
    """Those of a folder are read together, since each may have only some words of a category."""

    def __init__(
        self, folder: Path, blueprint: Blueprint, vertices: str, recorder: Recorder
    ) -> None:
        self.blueprint, self.vertices, self.recorder = blueprint, vertices, recorder
        self.paths = defaultdict(list)
        for file in filter(is_csv, files_in(folder)):
            self.paths[plain_name(file).stem].append(file)
        self.tables: list[tuple[Path, Columns | None, Array]] = []  # with each vertex's row
        self.notes: list[str] = []

    def has(self, mesh: Path) -> bool:
        return plain_name(mesh).stem in self.paths

    def add(self, mesh: Path, size: int, fields: Sequence[Field]) -> None:
        """Finds `fields` in the table of the next `mesh`, of `size` vertices."""
        path = at_most_one(self.paths.get(plain_name(mesh).stem, []), "the mesh's table")
        table, rows = None, np.arange(size)
        if path and (fields or self.recorder.targets):
            job = TableJob("vertices", self.blueprint, self.vertices, self.recorder)
            cells = read_cells(path)
            table = Columns(job, cells, job.body(cells))
        if table and (fields or table.role_columns()):
            if len(table.body) != size:
                message = f"the file has {len(table.body)} rows, but the mesh {size} vertices"
                raise error(Code.DATA_SHAPE, message, Span(str(path)), "give one row a vertex")
            keys, rows = numbered_rows(table, "vertex")
            table.locate(fields, keys)
            self.notes += [f"in the table beside a mesh, {note}" for note in table.notes]
        self.tables.append((mesh, table, rows))

    def read(self, fields: Sequence[Field]) -> list[dict[str, Array]]:
        """For each mesh, the fields that were found in its table."""
        tables = [table for _, table, _ in self.tables if table]
        for field in fields:
            words = {word for table in tables for word in table.words(field)}
            self.notes += learn_words(self.recorder, field, words)
        return [
            {name: array[rows] for name, array in table.arrays().items()} if table else {}
            for _, table, rows in self.tables
        ]

    def roles(self, output: Field, stated: Roles) -> Roles:
        """The roles of the rows of `output`, where whole meshes have those `stated`."""
        each = [table.roles(output, rows) if table else {} for _, table, rows in self.tables]
        if not any(each):
            return stated
        if output.rows != self.vertices:
            self.notes.append(f"the roles of vertices do not apply to `{output.name}`")
            return stated
        if not all(each):
            mesh, _, _ = self.tables[each.index({})]
            message = f"some tables state the roles of vertices, but none does for `{mesh.name}`"
            raise Refusal(Code.DATA_SPLIT, message, "state them for all meshes, or for none")
        sizes = [len(rows) for _, _, rows in self.tables]
        roles = {
            role: np.concatenate(
                [own.get(role, np.zeros(n, bool)) for own, n in zip(each, sizes, strict=True)]
            )
            for role in set().union(*each)
        }
        if clash := first_clash(stated, roles):
            message = f"with the roles of whole meshes, vertex {clash[0]} (from 0) {clash[1]}"
            raise Refusal(Code.DATA_SPLIT, message, "state the split in one place")
        return stated | roles

"""CSV and TSV files: one sample a row."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, sources
from gdldsl.data.formats.tables.cells import TextCells, cells_of, read_text
from gdldsl.data.formats.tables.header import (
    check_titles,
    headed_by,
    header_by_content,
    header_by_names,
    header_with_all,
)
from gdldsl.data.formats.tables.notes import unused_rows
from gdldsl.data.formats.tables.precedent import SAMPLES, Precedent
from gdldsl.data.formats.tables.role_columns import RoleColumns, as_masks
from gdldsl.data.formats.tables.table_fields import check_counts, read_fields
from gdldsl.data.formats.tables.values import fold
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, Refusal, error, listing, suggest

_ONE_COLUMN = re.compile(r"[^,;\t|]*|\s*[+-]?\d+,\d+([eE][+-]?\d+)?\s*")


def read_table(
    path: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    precedent = Precedent(recorder, SAMPLES, blueprint)
    cells = _cells(path, precedent, fields)
    if blueprint.sets:
        raise Refusal(
            Code.DATA_FORMAT,
            f"a table holds one sample a row, with no room for the set {listing(blueprint.sets)}",
            "give an NPZ file (`.npz`), a graph6 file, a mesh, or a folder: in the TU format, or "
            "with a node table and an edge list",
        )
    _require_rows(cells)
    body, columns, notes = _located(cells, precedent, fields)
    _require_rows(body)
    width = len(body.header) or int(np.bincount(body.widths).argmax())
    check_range(body, columns, width)
    body.check_widths(1 + max(map(max, columns.values()), default=0), width)
    arrays, lengths = read_fields(body, columns)
    outputs = [field.name for field in fields if field.is_target and not recorder.is_format_1]
    roles = RoleColumns(body, {c for own in columns.values() for c in own}, outputs)
    masks, told = as_masks({output: roles.read(output) for output in outputs})
    precedent.keep(body, columns, roles=roles.columns)
    shapes = {grid: own[:, None] for grid, own in lengths.items()}
    notes = list(dict.fromkeys([*notes, *unused_rows(cells, body), *told]))
    ids = sample_ids(body)
    return Dataset(
        str(path), blueprint, len(body), arrays, {}, shapes, masks, tuple(notes), ids=ids
    )


def sample_ids(body: TextCells) -> dict[str | None, Array]:
    """`Dataset.ids` of a table with a sample in each row: its column `id`, if it has one."""
    header = list(map(fold, body.header[: body.codes.shape[1]]))
    return {None: body.column(header.index("id"))} if "id" in header else {}


def _cells(path: Path, precedent: Precedent, fields: Sequence[Field]) -> TextCells:
    text, layout = read_text(path), precedent.layout
    # Alone, a column of decimal commas would pass for two.
    is_single = layout and layout.decimal_mark == "," and sum(f.size for f in fields) == 1
    if layout and is_single and all(map(_ONE_COLUMN.fullmatch, text.split("\n"))):
        return cells_of(path, text, layout.separator)
    return cells_of(path, text)


def _located(
    cells: TextCells, precedent: Precedent, fields: Sequence[Field]
) -> tuple[TextCells, dict[Field, list[int]], list[str]]:
    """The rows of data, each field's columns, and a note on a header that was only guessed."""
    wanted = {field: sources(precedent.blueprint, field.name) for field in fields}
    names = [source for given in wanted.values() for source in given if isinstance(source, str)]
    recorded = precedent.names(fields)

    def in_body(body: TextCells) -> dict[Field, list[int]]:
        above = cells.row_above(body)
        columns = {
            field: precedent.columns(cells, body, field) or named_columns(cells, above, field, own)
            for field, own in wanted.items()
        }
        check_counts(columns)
        check_range(cells, columns, int(cells.widths.max()))
        return columns

    row = header_by_names(cells, names + recorded) if names else header_with_all(cells, recorded)
    if row is not None:
        columns = in_body(body := headed_by(cells, row))
        check_titles(cells, row, columns)
        return body, columns, []
    row = header_by_names(cells, recorded)
    if {fold(name) for name in recorded if not name.isdecimal()} & set(map(fold, cells.row(row))):
        in_body(headed_by(cells, row))  # refuses a header that has lost some of its names
    body, notes = header_by_content(cells, in_body(cells), precedent.is_headerless)
    return body, in_body(body) if len(body) else {}, notes


def _require_rows(cells: TextCells) -> None:
    if not len(cells):
        raise Refusal(Code.DATA_MISSING, "the table has no rows of data", "give one sample a row")


def named_columns(cells: TextCells, row: int, field: Field, given: Sequence[Label]) -> list[int]:
    """The column numbers of `given`, by the header in `row`."""
    header = cells.row(row)
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for column, name in enumerate(header):
        exact.setdefault(name, []).append(column)
        folded.setdefault(fold(name), []).append(column)
    columns = []
    for source in given:
        found = [source] if isinstance(source, int) else exact.get(source, folded.get(fold(source)))
        if not found:
            present = list(filter(None, header))
            binding = f"`--bind {field.name}=COLUMN`, or in the spec's `data` block"
            if field.is_annotation:
                binding = f"`--set {field.name}=COLUMN`, or in the spec's `train` block"
            raise error(
                Code.DATA_MISSING,
                f"there is no column `{source}` for `{field.name}`; row "
                f"{cells.line_numbers[row]} has {listing(present)}",
                cells.span(row),
                suggest(str(source), present, f"give a name or a number from 0 with {binding}"),
            )
        if len(found) > 1:
            raise error(
                Code.DATA_FORMAT,
                f"the columns {listing(found)} (from 0) are all called `{source}`",
                cells.span(row, found[1]),
                f"rename one, or choose by number: `--bind {field.name}={found[0]}`",
            )
        columns.append(found[0])
    return columns


def check_range(cells: TextCells, columns: Mapping[Field, Sequence[int]], width: int) -> None:
    for field, given in columns.items():
        for column in given:
            if not 0 <= column < width:
                raise error(
                    Code.DATA_MISSING,
                    f"there is no column {column} for `{field.name}`; the table has {width} "
                    f"columns, 0 to {width - 1}",
                    cells.span(0),
                    "columns count from 0, and commas, semicolons or tabs separate them",
                )

"""CSV and TSV files: one sample a row."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.cells import Cells, read_cells
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, sources
from gdldsl.data.header import header_by_content, header_by_names
from gdldsl.data.table_fields import check_counts, read_fields
from gdldsl.data.values import check_decimal_marks, fold
from gdldsl.diagnostics import Code, Refusal, error, listing, suggest


def read_table(path: Path, blueprint: Blueprint, fields: Sequence[Field]) -> Dataset:
    cells = read_cells(path)
    if blueprint.sets:
        raise Refusal(
            Code.DATA_FORMAT,
            f"a table holds one sample a row, with no room for the set {listing(blueprint.sets)}",
            "give an NPZ file (`.npz`), a graph6 file, a mesh, or a folder: in the TU format, or "
            "with a node table and an edge list",
        )
    _require_rows(cells)
    wanted = {field: sources(blueprint, field.name) for field in fields}
    names = [source for given in wanted.values() for source in given if isinstance(source, str)]
    notes: tuple[str, ...] = ()
    if names:
        row = header_by_names(cells, names)
        columns = {
            field: named_columns(cells, row, field, given) for field, given in wanted.items()
        }
        check_counts(columns)
        body = cells.starting_at(row + 1, tuple(cells.row(row)[: cells.widths[row]]))
    else:
        columns = {field: list(map(int, given)) for field, given in wanted.items()}
        check_counts(columns)
        check_range(cells, columns, int(cells.widths.max()))
        body, notes = header_by_content(cells, columns)
    _require_rows(body)
    width = len(body.header) or int(np.bincount(body.widths).argmax())
    check_range(body, columns, width)
    body.check_widths(1 + max(map(max, columns.values()), default=0), width)
    arrays, lengths = read_fields(body, columns)
    check_decimal_marks(body, [c for field in fields if not field.classes for c in columns[field]])
    shapes = {grid: own[:, None] for grid, own in lengths.items()}
    return Dataset(str(path), blueprint, len(body), arrays, shapes=shapes, notes=notes)


def _require_rows(cells: Cells) -> None:
    if not len(cells):
        raise Refusal(Code.DATA_MISSING, "the table has no rows of data", "give one sample a row")


def named_columns(cells: Cells, row: int, field: Field, given: Sequence[Label]) -> list[int]:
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


def check_range(cells: Cells, columns: Mapping[Field, Sequence[int]], width: int) -> None:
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

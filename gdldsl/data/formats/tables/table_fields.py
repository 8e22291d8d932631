"""The fields in a table's columns, and the lengths that they give to grids of any size."""

from collections.abc import Mapping, Sequence

import numpy as np

from gdldsl.data.arrays import Array, Rows, first_true
from gdldsl.data.fields import Field
from gdldsl.data.formats.tables.annotation_values import read_annotation
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.spelling import is_spelled, read_spelled, text_lengths
from gdldsl.data.formats.tables.values import read_field
from gdldsl.diagnostics import Code, Refusal

ColumnsOf = Mapping[Field, Sequence[int]]


def check_counts(columns: ColumnsOf) -> None:
    for field, given in columns.items():
        spelled = is_spelled(field, len(given))
        if field.any_size and (field.grid_axes > 1 or (spelled and field.size > 1)):
            raise Refusal(
                Code.DATA_SHAPE,
                f"`{field.grid}` has any size, and a table cannot tell the shape of `{field.name}`",
                "give the grid its sizes in the spec, or give the data as an NPZ file",
            )
        if field.any_size and not spelled and len(given) % field.size:
            raise Refusal(
                Code.DATA_SHAPE,
                f"`{field.name}` holds {field.size} values a cell, but has {len(given)} columns",
                "list equally many columns for each channel, one channel after the other",
            )
        if not field.any_size and not spelled and len(given) != field.size:
            raise Refusal(
                Code.DATA_SHAPE,
                f"`{field.name}` holds {field.size} values, but has {len(given)} columns",
                f"list one column for each value, as in `{field.name} = range(0, {field.size})`",
            )


def read_fields(cells: TextCells, columns: ColumnsOf) -> tuple[dict[str, Rows], dict[str, Array]]:
    """Each field's values, and the length [rows] of each grid of any size."""
    lengths: dict[str, Array] = {}
    size_from: dict[str, str] = {}
    for field, given in columns.items():
        if field.grid and field.any_size and field.grid not in lengths:
            size_from[field.grid] = field.name
            lengths[field.grid] = (
                text_lengths(cells, given[0], field)
                if is_spelled(field, len(given))
                else np.full(len(cells), len(given) // field.size)
            )
    arrays: dict[str, Rows] = {}
    for field, given in columns.items():
        if field.is_annotation:
            arrays[field.name] = read_annotation(cells, given, field)
        elif field.grid in lengths:
            why = f"`{size_from[field.grid]}` gives `{field.grid}` its length in each row"
            arrays[field.name] = _on_any_size(cells, given, field, lengths[field.grid], why)
        elif field.class_grid:
            arrays[field.name] = _cell_numbers(cells, given, field, lengths[field.class_grid])
        elif is_spelled(field, len(given)):
            needed = np.full(len(cells), field.size)
            why = f"give one character for each value, or a list of {field.size} columns"
            if field.grid_axes == 1:
                why += "; on `grid(dims=1)`, the rows may differ in length"
            arrays[field.name] = read_spelled(cells, given[0], field, needed, why)
        else:
            arrays[field.name] = read_field(cells, given, field)
    return arrays, lengths


def _on_any_size(
    cells: TextCells, given: Sequence[int], field: Field, lengths: Array, why: str
) -> Rows:
    if is_spelled(field, len(given)):
        return read_spelled(cells, given[0], field, lengths, why)
    if at := first_true(lengths * field.size != len(given)):
        (row,) = at
        cause = f"`{field.name}` has {len(given)} columns, but needs {lengths[row] * field.size}"
        raise cells.fault(row, given[0], cause, why)
    return read_field(cells, given, field.sized({str(field.grid): (int(lengths[0]),)}))


def _cell_numbers(cells: TextCells, given: Sequence[int], field: Field, lengths: Array) -> Array:
    """The positions of a category of cells. Extra classes follow each row's own last cell."""
    grid, longest = str(field.class_grid), int(lengths.max())
    positions = read_field(cells, given, field.sized({grid: (longest,)})).reshape(len(cells), -1)
    own = lengths[:, None]
    if at := first_true((positions >= own) & (positions < longest)):
        row, column = at
        cause = f"there is no cell {positions[row, column]} of `{grid}`"
        remedy = f"this row has the cells 0 to {lengths[row] - 1}"
        raise cells.fault(row, given[column], cause, remedy)
    positions = np.where(positions >= longest, positions - longest + own, positions)
    return positions.reshape(len(cells), *field.shape)

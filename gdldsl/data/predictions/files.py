"""Writing predictions as NPZ, CSV or TSV."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gdldsl.data.arrays import Array, Ragged, Rows, values_of
from gdldsl.data.fields import Field
from gdldsl.data.formats.npz.archive import array_names, write_arrays
from gdldsl.data.predictions.table import (
    IdColumns,
    by_length,
    has_columns,
    likeliest_positions,
    prediction_table,
)
from gdldsl.diagnostics import Code, Span, error, listing
from gdldsl.files import Kind, Writer

SEPARATORS = {".csv": ",", ".tsv": "\t"}


def checked_kind(path: Path, outputs: Sequence[Field], ids: IdColumns | None = None) -> Kind:
    """The kind of file that holds `outputs` at `path`. Raises GdlError if there is none."""
    suffix = path.suffix.lower()
    if suffix != ".npz" and suffix not in SEPARATORS:
        message = "the file's name does not say which format to write"
        remedy = "end it in `.npz`, `.csv` or `.tsv`; or in `.xyz`, for XYZ data"
        raise error(Code.ARGUMENT, message, Span(str(path)), remedy)
    if suffix in SEPARATORS and len({output.rows for output in outputs}) > 1:
        raise error(
            Code.ARGUMENT,
            f"{listing(output.name for output in outputs)} have different rows, so they do not "
            "fit in one table",
            Span(str(path)),
            "write an NPZ file: end the name in `.npz`; or in `.xyz`, for XYZ data",
        )
    if suffix in SEPARATORS:
        noun = "a table with just the columns of these predictions"
        return Kind(noun, partial(has_columns, outputs, ids, SEPARATORS[suffix]))
    return Kind("one with just the arrays of these predictions", partial(_has_arrays, outputs))


def write_predictions(
    path: Path,
    outputs: Sequence[Field],
    values: Mapping[str, Rows],
    writer: Writer,
    ids: IdColumns | None = None,
) -> None:
    with writer.replacing(path, checked_kind(path, outputs, ids or {})) as file:
        dump_predictions(file, path.suffix, outputs, values, ids or {})


def dump_predictions(
    file: BinaryIO,
    suffix: str,
    outputs: Sequence[Field],
    values: Mapping[str, Rows],
    ids: IdColumns,
) -> None:
    """`values` are in the model's layout, with probabilities in place of logits.

    NaN stands for no answer: it becomes an empty cell, or in NPZ the class -1.
    """
    if separator := SEPARATORS.get(suffix.lower()):
        table = prediction_table(outputs, values, ids, is_inert=True)
        # With CRLF as the line end, a cell that holds either character is quoted.
        file.write(table.to_csv(sep=separator, index=False, lineterminator="\r\n").encode())
    else:
        write_arrays(file, prediction_arrays(outputs, values))


def _has_arrays(outputs: Sequence[Field], path: Path) -> bool:
    wanted = {output.name for output in outputs if output.is_target}
    wanted |= {f"{output.name}.probabilities" for output in outputs if output.classes}
    allowed = {n for o in outputs for n in (o.name, f"{o.grid or o.class_grid}_size")}
    return wanted <= set(array_names(path)) <= wanted | allowed


def prediction_arrays(outputs: Sequence[Field], values: Mapping[str, Rows]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for output in outputs:
        value, name = values[output.name], output.name
        if isinstance(value, Ragged):
            grid = output.grid or output.class_grid
            arrays[f"{grid}_size"] = value.lengths - len(output.after_cells)
        if output.classes:
            arrays[name], name = _likeliest(value, output), f"{name}.probabilities"
        arrays[name] = values_of(value)
    return arrays


def _likeliest(probabilities: Rows, output: Field) -> Array:
    if not isinstance(probabilities, Ragged):
        return likeliest_positions(probabilities, output.class_axis)
    if not output.class_grid:
        return likeliest_positions(probabilities.values, output.class_axis - 1)
    positions = np.empty((len(probabilities), *output.shape), dtype=np.int64)
    for rows, block in by_length(probabilities):
        positions[rows] = likeliest_positions(block, output.class_axis)
    return positions

"""Writing predictions as NPZ, CSV or TSV."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd

from gdldsl.blueprint.base import Label
from gdldsl.data.arrays import Array, Ragged, Rows, alike, values_of
from gdldsl.data.fields import NO_CLASS, Field, Shape
from gdldsl.data.formats.npz.archive import array_names, write_arrays
from gdldsl.diagnostics import Code, Span, error, listing
from gdldsl.files import Kind, Writer

SEPARATORS = {".csv": ",", ".tsv": "\t"}
FORMULA_STARTS = ("=", "+", "-", "@")


def checked_kind(path: Path, outputs: Sequence[Field]) -> Kind:
    """The kind of file that holds `outputs` at `path`. Raises GdlError if there is none."""
    suffix = path.suffix.lower()
    if suffix != ".npz" and suffix not in SEPARATORS:
        message = "the file's name does not say which format to write"
        raise error(Code.ARGUMENT, message, Span(str(path)), "end it in `.npz`, `.csv` or `.tsv`")
    if suffix in SEPARATORS and len({output.rows for output in outputs}) > 1:
        raise error(
            Code.ARGUMENT,
            f"{listing(output.name for output in outputs)} have different rows, so they do not "
            "fit in one table",
            Span(str(path)),
            "write an NPZ file: end the name in `.npz`",
        )
    if suffix in SEPARATORS:
        noun = "a table with just the columns of these predictions"
        return Kind(noun, partial(_has_columns, outputs, SEPARATORS[suffix]))
    return Kind("one with just the arrays of these predictions", partial(_has_arrays, outputs))


def write_predictions(
    path: Path, outputs: Sequence[Field], values: Mapping[str, Rows], writer: Writer
) -> None:
    with writer.replacing(path, checked_kind(path, outputs)) as file:
        dump_predictions(file, path.suffix, outputs, values)


def dump_predictions(
    file: BinaryIO, suffix: str, outputs: Sequence[Field], values: Mapping[str, Rows]
) -> None:
    """`values` are in the model's layout, with probabilities in place of logits.

    NaN stands for no answer: it becomes an empty cell, or in NPZ the class -1.
    """
    if separator := SEPARATORS.get(suffix.lower()):
        file.write(_table(outputs, values, separator))
    else:
        write_arrays(file, _arrays(outputs, values))


def _has_columns(outputs: Sequence[Field], separator: str, path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        found = {name.strip('"') for name in file.readline().rstrip("\n").split(separator)}
    wanted = set()
    for output in outputs:
        if output.any_size:  # its columns follow the data, so the first cell's stand for all
            of_cells = re.compile(rf"^({output.name}(?:\[\d+\])*)(?:\[\d+\]){{{output.grid_axes}}}")
            found = {of_cells.sub(r"\1" + "[0]" * output.grid_axes, name) for name in found}
        for suffix in ("", ".probability") if output.classes else ("",):
            wanted.update(_column_names(output, output.shape, suffix))
    return found == wanted


def _has_arrays(outputs: Sequence[Field], path: Path) -> bool:
    wanted = {output.name for output in outputs}
    wanted |= {f"{output.name}.probabilities" for output in outputs if output.classes}
    sizes = {f"{output.grid or output.class_grid}_size" for output in outputs}
    return wanted <= set(array_names(path)) <= wanted | sizes


def _arrays(outputs: Sequence[Field], values: Mapping[str, Rows]) -> dict[str, Array]:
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
        return _positions(probabilities, output.class_axis)
    if not output.class_grid:
        return _positions(probabilities.values, output.class_axis - 1)
    positions = np.empty((len(probabilities), *output.shape), dtype=np.int64)
    for rows, block in _by_length(probabilities):
        positions[rows] = _positions(block, output.class_axis)
    return positions


def _positions(probabilities: Array, axis: int) -> Array:
    return np.where(np.isnan(probabilities).any(axis), NO_CLASS, probabilities.argmax(axis))


def _by_length(values: Rows) -> Iterator[tuple[Array, Array]]:
    """The rows of each length with their values, the longest first."""
    if isinstance(values, Ragged):
        yield from ((rows, values[rows]) for rows in alike(-values.lengths))
    else:
        yield np.arange(len(values)), values


def _table(outputs: Sequence[Field], values: Mapping[str, Rows], separator: str) -> bytes:
    frames, probabilities = [], []
    for output in outputs:
        blocks = list(_by_length(values[output.name]))
        if output.classes:
            highest = [(rows, block.max(output.class_axis)) for rows, block in blocks]
            probabilities.append(_frame(highest, output, ".probability"))
            blocks = [(rows, _labels(block, output)) for rows, block in blocks]
        frames.append(_frame(blocks, output, ""))
    table = pd.concat([*frames, *probabilities], axis=1)
    # With CRLF as the line end, a cell that holds either character is quoted.
    return table.to_csv(sep=separator, index=False, lineterminator="\r\n").encode()


def _frame(blocks: Sequence[tuple[Array, Array]], output: Field, suffix: str) -> pd.DataFrame:
    """A column for each value of the longest row. Shorter rows end in empty cells."""
    longest = blocks[0][1]
    shape, count = longest.shape[1:], sum(len(rows) for rows, _ in blocks)
    table = np.full((count, *shape), np.nan, dtype=longest.dtype)
    for rows, block in blocks:
        table[(slice(None), *(slice(size) for size in block.shape[1:]))][rows] = block
    names = _column_names(output, shape, suffix)
    return pd.DataFrame(table.reshape(count, len(names)), columns=names, dtype=table.dtype)


def _column_names(output: Field, shape: Shape, suffix: str) -> list[str]:
    return [output.name + "".join(f"[{i}]" for i in at) + suffix for at in np.ndindex(shape)]


def _labels(probabilities: Array, output: Field) -> Array:
    """The declared value of each likeliest class."""
    if output.class_grid:
        cells = probabilities.shape[output.class_axis] - len(output.after_cells)
        output = output.sized({output.class_grid: (cells,)})
    labels = np.array([*map(_inert, output.classes or ()), None], dtype=object)
    return labels[_positions(probabilities, output.class_axis)]  # NO_CLASS finds the None


def _inert(label: Label) -> Label:
    """`label`, behind an apostrophe where a spreadsheet would run it as a formula."""
    if isinstance(label, str) and label.lstrip().startswith(FORMULA_STARTS):
        return f"'{label}"
    return label

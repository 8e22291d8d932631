"""Writing predictions as NPZ, CSV or TSV."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.base import Label
from gdldsl.data.archive import array_names, write_arrays
from gdldsl.data.arrays import Array, Ragged, Rows, alike
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Span, error, listing
from gdldsl.files import replacing

SEPARATORS = {".csv": ",", ".tsv": "\t"}
FORMULA_STARTS = ("=", "+", "-", "@")


def check_destination(
    path: Path, outputs: Sequence[Field], data: Path, inputs: Collection[str] = ()
) -> None:
    """Raises GdlError unless `path` can hold `outputs`, is not `data`, and has no `inputs`."""
    if os.path.exists(path) and os.path.exists(data) and path.samefile(data):
        message = "the predictions would replace the data"
        raise error(Code.ARGUMENT, message, Span(str(path)), "give `-o` another file")
    suffix = path.suffix.lower()
    if suffix != ".npz" and suffix not in SEPARATORS:
        message = "the file's name does not say which format to write"
        raise error(Code.ARGUMENT, message, Span(str(path)), "end it in `.npz`, `.csv` or `.tsv`")
    for name in (name for name in array_names(path) if name in inputs):
        message = f"the predictions would replace data: this file holds the input `{name}`"
        raise error(Code.ARGUMENT, message, Span(str(path)), "give `-o` another file")
    if suffix in SEPARATORS and len({output.rows for output in outputs}) > 1:
        raise error(
            Code.ARGUMENT,
            f"{listing(output.name for output in outputs)} have different rows, so they do not "
            "fit in one table",
            Span(str(path)),
            "write an NPZ file: end the name in `.npz`",
        )


def write_predictions(path: Path, outputs: Sequence[Field], values: Mapping[str, Rows]) -> None:
    """`values` are in the model's layout, with probabilities in place of logits."""
    with replacing(path) as file:
        if separator := SEPARATORS.get(path.suffix.lower()):
            file.write(_table(outputs, values, separator))
        else:
            write_arrays(file, _arrays(outputs, values))


def _arrays(outputs: Sequence[Field], values: Mapping[str, Rows]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for output in outputs:
        value, name = values[output.name], output.name
        if isinstance(value, Ragged):
            grid = output.grid or output.class_grid
            arrays[f"{grid}_size"] = value.lengths - len(output.after_cells)
        if output.classes:
            arrays[name], name = _likeliest(value, output), f"{name}.probabilities"
        arrays[name] = value.values if isinstance(value, Ragged) else value
    return arrays


def _likeliest(probabilities: Rows, output: Field) -> Array:
    if not isinstance(probabilities, Ragged):
        return probabilities.argmax(output.class_axis)
    if not output.class_grid:
        return probabilities.values.argmax(output.class_axis - 1)
    positions = np.empty((len(probabilities), *output.shape), dtype=np.int64)
    for rows, block in _by_length(probabilities):
        positions[rows] = block.argmax(output.class_axis)
    return positions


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
    names = [output.name + "".join(f"[{i}]" for i in at) + suffix for at in np.ndindex(shape)]
    return pd.DataFrame(table.reshape(count, len(names)), columns=names, dtype=table.dtype)


def _labels(probabilities: Array, output: Field) -> Array:
    """The declared value of each likeliest class."""
    if output.class_grid:
        cells = probabilities.shape[output.class_axis] - len(output.after_cells)
        output = output.sized({output.class_grid: (cells,)})
    labels = np.array([_inert(label) for label in output.classes or ()], dtype=object)
    return labels[probabilities.argmax(output.class_axis)]


def _inert(label: Label) -> Label:
    """`label`, behind an apostrophe where a spreadsheet would run it as a formula."""
    if isinstance(label, str) and label.lstrip().startswith(FORMULA_STARTS):
        return f"'{label}"
    return label

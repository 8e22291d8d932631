"""Predictions as a table: the ids, each field's values, and then the probabilities."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.base import Label
from gdldsl.data.arrays import Array, Ragged, Rows, alike
from gdldsl.data.fields import NO_CLASS, Field, Shape
from gdldsl.data.formats.tables.formulas import inert
from gdldsl.data.row_ids import ID_COLUMNS

MOST_CLASSES = 100  # of an output whose probabilities are all written
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?", re.ASCII)

IdColumns = Mapping[str, Array]
"""The first columns of a table. It has as many rows as they have."""


def prediction_table(
    fields: Sequence[Field], values: Mapping[str, Rows], ids: IdColumns, is_inert: bool = False
) -> pd.DataFrame:
    """`values` has probabilities in place of logits. A table that `is_inert` has no formulas."""
    frames, highest, each = [], [], []
    for field in fields:
        blocks = list(by_length(values[field.name]))
        if field.classes:
            likeliest = [(rows, block.max(field.class_axis)) for rows, block in blocks]
            highest.append(_frame(likeliest, field, ".probability"))
            for place, label in enumerate(_listed_classes(field)):
                own = [(rows, block.take(place, field.class_axis)) for rows, block in blocks]
                each.append(_frame(own, field, f".probability[{label}]"))
            blocks = [(rows, _labels(block, field, is_inert)) for rows, block in blocks]
        frames.append(_frame(blocks, field, ""))
    named = zip(_id_names(fields, list(ids)), ids.values(), strict=True)
    first = pd.DataFrame({name: _inert_ids(own) if is_inert else own for name, own in named})
    table = pd.concat([*frames, *highest, *each], axis=1)
    return pd.concat([first, table.iloc[: len(first)]], axis=1) if ids else table


def has_columns(fields: Sequence[Field], ids: IdColumns | None, separator: str, path: Path) -> bool:
    """Whether the table at `path` has just those of `fields`, perhaps without the `ids` and the
    probability of each class. Any ids will do while they are not known.
    """
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            found = set(next(csv.reader(file, delimiter=separator), ()))
        except csv.Error:
            return False
    found -= set(_id_names(fields, ID_COLUMNS if ids is None else list(ids)))
    wanted = set()
    for field in fields:
        own = rf"^({re.escape(field.name)}(?:\[\d+\])*)"
        if not field.is_target:
            found = {name for name in found if not re.fullmatch(own, name)}
            continue
        found = {name for name in found if not re.match(own + r"\.probability\[", name)}
        if field.any_size:  # its columns follow the data, so the first cell's stand for all
            of_cells = re.compile(own + rf"(?:\[\d+\]){{{field.grid_axes}}}")
            found = {of_cells.sub(r"\1" + "[0]" * field.grid_axes, name) for name in found}
        for suffix in ("", ".probability") if field.classes else ("",):
            wanted.update(_column_names(field, field.shape, suffix))
    return found == wanted


def likeliest_positions(probabilities: Array, axis: int) -> Array:
    return np.where(np.isnan(probabilities).any(axis), NO_CLASS, probabilities.argmax(axis))


def by_length(values: Rows) -> Iterator[tuple[Array, Array]]:
    """The rows of each length with their values, the longest first."""
    if isinstance(values, Ragged):
        yield from ((rows, values[rows]) for rows in alike(-values.lengths))
    else:
        yield np.arange(len(values)), values


def _id_names(fields: Sequence[Field], names: Sequence[str]) -> list[str]:
    taken = {field.name for field in fields}
    return [f"{name}.id" if name in taken else name for name in names]


def _listed_classes(field: Field) -> Sequence[Label]:
    """The cells of a grid of any size differ from one file to the next, and get no columns."""
    classes = field.classes or ()
    return () if field.class_grid or len(classes) > MOST_CLASSES else classes


def _frame(blocks: Sequence[tuple[Array, Array]], field: Field, suffix: str) -> pd.DataFrame:
    """A column for each value of the longest row. Shorter rows end in empty cells."""
    longest = blocks[0][1]
    shape, count = longest.shape[1:], sum(len(rows) for rows, _ in blocks)
    table = np.full((count, *shape), np.nan, dtype=longest.dtype)
    for rows, block in blocks:
        table[(slice(None), *(slice(size) for size in block.shape[1:]))][rows] = block
    names = _column_names(field, shape, suffix)
    return pd.DataFrame(table.reshape(count, len(names)), columns=names, dtype=table.dtype)


def _column_names(field: Field, shape: Shape, suffix: str) -> list[str]:
    return [field.name + "".join(f"[{i}]" for i in at) + suffix for at in np.ndindex(shape)]


def _labels(probabilities: Array, field: Field, is_inert: bool) -> Array:
    """The declared value of each likeliest class."""
    if field.class_grid:
        cells = probabilities.shape[field.class_axis] - len(field.after_cells)
        field = field.sized({field.class_grid: (cells,)})
    classes = [inert(label) if is_inert else label for label in field.classes or ()]
    labels = np.array([*classes, None], dtype=object)  # NO_CLASS finds the None
    return labels[likeliest_positions(probabilities, field.class_axis)]


def _inert_ids(ids: Array) -> Array:
    """A negative number is no formula, and has to match the data's own id."""
    if ids.dtype != object:
        return ids
    return np.array([text if _NUMBER.fullmatch(text) else inert(text) for text in ids], object)

"""The fields in an NPZ file, and the sizes that they give to grids."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.fields import LARGEST_NUMBER, NO_CLASS, ONLY_OPTIONAL, Field, Shape
from gdldsl.data.formats.npz.archive import Archive, require, require_each, whole_below
from gdldsl.data.formats.npz.grid_layouts import find_layout, misfit
from gdldsl.data.formats.npz.positions import is_soft, soft_values
from gdldsl.data.formats.tables.values import UNKNOWN, class_positions
from gdldsl.data.probabilities import as_numbers, has_class_columns, has_logit_layout
from gdldsl.diagnostics import Code, Refusal, listing


class FieldReader:
    """The first field that is read on a grid of any size gives that grid its shape."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.shapes: dict[str, Shape] = {}
        self.notes: list[str] = []
        self._size_from: dict[str | None, str] = {}

    def read(self, field: Field) -> Array:
        """[rows, *shape]: positions, or numbers no wider than the model's: uint8 stays small."""
        names = self.archive.sources(field.name)
        field = field.sized(self.shapes)
        load = self.archive.values if field.has_other else self.archive.numbers
        arrays = [load(name) for name in names]
        if len(arrays) == 1 and has_logit_layout(arrays[0], field):
            return arrays[0]
        if len(arrays) > 1 and has_class_columns(self.archive.blueprint, field):
            field = as_numbers(field)
        if len(arrays) == 1 and not field.has_other and is_soft(arrays[0], field):
            raise soft_values(self.archive.blueprint, field)
        arrays = [
            checked_values(array, name, field) for array, name in zip(arrays, names, strict=True)
        ]
        if len(names) > 1:
            return self._side_by_side(names, arrays, field)
        return self._arranged(names[0], arrays[0], field)

    def times(self, samples: int) -> dict[str | None, Array]:
        """The `Dataset.ids` of the moments, which only the reader of a series has."""
        return {}

    def _arranged(self, name: str, array: Array, field: Field) -> Array:
        layout = find_layout(array.shape[1:], field) if array.ndim else None
        if not layout:
            raise misfit(name, array.shape, field, self._size_from.get(field.grid, ""))
        if field.grid and field.any_size:
            self.shapes[field.grid], self._size_from[field.grid] = layout.grid, name
        if str(layout):
            cells = " x ".join(map(str, layout.grid))
            self.notes.append(f"`{name}` is read as {cells} cells, stored with {layout}")
        return layout.restore(array)

    def _side_by_side(self, names: Sequence[str], arrays: Sequence[Array], field: Field) -> Array:
        parts = [
            self._part(name, np.atleast_1d(array), field.sized(self.shapes))
            for name, array in zip(names, arrays, strict=True)
        ]
        field, rows = field.sized(self.shapes), len(parts[0])
        numbers = sum(part.size for part in parts)
        if any(len(part) != rows for part in parts) or numbers != rows * field.size:
            raise Refusal(
                Code.DATA_SHAPE,
                f"{listing(names)} have the shapes {listing(list(a.shape) for a in arrays)}",
                f"`{field.name}` needs equally many rows of each, {field.size} numbers a row",
            )
        columns = [part.reshape(rows, part.size // max(rows, 1)) for part in parts]
        return np.hstack(columns).reshape(rows, *field.shape)

    def _part(self, name: str, array: Array, field: Field) -> Array:
        """One of several arrays of `field`, with its grid last."""
        is_plain = array.ndim <= 2 or array.shape[-field.grid_axes :] == field.cells
        if not field.grid or (is_plain and not field.any_size):
            return array
        most = field.size // int(np.prod(field.cells)) - 1
        for channels in (count for count in (1, *array.shape[1:]) if count <= most):
            part = replace(field, shape=(channels, *field.cells), channel_axis=1, class_axis=2)
            if find_layout(array.shape[1:], part):
                return self._arranged(name, array, part)
        raise misfit(name, array.shape, field, self._size_from.get(field.grid, ""))


def checked_values(array: Array, name: str, field: Field) -> Array:
    """Checked before any axis moves, so that a message gives the index in the file."""
    if field.has_other:
        return _codes(array, name, field)
    if field.classes:
        return _positions(array, name, field, len(field.classes))

    def is_fine(block: Array) -> Array:
        is_missing = np.isnan(block) & field.may_be_missing
        return (np.abs(block) <= np.float32(LARGEST_NUMBER)) | is_missing

    if array.dtype.kind == "f":
        remedy = f"values must be finite in float32; {ONLY_OPTIONAL} NaN"
        require_each(is_fine, array, name, remedy)
    is_small = array.itemsize <= 4 and not field.is_precise
    return array if is_small else array.astype(field.stored_type, copy=False)


def _codes(array: Array, name: str, field: Field) -> Array:
    """A category with `other` is held as its values: text or numbers, with -1 or NaN for none."""
    distinct, places = np.unique(array, return_inverse=True)
    is_text = array.dtype.kind not in "biuf"
    words = [
        word.strip() if is_text or value >= 0 or value < NO_CLASS else ""
        for value, word in zip(distinct.tolist(), distinct.astype(str).tolist(), strict=True)
    ]
    codes = class_positions(words, field).astype(field.stored_type)[places].reshape(array.shape)
    require(codes != UNKNOWN, array, name, f"{ONLY_OPTIONAL} absent")
    return codes


def _positions(array: Array, name: str, field: Field, count: int) -> Array:
    def is_fine(block: Array) -> Array:
        missing = (block == NO_CLASS) | np.isnan(block)
        return whole_below(block, count) | (missing & field.may_be_missing)

    remedy = (
        f"NPZ holds a category as its position, 0 to {count - 1}, among the declared values "
        + listing(field.classes or ())
    )
    if field.may_be_missing:
        remedy += "; -1 leaves a target out" if field.is_target else "; -1 is an absence"
        if array.dtype.kind == "u":
            remedy += ", in a signed type"
    require_each(is_fine, array, name, remedy)
    if array.dtype.kind == "f":
        array = np.nan_to_num(array, copy=False, nan=NO_CLASS)
    return array.astype(field.stored_type, copy=False)

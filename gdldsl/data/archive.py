"""The arrays of an NPZ file, each checked against what it should be."""

import zipfile
import zlib
from collections.abc import Collection, Sequence
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.dataset import Array
from gdldsl.data.fields import LARGEST_NUMBER, NO_CLASS, Field, sources
from gdldsl.diagnostics import Code, Refusal, listing, suggest

# What numpy and zipfile raise for bytes that they cannot make sense of.
_DAMAGE = (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


class Archive:
    def __init__(self, file: BinaryIO, blueprint: Blueprint, bound: Collection[str]) -> None:
        self.blueprint, self.bound = blueprint, bound
        try:
            self._arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
        except _DAMAGE:
            message = "this is not an NPZ file, or it is cut short"
            raise Refusal(Code.DATA_FORMAT, message, "write it with `numpy.savez`") from None
        self.names = list(self._arrays.files)

    def numbers(self, name: str) -> Array:
        remedy = "store plain arrays of numbers, with categories as positions in the declared list"
        try:
            array = np.asarray(self._arrays[name])
        except _DAMAGE as failure:
            cause = "holds pickled objects" if "pickle" in str(failure) else "is damaged"
            raise Refusal(Code.DATA_FORMAT, f"the array `{name}` {cause}", remedy) from None
        if array.dtype.kind not in "biuf":
            kind = "text" if array.dtype.kind in "SU" else array.dtype
            raise Refusal(Code.DATA_VALUE, f"the array `{name}` holds {kind}", remedy)
        return array

    def sources(self, name: str) -> list[str]:
        """The arrays that hold the field or edges `name`."""
        wanted = sources(self.blueprint, name)
        absent = [source for source in wanted if source not in self.names]
        if not absent:
            return list(map(str, wanted))
        # A spec's `data` block may describe another format; the native name always serves.
        if name in self.names and name not in self.bound:
            return [name]
        lacking = absent[0] if name in self.bound or isinstance(absent[0], str) else name
        raise Refusal(
            Code.DATA_MISSING,
            f"there is no array `{lacking}` for `{name}`; the file has "
            + (listing(self.names) or "no arrays"),
            suggest(str(lacking), self.names, f"add it, or name another: `--bind {name}=ARRAY`"),
        )

    def field(self, field: Field) -> Array:
        """[rows, *field.shape]: int64 positions, or floats."""
        names = self.sources(field.name)
        array = self._side_by_side(names, field) if len(names) > 1 else self._one(names[0], field)
        label = names[0] if len(names) == 1 else field.name
        if field.classes:
            return _positions(array, label, field, len(field.classes))
        array = array.astype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
        fine = np.abs(array) <= LARGEST_NUMBER
        if field.is_target:
            fine |= np.isnan(array)
        remedy = "values must be finite in float32; only a target may be NaN, which leaves it out"
        require(fine, array, label, remedy)
        return array

    def _one(self, name: str, field: Field) -> Array:
        array = self.numbers(name)
        # Axes of length 1 cannot be misread, so they may be left out or added.
        if not array.ndim or _long_axes(array.shape[1:]) != _long_axes(field.shape):
            wanted = ", ".join(map(str, (field.rows or "samples", *field.shape)))
            raise Refusal(
                Code.DATA_SHAPE,
                f"the array `{name}` has the shape {list(array.shape)}, but `{field.name}` "
                f"needs [{wanted}]",
                "the layout is [rows, label axes, channels, components, grid axes]"
                + (", with a category as one position" if field.classes else ""),
            )
        return array.reshape(len(array), *field.shape)

    def _side_by_side(self, names: Sequence[str], field: Field) -> Array:
        arrays = [np.atleast_1d(self.numbers(name)) for name in names]
        rows = len(arrays[0])
        numbers = sum(array.size for array in arrays)
        if any(len(array) != rows for array in arrays) or numbers != rows * field.size:
            raise Refusal(
                Code.DATA_SHAPE,
                f"{listing(names)} have the shapes {listing(list(a.shape) for a in arrays)}",
                f"`{field.name}` needs equally many rows of each, {field.size} numbers a row",
            )
        columns = [array.reshape(rows, array.size // max(rows, 1)) for array in arrays]
        return np.hstack(columns).reshape(rows, *field.shape)


def require(fine: Array, array: Array, name: str, remedy: str) -> None:
    """Refuses the first entry of `array` that is not `fine`."""
    if not fine.all():
        index = np.unravel_index(fine.argmin(), fine.shape)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        raise Refusal(Code.DATA_VALUE, f"`{name}{place}` is {array[index]}", remedy)


def indices(array: Array, name: str, count: int, of: str) -> Array:
    """`array` as int64 indices below `count`."""
    remedy = f"it must count one of the {count} {of}, from 0"
    require(_whole_below(array, count), array, name, remedy)
    return array.astype(np.int64)


def _positions(array: Array, name: str, field: Field, count: int) -> Array:
    missing = ((array == NO_CLASS) | np.isnan(array)) & field.is_target
    remedy = (
        f"NPZ holds a category as its position, 0 to {count - 1}, among the declared values "
        + listing(field.classes or ())
        + ("; -1 leaves a target out" if field.is_target else "")
    )
    require(missing | _whole_below(array, count), array, name, remedy)
    return np.where(missing, NO_CLASS, np.where(missing, 0, array).astype(np.int64))


def _whole_below(array: Array, count: int) -> Array:
    inside = (array >= 0) & (array < count)
    return inside & (array == np.floor(array)) if array.dtype.kind == "f" else inside


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]

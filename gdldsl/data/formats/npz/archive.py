"""The arrays of an NPZ file, each checked against what it should be."""

import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, first_true, in_blocks
from gdldsl.data.fields import sources
from gdldsl.diagnostics import Code, Refusal, listing, suggest

# What numpy and zipfile raise for bytes that they cannot make sense of.
_DAMAGE = (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


class Archive:
    def __init__(self, file: Any, blueprint: Blueprint, bound: Collection[str]) -> None:
        self.blueprint, self.bound = blueprint, bound
        self.names = self._open(file)

    def _open(self, file: Any) -> list[str]:
        """The names in an open binary file. Another format takes what its library has opened."""
        try:
            self._arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
        except _DAMAGE:
            message = "this is not an NPZ file, or it is cut short"
            raise Refusal(Code.DATA_FORMAT, message, "write it with `numpy.savez`") from None
        return list(self._arrays.files)

    def array(self, name: str, remedy: str) -> Array:
        """Of numbers or of text. The `remedy` is for one that cannot be read."""
        try:
            return np.asarray(self._arrays[name])
        except _DAMAGE:
            is_pickled = self._holds_objects(name)
            cause = "holds pickled objects" if is_pickled else "is damaged"
            if is_pickled and self.blueprint.any_size_grids:
                remedy += "; all grids in one NPZ file have the same size"
            raise Refusal(Code.DATA_FORMAT, f"the array `{name}` {cause}", remedy) from None

    def _holds_objects(self, name: str) -> bool:
        assert self._arrays.zip
        with suppress(KeyError, *_DAMAGE), self._arrays.zip.open(f"{name}.npy") as member:
            is_short = npy.read_magic(member) == (1, 0)
            read = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            return read(member)[2].hasobject
        return False

    def values(self, name: str) -> Array:
        """Numbers, text or dates."""
        return self.array(name, "store numbers, or text by `.astype(str)`")

    def numbers(self, name: str) -> Array:
        remedy = "store plain arrays of numbers, with categories as positions in the declared list"
        array = self.array(name, remedy)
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
        option = "--set" if name in self.blueprint.train.annotations else "--bind"
        raise Refusal(
            Code.DATA_MISSING,
            f"there is no array `{lacking}` for `{name}`; the file has "
            + (listing(self.names) or "no arrays"),
            suggest(str(lacking), self.names, f"add it, or name another: `{option} {name}=ARRAY`"),
        )


def array_names(path: Path) -> list[str]:
    """Those in an NPZ file; none for any other path."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, *_DAMAGE):
        return []


def write_arrays(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """`numpy.savez` takes names as keywords, and a field may be called `file`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def require(fine: Array, array: Array, name: str, remedy: str) -> None:
    """Refuses the first entry of `array` that is not `fine`."""
    if not fine.all():
        index = first_true(~fine)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        raise Refusal(Code.DATA_VALUE, f"`{name}{place}` is {array[index]}", remedy)


def require_each(is_fine: Callable[[Array], Array], array: Array, name: str, remedy: str) -> None:
    """`require`, with little memory for an array that passes."""
    if not all(is_fine(block).all() for _, block in in_blocks(np.atleast_1d(array))):
        require(is_fine(array), array, name, remedy)


def indices(array: Array, name: str, count: int, of: str) -> Array:
    """`array` as int64 indices below `count`."""
    remedy = f"it must count one of the {count} {of}, from 0"
    require(whole_below(array, count), array, name, remedy)
    return array.astype(np.int64)


def whole_below(array: Array, count: int) -> Array:
    inside = (array >= 0) & (array < np.int64(count))  # float16 cannot hold every count
    return inside & (array == np.floor(array)) if array.dtype.kind == "f" else inside

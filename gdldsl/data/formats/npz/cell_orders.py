"""Arrays whose cells are put into the model's order, by the coordinates that their file has."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Rotate, Shift, unwrapped
from gdldsl.data import coordinates
from gdldsl.data.annotations import TIME_NAMES
from gdldsl.data.arrays import Array
from gdldsl.data.coordinates import SAME, AxisOrder, CellOrder
from gdldsl.data.fields import Field, all_fields, sources
from gdldsl.data.formats.npz.role_parts import PartedArchive
from gdldsl.data.formats.tables.annotation_values import annotation_values
from gdldsl.data.record import Record
from gdldsl.diagnostics import Code, Refusal, listing

Axes = Sequence[Array | None]
"""The coordinates along each axis of a grid, where they are known."""


class OrderedArchive(PartedArchive):
    """A file without coordinates is taken to have those in the `record` of the training data.

    Once arrays are read, `orders` has the grids whose cells moved, and `found` all coordinates.
    """

    def __init__(
        self,
        file: Any,
        blueprint: Blueprint,
        bound: Collection[str],
        targets: bool,
        options: Collection[str] = (),
        record: Record | None = None,
    ) -> None:
        self.record, self.notes = record, list[str]()
        self.orders: dict[str, CellOrder] = {}
        self.found: dict[str, tuple[tuple[float, ...], ...]] = {}
        fields = all_fields(blueprint)
        self.field_of = {field.name: field for field in fields}
        self.field_of |= {str(name): f for f in fields for name in sources(blueprint, f.name)}
        super().__init__(file, blueprint, bound, targets, options)

    def numbers(self, name: str) -> Array:
        return self._ordered(name, super().numbers(name))

    def values(self, name: str) -> Array:
        return self._ordered(name, super().values(name))

    def recorded(self, record: Record) -> Record:
        return record.model_copy(update={"coordinates": self.found})

    def sample_times(self, samples: int) -> Array | None:
        """float64 [samples, 1], if they are moments: by dates, or by numbers that are in order.

        Other numbers of that name are durations, and a target's order must not decide a split.
        """
        names = [name for name in self.names if name.lower() in TIME_NAMES]
        for name in (n for n in names if n not in self.field_of or not self.field_of[n].is_target):
            with suppress(Refusal):  # nothing asked for this array, so it may hold anything
                array = np.atleast_1d(self.values(name))
                if array.size == len(array) == samples:
                    steps = np.diff(times := annotation_values("order_by", array), axis=0)
                    if array.dtype.kind in "MSU" or (steps >= 0).all() or (steps <= 0).all():
                        return times
        return None

    def _axes(self, name: str, field: Field) -> Axes:
        if not field.latitudes:
            return [None] * field.grid_axes
        return list(map(self._named, (coordinates.LATITUDE_NAMES, coordinates.LONGITUDE_NAMES)))

    def _named(self, words: Collection[str]) -> Array | None:
        """One list, which may be repeated along other axes."""
        names = [name for name in self.names if name.lower() in words]
        if len(names) > 1:
            message = f"{listing(names)} could each be the sphere's coordinate"
            raise Refusal(Code.DATA_FORMAT, message, "keep one of them")
        if not names:
            return None
        array = np.atleast_1d(super().numbers(names[0])).astype(np.float64)
        for axis in range(array.ndim - 1, -1, -1) if array.size else ():
            lists = np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])
            if (lists == lists[0]).all() and (array.size == 1 or np.ptp(lists[0])):
                return lists[0]
        message = f"the array `{names[0]}`, of the shape {list(array.shape)}, is not one list"
        raise Refusal(Code.DATA_SHAPE, message, "give degrees, one for each row or column")

    def _ordered(self, name: str, array: Array) -> Array:
        if not (field := self.field_of.get(name)) or not (grid := field.grid):
            return array
        axes = self._as_in_training(self._axes(name, field), field, grid)
        if all(each is None for each in axes):
            return array
        order = tuple(self._order(each, axis, field, grid) for axis, each in enumerate(axes))
        found = tuple(() if each is None else tuple(each.tolist()) for each in axes)
        self.found.setdefault(grid, found)
        if field.latitudes and axes[1] is not None:
            self._check_longitudes(name, axes[1], field, grid)
        array, first = _located(name, array, axes)
        if all(axis is SAME for axis in order):
            return array
        if grid not in self.orders:
            self._note(field, grid, order)
        self.orders[grid] = order
        return np.ascontiguousarray(coordinates.indexed(array, [a.taken for a in order], first))

    def _as_in_training(self, axes: Axes, field: Field, grid: str) -> Axes:
        if not self.record:
            return axes
        found, before = list(axes), self.record.coordinates.get(grid, ((),) * len(axes))
        for axis, earlier in enumerate(map(np.array, before)):
            if not earlier.size:
                found[axis] = axes[axis] if field.latitudes else None
            elif axes[axis] is None and self._order(earlier, axis, field, grid) is not SAME:
                found[axis] = earlier
                self.notes.append(f"`{grid}` lacks coordinates, and takes the training data's")
        return found

    def _order(self, found: Array | None, axis: int, field: Field, grid: str) -> AxisOrder:
        if found is None:
            return SAME
        if not field.latitudes:
            return coordinates.flat_order(found)
        if axis:
            return coordinates.longitude_order(found, grid)
        return coordinates.latitude_order(found, grid, field.latitudes)

    def _check_longitudes(self, name: str, found: Array, field: Field, grid: str) -> None:
        """All fields lie on the same columns. Without a shift, so does the training data."""
        moves = (unwrapped(move) for move in self.blueprint.moves)
        shifts = any(isinstance(move, Shift | Rotate) and move.domain == grid for move in moves)
        others = {"another field": self.found[grid][1]}
        if self.record and not shifts and not field.any_size:
            others["the training data"] = self.record.coordinates.get(grid, ((), ()))[1]
        for whose, other in ((whose, np.array(each)) for whose, each in others.items() if each):
            own, wanted = map(coordinates.first_longitude, (found, other))
            if abs(own - wanted) > coordinates.ROUNDING * 360 / len(found):
                message = (
                    f"`{name}` has a column at {own:g} degrees east, but {whose} at {wanted:g}"
                )
                raise Refusal(Code.DATA_VALUE, message, "interpolate it to the same longitudes")

    def _note(self, field: Field, grid: str, order: CellOrder) -> None:
        kinds = (each.typed.type for each in self.blueprint.fields)
        if any(isinstance(kind, Category) and kind.domain == grid for kind in kinds):
            message = f"a `category({grid})` numbers the cells, and this file's would be reordered"
            raise Refusal(Code.DATA_VALUE, message, "store it with coordinates that increase")
        words = ("rows from the south", "columns from longitude 0")
        ways = (
            words[axis] if field.latitudes else f"axis {axis} reversed, to increase"
            for axis, each in enumerate(order)
            if each is not SAME
        )
        self.notes.append(f"`{grid}` is read with its {' and its '.join(ways)}")


def _located(name: str, array: Array, axes: Axes) -> tuple[Array, int]:
    """The array with the grid's axes side by side and in order, and where they begin."""
    lengths = [None if each is None else len(each) for each in axes]
    for wanted in (lengths, lengths[::-1]):
        for first in range(array.ndim - len(axes), -1, -1):
            if all(n in (None, size) for n, size in zip(wanted, array.shape[first:], strict=False)):
                return (array if wanted is lengths else array.swapaxes(first, first + 1)), first
    if all(lengths) and array.shape[-1:] == (np.prod(sides := list(filter(None, lengths))),):
        return array.reshape(*array.shape[:-1], *sides), array.ndim - 1
    sizes = " x ".join(str(n or "any") for n in lengths)
    message = f"the array `{name}` has the shape {list(array.shape)}, but its coordinates {sizes}"
    raise Refusal(Code.DATA_SHAPE, message, "store the coordinates of these very cells with it")

"""The ways in which people lay out a field on a grid, and the way back to the model's layout."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, Shape
from gdldsl.diagnostics import Code, Refusal

LAYOUT = "the layout is [rows, label axes, channels, components, grid axes]"


@dataclass(frozen=True)
class StoredLayout:
    """A row that is stored as `before`, the `grid` and `after`. Axes of length 1 do not count."""

    before: Shape
    grid: Shape
    after: Shape
    flattened: bool = False

    def fits(self, row: Shape) -> bool:
        cells = (math.prod(self.grid),) if self.flattened else self.grid
        return _long_axes(row) == _long_axes((*self.before, *cells, *self.after))

    def restore(self, array: Array) -> Array:
        """[rows, *before, *after, *grid], as a view."""
        stored = array.reshape(len(array), *self.before, *self.grid, *self.after)
        start, count = 1 + len(self.before), len(self.grid)
        return np.moveaxis(stored, range(start, start + count), range(-count, 0))

    def __str__(self) -> str:
        """How it differs from the model's layout; empty if it does not."""
        ways = {"flattened cells": self.flattened, "channels last": self.after}
        return " and ".join(way for way, holds in ways.items() if holds)


def find_layout(row: Shape, field: Field) -> StoredLayout | None:
    """The layout of a `row` of `field`. The model's own comes first, whatever else would fit."""
    return next((layout for layout in _layouts(row, field) if layout.fits(row)), None)


def misfit(name: str, shape: Shape, field: Field, size_from: str = "") -> Refusal:
    """Why the array `name` cannot hold `field`, whose grid took its size from `size_from`."""
    message = wrong_shape(name, shape, field, field.rows or "samples")
    if size_from:
        message += f", since `{size_from}` gives `{field.grid}` that size"
    return Refusal(Code.DATA_SHAPE, message, _remedy(shape, field))


def wrong_shape(name: str, shape: Sequence[int], field: Field, *first_axes: str) -> str:
    sides = [f"side {axis}" for axis in range(field.grid_axes)] if field.any_size else field.cells
    wanted = ", ".join(map(str, (*first_axes, *field.per_cell, *sides)))
    return f"the array `{name}` has the shape {list(shape)}, but `{field.name}` needs [{wanted}]"


def _layouts(row: Shape, field: Field) -> Iterator[StoredLayout]:
    count = field.grid_axes
    # Channels and components may follow the grid; where there are none, labels play their part.
    split = field.label_axes if _long_axes(field.per_cell[field.label_axes :]) else 0
    orders: list[tuple[Shape, Shape]] = [(field.per_cell, ())]
    if count and _long_axes(field.per_cell):
        orders.append((field.per_cell[:split], field.per_cell[split:]))
    windows = [row[end - count : end] for end in range(len(row), count - 1, -1)]
    for before, after in orders:
        for grid in filter(all, windows) if field.any_size else [field.cells]:
            yield StoredLayout(before, grid, after)
    if not field.any_size:
        yield from (StoredLayout(before, field.cells, after, True) for before, after in orders)


def _remedy(shape: Shape, field: Field) -> str:
    row = shape[1:]
    if field.grid:
        if field.any_size and len(row) < field.grid_axes and math.prod(row) > 1:
            return (
                f"the {field.grid_axes} sides of a grid of any size come from the array: unflatten "
                "it, put the rows first, or give the grid its sizes in the spec"
            )
        if not field.any_size and _long_axes(row) == [field.size]:
            return "flat rows do not tell whether channels or cells come first; reshape the array"
        if field.classes and len(field.classes) in row and len(row) > len(field.shape):
            return "store each category as one position, not one-hot: take `argmax` of its axis"
        if find_layout(shape, field):
            return "the first axis counts the rows; for a single one, save `array[None]`"
        if len(_long_axes(row)) == len(_long_axes(field.shape)) and not field.any_size:
            return f"crop or resample the array, or change the spec; {LAYOUT}"
    return LAYOUT + (", with a category as one position" if field.classes else "")


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]

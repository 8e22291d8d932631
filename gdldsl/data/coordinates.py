"""From the coordinates in a file to the order in which a model has a grid's cells, and back."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from gdldsl.blueprint.domains import Spacing
from gdldsl.data.arrays import Array
from gdldsl.diagnostics import Code, Refusal

LATITUDE_NAMES = ("lat", "latitude", "lats", "latitudes")
LONGITUDE_NAMES = ("lon", "longitude", "lons", "longitudes")
ROUNDING = 0.05  # of a step; the spacings of latitude differ by a tenth of one or more


class AxisOrder(NamedTuple):
    """`values[taken]` of a file are the model's, and the model's `values[restored]` the file's."""

    taken: Array | slice
    restored: Array | slice

    @classmethod
    def of(cls, places: Array) -> "AxisOrder":
        """From the model's position for each of the file's. Of repeated ones, the first counts."""
        for step, order in ((1, SAME), (-1, REVERSED)):
            if np.array_equal(places[::step], np.arange(len(places))):
                return order
        return cls(np.unique(places, return_index=True)[1], places)


SAME = AxisOrder(slice(None), slice(None))
REVERSED = AxisOrder(slice(None, None, -1), slice(None, None, -1))
CellOrder = tuple[AxisOrder, ...]


def indexed(array: Array, indices: Sequence[Array | slice], first: int) -> Array:
    """Applies the `indices` to the axes from `first` on."""
    for axis, index in enumerate(indices, first):
        array = array[(*[slice(None)] * axis, index)]
    return array


def in_file_order(values: Array, order: CellOrder) -> Array:
    """The grid's axes are the last of `values`."""
    restored = [axis.restored for axis in order]
    return np.ascontiguousarray(indexed(values, restored, values.ndim - len(order)))


def latitudes(rows: int, spacing: str) -> Array:
    """In degrees, from the south."""
    if spacing == "gauss":
        return np.degrees(np.arcsin(_gauss(rows)[0]))
    if spacing == "poles":
        return np.linspace(-90, 90, rows)
    return (np.arange(rows) + 0.5) * 180 / rows - 90


def row_areas(rows: int, spacing: str) -> Array:
    """Of a cell in each row, 1 on average. Bands meet halfway between rows, or are Gauss's."""
    if spacing == "gauss":
        return _gauss(rows)[1] * rows / 2
    centres = latitudes(rows, spacing)
    borders = np.concatenate([[-90], (centres[:-1] + centres[1:]) / 2, [90]])
    return np.diff(np.sin(np.radians(borders))) * rows / 2


def _gauss(rows: int) -> tuple[Array, Array]:
    from scipy.special import roots_legendre

    return roots_legendre(rows)


def latitude_order(found: Array, sphere: str, spacing: str) -> AxisOrder:
    """Raises Refusal unless they are those of `spacing`, in any order."""
    rows, ascending = len(found), np.sort(found)
    fitting = [
        each
        for each in get_args(Spacing)
        if np.abs(ascending - latitudes(rows, each)).max() <= ROUNDING * 180 / rows
    ]
    if spacing in fitting:
        return AxisOrder.of(found.argsort().argsort())
    given = f"the file's {rows} latitudes, from {ascending[0]:g} to {ascending[-1]:g},"
    if fitting:
        message = f'{given} have the spacing "{fitting[0]}", but `{sphere}` has "{spacing}"'
        remedy = f'declare it with `latitudes="{fitting[0]}"`, or interpolate the data'
        raise Refusal(Code.DATA_VALUE, message, remedy)
    message = f"{given} do not cover the sphere `{sphere}` in any of its spacings"
    remedy = "give degrees from -90 to 90, evenly spaced or Gaussian; a region is a `grid`"
    raise Refusal(Code.DATA_VALUE, message, remedy)


def first_longitude(found: Array) -> float:
    """That of column 0: the least from 0 eastwards."""
    slack = ROUNDING * 360 / len(found)
    return float(((found + slack) % 360).min() - slack)


def longitude_order(found: Array, sphere: str) -> AxisOrder:
    """Raises Refusal unless they go round in even steps. The last may repeat the first."""
    is_closed = abs(np.ptp(found) - 360) <= ROUNDING * 360 / len(found)
    columns = len(found) - int(is_closed)
    steps = (found - first_longitude(found)) * columns / 360
    places = np.nan_to_num(steps).round()
    if not np.abs(steps - places).max() <= ROUNDING or len(np.unique(places % columns)) < columns:
        raise Refusal(
            Code.DATA_VALUE,
            f"the file's {len(found)} longitudes, from {found.min():g} to {found.max():g}, do not "
            f"go round the sphere `{sphere}` in even steps",
            "give degrees that cover all 360; a region is a `grid`",
        )
    return AxisOrder.of(places.astype(np.int64) % columns)


def flat_order(found: Array) -> AxisOrder:
    """A vector points along the growing index, which must then be the growing coordinate."""
    return REVERSED if len(found) > 1 and (np.diff(found) < 0).all() else SAME

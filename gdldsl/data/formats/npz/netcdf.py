"""A NetCDF file's variables as the arrays of an NPZ file: with their axes in the model's order."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gdldsl.blueprint.series import framings
from gdldsl.data import coordinates
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, input_fields, sources
from gdldsl.data.formats.npz.cell_orders import Axes, OrderedArchive
from gdldsl.data.formats.npz.netcdf_files import SECONDS, Role, role_of
from gdldsl.data.formats.tables.annotation_values import annotation_values
from gdldsl.data.record import Record
from gdldsl.data.series.windows import windows_of
from gdldsl.diagnostics import Code, Refusal, listing

if TYPE_CHECKING:
    from xarray import Dataset

REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
UNWRITTEN = 9.969209968386869e36  # what a float holds that was never written, whatever its fill


class NetcdfArchive(OrderedArchive):
    """The axes are the samples, time, any others, and z, y, x. Others keep their first order."""

    def _open(self, file: "Dataset") -> list[str]:
        self._file = file
        self._roles = {str(name): role_of(self._file, str(name)) for name in self._file.dims}
        # The dimensions so far, in order, with the coordinates of those that are channels.
        self._levels = dict(self.record.dimensions) if self.record else {}
        self._variables = {str(name): str(name) for name in self._file.variables}
        times = [n for n, role in self._roles.items() if role is Role.TIME and n in self._variables]
        if len(times) == 1 and "time" not in self._variables:
            self._variables["time"] = times[0]
            # Or else `valid_time` would read as a split.
            if times[0] not in {*self.field_of, *sources(self.blueprint, "order_by")}:
                del self._variables[times[0]]
        return list(self._variables)

    def recorded(self, record: Record) -> Record:
        return super().recorded(record).model_copy(update={"dimensions": self._levels})

    def sample_times(self, samples: int) -> Array | None:
        """Those of the samples' dimension. Another time is an axis within each sample."""
        if self._roles.get(self._rows) is Role.TIME and self._file.sizes[self._rows] == samples:
            times = self._file[self._rows].values  # labels, such as months, stand in their order
            times = times if times.dtype.kind in "iuf" else np.arange(samples)
            return annotation_values("order_by", times, "time")
        return None if Role.TIME in self._roles.values() else super().sample_times(samples)

    def array(self, name: str, remedy: str) -> Array:
        variable, field = self._file[self._variables[name]], self.field_of.get(name)
        if field:
            own = self._dimensions(name)
            variable = variable.isel(self._as_recorded(name, own, field)).transpose(*own)
        try:
            array = np.array(variable.values, order="C")
        except (OSError, ValueError, RuntimeError, TypeError):
            message = f"the variable `{name}` is damaged"
            raise Refusal(Code.DATA_FORMAT, message, "write or download the file again") from None
        if array.dtype.kind == "f":
            array[array == array.dtype.type(UNWRITTEN)] = np.nan
        if array.dtype == object:
            array = array.astype(str)
        if not field:
            stated = variable.attrs
            is_date = stated.get("units") == SECONDS and stated.get("calendar") in REAL_CALENDARS
            return np.atleast_1d((array * 1000).round().astype("M8[ms]") if is_date else array)
        if field.rows or self._rows in own:
            return array
        # What has no dimension of samples, such as the height of the land, holds for each.
        return array[None].repeat(self._file.sizes.get(self._rows, 1), 0)

    def dimensions_of(self, field: Field) -> tuple[str, list[str]]:
        """Those of an output's samples, or "", and of its cells, where an input has the same."""
        rows, grid = "" if field.rows else self._rows, (field.grid or "").removesuffix("[1:]")
        hidden = (Role.SAMPLE, Role.TIME) if framings(self.blueprint) else (Role.SAMPLE,)
        for given in (each for each in input_fields(self.blueprint) if each.grid == grid):
            if (name := self.sources(given.name)[0]) in self._variables:
                own = (each for each in self._dimensions(name) if each != self._rows)
                cells = [each for each in own if self._roles[each] not in hidden]
                return rows, cells[-field.grid_axes :]
        return rows, []

    def _dimensions(self, name: str) -> list[str]:
        own = list(map(str, self._file[self._variables[name]].dims))
        if len(set(own)) < len(own):
            message = f"the variable `{name}` has one dimension twice"
            raise Refusal(Code.DATA_SHAPE, message, "give its axes different names")
        rows, known = self._rows, list(dict.fromkeys([*self._levels, *own]))
        self._levels = dict.fromkeys(known, ()) | self._levels
        if self.field_of[name].rows:
            rows = next((each for each in own if self._roles[each] is not Role.TIME), "")
        return sorted(own, key=lambda each: (each != rows, self._roles[each], known.index(each)))

    @cached_property
    def _rows(self) -> str:
        """The dimension that counts the samples, or the trajectories of a series; else ""."""
        is_series, sizes = bool(framings(self.blueprint)), self._file.sizes
        read = {n: f for n, f in self.field_of.items() if n in self._variables and not f.rows}
        dimensions = {name: list(map(str, self._file[self._variables[name]].dims)) for name in read}
        used = [each for own in dimensions.values() for each in own]
        for role in (Role.SAMPLE,) if is_series else (Role.SAMPLE, Role.TIME):
            if found := [each for each in used if self._roles[each] is role and sizes[each] > 1]:
                return found[0]
        windows = windows_of(self.blueprint, list(read.values()))
        for name, field in read.items():
            # Failing a known name, it is the first of a variable that has an axis to spare.
            one = windows[field.name].frame if field.name in windows else field
            is_whole = math.prod(one.per_cell) > len(sources(self.blueprint, field.name))
            needed = one.grid_axes + (field.name in windows)
            needed += sum(size > 1 for size in one.per_cell) if is_whole else 0
            known = dict.fromkeys([*self._levels, *dimensions[name]])  # in training's order
            own = [each for each in known if each in dimensions[name] and sizes[each] > 1]
            others = [each for each in own if self._roles[each] is Role.OTHER]
            if others and len(own) > needed:
                return others[0]
        return ""

    def _as_recorded(self, name: str, own: list[str], field: Field) -> dict[str, list[int]]:
        """The places of the training data's channels, such as levels, by their coordinates."""
        cells, places = own[len(own) - field.grid_axes :], {}
        if field.rows or any(self._roles[each] < Role.Z for each in cells):
            return {}
        for each in own:
            is_channel = each not in (self._rows, *cells) and self._roles[each] > Role.TIME
            if is_channel and each in self._file.coords:
                values = self._file[each].values.tolist()
                found = [f"{x:.6g}" if isinstance(x, int | float) else str(x) for x in values]
                wanted = self._levels[each] = self._levels[each] or tuple(found)
                if not set(wanted) <= set(found):
                    message = f"`{name}` has `{each}` at {listing(found)}"
                    remedy = f"give it as the training data had it: at {listing(wanted)}"
                    raise Refusal(Code.DATA_VALUE, message, remedy)
                if list(wanted) != found:
                    places[each] = list(map(found.index, wanted))
        return places

    def _axes(self, name: str, field: Field) -> Axes:
        if name not in self._variables:  # it comes in parts, by role
            name = next(iter(self.parts[name].values()))
        own = sorted(map(str, self._file[self._variables[name]].dims), key=self._roles.__getitem__)
        found: list[Array | None] = [None] * field.grid_axes
        for each in (each for each in own if self._roles[each] >= Role.Z):
            values = self._file[each].values
            is_stated = each in self._file.coords and values.dtype.kind in "iuf" and len(values)
            found.append(values.astype(np.float64) if is_stated else None)
        axes = found[-field.grid_axes :]
        if field.latitudes:  # they may be variables of their own
            words = coordinates.LATITUDE_NAMES, coordinates.LONGITUDE_NAMES
            return [self._named(w) if a is None else a for a, w in zip(axes, words, strict=True)]
        return [each if each is not None and np.isfinite(each).all() else None for each in axes]

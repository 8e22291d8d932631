"""The series in an NPZ file: arrays with a time axis after their rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdldsl.data.annotations import TIME_NAMES
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, sources
from gdldsl.data.formats.npz.archive import Archive
from gdldsl.data.formats.npz.grid_layouts import find_layout, wrong_shape
from gdldsl.data.formats.npz.npz_fields import FieldReader, checked_values
from gdldsl.data.formats.series.times import is_regular, time_fault
from gdldsl.data.record import Recorder
from gdldsl.data.series.windows import TIMES, FrameWindow, windows_of
from gdldsl.diagnostics import Code, Refusal, counted


class FramesReader(FieldReader):
    """Reads a field with `frames` as [rows, moments, *frame], and any other as usual."""

    def __init__(self, archive: Archive, fields: Sequence[Field], recorder: Recorder) -> None:
        super().__init__(archive)
        self._recorder = recorder
        self._windows = windows_of(archive.blueprint, fields)
        self._loaded: dict[str, Array] = {}
        self._first: tuple[str, int, int] | None = None  # an array's name, rows and moments

    def read(self, field: Field) -> Array:
        if not (window := self._windows.get(field.name)):
            return super().read(field)
        names, frame = self.archive.sources(field.name), window.frame.sized(self.shapes)
        if len(names) == 1:
            values = self._frames(names[0], frame)
        elif len(names) == math.prod(frame.per_cell):
            one = replace(frame, shape=frame.cells, channel_axis=None, class_axis=1)
            parts = [self._frames(name, one.sized(self.shapes)) for name in names]
            values = np.stack([part[:, : min(p.shape[1] for p in parts)] for part in parts], 2)
            values = values.reshape(*values.shape[:2], *frame.per_cell, *values.shape[3:])
        else:
            count = counted(math.prod(frame.per_cell), "value")
            message = f"`{field.name}` has {count} at a moment, but {len(names)} arrays"
            raise Refusal(Code.DATA_SHAPE, message, "list an array for each, or give one for all")
        if window.framing.fills == "grid" and field.any_size:
            self._size_by_offsets(window)
        return values

    def _frames(self, name: str, frame: Field) -> Array:
        if name not in self._loaded or frame.classes:  # checking positions may write to them
            load = self.archive.values if frame.has_other else self.archive.numbers
            self._loaded[name] = load(name)
        array = stored = self._loaded[name]
        if not (array.ndim > 1 and find_layout(array.shape[2:], frame)):
            # A later file without that axis may as well be the first frames of many.
            needs_rows = frame.rows or self._recorder.has_trajectories
            if needs_rows or not (array.ndim and find_layout(array.shape[1:], frame)):
                raise _misfit(name, array.shape, frame)
            array = array[None]
        self._check_moments(name, array, frame)
        if not frame.may_be_missing and array.dtype.kind == "f":
            array = _without_empty_end(array)
        flat = checked_values(array if stored.ndim == array.ndim else array[0], name, frame)
        flat = self._arranged(name, flat.reshape(-1, *array.shape[2:]), frame)
        return flat.reshape(*array.shape[:2], *flat.shape[1:])

    def _check_moments(self, name: str, array: Array, frame: Field) -> None:
        rows, moments = array.shape[:2]
        if not array.size:
            raise Refusal(Code.DATA_MISSING, f"the array `{name}` is empty", "give it some moments")
        if not self._first:
            self._first = name, rows, moments
            self._recorder.has_trajectories |= rows > 1 and not frame.rows
            whose = f"{rows:,} `{frame.rows}`" if frame.rows else f"{rows:,} trajectories"
            whose = f" of {whose}" if frame.rows or rows > 1 else ""
            self.notes.append(f"`{name}` is read as {counted(moments, 'moment')}{whose}")
        if moments != self._first[2]:
            message = f"`{name}` has {moments:,} moments, but `{self._first[0]}` {self._first[2]:,}"
            raise Refusal(Code.DATA_SHAPE, message, "give both the same; NaN may fill up the end")

    def _size_by_offsets(self, window: FrameWindow) -> None:
        grid, rest = str(window.field.grid), self.shapes.pop(window.frame.grid or "", ())
        if self.shapes.setdefault(grid, shape := (len(window.offsets), *rest)) != shape:
            message = f"`{window.field.name}` gives `{grid}` another size than {self.shapes[grid]}"
            raise Refusal(Code.DATA_SHAPE, message, "give its fields the same cells and moments")

    def times(self, trajectories: int) -> dict[str | None, Array]:
        """For `Dataset.ids`: those of the array that `order_by` names, or that is called so.

        Raises Refusal unless they rise evenly. An array with one value a trajectory has none.
        """
        archive, blueprint = self.archive, self.archive.blueprint
        is_stated = blueprint.train.order_by is not None
        names = [name for name in archive.names if name.lower() in TIME_NAMES]
        names = list(map(str, sources(blueprint, "order_by"))) if is_stated else names
        if not (self._first and len(names) == 1 and names[0] in archive.names):
            return {}
        array, moments = archive.values(names[0]), self._first[2]
        if array.shape == (trajectories,) == (moments,) and is_stated:
            message = f"`{names[0]}` may order the {moments} trajectories, or their moments"
            raise Refusal(Code.DATA_SHAPE, message, f"store it as [{moments}, 1] or [1, {moments}]")
        if array.shape == (trajectories,) or array.ndim > 2 or array.shape[-1:] != (moments,):
            return {}
        rows = array.reshape(-1, moments)
        for row in np.unique(rows, axis=0, return_index=True)[1]:
            if fault := time_fault(rows[row], is_regular(blueprint)):
                place = f"{row}, {fault.moment}" if array.ndim > 1 else fault.moment
                raise Refusal(
                    Code.DATA_VALUE, f"`{names[0]}[{place}]`: {fault.cause}", fault.remedy
                )
        if (rows == rows[0]).all():
            return {TIMES: rows[0]}
        if is_stated:
            message = f"the trajectories differ in `{names[0]}`, so no moment divides them all"
            raise Refusal(Code.DATA_SPLIT, message, "order them by one value each, as their start")
        return {}


def _without_empty_end(array: Array) -> Array:
    """A series may end before those that are known ahead, as the weather's forecast is."""
    end = array.shape[1]
    while end > 1 and np.isnan(array[:, end - 1]).all():
        end -= 1
    return array[:, :end]


def _misfit(name: str, shape: Sequence[int], frame: Field) -> Refusal:
    return Refusal(
        Code.DATA_SHAPE,
        wrong_shape(name, shape, frame, frame.rows or "trajectories", "moments"),
        "put the rows first and then the moments, even where there is only one of either",
    )

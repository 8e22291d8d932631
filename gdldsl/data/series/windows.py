"""Between the frames of a series and the field that holds several of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series import framings
from gdldsl.blueprint.series_sources import Framing
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field

TIMES = "<times>"  # the key of `Dataset.ids` under which a reader leaves those of the moments


@dataclass(frozen=True)
class FrameWindow:
    """The frames of `field` lie side by side along its `axis`, and are `width` wide there."""

    field: Field
    framing: Framing

    @cached_property
    def offsets(self) -> Array:
        return np.array(self.framing.offsets)

    @property
    def axis(self) -> int:
        """Counted with the rows. It holds for logits too, and means nothing for one frame."""
        if self.framing.fills == "grid":
            return -self.field.grid_axes
        return self.field.channel_axis or 0

    @property
    def width(self) -> int:
        is_wide = self.framing.fills == "channels"
        return self.field.shape[self.axis - 1] // len(self.offsets) if is_wide else 1

    @cached_property
    def frame(self) -> Field:
        """The field at one moment. Where time is an axis of its grid, the rest is another grid."""
        field = self.field
        if not self.framing.fills:
            return field
        if self.framing.fills == "grid":
            axes = field.grid_axes - 1
            return replace(
                field,
                shape=(*field.per_cell, *field.cells[1:]),
                grid=f"{field.grid}[1:]" if axes else None,
                grid_axes=axes,
                any_size=field.any_size and axes > 0,
            )
        before, after = field.shape[: self.axis - 1], field.shape[self.axis :]
        if self.width > 1:
            return replace(field, shape=(*before, self.width, *after))
        return replace(field, shape=(*before, *after), channel_axis=None, class_axis=self.axis)

    def at(self, series: Array, rows: Array, moments: Array) -> Array:
        """[all rows, moments, *frame] -> [rows, *shape], each row at its own moment."""
        frames = series[rows[:, None], moments[:, None] + self.offsets]
        if not self.framing.fills:
            return frames[:, 0]
        values = np.moveaxis(frames, 1, self.axis)
        if self.width == 1:
            return values
        merged = len(self.offsets) * self.width
        return values.reshape(*values.shape[: self.axis], merged, *values.shape[self.axis + 2 :])

    def place(self, offset: int) -> tuple[slice | int | EllipsisType, ...]:
        """The index of the frame at `offset` in an array or tensor of the field."""
        if not self.framing.fills:
            return (...,)
        first = self.framing.offsets.index(offset) * self.width
        own = first if self.width == 1 else slice(first, first + self.width)
        if self.axis < 0:
            return (..., own, *[slice(None)] * (-self.axis - 1))
        return (*[slice(None)] * self.axis, own)


def windows_of(blueprint: Blueprint, fields: Sequence[Field]) -> dict[str, FrameWindow]:
    """For those of `fields` that read a series."""
    found = framings(blueprint)
    return {f.name: FrameWindow(f, found[f.name]) for f in fields if f.name in found}

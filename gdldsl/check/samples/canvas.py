"""Inputs on which a shift of an open grid holds: content amid a uniform background."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Output
from gdldsl.check.samples import reach
from gdldsl.check.samples.actions import Action, CellMotion
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import spread_over

LEAST_CONTENT = 2  # cells a side; with less room, a fixed grid does not serve as its own canvas


@dataclass(frozen=True)
class Margin:
    """The background on one grid."""

    radius: int  # of the receptive field: the border affects the results this far in
    travel: int  # the farthest that the content moves
    axes: tuple[int, ...]  # those with background at both ends; the content fills the others
    kept: tuple[int, ...] = ()  # those that wrap or do not shift, and so keep their size

    @property
    def margin(self) -> int:
        """No cell then sees both the content and the border, before or after a move."""
        return 2 * self.radius + 1 + self.travel

    def within(self, shape: tuple[int, ...], distance: int) -> Tensor:
        """A mask of the cells that have at least `distance` others between them and the border."""
        mask = torch.zeros(shape, dtype=torch.bool)
        inner = [slice(distance, max(n - distance, 0)) for n in shape]
        mask[tuple(s if axis in self.axes else slice(None) for axis, s in enumerate(inner))] = True
        return mask


@dataclass(frozen=True)
class Canvas:
    blueprint: Blueprint  # with the canvas's shapes
    frames: Mapping[str, Margin]

    @property
    def is_whole(self) -> bool:
        """Whether the background surrounds the content, so that it may be turned as well."""
        domains = self.blueprint.lookup
        frames = self.frames.items()
        return all(len(f.axes + f.kept) == domains.dimensions(grid) for grid, f in frames)

    def permits(self, action: Action) -> bool:
        steps = (s for s in action.steps if isinstance(s, CellMotion) and s.domain in self.frames)
        return all(
            axis in self.frames[step.domain].axes + self.frames[step.domain].kept
            for step in steps
            for axis, distance in enumerate(step.by)
            if distance
        )

    def framed(self, batch: Batch, blank: bool = False) -> Batch:
        """`batch`, with each field's value at the first cell as its background.

        A `blank` one has the background alone, and other values of `category(grid)`.
        """
        domains, fields = self.blueprint.lookup, dict(batch.fields)
        for grid, frame in self.frames.items():
            content = frame.within(domains.grid(grid).shape, frame.margin)
            for field in self.blueprint.inputs:
                values, kind = fields[field.name], field.typed.type
                if isinstance(kind, Category) and kind.domain == grid:
                    cells = content.flatten().nonzero()[:, 0]
                    values = cells[(values + blank) % len(cells)]
                if grid in field.site.axes:
                    first = values.flatten(-content.ndim)[..., 0]
                    corner = first.reshape(*first.shape, *[1] * content.ndim)
                    values = torch.where(content & (not blank), values, corner)
                fields[field.name] = values
        return batch.with_fields(fields)

    def cells(
        self, action: Action, grid: str, shape: tuple[int, ...], strides: tuple[int, ...] = ()
    ) -> Tensor:
        """A mask of the cells that the border affects neither before `action` nor after it."""
        frame = self.frames[grid]
        # A coarse cell's place is known only to within one of them. Half the travel keeps out the
        # cells that come round the end, whose phase under a joined shift is another.
        apart = [strides[axis] for axis in frame.axes] if strides else [1]
        distance = math.ceil(max(frame.radius, frame.travel / 2) / min(apart)) + (max(apart) > 1)
        moved = action.on_cells(grid, frame.within(shape, distance), 0, strides)
        return moved & frame.within(tuple(moved.shape), distance)

    def compared(self, action: Action, output: Output) -> Tensor:
        """The same mask for the entries of an output, in a shape that broadcasts to it."""
        domains, mask = self.blueprint.lookup, torch.tensor(True)
        for grid in self.frames:
            cells = self.cells(action, grid, domains.grid(grid).shape)
            mask = mask & spread_over(domains, output, grid, cells)
        return mask


def lay_out(
    declared: Blueprint, sized: Blueprint, frames: Mapping[str, Margin], offset: int, multiple: int
) -> Canvas:
    """A small canvas with room for `frames`. Other grids keep their shapes in `sized`.

    On a grid of any size, `offset` varies the parities, and each side is a `multiple`. A fixed
    grid grows by multiples of that.
    """
    shapes = {}
    for name, frame in frames.items():
        grid, factor = declared.lookup.grid(name), reach.coarsening(declared, name)
        content = max(4, factor + 1) + (frame.radius if grid.dimensions == 1 else 0)
        sides = [content + 2 * frame.margin * (a in frame.axes) for a in range(grid.dimensions)]
        if not grid.shape:
            sides = [n + offset + axis for axis, n in enumerate(sides)]
            shapes[name] = [multiple * math.ceil(n / multiple) for n in sides]
        elif (
            min(n for a, n in enumerate(grid.shape) if a not in frame.kept)
            < 2 * frame.margin + LEAST_CONTENT
        ):
            # With the declared sides' remainders, the blocks of a coarsening lie the same way.
            period = math.lcm(2, factor, multiple)
            shapes[name] = [
                n + (own - n) % period for n, own in zip(sides, grid.shape, strict=True)
            ]
        for axis in frame.kept if name in shapes else ():
            shapes[name][axis] = sized.lookup.grid(name).shape[axis]
    return Canvas(sized.sized(shapes), frames)

"""How a group element acts on fields, in the layout that the language documents.

An element is a word of steps that are applied one after the other, so nothing here composes or
represents a group.
"""

import functools
import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gdldsl.blueprint import field_types
from gdldsl.blueprint.field_types import Category, Point, Pseudoscalar, Pseudovector, Scalar
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.moves import Negate
from gdldsl.blueprint.parts import Domains
from gdldsl.check.samples.batches import Batch, Orders
from gdldsl.check.samples.layout import first_component, label_axes
from gdldsl.check.samples.periodic import Redescription


@dataclass(frozen=True)
class Rows:
    """Reorders, or selects from, the rows of sets, edges and samples."""

    orders: Orders


@dataclass(frozen=True)
class Reversal:
    """Swaps the two ends of each undirected edge. Every value stays in its row."""

    edges: str


@dataclass(frozen=True)
class Motion:
    """A move of labels or a space, or what a move of a grid does to values.

    Element `i` receives what was at `source[i]`. Vectors of the domain are
    multiplied by `matrix`, and its points are then moved by `offset`.
    """

    domain: str
    source: Tensor | None = None
    matrix: Tensor | None = None
    offset: Tensor | None = None
    stretch: float = 1.0  # the most that a boost or flow lengthens or shortens a vector by


@dataclass(frozen=True)
class CellMotion:
    """A move of a grid of whatever size.

    Axis `i` is what was axis `order[i]`. Then those in `flips` are reversed, and each is rolled
    `by` some cells. On a uniform background, that is also the shift of an open grid.
    """

    domain: str
    order: tuple[int, ...]
    flips: tuple[int, ...] = ()
    by: tuple[int, ...] = ()

    @property
    def matrix(self) -> Tensor:
        matrix = torch.eye(len(self.order), dtype=torch.float64)[list(self.order)]
        matrix[list(self.flips)] *= -1
        return matrix

    def on_cells(self, values: Tensor, first: int, strides: tuple[int, ...] = ()) -> Tensor:
        """Moves the grid whose axes start at `first`, and whose cells are `strides` apart."""
        axes = tuple(range(first, first + len(self.order)))
        values = values.movedim(tuple(axes[axis] for axis in self.order), axes)
        if self.flips:
            values = values.flip([axes[axis] for axis in self.flips])
        by = [by // stride for by, stride in zip(self.by, strides, strict=False)] or self.by
        return values.roll(by, axes) if by else values


Step = Rows | Reversal | Motion | CellMotion | Negate | Redescription


@dataclass(frozen=True)
class Action:
    name: str
    steps: tuple[Step, ...]

    @property
    def stretch(self) -> float:
        return math.prod(step.stretch for step in self.steps if isinstance(step, Motion))

    @property
    def keeps_features(self) -> bool:
        """Whether it changes no learned feature, but at most the order of rows."""
        return all(isinstance(step, Rows | Reversal | Redescription) for step in self.steps)

    def within(self, batch: Batch, kept: Orders) -> "Action":
        """The same action on `batch.take(kept)`, whose rows keep their order."""
        masks = {rows: torch.zeros(batch.count(rows), dtype=torch.bool) for rows in kept}
        masks = {rows: mask.index_fill(0, kept[rows], True) for rows, mask in masks.items()}
        steps = list(self.steps)
        for index, step in enumerate(steps):
            if isinstance(step, Rows):
                orders = dict(step.orders)
                for rows in set(orders) & set(masks):
                    mask, order = masks[rows], orders[rows]
                    orders[rows], masks[rows] = mask.cumsum(0)[order[mask[order]]] - 1, mask[order]
                steps[index] = Rows(orders)
        return Action(self.name, tuple(steps))

    def on_rows(self, rows: str | None, values: Tensor) -> Tensor:
        for step in self.steps:
            if isinstance(step, Rows) and rows in step.orders:
                values = values[step.orders[rows]]
        return values

    def on_batch(self, batch: Batch) -> Batch:
        for step in self.steps:
            if isinstance(step, Rows):
                batch = batch.take(step.orders)
            elif isinstance(step, Reversal):
                batch = batch.with_edges(step.edges, batch.edges[step.edges].flip(0))
            elif isinstance(step, Redescription):
                batch = step.on_batch(batch)
            else:
                inputs, domains = batch.blueprint.inputs, batch.blueprint.lookup
                fields = {
                    f.name: move_field(domains, step, f, batch.fields[f.name]) for f in inputs
                }
                batch = replace(batch, blueprint=reshaped(batch.blueprint, step), fields=fields)
        return batch

    def on_field(self, blueprint: Blueprint, field: Input | Output, values: Tensor) -> Tensor:
        """An input category holds positions, an output category logits."""
        for step in self.steps:
            values = move_field(blueprint.lookup, step, field, values)
            blueprint = reshaped(blueprint, step)
        return values

    def on_cells(
        self, grid: str, values: Tensor, first: int, strides: tuple[int, ...] = ()
    ) -> Tensor:
        for step in self.cell_motions(grid):
            values = step.on_cells(values, first, strides)
        return values

    def cell_motions(self, grid: str) -> list[CellMotion]:
        return [s for s in self.steps if isinstance(s, CellMotion) and s.domain == grid]

    def travel(self, blueprint: Blueprint, grid: str) -> int:
        """How many cells it shifts `grid` by in all, along the axes that do not wrap."""
        wraps = blueprint.lookup.grid(grid).wraps
        steps = self.cell_motions(grid)
        return sum(abs(by) for step in steps for axis, by in enumerate(step.by) if not wraps[axis])

    def slides(self, blueprint: Blueprint) -> bool:
        """Whether it shifts any grid along an axis that does not wrap."""
        grids = {step.domain for step in self.steps if isinstance(step, CellMotion)}
        return any(self.travel(blueprint, grid) for grid in grids)


def reshaped(blueprint: Blueprint, step: Step) -> Blueprint:
    """The sizes after `step`: a quarter turn of 8 x 9 gives 9 x 8."""
    if not isinstance(step, CellMotion) or blueprint.lookup.is_any_size(step.domain):
        return blueprint
    before = blueprint.lookup.grid(step.domain).shape
    after = tuple(before[axis] for axis in step.order)
    return blueprint if after == before else blueprint.sized({step.domain: after})


def move_field(domains: Domains, step: Step, field: Input | Output, values: Tensor) -> Tensor:
    if isinstance(step, Rows):
        return values[step.orders[field.site.rows]] if field.site.rows in step.orders else values
    if isinstance(step, Reversal | Redescription):
        return values

    axes = list(enumerate(label_axes(domains, field), start=1))
    if isinstance(step, Negate):
        if field.name not in step.fields:
            return values
        shape = values.shape
        if grid := domains.grid_of(field.site):
            values = values.flatten(-domains.dimensions(grid))
            axes.append((values.ndim - 1, grid))
        return _negated(domains, step, axes, values).reshape(shape)

    if isinstance(step, CellMotion):
        if step.domain in field.site.axes:
            values = step.on_cells(values, values.ndim - len(step.order))
        source, kind = None, field.typed.type
        if isinstance(kind, Category) and kind.domain == step.domain:
            cells = domains.grid(step.domain)
            source = step.on_cells(torch.arange(cells.size).reshape(cells.shape), 0).flatten()
        step = Motion(step.domain, source, step.matrix)
    for dim, name in axes:
        if name == step.domain and step.source is not None:
            values = values.index_select(dim, step.source)
    return _moved_values(step, field, first_component(domains, field), values)


def _negated(domains: Domains, move: Negate, axes: list[tuple[int, str]], values: Tensor) -> Tensor:
    if move.at is None:
        return -values
    dim, name = next(a for a in axes if set(move.at) <= set(domains.axis(a[1]).labels))
    signs = [-1.0 if label in move.at else 1.0 for label in domains.axis(name).labels]
    return (values.movedim(dim, -1) * values.new_tensor(signs)).movedim(-1, dim)


def _multiplied(matrix: Tensor, vectors: Tensor) -> Tensor:
    """Equal vectors stay equal to the last bit, which a matrix product does not promise."""
    terms = (vectors[..., axis, None] * column for axis, column in enumerate(matrix.T))
    return functools.reduce(torch.add, terms)


def _moved_values(step: Motion, field: Input | Output, first: int, values: Tensor) -> Tensor:
    """Acts on each value, whose components or classes start at axis `first`."""
    kind = field.typed.type
    if isinstance(kind, Category):
        if kind.domain != step.domain or step.source is None:
            return values
        extra = len(step.source) + torch.arange(len(kind.extra))
        source = torch.cat([step.source, extra])
        if isinstance(field, Input):
            moved = source.argsort()[values]
            return moved.where(values >= 0, values) if kind.missing else moved
        return values.index_select(first, source)
    if isinstance(kind, Scalar) or kind.space != step.domain:
        return values

    if step.matrix is not None:
        rank = kind.rank if isinstance(kind, field_types.Tensor) else 1
        for dim in range(first, first + (0 if isinstance(kind, Pseudoscalar) else rank)):
            values = _multiplied(step.matrix, values.movedim(dim, -1)).movedim(-1, dim)
        if isinstance(kind, Pseudovector | Pseudoscalar):
            values = values * torch.linalg.det(step.matrix).sign()
    if step.offset is not None and isinstance(kind, Point):
        values = (values.movedim(first, -1) + step.offset).movedim(-1, first)
    return values

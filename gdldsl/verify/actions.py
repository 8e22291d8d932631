"""How a group element acts on fields, in the layout that the language documents.

A field is `[rows, label axes..., channels, components..., grid axes...]`. An element is a word of
steps that are applied one after the other, so nothing here composes or represents a group.
"""

import itertools
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gdldsl.blueprint import field_types
from gdldsl.blueprint.domains import Grid, Labels
from gdldsl.blueprint.field_types import Category, Point, Pseudoscalar, Pseudovector, Scalar
from gdldsl.blueprint.model import Input, Output
from gdldsl.blueprint.moves import Negate
from gdldsl.blueprint.parts import Domains
from gdldsl.verify.batches import Batch, Orders


@dataclass(frozen=True)
class Rows:
    """Reorders, or selects from, the rows of sets, edges and samples."""

    orders: Orders


@dataclass(frozen=True)
class Motion:
    """A move of labels, a grid or a space.

    Element `i` (row-major on a grid) receives what was at `source[i]`. Vectors of the domain are
    multiplied by `matrix`, and its points are then moved by `offset`.
    """

    domain: str
    source: Tensor | None = None
    matrix: Tensor | None = None
    offset: Tensor | None = None


Step = Rows | Motion | Negate


@dataclass(frozen=True)
class Action:
    name: str
    steps: tuple[Step, ...]

    def on_batch(self, batch: Batch) -> Batch:
        inputs, domains = batch.blueprint.inputs, batch.blueprint.lookup
        for step in self.steps:
            if isinstance(step, Rows):
                batch = batch.take(step.orders)
            else:
                fields = {
                    f.name: move_field(domains, step, f, batch.fields[f.name]) for f in inputs
                }
                batch = replace(batch, fields=fields)
        return batch

    def on_output(self, domains: Domains, output: Output, values: Tensor) -> Tensor:
        for step in self.steps:
            values = move_field(domains, step, output, values)
        return values


def move_field(domains: Domains, step: Step, field: Input | Output, values: Tensor) -> Tensor:
    """`values` after one step. An input category holds positions, an output category logits."""
    if isinstance(step, Rows):
        return values[step.orders[field.site.rows]] if field.site.rows in step.orders else values

    labels = [name for name in field.site.axes if isinstance(domains.axis(name), Labels)]
    axes = list(enumerate(labels, start=1))
    shape = values.shape
    for name in field.site.axes:
        if isinstance(grid := domains.axis(name), Grid):
            values = values.flatten(-grid.dimensions)
            axes.append((values.ndim - 1, name))

    if isinstance(step, Negate):
        if field.name in step.fields:
            values = _negated(domains, step, axes, values)
    else:
        for dim, name in axes:
            if name == step.domain and step.source is not None:
                values = values.index_select(dim, step.source)
        values = _moved_values(step, field, _first_component(domains, field), values)
    return values.reshape(shape)


def symmetrized(domains: Domains, field: Input | Output, values: Tensor) -> Tensor | None:
    """The mean over all orders of its indices, if `field` is declared a symmetric tensor."""
    kind = field.typed.type
    if not (isinstance(kind, field_types.Tensor) and kind.symmetric):
        return None
    first = _first_component(domains, field)
    indices = tuple(range(first, first + kind.rank))
    orders = itertools.permutations(indices)
    return torch.stack([values.movedim(indices, order) for order in orders]).mean(0)


def _first_component(domains: Domains, field: Input | Output) -> int:
    labels = sum(isinstance(domains.axis(name), Labels) for name in field.site.axes)
    return 1 + labels + bool(field.typed.channels)


def _negated(domains: Domains, move: Negate, axes: list[tuple[int, str]], values: Tensor) -> Tensor:
    if move.at is None:
        return -values
    dim, name = next(a for a in axes if set(move.at) <= set(domains.axis(a[1]).labels))
    signs = [-1.0 if label in move.at else 1.0 for label in domains.axis(name).labels]
    return (values.movedim(dim, -1) * values.new_tensor(signs)).movedim(-1, dim)


def _moved_values(step: Motion, field: Input | Output, first: int, values: Tensor) -> Tensor:
    """Acts on each value, whose components or classes start at axis `first`."""
    kind = field.typed.type
    if isinstance(kind, Category):
        if kind.domain != step.domain or step.source is None:
            return values
        extra = len(step.source) + torch.arange(len(kind.extra))
        source = torch.cat([step.source, extra])
        if isinstance(field, Input):
            return source.argsort()[values]
        return values.index_select(first, source)
    if isinstance(kind, Scalar) or kind.space != step.domain:
        return values

    if step.matrix is not None:
        rank = kind.rank if isinstance(kind, field_types.Tensor) else 1
        for dim in range(first, first + (0 if isinstance(kind, Pseudoscalar) else rank)):
            values = (values.movedim(dim, -1) @ step.matrix.T).movedim(-1, dim)
        if isinstance(kind, Pseudovector | Pseudoscalar):
            values = values * torch.linalg.det(step.matrix).sign()
    if step.offset is not None and isinstance(kind, Point):
        values = (values.movedim(first, -1) + step.offset).movedim(-1, first)
    return values

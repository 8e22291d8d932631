"""Between the layout that users see and that of the stages.

Users: [rows, labels as declared, channels, components, grid axes].
Stages: [rows, labels and grid sorted by name, features].
"""

import math
from typing import Generic, NamedTuple, TypeVar, cast

from gdldsl import ir
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.parts import Domains, Site, Typed

S = TypeVar("S", bound=ir.Size)


class Rearrangement(NamedTuple, Generic[S]):
    """Rows of the shape `start` are reshaped to `before`, permuted, and reshaped to `end`."""

    start: tuple[S, ...]
    before: tuple[S, ...]
    order: tuple[int, ...]
    end: tuple[S, ...]

    def inverse(self) -> "Rearrangement[S]":
        after = tuple(self.before[i] for i in self.order)
        order = tuple(map(self.order.index, range(len(self.order))))
        return Rearrangement(self.end, after, order, self.start)


def sides_of(domains: Domains, grid: str, strides: tuple[int, ...] = ()) -> tuple[ir.Size, ...]:
    """Those of a grid of any size."""
    axes = enumerate(strides or (1,) * domains.dimensions(grid))
    return tuple(ir.unknown(ir.Symbol("side", grid, axis, stride)) for axis, stride in axes)


def classes_of(domains: Domains, typed: Typed) -> ir.Size:
    kind = typed.type
    assert isinstance(kind, Category)
    if kind.domain and domains.is_any_size(kind.domain):
        return ir.product(sides_of(domains, kind.domain)) + len(kind.extra)
    return domains.components(kind)[0]


def inwards(domains: Domains, site: Site, typed: Typed, logits: bool) -> Rearrangement[int]:
    """`at_any_size`, where a grid of any size counts as one cell."""
    return cast(Rearrangement[int], _rearrangement(domains, site, typed, logits, False))


def at_any_size(domains: Domains, site: Site, typed: Typed, logits: bool) -> Rearrangement[ir.Size]:
    """A category comes as `logits`, or else as positions, which have an axis only for channels."""
    return _rearrangement(domains, site, typed, logits, True)


def _rearrangement(
    domains: Domains, site: Site, typed: Typed, logits: bool, is_open: bool
) -> Rearrangement[ir.Size]:
    kind, grid = typed.type, domains.grid_of(site)
    fixed = domains.shape(site, typed, logits)
    shape = list[ir.Size](fixed)
    sizes: dict[str | None, ir.Size] = {name: domains.axis(name).size for name in site.axes}
    if logits or typed.channels or not isinstance(kind, Category):
        sizes[None] = math.prod(fixed) // domains.elements(site)
    if is_open and grid and domains.is_any_size(grid):
        shape[-domains.dimensions(grid) :] = sides_of(domains, grid)
        sizes[grid] = ir.product(sides_of(domains, grid))
    if is_open and logits and isinstance(kind, Category) and domains.is_any_size(kind.domain):
        shape[-1] = classes_of(domains, typed)
        sizes[None] = (typed.channels or 1) * shape[-1]
    names: list[str | None] = [name for name in site.axes if name != grid]
    names += [name for name in dict.fromkeys([None, grid]) if name in sizes]
    before = tuple(sizes[name] for name in names)
    order = tuple(sorted(range(len(names)), key=lambda i: (names[i] is None, names[i] or "")))
    return Rearrangement(tuple(shape), before, order, tuple(before[i] for i in order))

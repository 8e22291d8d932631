"""Between the layout that users see and that of the stages.

Users: [rows, labels as declared, channels, components, grid axes].
Stages: [rows, labels and grid sorted by name, features].
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.parts import Domains, Site, Typed
from gdldsl.lowering.plan import call

Size = int | str
"""A number, or the code for those that come with the data."""
Spelling = Callable[[str], tuple[str, str]]
"""For a grid of any size, the code for its sizes and for its number of cells."""


class Rearrangement(NamedTuple):
    """Rows of the shape `start` are reshaped to `before`, permuted, and reshaped to `end`."""

    start: tuple[Size, ...]
    before: tuple[Size, ...]
    order: tuple[int, ...]
    end: tuple[Size, ...]

    def inverse(self) -> "Rearrangement":
        after = tuple(self.before[i] for i in self.order)
        order = tuple(map(self.order.index, range(len(self.order))))
        return Rearrangement(self.end, after, order, self.start)

    def code(self, code: str) -> str:
        shape = self.start
        moving = [i for i in self.order if self.before[i] != 1]
        if moving != sorted(moving):
            code = _reshaped(code, shape, self.before)
            code = call(f"{code}.permute", 0, *(1 + i for i in self.order))
            shape = tuple(self.before[i] for i in self.order)
        return _reshaped(code, shape, self.end)


def _reshaped(code: str, shape: Sequence[Size], wanted: Sequence[Size]) -> str:
    return code if shape == wanted else call(f"{code}.reshape", -1, *wanted)


def inwards(
    domains: Domains, site: Site, typed: Typed, logits: bool, spelling: Spelling | None = None
) -> Rearrangement:
    """A category comes as `logits`, or else as positions, which have an axis only for channels."""
    kind, grid = typed.type, domains.grid_of(site)
    fixed = domains.shape(site, typed, logits)
    shape: list[Size] = list(fixed)
    sizes: dict[str | None, Size] = {name: domains.axis(name).size for name in site.axes}
    if logits or typed.channels or not isinstance(kind, Category):
        sizes[None] = math.prod(fixed) // domains.elements(site)
    if spelling and grid and domains.is_any_size(grid):
        sides, sizes[grid] = spelling(grid)
        shape[-domains.dimensions(grid) :] = [sides]
    if spelling and logits and isinstance(kind, Category) and domains.is_any_size(kind.domain):
        shape[-1] = spelling(kind.domain or "")[1] + f" + {len(kind.extra)}" * bool(kind.extra)
        sizes[None] = f"{typed.channels} * ({shape[-1]})" if typed.channels else shape[-1]
    labels = [name for name in site.axes if name != grid]
    names = [*labels, *[None] * (None in sizes), *[grid] * (grid is not None)]
    before = tuple(sizes[name] for name in names)
    order = tuple(sorted(range(len(names)), key=lambda i: (names[i] is None, names[i] or "")))
    return Rearrangement(tuple(shape), before, order, tuple(before[i] for i in order))

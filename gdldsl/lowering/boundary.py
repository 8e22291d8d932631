"""Between the layout that users see and that of the stages.

Users: [rows, labels as declared, channels, components, grid axes].
Stages: [rows, labels and grid sorted by name, features].
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.parts import Domains, Site, Typed
from gdldsl.lowering.plan import call


class Rearrangement(NamedTuple):
    """Rows of the shape `start` are reshaped to `before`, permuted, and reshaped to `end`."""

    start: tuple[int, ...]
    before: tuple[int, ...]
    order: tuple[int, ...]
    end: tuple[int, ...]

    def inverse(self) -> "Rearrangement":
        after = tuple(self.before[i] for i in self.order)
        order = tuple(map(self.order.index, range(len(self.order))))
        return Rearrangement(self.end, after, order, self.start)

    def code(self, code: str) -> str:
        shape = self.start
        moving = [i for i in self.order if self.before[i] > 1]
        if moving != sorted(moving):
            code = _reshaped(code, shape, self.before)
            code = call(f"{code}.permute", 0, *(1 + i for i in self.order))
            shape = tuple(self.before[i] for i in self.order)
        return _reshaped(code, shape, self.end)


def _reshaped(code: str, shape: Sequence[int], wanted: Sequence[int]) -> str:
    return code if shape == wanted else call(f"{code}.reshape", -1, *wanted)


def inwards(domains: Domains, site: Site, typed: Typed, logits: bool) -> Rearrangement:
    """A category comes as `logits`, or else as positions, which have an axis only for channels."""
    shape = domains.shape(site, typed, logits)
    positions = isinstance(typed.type, Category) and not logits
    features = (
        [] if positions and not typed.channels else [math.prod(shape) // domains.elements(site)]
    )
    labels = [name for name in site.axes if not isinstance(domains.axis(name), Grid)]
    names = [*labels, *(None for _ in features), *site.axes[len(labels) :]]
    before = tuple(features[0] if name is None else domains.axis(name).size for name in names)
    order = tuple(sorted(range(len(names)), key=lambda i: (names[i] is None, names[i] or "")))
    return Rearrangement(shape, before, order, tuple(before[i] for i in order))

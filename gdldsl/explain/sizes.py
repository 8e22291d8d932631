"""The size of the sample at which figures are stated."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gdldsl import ir, limits
from gdldsl.algebra.grids import ConvolvedGrid, block
from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.localities import AllPairs, Nearest
from gdldsl.blueprint.model import Blueprint
from gdldsl.diagnostics import Code, Span, error, suggest
from gdldsl.explain.words import box

NEIGHBOURS = "_neighbours"  # the pairs that a search finds; no spec has such a name
ELEMENTS, WITHIN, DEGREE, NEAR = 100, 10, 4, 20
SIDES = {1: 1024, 2: 64, 3: 32}


@dataclass(frozen=True)
class Sizes:
    """The `rows` of each set and edges and of `NEIGHBOURS`, and the sides of each grid."""

    rows: Mapping[str, int]
    grids: Mapping[str, tuple[int, ...]]
    samples: int = 1

    def of(self, name: str | None) -> int:
        if name is None:
            return self.samples
        return math.prod(self.grids[name]) if name in self.grids else self.rows[name]

    def held(self, grid: ConvolvedGrid, scale: Scale) -> tuple[int, ...]:
        """The sides of the cells that the model holds at a scale."""
        return grid.shape(scale, self.grids[grid.name])

    def value(self, symbol: ir.Symbol) -> int:
        """All samples are alike in size. A solver's steps count as one."""
        if symbol.kind == "side":
            return -(-self.grids[symbol.name][symbol.axis] // symbol.stride)
        if symbol.kind == "steps":
            return 1
        each = ((self.rows[name] // self.samples) ** n for name, n in powers_of(symbol).items())
        return self.samples * math.prod(each)

    def __str__(self) -> str:
        rows = [f"{count:,} {unit(name)}" for name, count in self.rows.items()]
        return ", ".join([*rows, *(f"{box(s)} `{name}`" for name, s in self.grids.items())])


def powers_of(symbol: ir.Symbol) -> dict[str, int]:
    """The stated sizes that it is the product of. A grid's first side stands for all its cells."""
    if symbol.kind == "neighbours":
        return {NEIGHBOURS: 1}
    if not symbol.name or symbol.axis:
        return {}
    return {symbol.name: {"pairs": 2, "triples": 3}.get(symbol.kind, 1)}


def unit(name: str) -> str:
    return "neighbour pairs" if name == NEIGHBOURS else f"`{name}`"


def sides(blueprint: Blueprint, least: Mapping[int, int]) -> dict[str, tuple[int, ...]]:
    """Each grid's shape: its own, or whole blocks with at `least` so many cells, by dimensions."""
    grids = {n: grid for n, grid in blueprint.domains.items() if isinstance(grid, Grid)}
    found = {}
    for name, grid in grids.items():
        step = math.lcm(*block(blueprint, name))
        side = max(-(-least[grid.dimensions] // step), 2) * step
        found[name] = grid.shape or (side,) * grid.dimensions
    return found


def stated_sizes(blueprint: Blueprint, given: Iterable[str] = ()) -> Sizes:
    """An ordinary sample, but for the `given` `atoms=500`, `neighbours=9000` or `pixels=8x9`."""
    named = dict(_parsed(blueprint, text) for text in given)
    rows: dict[str, int] = {}

    def add(name: str, default: int) -> None:
        (rows[name],) = named.pop(name, (default,))

    for name, each in blueprint.sets.items():
        add(name, WITHIN * rows[each.within] if each.within else ELEMENTS)
    for name, edges in blueprint.edges.items():
        add(name, DEGREE * rows[edges.source])
    for search in blueprint.searches[:1]:
        (points,) = (field for field in blueprint.inputs if field.name == search.points)
        assert points.site.rows
        count, near = rows[points.site.rows], search.k if isinstance(search, Nearest) else NEAR
        add(NEIGHBOURS, count * (count - 1 if isinstance(search, AllPairs) else near))
    return Sizes(rows, sides(blueprint, SIDES) | named)


def _parsed(blueprint: Blueprint, text: str) -> tuple[str, tuple[int, ...]]:
    name, _, size = (word.strip() for word in text.rpartition("="))
    grids, where = blueprint.any_size_grids, Span(f"--size {text}")
    own = [*blueprint.sets, *blueprint.edges, *grids]
    names = {"neighbours": NEIGHBOURS} if blueprint.searches else {}
    names |= {each: each for each in own}
    if not name and len(grids or own) == 1:
        (name,) = grids or own
    if name not in names:
        remedy = suggest(name, names) or "remove `--size`: every domain has a fixed size"
        raise error(Code.ARGUMENT, "this names no set, edges or grid of any size", where, remedy)
    axes = grids[name].dimensions if name in grids else 1
    numbers = re.split(r"\s*[xX]\s*", size)
    most = limits.CHANNELS if name in grids else limits.NUMBER
    is_valid = (re.fullmatch("[0-9]{1,16}", n) and 1 <= int(n) <= most for n in numbers)
    if len(numbers) != axes or not all(is_valid):
        remedy = f"write `{name}={'x'.join(['64'] * axes)}`, with numbers from 1 to {most:,.0f}"
        raise error(Code.ARGUMENT, f"this is not a size of `{name}`", where, remedy)
    return names[name], tuple(map(int, numbers))

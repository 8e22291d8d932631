"""The arguments of an exported model: those of `forward`, and lists in place of the searches."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from gdldsl.algebra.grids import convolved_grids, side_multiples
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Radius, Search
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.names import batch_argument

SAMPLES = "num_samples"

Arguments = Mapping[str, Any]


class Size(NamedTuple):
    """A size that is left open. It is a multiple of `unit`, and at least `least` times that."""

    name: str
    least: int = 0
    unit: int = 1


Shape = tuple[int | Size, ...]


class Argument(NamedTuple):
    """A tensor of `shape`, or else one number that is that `Size`."""

    shape: Shape | Size
    dtype: str


class NeighbourList(NamedTuple):
    """The arguments that serve all `searches` among the same points, in the same cell."""

    points: Input
    cell: str | None
    searches: tuple[Search, ...]
    pairs: str
    shifts: str | None

    @property
    def rows(self) -> str:
        assert self.points.site.rows
        return self.points.site.rows


def cell_of(search: Search) -> str | None:
    return search.cell if isinstance(search, Radius) else None


def neighbour_lists(blueprint: Blueprint) -> list[NeighbourList]:
    groups: dict[tuple[str, str | None], list[Search]] = {}
    for search in blueprint.searches:
        groups.setdefault((search.points, cell_of(search)), []).append(search)
    inputs = {field.name: field for field in blueprint.inputs}
    taken = {*inputs, *blueprint.domains, *(output.name for output in blueprint.outputs)}

    def fresh(name: str) -> str:
        return fresh(f"{name}_") if name in taken else name

    lists = []
    for (points, cell), searches in groups.items():
        stem = "" if len(groups) == 1 else f"{points}_{cell}_" if cell else f"{points}_"
        names = fresh(f"{stem}neighbours"), cell and fresh(f"{stem}shifts")
        lists.append(NeighbourList(inputs[points], cell, tuple(searches), *names))
    return lists


def grid_sides(blueprint: Blueprint, name: str) -> tuple[Size, ...]:
    grid = convolved_grids(blueprint)[name]
    units = enumerate(side_multiples(blueprint, grid))
    return tuple(Size(f"{name}_{axis}", 1, unit) for axis, unit in units)


def _rows(name: str | None) -> Size:
    return Size(name or SAMPLES)


def field_shape(blueprint: Blueprint, field: Input | Output) -> Shape:
    """Classes that are the cells of a grid of any size count as one size of their own."""
    domains, kind = blueprint.lookup, field.typed.type
    logits = isinstance(field, Output)
    shape: list[int | Size] = [*domains.shape(field.site, field.typed, logits)]
    grid = domains.grid_of(field.site)
    sides = domains.dimensions(grid) if grid else 0
    if grid and domains.is_any_size(grid):
        shape[-sides:] = grid_sides(blueprint, grid)
    if logits and isinstance(kind, Category) and domains.is_any_size(kind.domain):
        shape[-1 - sides] = Size(f"{field.name}_classes", 1)
    return (_rows(field.site.rows), *shape)


def arguments(blueprint: Blueprint, wide: Collection[str] = ()) -> dict[str, Argument]:
    """In the order of `forward`, with the lists last. The inputs that are `wide` are float64."""

    def dtype(field: Input) -> str:
        if isinstance(field.typed.type, Category):
            return "int64"
        return "float64" if field.name in wide else "float32"

    found = {f.name: Argument(field_shape(blueprint, f), dtype(f)) for f in blueprint.inputs}
    found |= {name: Argument((2, _rows(name)), "int64") for name in blueprint.edges}
    found |= {batch_argument(name): Argument((_rows(name),), "int64") for name in blueprint.sets}
    if all(field.site.rows for field in blueprint.inputs):
        found[SAMPLES] = Argument(_rows(None), "int64")
    for listed in neighbour_lists(blueprint):
        found[listed.pairs] = Argument((2, _rows(listed.pairs)), "int64")
        if listed.shifts:
            dimensions = found[listed.points.name].shape[-1]
            found[listed.shifts] = Argument((_rows(listed.pairs), dimensions), "int64")
    return found


def describe(blueprint: Blueprint, wide: Collection[str] = ()) -> list[str]:
    """A line for each input and output."""

    def sizes(shape: Shape) -> str:
        return f"[{', '.join(s.name if isinstance(s, Size) else str(s) for s in shape)}]"

    lines = []
    for name, (shape, kind) in arguments(blueprint, wide).items():
        lines.append(f"input  {name}: {'int' if isinstance(shape, Size) else kind + sizes(shape)}")
    return lines + [
        f"output {o.name}: {sizes(field_shape(blueprint, o))}" for o in blueprint.outputs
    ]

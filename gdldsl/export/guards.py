"""Finds the values that the eager model refuses. A graph cannot raise, so it gives NaN for them."""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.wiring import Filter
from gdldsl.export.signature import Arguments, grid_sides, neighbour_lists
from gdldsl.runtime.segments import Segments, segment_sum
from gdldsl.runtime.spectral.laplacian import parent_mass


def guarded(
    blueprint: Blueprint, given: Arguments, results: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """`results`, or NaN throughout if a value of `given` is at fault."""
    counts = [marks.long().sum() for marks in _faults(blueprint, given)]
    if not counts:
        return dict(results)
    is_refused = torch.stack(counts).sum() > 0
    return {name: values.masked_fill(is_refused, torch.nan) for name, values in results.items()}


def owners(blueprint: Blueprint, given: Arguments, rows: str, owner: str | None = None) -> Tensor:
    """For each element of the set `rows`, the element of `owner` that holds it, or its sample."""
    lineage = blueprint.lookup.lineage(rows)
    index = torch.arange(given[batch_argument(rows)].shape[0])
    for name in filter(None, lineage[: lineage.index(owner)]):
        index = given[batch_argument(name)].index_select(0, index)
    return index


def _faults(blueprint: Blueprint, given: Arguments) -> Iterator[Tensor]:
    """A negative index would count from the end in ONNX. A row that does not exist is an error."""
    domains = blueprint.lookup
    sides = {}
    for field in blueprint.inputs:
        x, grid = given[field.name], domains.grid_of(field.site)
        if grid and domains.is_any_size(grid):
            sides[grid] = x.shape[-domains.dimensions(grid) :]
            for axis, size in enumerate(grid_sides(blueprint, grid), x.dim() - len(sides[grid])):
                if size.unit > 1:  # counted, since a trace takes the side for a multiple
                    yield torch.ones_like(x, dtype=torch.int64).sum(axis) % size.unit != 0
    for field in blueprint.inputs:
        if isinstance(kind := field.typed.type, Category):
            cells = sides.get(kind.domain or "")
            count = math.prod(cells) + len(kind.extra) if cells else domains.components(kind)[0]
            yield (given[field.name] < (-1 if kind.missing else 0)) | (given[field.name] >= count)
    yield from (given[batch_argument(name)] < 0 for name in blueprint.sets)
    links = {name: edges.ends for name, edges in blueprint.edges.items()}
    for listed in neighbour_lists(blueprint):
        links[listed.pairs] = listed.rows, listed.rows
        yield ~given[listed.points.name].isfinite()
    for name, ends in links.items():
        source, target = _ends_within(blueprint, given, name, ends, None)
        yield from (given[name] < 0, source != target)
    undirected = [name for name, edges in blueprint.edges.items() if edges.undirected]
    for name in (name for name in undirected if name not in blueprint.queries):
        nodes = given[batch_argument(blueprint.edges[name].source)].shape[0]
        into, out = _both_ways(given[name].unbind(), nodes)
        yield into != out
    wired = (each for each in blueprint.built_operations if isinstance(each, Wired))
    context = blueprint.context()
    for where in dict.fromkeys(f for each in wired for f in each.wiring(context).filters):
        yield from _laplacian_faults(blueprint, given, where)


def _both_ways(ends: Sequence[Tensor], nodes: int, weights: Tensor | int = 1) -> Iterator[Tensor]:
    """W v and W^T v for one irregular v > 0, which tests whether the adjacency W is symmetric."""
    for far, near in (ends, ends[::-1]):
        yield segment_sum((1 + far.square() % 1009).double() * weights, Segments(near, nodes))


def _ends_within(
    blueprint: Blueprint, given: Arguments, name: str, ends: tuple[str, str], owner: str | None
) -> Iterator[Tensor]:
    for rows, index in zip(ends, given[name].unbind(), strict=True):
        yield owners(blueprint, given, rows, owner).index_select(0, index)


def _laplacian_faults(blueprint: Blueprint, given: Arguments, where: Filter) -> Iterator[Tensor]:
    name, weighted, mass = where.spectrum.edges, where.spectrum.weights, where.spectrum.mass
    ends = list(_ends_within(blueprint, given, name, blueprint.edges[name].ends, where.rows))
    weights = (given[weighted].flatten() if weighted else torch.ones_like(ends[0])).double()
    nodes = given[batch_argument(where.rows)].shape[0]
    into, out = _both_ways(ends, nodes, weights)
    yield from (~(weights >= 0), ~((into - out).abs() <= 1e-5 * (into + out)))
    if mass:
        fine = blueprint.input(mass).site.rows or ""
        parents = Segments(owners(blueprint, given, fine, where.rows), nodes)
        total = parent_mass(given[mass].flatten(), parents)
        yield ~((total > 0) & total.isfinite())

"""Neighbourhoods from a list that the caller supplies, in operations that both formats hold.

A list may come in any order and hold more pairs than a search would find: those fade to 0.
"""

import torch
from torch import Tensor

from gdldsl.runtime.graph import Graph
from gdldsl.runtime.neighbourhood import Neighbourhood
from gdldsl.runtime.search import _nearest_fade, _pair_differences, _radius_fade
from gdldsl.runtime.segments import Segments, _segment_sizes, segment_sum, spread

# The edges in one run. Each point costs up to so many edges of padding.
BLOCK = 8


def _starts(counts: Tensor) -> Tensor:
    return counts.cumsum(0) - counts


def _ranks(keys: Tensor) -> Tensor:
    """The place of each of `keys` [E] in their sorted order."""
    return torch.zeros_like(keys, dtype=torch.int64).scatter(
        0, keys.argsort(), torch.arange(keys.shape[0])
    )


def _in_runs(pairs: Tensor, count: int, *fields: Tensor) -> tuple[Tensor, ...]:
    """Lays out `pairs` [2, E], and `fields` [E, ...] with them, as a `Neighbourhood` has them.

    E / BLOCK + count runs always suffice, so no size depends on the values. Padding leads from a
    point to itself, with fields of 0; so do the runs that are left over, at the first point.
    """
    source, target = pairs.unbind()
    centres = Segments(target, count)
    degrees = _segment_sizes(centres)
    runs = (degrees + (BLOCK - 1)) // BLOCK
    places = _ranks(target) + spread(_starts(runs) * BLOCK - _starts(degrees), centres)
    total = pairs.shape[1] // BLOCK + count
    slots = Segments(places, total * BLOCK)
    owners = target.new_zeros(total).scatter(0, places // BLOCK, target)
    owners = owners[:, None].expand(-1, BLOCK).flatten()
    ends = owners.scatter(0, places, source), owners
    return *ends, *(segment_sum(field, slots) for field in fields)


def listed_radius(
    pairs: Tensor,
    shifts: Tensor | None,
    points: Tensor,
    owners: Segments,
    r: float,
    cell: Tensor | None,
) -> Neighbourhood:
    """As `within_radius`. A source's image lies `shifts` [E, d] lattice vectors from it."""
    count, dims = points.shape
    if cell is None or shifts is None:
        source, target = _in_runs(pairs, count)
        steps, real = _pair_differences(points, source, target), source != target
    else:
        source, target, shifts = _in_runs(pairs, count, shifts)
        vectors = cell.double().index_select(0, owners.index.index_select(0, target))
        # Both terms are long for a point far outside its cell, so they are added in float64.
        offsets = (shifts.double()[:, :, None] * vectors.unflatten(1, (dims, dims))).sum(1)
        steps = (_pair_differences(points.double(), source, target) + offsets).to(points.dtype)
        real = (source != target) | (offsets.detach().abs().sum(1) > 0)
    fade = _radius_fade(steps, r) * real[:, None]
    return Neighbourhood(Graph(torch.stack([source, target]), count, count), steps, fade, BLOCK)


def listed_nearest(pairs: Tensor, points: Tensor, k: int) -> Neighbourhood:
    """As `nearest_points`, which ranks the pairs in float64."""
    count = points.shape[0]
    source, target = _in_runs(pairs, count)
    centres, real = Segments(target, count), source != target
    squares = _pair_differences(points.double(), source, target).square().sum(1)
    # By target, then padding last, then by length.
    keys = (2 * target + (source == target)) * target.shape[0] + _ranks(squares.detach())
    ranks = _ranks(keys) - spread(_starts(_segment_sizes(centres)), centres)
    last = segment_sum(real.long(), centres).clamp(max=k) - 1
    limits = spread(segment_sum(squares * (ranks == spread(last, centres)), centres), centres)
    beyond = squares > limits
    # Where D is 0, all that lies beyond it gets a ratio of 2.
    ratios = torch.where(limits > 0, squares / torch.where(limits > 0, limits, 1), 2)
    fade = torch.where(beyond, _nearest_fade(ratios), 1).to(points.dtype) * real
    graph = Graph(torch.stack([source, target]), count, count)
    return Neighbourhood(graph, _pair_differences(points, source, target), fade[:, None], BLOCK)

"""Neighbourhoods from a list that the caller supplies, as an exported model takes them.

A list may come in any order and hold more pairs than a search would find: those fade to 0.
"""

import math

import torch
from torch import Tensor

from gdldsl.runtime.geometry.lattice import _image_places
from gdldsl.runtime.geometry.neighbourhood import (
    _BLOCK,
    Neighbourhood,
    _faded_steps,
    _nearest_neighbourhood,
    _pair_differences,
    _radius_neighbourhood,
)
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments, _segment_sizes, gather, segment_sum


def _starts(counts: Tensor) -> Tensor:
    return counts.cumsum(0) - counts


def _ranks(keys: Tensor) -> Tensor:
    """The place of each of `keys` [E] in their sorted order."""
    return torch.zeros_like(keys, dtype=torch.int64).scatter(
        0, keys.argsort(), torch.arange(keys.shape[0])
    )


def _in_runs(pairs: Tensor, count: int, *fields: Tensor) -> tuple[Tensor, ...]:
    """Lays out `pairs` [2, E], and `fields` [E, ...] with them, as a search pads them.

    E / block + count runs always suffice, so no size depends on the values. Padding leads from a
    point to itself, with fields of 0; so do the runs that are left over, at the first point.
    """
    (source, target), block = pairs.unbind(), _BLOCK
    centres = Segments(target, count)
    degrees = _segment_sizes(centres)
    runs = (degrees + (block - 1)) // block
    places = _ranks(target) + gather(_starts(runs) * block - _starts(degrees), centres)
    total = pairs.shape[1] // block + count
    slots = Segments(places, total * block)
    owners = target.new_zeros(total).scatter(0, places // block, target)
    owners = owners[:, None].expand(-1, block).flatten()
    ends = owners.scatter(0, places, source), owners
    return *ends, *(segment_sum(field, slots) for field in fields)


def _as_ends(source: Tensor, target: Tensor) -> Tensor:
    return torch.stack([source, target]).unflatten(1, (-1, _BLOCK))


def listed_radius(pairs: Tensor, points: Tensor, r: float) -> Neighbourhood:
    """As `within_radius`."""
    return _radius_neighbourhood(_as_ends(*_in_runs(pairs, points.shape[0])), points, r)


def listed_all_pairs(pairs: Tensor, points: Tensor) -> Neighbourhood:
    """As `all_pairs`."""
    return listed_radius(pairs, points, math.inf)


def listed_periodic_radius(
    pairs: Tensor, shifts: Tensor, points: Tensor, owners: Segments, r: float, cell: Tensor
) -> Neighbourhood:
    """As `within_periodic_radius`. A source's image is `shifts` [E, d] lattice vectors from it."""
    count = points.shape[0]
    source, target, shifts = _in_runs(pairs, count, shifts)
    # The images are the points themselves, and then one for each edge.
    origins = torch.cat([torch.arange(count), source])
    shifts = torch.cat([shifts.new_zeros(count, shifts.shape[1]), shifts])
    places = _image_places(points, owners, cell, origins, shifts.double())
    moved = (places[count:] - places.index_select(0, target)).detach().abs().sum(1) > 0
    images = torch.where((source != target) | moved, count + torch.arange(source.shape[0]), target)
    steps, fade = _faded_steps(torch.stack([images, target]), places, r, points.dtype)
    return Neighbourhood(Graph(torch.stack([source, target]), count, count), steps, fade, _BLOCK)


def listed_nearest(pairs: Tensor, points: Tensor, k: int) -> Neighbourhood:
    """As `nearest_points`, which ranks the pairs in float64."""
    count = points.shape[0]
    source, target = _in_runs(pairs, count)
    centres = Segments(target, count)
    squares = _pair_differences(points.detach().double(), source, target).square().sum(1)
    # By target, then padding last, then by length.
    keys = (2 * target + (source == target)) * target.shape[0] + _ranks(squares)
    ranks = _ranks(keys) - gather(_starts(_segment_sizes(centres)), centres)
    kth = segment_sum((source != target).long(), centres).clamp(max=k) - 1
    last = segment_sum(source * (ranks == gather(kth, centres)), centres)
    band = torch.arange(source.shape[0])
    return _nearest_neighbourhood(_as_ends(source, target), points, last, band)

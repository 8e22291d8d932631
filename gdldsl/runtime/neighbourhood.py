"""From pairs of points to their steps and fades, which can be differentiated any number of times.

The pairs are `ends`, int64 [2, runs, block]: sources and targets, with one target in each run. A
pair is padding exactly if its ends are equal. No size here depends on values, so a trace holds it
all, whether the pairs come from a search or from a list.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.candidates import _search_budget
from gdldsl.runtime.dispatch import _is_eager_cpu
from gdldsl.runtime.graph import Graph
from gdldsl.runtime.segments import Segments

# `nearest_points` reaches this many times the squared distance of the k-th nearest.
_NEAREST_SLACK = (1 + 1e-4) ** 2

# The edges in one run, where a trace must fix that. Each point costs up to so many of padding.
_TRACED_BLOCK = 8


class Neighbourhood(NamedTuple):
    """Edges from neighbour (source) to centre (target), sorted by target.

    Each run of `block` consecutive edges has one target; a node has as many runs as it needs, and
    none without neighbours. `steps` [E, d] is the source's image minus the target, and `fade`
    [E, 1] the edge's weight. Padding leads from a node to itself, with a step and a fade of 0.
    """

    graph: Graph
    steps: Tensor
    fade: Tensor
    block: int


def _pair_differences(x: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return x.index_select(0, source) - x.index_select(0, target)


def _steps_between(places: Tensor, pairs: Tensor, dtype: torch.dtype) -> Tensor:
    """The steps [E, d] in `dtype` of `pairs` [2, E] among `places` [G, d]."""
    if not _is_eager_cpu(places):
        return _pair_differences(places, *pairs.unbind()).to(dtype)
    # Pieces keep the intermediates in the cache. Each costs O(G) in the backward pass.
    pieces = pairs.split(max(_search_budget(places), places.shape[0]), 1)
    return torch.cat([_pair_differences(places, *piece.unbind()).to(dtype) for piece in pieces])


def _image_places(
    points: Tensor, owners: Segments, cell: Tensor, origins: Tensor, shifts: Tensor
) -> Tensor:
    """The points `origins` [G], moved by `shifts` [G, d] lattice vectors: float64 [G, d]."""
    # Both terms are long for a point far outside its cell, so they are added in float64.
    vectors = cell.double().index_select(0, owners.index.index_select(0, origins))
    offsets = (shifts[:, :, None] * vectors.unflatten(1, (points.shape[1], -1))).sum(1)
    return points.double().index_select(0, origins) + offsets


def _radius_neighbourhood(
    ends: Tensor, points: Tensor, r: float, images: tuple[Tensor, Tensor] | None = None
) -> Neighbourhood:
    """An edge of length s fades by (1 - (s / r)^6)^3, which has a triple zero at `r`.

    `images` has the origins [G] and places [G, d] of periodic images, which `ends` then number.
    """
    pairs, count = ends.flatten(1), points.shape[0]
    steps = _steps_between(points if images is None else images[1], pairs, points.dtype)
    fade = (1 - (steps / r).square().sum(1).pow(3)).clamp(min=0).pow(3) * (pairs[0] != pairs[1])
    if images is not None:
        pairs = images[0].index_select(0, pairs.flatten()).view_as(pairs)
    return Neighbourhood(Graph(pairs, count, count), steps, fade[:, None], ends.shape[2])


def _nearest_neighbourhood(
    ends: Tensor, points: Tensor, last: Tensor, band: Tensor
) -> Neighbourhood:
    """`last` [N] has each point's k-th nearest, at the distance D; `band` [B] all edges beyond D.

    With t going from 0 at D to 1 at (1 + 1e-4) D, the fade is 1 - 10 t^3 + 15 t^4 - 6 t^5. That is
    so flat at D that a tie broken by rounding still weighs 1.
    """
    pairs, count, exact = ends.flatten(1), points.shape[0], points.double()
    source, target = pairs.index_select(1, band).unbind()
    squares = _pair_differences(exact, source, target).square().sum(1)
    limits = _pair_differences(exact, last.index_select(0, target), target).square().sum(1)
    # Where D is 0, all that lies beyond it gets a ratio of 2.
    ratios = torch.where(
        limits > 0, squares / torch.where(limits > 0, limits, 1), 2 * (squares > 0)
    )
    t = ((ratios - 1) / (_NEAREST_SLACK - 1)).clamp(0, 1)
    weights = ((1 - t).pow(3) * (1 + t * (3 + 6 * t)) * (source != target)).to(points.dtype)
    fade = (pairs[0] != pairs[1]).to(points.dtype).scatter(0, band, weights)
    steps = _steps_between(points, pairs, points.dtype)
    return Neighbourhood(Graph(pairs, count, count), steps, fade[:, None], ends.shape[2])

"""From pairs of points to their steps and fades, which can be differentiated any number of times.

The pairs are `ends`, int64 [2, runs, block]: sources and targets, with one target in each run. A
pair is padding exactly if its ends are equal. No size here depends on values, so a trace holds it
all, whether the pairs come from a search or from a list.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.dispatch import _is_eager_cpu
from gdldsl.runtime.geometry.candidates import _search_budget
from gdldsl.runtime.graph.edges import Graph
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
    return _selected(x, 0, source) - _selected(x, 0, target)


def _on_pairs(
    fields: Callable[[Tensor, Tensor], tuple[Tensor, ...]], ends: Tensor, places: Tensor
) -> tuple[Tensor, ...]:
    """The `fields` [E, ...] of the sources and targets in `ends`, which are rows of `places`."""
    # Pieces keep the intermediates in the cache. Each costs O(places) in the backward pass.
    pairs = ends.flatten(1)
    if _is_eager_cpu(places) and pairs.shape[1] > (size := max(_search_budget(ends), len(places))):
        found = (fields(*piece.unbind()) for piece in pairs.split(size, 1))
        return tuple(map(torch.cat, zip(*found, strict=True)))
    return fields(*pairs.unbind())


def _graph_of(source: Tensor, target: Tensor, count: int) -> Graph:
    """No caller can change these edges, so eagerly they need no snapshot."""
    if not _is_eager_cpu(source):
        return Graph(torch.stack([source, target]), count, count)
    graph = Graph(source.new_empty(2, 0), count, count)
    graph.source, graph.target = Segments(source, count), Segments(target, count)
    return graph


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
    places = points if images is None else images[1]

    def fields(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        steps = _pair_differences(places, source, target).to(points.dtype)
        fade = (1 - (steps / r).square().sum(1).pow(3)).clamp(min=0).pow(3)
        return steps, fade * (source != target)

    steps, fade = _on_pairs(fields, ends, places)
    source, target = ends.flatten(1).unbind()
    if images is not None:
        source, target = images[0].index_select(0, source), images[0].index_select(0, target)
    graph = _graph_of(source, target, points.shape[0])
    return Neighbourhood(graph, steps, fade[:, None], ends.shape[2])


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
    (steps,) = _on_pairs(lambda *pair: (_pair_differences(points, *pair),), ends, points)
    return Neighbourhood(_graph_of(pairs[0], pairs[1], count), steps, fade[:, None], ends.shape[2])

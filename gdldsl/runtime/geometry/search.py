"""The neighbours of points: all within a radius, or the nearest few.

Pairs are chosen in float64, outside autograd.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.geometry.lattice import _image_places, _images_near_cell
from gdldsl.runtime.geometry.neighbourhood import (
    _BLOCK,
    _NEAREST_SLACK,
    Neighbourhood,
    _faded_steps,
    _nearest_neighbourhood,
    _radius_neighbourhood,
)
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments, _segment_sizes


def _finite_points(field: str, points: Tensor) -> Tensor:
    if not points.isfinite().all():
        raise ValueError(f"{field}: a point has a coordinate that is not finite")
    return points.detach().double()


def _distances(
    points: Tensor, owners: Segments, reach: Callable[[Tensor], Tensor | float], least: int = 64
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Halves each sample into boxes of at least `least` points, as a k-d tree does.

    Yields a box's points [n], those within `reach(its diagonal)` of it [m], and distances [n, m].
    """
    samples = owners.index.argsort(stable=True).split(_segment_sizes(owners).tolist())
    pending = [(rows, rows) for rows in samples if len(rows)]
    while pending:
        centres, others = pending.pop()
        x, y = points[centres], points[others]
        low, high = x.aminmax(dim=0)
        others = others[(y - y.clamp(low, high)).norm(dim=1) <= reach((high - low).norm())]
        if len(centres) < 2 * least:
            yield centres, others, (x[:, None] - points[others]).norm(dim=2)
        else:
            halves = centres[x[:, (high - low).argmax()].argsort()].chunk(2)
            pending += [(half, others) for half in halves]


def _marked_pairs(centres: Tensor, others: Tensor, is_near: Tensor) -> Tensor:
    """The pairs [2, E] of different points that `is_near` [centres, others] marks."""
    i, j = (is_near & (centres[:, None] != others)).nonzero().unbind(1)
    return torch.stack([others[j], centres[i]])


def _padded(pieces: list[Tensor], samples: Tensor) -> Tensor:
    """Sorts pairs [2, E] by target, and fills up its last run with loops: [2, runs, block]."""
    pairs = torch.cat([samples.new_empty(2, 0), *pieces], 1)
    targets, degrees = pairs[1].unique(return_counts=True)
    pairs = torch.cat([pairs, targets.repeat_interleave(-degrees % _BLOCK).expand(2, -1)], 1)
    return pairs[:, pairs[1].argsort(stable=True)].unflatten(1, (-1, _BLOCK))


@tuned
def within_radius(field: str, points: Tensor, owners: Segments, r: float) -> Neighbourhood:
    """For each of `points` [N, d], all others of its sample that are closer than `r`."""
    boxes = _distances(_finite_points(field, points), owners, lambda _: r)
    pairs = [_marked_pairs(i, j, apart < r) for i, j, apart in boxes]
    return _radius_neighbourhood(_padded(pairs, owners.index), points, r)


@tuned
def within_periodic_radius(
    field: str, points: Tensor, owners: Segments, r: float, cell: Tensor
) -> Neighbourhood:
    """For each of `points` [N, d], all other points and periodic images closer than `r`.

    `cell` [samples, d * d] has each sample's lattice vectors, with zeros for an open axis.
    """
    fixed = _finite_points(field, points)
    origins, shifts, central = _images_near_cell(field, fixed, owners, r, cell.detach())
    places = _image_places(points, owners, cell, origins, shifts)
    boxes = _distances(places.detach(), Segments(owners.index[origins], owners.total), lambda _: r)
    pairs = [_marked_pairs(i, j, (apart < r) & central[i, None]) for i, j, apart in boxes]
    ends = _padded(pairs, owners.index).flatten(1)
    graph = Graph(origins[ends], len(points), len(points))
    return Neighbourhood(graph, *_faded_steps(ends, places, r, points.dtype), _BLOCK)


@tuned
def nearest_points(field: str, points: Tensor, owners: Segments, k: int) -> Neighbourhood:
    """For each of `points` [N, d], every other within (1 + 1e-4) D, D that of the k-th nearest.

    In a sample with fewer than k others, D is the distance to the farthest.
    """
    fixed, slack = _finite_points(field, points), _NEAREST_SLACK**0.5
    pairs, last = [], torch.empty_like(owners.index)
    # A box of more than k points holds k others for each, all within its diagonal.
    for i, j, apart in _distances(fixed, owners, lambda diagonal: slack * diagonal, k + 64):
        limits, kth = apart.kthvalue(min(k + 1, len(j)), 1)
        last[i] = j[kth]
        pairs.append(_marked_pairs(i, j, apart <= slack * limits[:, None]))
    ends = _padded(pairs, owners.index)
    band = torch.arange(ends[0].numel(), device=ends.device)
    return _nearest_neighbourhood(ends, points, last, band)

"""The neighbours of points: all within a radius, or the nearest few.

Pairs are chosen in float64, outside autograd. Nearly every shape on the way depends on the data, so
a trace holds that choice as one operation, with runs of a fixed length and an open number of them.
"""

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import _is_traced
from gdldsl.runtime.geometry.candidates import (
    _candidate_pieces,
    _Candidates,
    _measured_pairs,
    _where_true,
    _whole_samples,
)
from gdldsl.runtime.geometry.cell_list import _binned_candidates
from gdldsl.runtime.geometry.kd_tree import _leaves_in_reach, _nodes_holding, _tree_levels
from gdldsl.runtime.geometry.lattice_images import _images_near_cell, _small_cell_error
from gdldsl.runtime.geometry.neighbourhood import (
    _NEAREST_SLACK,
    _TRACED_BLOCK,
    Neighbourhood,
    _image_places,
    _nearest_neighbourhood,
    _pair_differences,
    _radius_neighbourhood,
)
from gdldsl.runtime.geometry.padding import _padded_pairs
from gdldsl.runtime.opaque import _opaque, _open_size
from gdldsl.runtime.segments import Segments, _segment_sizes


def _finite_points(field: str, points: Tensor) -> Tensor:
    """`points` in float64."""
    if not points.isfinite().all():
        raise ValueError(f"{field}: a point has a coordinate that is not finite")
    return points.double()


def _outlined_pairs(samples: Tensor, block: int) -> Tensor:
    return samples.new_empty(2, _open_size(), block)


def _is_tiny_batch(points: Tensor) -> bool:
    """Whether the time goes into calling operations, so that one [N, N] table is cheapest."""
    return points.shape[0] <= 128


def _all_pairs_are_cheap(candidates: _Candidates) -> bool:
    """Whether testing `candidates` costs less than building an index that would prune them."""
    return int(candidates.counts.sum()) <= 2**14 + 48 * candidates.counts.shape[0]


def _radius_candidates(
    points: Tensor, owners: Segments, r: float, central: Tensor | None = None
) -> tuple[Tensor, _Candidates]:
    """An order [N] of `points`, and in it candidates for those that `central` marks, or all."""
    order, candidates = _whole_samples(owners)
    if central is not None:
        candidates = _Candidates(*_where_true(central[order], *candidates))
    if _all_pairs_are_cheap(candidates):
        return order, candidates
    return _binned_candidates(points, owners.index, r, central)


def _pairs_within(
    points: Tensor, order: Tensor, candidates: _Candidates, r: float
) -> list[tuple[Tensor, Tensor]]:
    """Pieces of the (sources, targets) among `candidates` that are closer than `r`."""
    columns = points.index_select(0, order).T.contiguous()
    found = []
    for piece in _candidate_pieces(candidates):
        source, target, squares = _measured_pairs(columns, piece)
        source, target = _where_true((squares < r * r) & (source != target), source, target)
        found.append((order.index_select(0, source), order.index_select(0, target)))
    return found


@_opaque(lambda field, points, samples, total, r, block: _outlined_pairs(samples, block))
def _open_pairs(
    field: str, points: Tensor, samples: Tensor, total: int, r: float, block: int | None
) -> Tensor:
    """The padded pairs of `points` closer than `r`."""
    points, owners = _finite_points(field, points), Segments(samples, total)
    if not _is_tiny_batch(points):
        found = _pairs_within(points, *_radius_candidates(points, owners, r), r)
        return _padded_pairs(found, points, block)
    lengths = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    near = (lengths < r) & (samples[:, None] == samples)
    target, source = near.fill_diagonal_(False).nonzero().unbind(1)
    return _padded_pairs([(source, target)], points, block)


def _outlined_images(
    field: str, points: Tensor, samples: Tensor, cell: Tensor, r: float, block: int
) -> tuple[Tensor, Tensor, Tensor]:
    count = _open_size()
    shifts = points.new_empty(count, points.shape[1], dtype=torch.float64)
    return _outlined_pairs(samples, block), samples.new_empty(count), shifts


@_opaque(_outlined_images)
def _periodic_pairs(
    field: str, points: Tensor, samples: Tensor, cell: Tensor, r: float, block: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The padded pairs of images closer than `r`, and each image's origin [G] and shift [G, d]."""
    points, owners = _finite_points(field, points), Segments(samples, cell.shape[0])
    origins, shifts, central = _images_near_cell(field, points, owners, r, cell)
    images = _image_places(points, owners, cell, origins, shifts)
    order, candidates = _radius_candidates(
        images, Segments(samples[origins], owners.total), r, central
    )
    # Few images of many points can be too much as well. Pairs within one cell never are.
    pairs, (count, dims) = int(candidates.counts.sum()), points.shape
    if pairs > max(2**27, 2**14 * count) and origins.shape[0] > 3**dims * count:
        raise _small_cell_error(field, r, f"{pairs:.1e} pairs")
    found = _pairs_within(images, order, candidates, r)
    return _padded_pairs(found, images, block), origins, shifts


def within_radius(
    field: str, points: Tensor, owners: Segments, r: float, cell: Tensor | None = None
) -> Neighbourhood:
    """For each of `points` [N, d], all other points and periodic images closer than `r`.

    `cell` [samples, d * d] has each sample's lattice vectors one after another, a zero vector for
    an open axis.
    """
    fixed, block = points.detach(), _TRACED_BLOCK if _is_traced() else None
    if cell is None:
        return _radius_neighbourhood(_open_pairs(field, fixed, *owners, r, block), points, r)
    ends, origins, shifts = _periodic_pairs(field, fixed, owners.index, cell.detach(), r, block)
    places = _image_places(points, owners, cell, origins, shifts)
    return _radius_neighbourhood(ends, points, r, (origins, places))


def _kth_pairs(target: Tensor, squares: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each distinct centre in the sorted `target` [P], and its pair with the k-th nearest other.

    The pairs include each centre's with itself. A centre with fewer others gets its farthest.
    """
    # The bits of non-negative floats are in the same order, and integers sort faster.
    by_length = squares.view(torch.int64).argsort(stable=True)
    ranked = by_length.index_select(0, target.index_select(0, by_length).argsort(stable=True))
    centres, counts = target.unique_consecutive(return_counts=True)
    return centres, ranked[counts.cumsum(0) - counts + (counts - 1).clamp(max=k)]


def _nearest_pieces(
    points: Tensor, owners: Segments, k: int
) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Pieces of (sources, targets), and each point's k-th nearest, int64 [N].

    The pairs are those that are no longer than the slack allows.
    """
    order, candidates = _whole_samples(owners)
    columns = points.index_select(0, order).T.contiguous()
    reach = points.new_full(order.shape, torch.inf)
    groups = iter([candidates])
    if not _all_pairs_are_cheap(candidates):
        sizes = _segment_sizes(owners)
        arranged, levels = _tree_levels(columns, sizes[sizes > 0], max(k + 1, 8) * 3 // 2)
        order, columns = order[arranged], columns[:, arranged].contiguous()
        # The k-th nearest within a point's own leaf is no nearer than the true one.
        leaves = levels[-1]
        leaf = _nodes_holding(leaves)
        own = _Candidates(candidates.centres, leaves.starts[leaf], leaves.counts[leaf])
        for piece in _candidate_pieces(own):
            _, target, squares = _measured_pairs(columns, piece)
            centres, kth = _kth_pairs(target, squares, k)
            reach[centres] = squares[kth] * _NEAREST_SLACK
        groups = _leaves_in_reach(columns, levels, reach.clone())

    found, last = [], torch.empty_like(order)
    for piece in (piece for group in groups for piece in _candidate_pieces(group)):
        source, target, squares = _measured_pairs(columns, piece)
        near = squares <= reach.index_select(0, target)
        source, target, squares = _where_true(near, source, target, squares)
        centres, kth = _kth_pairs(target, squares, k)
        reach[centres] = squares[kth] * _NEAREST_SLACK
        last[order[centres]] = order[source[kth]]
        near = (squares <= reach.index_select(0, target)) & (source != target)
        source, target = _where_true(near, source, target)
        found.append((order.index_select(0, source), order.index_select(0, target)))
    return found, last


def _outlined_nearest(
    field: str, points: Tensor, samples: Tensor, total: int, k: int, block: int
) -> tuple[Tensor, Tensor, Tensor]:
    last, band = samples.new_empty(points.shape[0]), samples.new_empty(_open_size())
    return _outlined_pairs(samples, block), last, band


@_opaque(_outlined_nearest)
def _nearest_pairs(
    field: str, points: Tensor, samples: Tensor, total: int, k: int, block: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The padded pairs, each point's k-th nearest [N], and the few edges [B] beyond that."""
    points = _finite_points(field, points)
    found, last = _nearest_pieces(points, Segments(samples, total), k)
    ends = _padded_pairs(found, points, block)
    source, target = ends.flatten(1).unbind()
    limits = (points[last] - points).square().sum(1).index_select(0, target)
    beyond = _pair_differences(points, source, target).square().sum(1) > limits
    return ends, last, beyond.nonzero().flatten()


def nearest_points(field: str, points: Tensor, owners: Segments, k: int) -> Neighbourhood:
    """For each of `points` [N, d], every other within (1 + 1e-4) D, D that of the k-th nearest.

    In a sample with fewer than k others, D is the distance to the farthest.
    """
    block = k if _is_traced() else None  # only a tie takes a second run
    ends, last, band = _nearest_pairs(field, points.detach(), *owners, k, block)
    return _nearest_neighbourhood(ends, points, last, band)

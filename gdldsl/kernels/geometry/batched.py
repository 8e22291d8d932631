"""Searches whole batches at once by torch's operations, through a cell list or a k-d tree.

Nearly every shape on the way depends on the data, so a trace holds a search as one operation, with
runs of a fixed length and an open number of them.
"""

import torch
from torch import Tensor

from gdldsl.kernels.geometry.candidates import (
    Candidates,
    candidate_pieces,
    measured_pairs,
    where_true,
    whole_samples,
)
from gdldsl.kernels.geometry.cell_list import binned_candidates
from gdldsl.kernels.geometry.kd_tree import leaves_in_reach, nodes_holding, tree_levels
from gdldsl.kernels.geometry.padding import padded_pairs
from gdldsl.kernels.opaque import opaque
from gdldsl.runtime.geometry.lattice import _image_places, _images_near_cell
from gdldsl.runtime.geometry.neighbourhood import _NEAREST_SLACK, _pair_differences
from gdldsl.runtime.geometry.search import _finite_points
from gdldsl.runtime.segments import Segments, _segment_sizes
from gdldsl.torch_internals import open_size


def _fake_pairs(samples: Tensor, block: int) -> Tensor:
    return samples.new_empty(2, open_size(), block)


def _all_pairs_are_cheap(candidates: Candidates) -> bool:
    """Whether testing `candidates` costs less than building an index that would prune them."""
    return int(candidates.counts.sum()) <= 2**14 + 48 * candidates.counts.shape[0]


def _radius_candidates(
    points: Tensor, owners: Segments, r: float, central: Tensor | None = None
) -> tuple[Tensor, Candidates]:
    """An order [N] of `points`, and in it candidates for those that `central` marks, or all."""
    order, candidates = whole_samples(owners)
    if central is not None:
        candidates = Candidates(*where_true(central[order], *candidates))
    if _all_pairs_are_cheap(candidates):
        return order, candidates
    return binned_candidates(points, owners.index, r, central)


def _pairs_within(
    points: Tensor, order: Tensor, candidates: Candidates, r: float
) -> list[tuple[Tensor, Tensor]]:
    """Pieces of the (sources, targets) among `candidates` that are closer than `r`."""
    columns = points.index_select(0, order).T.contiguous()
    found = []
    for piece in candidate_pieces(candidates):
        source, target, squares = measured_pairs(columns, piece)
        source, target = where_true((squares < r * r) & (source != target), source, target)
        found.append((order.index_select(0, source), order.index_select(0, target)))
    return found


@opaque(lambda field, points, samples, total, r, block: _fake_pairs(samples, block))
def open_pairs(
    field: str, points: Tensor, samples: Tensor, total: int, r: float, block: int | None
) -> Tensor:
    """The padded pairs of `points` closer than `r`."""
    points, owners = _finite_points(field, points), Segments(samples, total)
    found = _pairs_within(points, *_radius_candidates(points, owners, r), r)
    return padded_pairs(found, points, block)


def _fake_images(
    field: str, points: Tensor, samples: Tensor, cell: Tensor, r: float, block: int
) -> tuple[Tensor, Tensor, Tensor]:
    count = open_size()
    shifts = points.new_empty(count, points.shape[1], dtype=torch.float64)
    return _fake_pairs(samples, block), samples.new_empty(count), shifts


@opaque(_fake_images)
def periodic_pairs(
    field: str, points: Tensor, samples: Tensor, cell: Tensor, r: float, block: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The padded pairs of images closer than `r`, and each image's origin [G] and shift [G, d]."""
    points, owners = _finite_points(field, points), Segments(samples, cell.shape[0])
    origins, shifts, central = _images_near_cell(field, points, owners, r, cell)
    images = _image_places(points, owners, cell, origins, shifts)
    order, candidates = _radius_candidates(
        images, Segments(samples[origins], owners.total), r, central
    )
    found = _pairs_within(images, order, candidates, r)
    return padded_pairs(found, images, block), origins, shifts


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
    order, candidates = whole_samples(owners)
    columns = points.index_select(0, order).T.contiguous()
    reach = points.new_full(order.shape, torch.inf)
    groups = iter([candidates])
    if not _all_pairs_are_cheap(candidates):
        sizes = _segment_sizes(owners)
        arranged, levels = tree_levels(columns, sizes[sizes > 0], max(k + 1, 8) * 3 // 2)
        order, columns = order[arranged], columns[:, arranged].contiguous()
        # The k-th nearest within a point's own leaf is no nearer than the true one.
        leaves = levels[-1]
        leaf = nodes_holding(leaves)
        own = Candidates(candidates.centres, leaves.starts[leaf], leaves.counts[leaf])
        for piece in candidate_pieces(own):
            _, target, squares = measured_pairs(columns, piece)
            centres, kth = _kth_pairs(target, squares, k)
            reach[centres] = squares[kth] * _NEAREST_SLACK
        groups = leaves_in_reach(columns, levels, reach.clone())

    found, last = [], torch.empty_like(order)
    for piece in (piece for group in groups for piece in candidate_pieces(group)):
        source, target, squares = measured_pairs(columns, piece)
        near = squares <= reach.index_select(0, target)
        source, target, squares = where_true(near, source, target, squares)
        centres, kth = _kth_pairs(target, squares, k)
        reach[centres] = squares[kth] * _NEAREST_SLACK
        last[order[centres]] = order[source[kth]]
        near = (squares <= reach.index_select(0, target)) & (source != target)
        source, target = where_true(near, source, target)
        found.append((order.index_select(0, source), order.index_select(0, target)))
    return found, last


def _fake_nearest(
    field: str, points: Tensor, samples: Tensor, total: int, k: int, block: int
) -> tuple[Tensor, Tensor, Tensor]:
    last, band = samples.new_empty(points.shape[0]), samples.new_empty(open_size())
    return _fake_pairs(samples, block), last, band


@opaque(_fake_nearest)
def nearest_pairs(
    field: str, points: Tensor, samples: Tensor, total: int, k: int, block: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The padded pairs, each point's k-th nearest [N], and the few edges [B] beyond that."""
    points = _finite_points(field, points)
    found, last = _nearest_pieces(points, Segments(samples, total), k)
    ends = padded_pairs(found, points, block)
    source, target = ends.flatten(1).unbind()
    limits = (points[last] - points).square().sum(1).index_select(0, target)
    beyond = _pair_differences(points, source, target).square().sum(1) > limits
    return ends, last, beyond.nonzero().flatten()

"""Searches whole batches at once, through a cell list or a k-d tree.

Nearly every shape on the way depends on the data, so a trace holds a search as one operation, with
runs of a fixed length and an open number of them.
"""

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_eager_cpu
from gdldsl.kernels.geometry.candidates import (
    Candidates,
    candidate_pieces,
    measured_pairs,
    search_budget,
    where_true,
    whole_samples,
)
from gdldsl.kernels.geometry.cell_list import binned_candidates
from gdldsl.kernels.geometry.kd_tree import leaves_in_reach, nodes_holding, tree_levels
from gdldsl.kernels.geometry.padding import padded_pairs
from gdldsl.kernels.opaque import opaque
from gdldsl.runtime.geometry.lattice import _image_places, _images_near_cell
from gdldsl.runtime.geometry.neighbourhood import (
    _BLOCK,
    _NEAREST_SLACK,
    Neighbourhood,
    _faded_steps,
    _nearest_neighbourhood,
    _pair_differences,
)
from gdldsl.runtime.geometry.search import _finite_points
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments, _segment_sizes
from gdldsl.torch_internals import is_traced, open_size


def within_radius(
    _: Formula[Neighbourhood], field: str, points: Tensor, owners: Segments, r: float
) -> Neighbourhood:
    ends = _open_pairs(field, points.detach(), *owners, r, _BLOCK if is_traced() else None)
    pairs, count = ends.flatten(1), points.shape[0]
    steps, fade = _steps_in_pieces(pairs, points, r, points.dtype)
    return Neighbourhood(Graph(pairs, count, count), steps, fade, ends.shape[2])


def within_periodic_radius(
    _: Formula[Neighbourhood], field: str, points: Tensor, owners: Segments, r: float, cell: Tensor
) -> Neighbourhood:
    given = points.detach(), owners.index, cell.detach()
    ends, origins, shifts = _periodic_pairs(field, *given, r, _BLOCK if is_traced() else None)
    places = _image_places(points, owners, cell, origins, shifts)
    pairs, count = ends.flatten(1), points.shape[0]
    graph = Graph(origins.index_select(0, pairs.flatten()).view_as(pairs), count, count)
    return Neighbourhood(graph, *_steps_in_pieces(pairs, places, r, points.dtype), ends.shape[2])


def nearest_points(
    _: Formula[Neighbourhood], field: str, points: Tensor, owners: Segments, k: int
) -> Neighbourhood:
    block = k if is_traced() else None  # only a tie takes a second run
    ends, last, band = _nearest_pairs(field, points.detach(), *owners, k, block)
    return _nearest_neighbourhood(ends, points, last, band)


def _steps_in_pieces(
    pairs: Tensor, places: Tensor, r: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Pieces keep the intermediates in the cache. Each costs O(places) in the backward pass."""
    if is_eager_cpu(places) and pairs.shape[1] > (size := max(search_budget(pairs), len(places))):
        found = (_faded_steps(piece, places, r, dtype) for piece in pairs.split(size, 1))
        steps, fades = zip(*found, strict=True)
        return torch.cat(steps), torch.cat(fades)
    return _faded_steps(pairs, places, r, dtype)


def _fake_pairs(samples: Tensor, block: int) -> Tensor:
    return samples.new_empty(2, open_size(), block)


def _is_tiny_batch(points: Tensor) -> bool:
    """Whether the time goes into calling operations, so that one [N, N] table is cheapest."""
    return points.shape[0] <= 128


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
def _open_pairs(
    field: str, points: Tensor, samples: Tensor, total: int, r: float, block: int | None
) -> Tensor:
    """The padded pairs of `points` closer than `r`."""
    points, owners = _finite_points(field, points), Segments(samples, total)
    if not _is_tiny_batch(points):
        found = _pairs_within(points, *_radius_candidates(points, owners, r), r)
        return padded_pairs(found, points, block)
    lengths = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    near = (lengths < r) & (samples[:, None] == samples)
    target, source = near.fill_diagonal_(False).nonzero().unbind(1)
    return padded_pairs([(source, target)], points, block)


def _fake_images(
    field: str, points: Tensor, samples: Tensor, cell: Tensor, r: float, block: int
) -> tuple[Tensor, Tensor, Tensor]:
    count = open_size()
    shifts = points.new_empty(count, points.shape[1], dtype=torch.float64)
    return _fake_pairs(samples, block), samples.new_empty(count), shifts


@opaque(_fake_images)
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
def _nearest_pairs(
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

"""The neighbours of points: all within a radius, or the nearest few.

Pairs are chosen in float64, outside autograd. Their steps and fades are then computed from the
inputs by ordinary operations, so they can be differentiated any number of times. Nearly every
shape depends on the data, so `torch.compile` is told to run a search as it is.
"""

import torch
from torch import Tensor

from gdldsl.runtime.candidates import (
    _candidate_pieces,
    _Candidates,
    _measured_pairs,
    _search_budget,
    _where_true,
    _whole_samples,
)
from gdldsl.runtime.cell_list import _binned_candidates
from gdldsl.runtime.graph import Graph
from gdldsl.runtime.kd_tree import _leaves_in_reach, _nodes_holding, _tree_levels
from gdldsl.runtime.lattice_images import _images_near_cell, _small_cell_error
from gdldsl.runtime.neighbourhood import Neighbourhood, _padded_pairs
from gdldsl.runtime.segments import Segments, _segment_sizes

# `nearest_points` reaches this many times the squared distance of the k-th nearest.
_NEAREST_SLACK = (1 + 1e-4) ** 2


def _finite_points(field: str, points: Tensor) -> Tensor:
    """`points` in float64, outside autograd."""
    fixed = points.detach().double()
    if not fixed.isfinite().all():
        raise ValueError(f"{field}: a point has a coordinate that is not finite")
    return fixed


def _pair_differences(x: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return x.index_select(0, source) - x.index_select(0, target)


def _image_steps(points: Tensor, offsets: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """The steps [E, d] between `points` [G, d] that are moved by float64 `offsets` [G, d]."""
    # Both differences are long for a point far outside its cell, so they are added in float64.
    exact = points.double()
    # Pieces keep those wide intermediates in the cache. Each costs O(G) in the backward pass.
    size = max(_search_budget(points), points.shape[0])
    pieces = [
        (_pair_differences(exact, *ends) + _pair_differences(offsets, *ends)).to(points.dtype)
        for ends in zip(source.split(size), target.split(size), strict=True)
    ]
    return torch.cat(pieces)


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
) -> tuple[Tensor, Tensor, int]:
    """The padded sources and targets [E] of the candidates closer than `r`, and the block."""
    columns = points.index_select(0, order).T.contiguous()
    found = []
    for piece in _candidate_pieces(candidates):
        source, target, squares = _measured_pairs(columns, piece)
        source, target = _where_true((squares < r * r) & (source != target), source, target)
        found.append((order.index_select(0, source), order.index_select(0, target)))
    return _padded_pairs(found, points)


def _open_pairs(points: Tensor, owners: Segments, r: float) -> tuple[Tensor, Tensor, int]:
    """The padded sources and targets [E] of `points` closer than `r`, and the block."""
    if not _is_tiny_batch(points):
        return _pairs_within(points, *_radius_candidates(points, owners, r), r)
    lengths = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    near = (lengths < r) & (owners.index[:, None] == owners.index)
    target, source = near.fill_diagonal_(False).nonzero().unbind(1)
    return _padded_pairs([(source, target)], points)


def _radius_fade(steps: Tensor, r: float) -> Tensor:
    """(1 - (s / r)^6)^3 for `steps` [E, d] of length s, with a triple zero at `r`: [E, 1]."""
    return (1 - (steps / r).square().sum(1, keepdim=True).pow(3)).clamp(min=0).pow(3)


def within_radius(
    field: str, points: Tensor, owners: Segments, r: float, cell: Tensor | None = None
) -> Neighbourhood:
    """For each of `points` [N, d], all other points and periodic images closer than `r`.

    `cell` [samples, d * d] has each sample's lattice vectors one after another, a zero vector for
    an open axis.
    """
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(within_radius)(field, points, owners, r, cell)
    fixed = _finite_points(field, points)
    count, dims = points.shape
    if cell is None:
        source, target, block = _open_pairs(fixed, owners, r)
        real = source != target
        steps = _pair_differences(points, source, target)
    else:
        origins, offsets, central = _images_near_cell(field, fixed, owners, r, cell)
        images = fixed[origins] + offsets.detach()
        samples = Segments(owners.index[origins], owners.total)
        order, candidates = _radius_candidates(images, samples, r, central)
        # Few images of many points can be too much as well. Pairs within one cell never are.
        pairs = int(candidates.counts.sum())
        if pairs > max(2**27, 2**14 * count) and origins.shape[0] > 3**dims * count:
            raise _small_cell_error(field, r, f"{pairs:.1e} pairs")
        source, target, block = _pairs_within(images, order, candidates, r)
        real = source != target
        steps = _image_steps(points.index_select(0, origins), offsets, source, target)
        source, target = origins.index_select(0, source), origins.index_select(0, target)
    fade = _radius_fade(steps, r) * real[:, None]
    return Neighbourhood(Graph(torch.stack([source, target]), count, count), steps, fade, block)


def _kth_pairs(target: Tensor, squares: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each distinct centre in the sorted `target` [P], and its pair with the k-th nearest other.

    The pairs include each centre's with itself. A centre with fewer others gets its farthest.
    """
    # The bits of non-negative floats are in the same order, and integers sort faster.
    by_length = squares.view(torch.int64).argsort(stable=True)
    ranked = by_length.index_select(0, target.index_select(0, by_length).argsort(stable=True))
    centres, counts = target.unique_consecutive(return_counts=True)
    return centres, ranked[counts.cumsum(0) - counts + (counts - 1).clamp(max=k)]


def _nearest_pairs(
    points: Tensor, owners: Segments, k: int, slack: float
) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Pieces of (sources, targets), and each point's k-th nearest, int64 [N].

    The pairs are those whose squared distance is at most `slack` times that of the k-th nearest.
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
            reach[centres] = squares[kth] * slack
        groups = _leaves_in_reach(columns, levels, reach.clone())

    found, last = [], torch.empty_like(order)
    for piece in (piece for group in groups for piece in _candidate_pieces(group)):
        source, target, squares = _measured_pairs(columns, piece)
        near = squares <= reach.index_select(0, target)
        source, target, squares = _where_true(near, source, target, squares)
        centres, kth = _kth_pairs(target, squares, k)
        reach[centres] = squares[kth] * slack
        last[order[centres]] = order[source[kth]]
        near = (squares <= reach.index_select(0, target)) & (source != target)
        source, target = _where_true(near, source, target)
        found.append((order.index_select(0, source), order.index_select(0, target)))
    return found, last


def _nearest_fade(ratios: Tensor) -> Tensor:
    """The fade at `ratios` times the squared distance D^2 of the k-th nearest.

    With t going from 0 at D to 1 at (1 + 1e-4) D, it is 1 - 10 t^3 + 15 t^4 - 6 t^5. That is 1 up
    to D, and so flat there that a tie broken by rounding still weighs 1.
    """
    t = ((ratios - 1) / (_NEAREST_SLACK - 1)).clamp(0, 1)
    return (1 - t).pow(3) * (1 + t * (3 + 6 * t))


def nearest_points(field: str, points: Tensor, owners: Segments, k: int) -> Neighbourhood:
    """For each of `points` [N, d], every other within (1 + 1e-4) D, D that of the k-th nearest.

    In a sample with fewer than k others, D is the distance to the farthest.
    """
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(nearest_points)(field, points, owners, k)
    fixed = _finite_points(field, points)
    count = points.shape[0]
    found, last = _nearest_pairs(fixed, owners, k, _NEAREST_SLACK)
    source, target, block = _padded_pairs(found, fixed)
    steps = _pair_differences(points, source, target)

    # Only the few edges beyond D depend on it. None has D = 0, so nothing divides by zero.
    limits = (fixed[last] - fixed).square().sum(1).index_select(0, target)
    (band,) = (_pair_differences(fixed, source, target).square().sum(1) > limits).nonzero().T
    exact, centres = points.double(), target[band]
    squares = _pair_differences(exact, source[band], centres).square().sum(1)
    limits = _pair_differences(exact, last[centres], centres).square().sum(1)
    weights = _nearest_fade(squares / limits).to(points.dtype)
    fade = (source != target).to(points.dtype).index_copy(0, band, weights)
    graph = Graph(torch.stack([source, target]), count, count)
    return Neighbourhood(graph, steps, fade[:, None], block)

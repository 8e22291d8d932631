"""Candidates within a distance that differs from point to point, from a k-d tree per sample."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.kernels.geometry.candidates import (
    Candidates,
    ragged_range,
    search_budget,
    where_true,
)


class TreeLevel(NamedTuple):
    """Nodes that cover the sorted points: ranges, int64 [M], and bounding boxes [d, M].

    A node has `children` nodes of the next level from `eldest` on: two halves, or itself again.
    """

    starts: Tensor
    counts: Tensor
    lows: Tensor
    highs: Tensor
    eldest: Tensor
    children: Tensor


def tree_levels(columns: Tensor, counts: Tensor, least: int) -> tuple[Tensor, list[TreeLevel]]:
    """Halve samples of `counts` consecutive points [d, N] into leaves of at least `least`.

    Returns the order [N] of the points that the levels refer to, and the levels, roots first.
    """
    dims, total = columns.shape
    order = torch.arange(total, device=columns.device)
    ranks = torch.empty_like(columns, dtype=torch.int64)
    ranks.scatter_(1, columns.argsort(dim=1, stable=True), order.expand(dims, total))
    levels = []
    while True:
        node = torch.repeat_interleave(counts, output_size=total)
        placed, index = columns.gather(1, order.expand(dims, total)), node.expand(dims, total)
        start = columns.new_full((dims, counts.shape[0]), torch.inf)
        lows = start.scatter_reduce(1, index, placed, "amin")
        highs = (-start).scatter_reduce(1, index, placed, "amax")
        children = 1 + (counts >= 2 * least).long()
        eldest = children.cumsum(0) - children
        levels.append(TreeLevel(counts.cumsum(0) - counts, counts, lows, highs, eldest, children))
        parent, sibling = ragged_range(torch.zeros_like(counts), children)
        if parent.shape == counts.shape:
            return order, levels
        widest = (highs - lows).max(0).indices
        order = order[(node * total + ranks[widest[node], order]).argsort()]
        counts = (counts[parent] + sibling) // children[parent]


def nodes_holding(level: TreeLevel) -> Tensor:
    """The node of `level` that holds each point, int64 [N]."""
    return torch.repeat_interleave(level.counts)


def leaves_in_reach(
    columns: Tensor, levels: list[TreeLevel], reach: Tensor
) -> Iterator[Candidates]:
    """For each of the points [d, N], the leaves within the squared distance `reach` [N]."""
    budget = search_budget(columns)
    roots = nodes_holding(levels[0])
    pending = [(0, torch.arange(roots.shape[0], device=roots.device), roots)]
    while pending:
        depth, centres, nodes = pending.pop()
        if centres.shape[0] > budget and bool(centres[0] != centres[-1]):
            cut = int(torch.searchsorted(centres, (centres[0] + centres[-1]) // 2, right=True))
            pending += [(depth, centres[cut:], nodes[cut:]), (depth, centres[:cut], nodes[:cut])]
            continue
        level = levels[depth]
        if depth == len(levels) - 1:
            yield Candidates(centres, level.starts[nodes], level.counts[nodes])
            continue
        which, nodes = ragged_range(
            level.eldest.index_select(0, nodes), level.children.index_select(0, nodes)
        )
        centres, below = centres.index_select(0, which), levels[depth + 1]
        squares = columns.new_zeros(centres.shape[0])
        for column, low, high in zip(columns, below.lows, below.highs, strict=True):
            x = column.index_select(0, centres)
            gap = x.clamp(low.index_select(0, nodes), high.index_select(0, nodes)).sub_(x)
            squares.addcmul_(gap, gap)
        centres, nodes = where_true(squares <= reach.index_select(0, centres), centres, nodes)
        pending.append((depth + 1, centres, nodes))

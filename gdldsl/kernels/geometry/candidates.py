"""Candidate neighbours as ranges of sorted points, and the test of their distances."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.segments import Segments, _segment_sizes


class Candidates(NamedTuple):
    """Centre `centres[i]` may have neighbours in `counts[i]` points from `starts[i]` on.

    All are int64 [R], sorted by centre.
    """

    centres: Tensor
    starts: Tensor
    counts: Tensor


def search_budget(like: Tensor) -> int:
    """The pairs to test at once: few enough for a CPU's cache, or enough to fill a GPU."""
    return 2**17 if like.device.type == "cpu" else 2**23


def ragged_range(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The ranges [start, start + count) one after another: each entry's range, and its value."""
    which = torch.repeat_interleave(counts)
    values = (starts + counts - counts.cumsum(0)).index_select(0, which)
    return which, values.add_(torch.arange(which.shape[0], device=which.device))


def whole_samples(owners: Segments) -> tuple[Tensor, Candidates]:
    """The order [N] that sorts points by sample, and in it each point's whole sample."""
    samples, order = owners.index.sort(stable=True)
    sizes = _segment_sizes(owners)
    centres = torch.arange(order.shape[0], device=order.device)
    return order, Candidates(centres, (sizes.cumsum(0) - sizes)[samples], sizes[samples])


def candidate_pieces(candidates: Candidates) -> Iterator[Candidates]:
    """Cut between centres into pieces of about the budget, which bounds the memory in use."""
    centres, starts, counts = candidates
    budget, total = search_budget(counts), int(counts.sum())
    if total <= budget:
        yield candidates
        return
    marks = torch.arange(budget, total, budget, device=counts.device)
    cuts = torch.searchsorted(centres, centres[torch.searchsorted(counts.cumsum(0), marks)])
    ends = cuts.unique().tolist()
    for piece in zip(*(x.tensor_split(ends) for x in (centres, starts, counts)), strict=True):
        yield Candidates(*piece)


def measured_pairs(columns: Tensor, candidates: Candidates) -> tuple[Tensor, Tensor, Tensor]:
    """The source, target and squared distance [P] of each candidate among points [d, N].

    A point is its own candidate too.
    """
    which, source = ragged_range(candidates.starts, candidates.counts)
    target = candidates.centres.index_select(0, which)
    squares = columns.new_zeros(source.shape[0])
    # Gathering single numbers is several times as fast as gathering short rows.
    for column in columns.unbind():
        difference = column.index_select(0, source).sub_(column.index_select(0, target))
        squares.addcmul_(difference, difference)
    return source, target, squares


def where_true(mask: Tensor, *columns: Tensor) -> list[Tensor]:
    """The rows of each of `columns` that `mask` [P] marks, waiting for the device only once."""
    rows = mask.nonzero().squeeze(1)
    return [column.index_select(0, rows) for column in columns]

"""The neighbours that a search found, laid out in runs of equal length."""

from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.graph import Graph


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


def _block_length(degrees: Tensor) -> int:
    """The largest degree, shortened until the padding adds at most 30 % to the edges."""
    values, counts = torch.stack(degrees.unique(return_counts=True)).tolist()
    histogram = list(zip(values, counts, strict=True))
    allowed = 1.3 * sum(degree * count for degree, count in histogram)
    block = max([1, *values])
    while block * sum(-(-degree // block) * count for degree, count in histogram) > allowed:
        block = block * 15 // 16
    return block


def _padded_pairs(found: list[tuple[Tensor, Tensor]], like: Tensor) -> tuple[Tensor, Tensor, int]:
    """Sort and pad pairs of rows of `like`: the sources [E], the targets [E] and the block.

    `found` has pieces of (sources, targets) in which each target's pairs are consecutive and in
    one piece. A pair is padding exactly if its ends are equal.
    """
    degrees = like.new_zeros(like.shape[0], dtype=torch.int64)
    groups = [targets.unique_consecutive(return_counts=True) for _, targets in found]
    for centres, counts in groups:
        degrees[centres] = counts
    block = _block_length(degrees)
    slots = (degrees + (block - 1)) // block * block
    first = slots.cumsum(0) - slots
    target = torch.repeat_interleave(slots)
    source = target.clone()
    for (sources, _), (centres, counts) in zip(found, groups, strict=True):
        source.index_copy_(0, _ragged_range(first[centres], counts)[1], sources)
    return source, target, block


def _ragged_range(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The ranges [start, start + count) one after another: each entry's range, and its value."""
    which = torch.repeat_interleave(counts)
    values = (starts + counts - counts.cumsum(0)).index_select(0, which)
    return which, values.add_(torch.arange(which.shape[0], device=which.device))

"""Lays out the pairs that a search found in runs of equal length."""

import torch
from torch import Tensor

from gdldsl.kernels.geometry.candidates import ragged_range


def _block_length(degrees: Tensor) -> int:
    """The largest degree, shortened until the padding adds at most 30 % to the edges."""
    values, counts = torch.stack(degrees.unique(return_counts=True)).tolist()
    histogram = list(zip(values, counts, strict=True))
    allowed = 1.3 * sum(degree * count for degree, count in histogram)
    block = max([1, *values])
    while block * sum(-(-degree // block) * count for degree, count in histogram) > allowed:
        block = block * 15 // 16
    return block


def padded_pairs(found: list[tuple[Tensor, Tensor]], like: Tensor, block: int | None) -> Tensor:
    """Sorts pairs of rows of `like` by target, and pads them: int64 [2, runs, block].

    `found` has pieces of (sources, targets) in which each target's pairs are consecutive and in
    one piece. Without a `block`, it is chosen to suit them.
    """
    degrees = like.new_zeros(like.shape[0], dtype=torch.int64)
    groups = [targets.unique_consecutive(return_counts=True) for _, targets in found]
    for centres, counts in groups:
        degrees[centres] = counts
    block = block or _block_length(degrees)
    runs = (degrees + (block - 1)) // block
    first = (runs.cumsum(0) - runs) * block
    ends = torch.repeat_interleave(runs)[:, None].repeat(2, 1, block)
    for (sources, _), (centres, counts) in zip(found, groups, strict=True):
        ends.view(-1).index_copy_(0, ragged_range(first[centres], counts)[1], sources)
    return ends

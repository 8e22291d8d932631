"""Candidates within a fixed distance, from bins of that width."""

import itertools

import torch
from torch import Tensor

from gdldsl.kernels.geometry.candidates import Candidates


def _telling_axes(bins: Tensor, samples: Tensor, period: int) -> list[int]:
    """The three axes of `bins` [N, d] on which the fewest pairs of one sample share a bin."""
    keys = (samples[:, None] * period + bins).unbind(1)
    shared = torch.stack([key.unique(return_counts=True)[1].square().sum() for key in keys])
    return shared.argsort(stable=True)[:3].tolist()


def binned_candidates(
    points: Tensor, samples: Tensor, r: float, central: Tensor | None
) -> tuple[Tensor, Candidates]:
    """An order [N] of float64 `points` [N, d], and in it ranges that hold all pairs within `r`.

    Up to two axes divide each sample into columns of width `r`, and a third sorts each column, so
    a centre has one range in each of at most 9 columns. Only occupied columns exist, so empty
    space is free. `central`, bool [N], marks the points that are centres; by default all are.
    """
    count, device = points.shape[0], points.device
    width = r * (1 + 1e-6)
    # Bins wrap around, so that keys fit in int64. Those that then coincide only add candidates.
    period = 2**15
    bins = (points / width).floor().clamp(-(2.0**62), 2.0**62).long() % period
    axes = list(range(points.shape[1]))
    along, *across = axes if len(axes) <= 3 else _telling_axes(bins, samples, period)

    def column_key(sample: Tensor, place: Tensor) -> Tensor:
        for coordinate in place.unbind(-1):
            sample = sample * period + coordinate % period
        return sample

    # Ranks stand in for the coordinate along a column.
    heights, by_height = points[:, along].sort(stable=True)
    lowest = torch.searchsorted(heights, heights - width)
    beyond = torch.searchsorted(heights, heights + width, right=True)
    bins = bins[:, across]
    keys, ranks = column_key(samples, bins)[by_height].sort(stable=True)
    order = by_height[ranks]
    occupied, column, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)

    member = order[sizes.cumsum(0) - sizes, None]
    moves = list(itertools.product((-1, 0, 1), repeat=len(across)))
    wanted = column_key(samples[member], bins[member] + bins.new_tensor(moves))
    beside = torch.searchsorted(occupied, wanted).clamp(max=occupied.shape[0] - 1)
    # The keys of a column numbered -1 precede all others, which makes its ranges empty.
    beside = beside.masked_fill(occupied[beside] != wanted, -1)

    centres = torch.arange(count, device=device)
    if central is not None:
        centres = centres[central[order]]
    places, bases, own = column * count + ranks, beside[column[centres]] * count, ranks[centres]
    starts = torch.searchsorted(places, bases + lowest[own, None])
    counts = torch.searchsorted(places, bases + beyond[own, None]) - starts
    return order, Candidates(
        centres.repeat_interleave(len(moves)), starts.flatten(), counts.flatten()
    )

"""Reductions over the rows that share an owner: the elements of a set, the edges into a node."""

from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.accumulation import _selected, _summable
from gdldsl.runtime.dispatch import tuned


class Segments(NamedTuple):
    """The owner of each row, int64 [N] in any order, among `total` owners that may be empty."""

    index: Tensor  # type: ignore[assignment]  # hides tuple.index, which has no use here
    total: int


def _per_row(column: Tensor, like: Tensor) -> Tensor:
    """[N] -> [N, 1, ...], to broadcast against `like`."""
    return column.view(column.shape[0], *[1] * (like.dim() - 1))


def _segment_sizes(segments: Segments) -> Tensor:
    """The rows of each owner, int64 [total]. Unlike bincount, this never waits for the device."""
    index = segments.index
    return index.new_zeros(segments.total).scatter_add(0, index, torch.ones_like(index))


def gather(x: Tensor, segments: Segments) -> Tensor:
    """Give each row its owner's value: [total, ...] -> [N, ...]."""
    return _selected(x, 0, segments.index)


@tuned
def segment_sum(x: Tensor, segments: Segments) -> Tensor:
    """The sum of each owner's rows: [N, ...] -> [total, ...]."""
    index, terms = _per_row(segments.index, x).expand_as(x), _summable(x)
    total = terms.new_zeros(segments.total, *x.shape[1:]).scatter_add(0, index, terms)
    return total if terms is x else total.to(x.dtype)


def segment_mean(x: Tensor, segments: Segments) -> Tensor:
    """The mean of each owner's rows, or 0 if it has none: [N, ...] -> [total, ...]."""
    sizes = _per_row(_segment_sizes(segments).clamp(min=1), x)
    mean = segment_sum(_summable(x), segments) / sizes
    return mean.to(x.dtype) if x.is_floating_point() else mean


def _near_largest(x: Tensor, largest: Tensor) -> tuple[Tensor, Tensor]:
    """Which of `x` are `largest` but for rounding, as 0 or 1; and zeros with their gradient."""
    rounding = 32 * torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    is_tied = largest - x.detach() <= rounding * (1 + largest.abs())
    return is_tied.to(x.dtype), torch.where(is_tied, x - x.detach(), 0)


@tuned
def segment_max(x: Tensor, segments: Segments) -> Tensor:
    """The maximum of each owner's rows, or 0 if it has none: [N, ...] -> [total, ...].

    Rows that tie share the gradient equally, so neither their order nor rounding decides it.
    """
    index = _per_row(segments.index, x).expand_as(x)
    start = x.new_full((segments.total, *x.shape[1:]), -torch.inf)
    largest = start.scatter_reduce(0, index, x.detach() if x.requires_grad else x, "amax")
    largest = largest.masked_fill(_per_row(_segment_sizes(segments) == 0, x), 0)
    if not x.requires_grad:
        return largest
    ties, zeros = _near_largest(x, gather(largest, segments))
    return largest + segment_sum(zeros, segments) / segment_sum(ties, segments).clamp(min=1)


def segment_softmax(x: Tensor, segments: Segments) -> Tensor:
    """The softmax over each owner's rows: [N, ...] -> [N, ...]."""
    weights = (x - gather(segment_max(x.detach(), segments), segments)).exp()
    return weights / gather(segment_sum(weights, segments), segments)


def through(inner: Segments, outer: Segments) -> Segments:
    """For each row of `inner`, the owner of its owner."""
    return Segments(outer.index.index_select(0, inner.index), outer.total)

"""Aggregates over the rows of an owner, and over label axes with them."""

import math

import torch
from torch import Tensor

from gdldsl.runtime.segments import (
    Segments,
    _near_largest,
    _per_row,
    _segment_sizes,
    gather,
    segment_max,
    segment_softmax,
    segment_sum,
)

# Norms within this fraction of the largest tie with it, and the tie fades out over as much again.
_TIE = 1e-5


def segment_tempered_sum(x: Tensor, segments: Segments) -> Tensor:
    """The mean of each owner's n rows times log2(1 + n): it can count, and does not blow up."""
    sizes = _per_row(_segment_sizes(segments), x).to(x.dtype)
    return segment_sum(x, segments) * ((1 + sizes).log2() / sizes.clamp(min=1))


def largest_along(x: Tensor, axes: int | tuple[int, ...], keepdim: bool = False) -> Tensor:
    """`amax`, for a derivative that is an output: rounding does not decide who gets it."""
    largest = x.detach().amax(axes, keepdim=True)
    ties, zeros = _near_largest(x, largest)
    largest = largest + zeros.sum(axes, keepdim=True) / ties.sum(axes, keepdim=True).clamp(min=1)
    return largest if keepdim else largest.squeeze(axes)


def _fold(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Makes rows of the elements along `axes`."""
    return x.movedim(axes, tuple(range(1, len(axes) + 1))).flatten(0, len(axes))


def _folded_owners(x: Tensor, segments: Segments, axes: tuple[int, ...]) -> Segments:
    each = math.prod([x.shape[axis] for axis in axes])
    return Segments(segments.index[:, None].expand(-1, each).flatten(), segments.total)


def attention_pool(
    x: Tensor, score: Tensor, segments: Segments, axes: tuple[int, ...] = ()
) -> Tensor:
    """The mean of `x` [N, ..., F] over rows and `axes`, weighted by softmax(score [N, ..., 1])."""
    owners = _folded_owners(x, segments, axes)
    return segment_sum(_fold(x, axes) * segment_softmax(_fold(score, axes), owners), owners)


def largest_by_norm(
    x: Tensor, measured: Tensor, channels: int, segments: Segments, axes: tuple[int, ...] = ()
) -> Tensor:
    """For each channel of `x` [N, ..., channels * d], the value with the largest norm.

    The norm is that of `measured`, which is `x` in an orthonormal basis. Ties are averaged, and
    fade out, so that rounding cannot break one.
    """
    owners = _folded_owners(x, segments, axes)
    values = _fold(x, axes).unflatten(-1, (channels, -1))
    squares = _fold(measured, axes).detach().unflatten(-1, (channels, -1)).square().sum(-1, True)
    largest = gather(segment_max(squares, owners), owners)
    shortfall = (largest - squares) / largest.clamp(min=torch.finfo(x.dtype).tiny)
    weights = (2 - shortfall / (2 * _TIE)).clamp(0, 1)
    total = segment_sum(weights, owners).clamp(min=1)
    return (segment_sum(weights * values, owners) / total).flatten(-2)

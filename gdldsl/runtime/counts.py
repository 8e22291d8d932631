"""Pools a large category."""

import math

import torch
from torch import Tensor

from gdldsl.runtime.accumulation import _summable
from gdldsl.runtime.layers import OneHot
from gdldsl.runtime.segments import Segments, _per_row


class Counts(OneHot):
    """The sum, mean or max of indicators over each owner's rows and over `axes`, with none made.

    Positions [N, ..., channels] give [total, ..., channels * classes].
    """

    def forward(  # type: ignore[override]
        self, positions: Tensor, classes: int, by: str, owners: Segments, axes: tuple[int, ...] = ()
    ) -> Tensor:
        slots = [1 if axis in axes else size for axis, size in enumerate(positions.shape[1:], 1)]
        places = torch.arange(math.prod(slots), device=positions.device).view(slots)
        places = places + places.numel() * _per_row(owners.index, positions)
        places, zero = (classes * places + positions).flatten(), _summable(self.zero)
        counts = zero.expand(owners.total * math.prod(slots) * classes)
        counts = counts.scatter_add(0, places, (zero + 1).expand_as(places))
        counts = counts.view(owners.total, *slots, classes).squeeze(axes)
        if by != "sum":
            counts = counts / (counts.sum(-1, keepdim=True) if by == "mean" else counts).clamp(
                min=1
            )
        return counts.flatten(-2).to(self.zero.dtype)

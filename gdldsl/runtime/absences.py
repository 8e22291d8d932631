"""Inputs that may be absent: NaN for a number, and the position -1 for a category."""

from torch import Tensor

from gdldsl.runtime.dispatch import _index_outside


def zero_if_absent(x: Tensor) -> Tensor:
    """For standardized numbers, 0 is the mean of those that training saw."""
    return x.masked_fill(x.isnan(), 0)


def is_absent(x: Tensor) -> Tensor:
    return x.isnan().to(x.dtype)


def absent_as_last(field: str, positions: Tensor, classes: int) -> Tensor:
    """Checks that the `positions` are within -1..classes-1, and gives `classes` in place of -1."""
    if (value := _index_outside(positions + 1, classes + 1)) is not None:
        raise ValueError(f"{field}: {value - 1} is not -1 or a position from 0 to {classes - 1}")
    return positions.masked_fill(positions < 0, classes)

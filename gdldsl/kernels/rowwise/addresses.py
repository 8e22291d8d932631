"""Where each number of a traced tensor comes from, and the runs of them that make a vector.

An address is an int64 with three fields: the example rows that the number depends on, a source (an
operand, a constant or a node), and a lane of that source. So whatever only moves numbers about can
be done to their addresses.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Addresses = NDArray[np.int64]

# Two rows are enough to see whether one reads another.
EXAMPLE_ROWS = 2
SOURCE = 1 << 32
ROW = 1 << 60  # times 1 or 2. A number that all rows share has neither bit.
ROW_BITS = 3 * ROW


class UntraceableError(Exception):
    """The method does something that no program can. The message says what."""


class Run(NamedTuple):
    """The `width` numbers from `start` on, in which each array's address rises by its step."""

    start: int
    width: int
    steps: tuple[int, ...]


def source_of(address: int) -> int:
    return (address & ~ROW_BITS) // SOURCE


def lane_of(address: int) -> int:
    return address % SOURCE


def rows_read(addresses: Addresses, axis: int | None = None) -> Addresses:
    """The row bits of what is computed from all numbers along `axis`."""
    bits = np.bitwise_or.reduce(addresses, axis) & ROW_BITS
    if (bits == ROW_BITS).any():
        raise UntraceableError("one row reads another")
    return bits


def steps_of(arrays: Addresses, strided: int) -> tuple[Addresses, NDArray[np.bool_]]:
    """For arrays [count, n], the steps [count, n - 1], and whether a vector can take them all.

    A vector repeats a lane or takes the next. From the first `strided` sources, it takes any step.
    """
    steps = arrays[:, 1:] - arrays[:, :-1]
    is_strided = (arrays[:, 1:] & ~ROW_BITS) < strided * SOURCE
    fits = (steps >= 0) & (steps <= np.where(is_strided, SOURCE // 2, 1))
    return steps, np.logical_and.reduce(fits)


def runs(steps: Addresses, is_linked: NDArray[np.bool_]) -> list[Run]:
    """The longest runs from left to right, given what `steps_of` gives."""
    count, links = len(steps), len(is_linked)
    goes_on = is_linked[1:] & (steps[:, 1:] == steps[:, :-1]).all(0)
    ends, found, start = iter([*(np.flatnonzero(~goes_on) + 1).tolist(), links]), [], 0
    end = -1
    while start <= links:
        if start == links or not is_linked[start]:
            found.append(Run(start, 1, (0,) * count))
        else:
            while end <= start:
                end = next(ends)
            found.append(Run(start, end + 1 - start, tuple(steps[:, start].tolist())))
        start += found[-1].width
    return found


def scattered(addresses: Addresses) -> list[tuple[int, int, int, int]]:
    """Adjacent lanes that lie evenly spaced in `addresses`: (address, width, position, spacing)."""
    # The copies of a repeated address belong to different runs.
    order = np.argsort(addresses, kind="stable")
    copies = np.arange(len(order)) - np.searchsorted(addresses[order], addresses[order])
    order = order[np.argsort(copies, kind="stable")]
    steps = np.diff(np.stack([addresses[order], order]))
    return [
        (int(addresses[order[start]]), width, int(order[start]), spacing or 1)
        for start, width, (_, spacing) in runs(steps, (steps[0] == 1) & (steps[1] > 0))
    ]


def best_order(arrays: Sequence[Addresses], strided: int) -> tuple[int, Addresses, list[Run]]:
    """The axis that gives the fewest runs if it comes last, the arrays so laid out, their runs."""
    stacked = np.stack(arrays)
    choices = []
    for axis in reversed(range(1, stacked.ndim)):
        if stacked.shape[axis] > 1 or axis == stacked.ndim - 1:
            flat = np.moveaxis(stacked, axis, -1).reshape(len(arrays), -1)
            steps, is_linked = steps_of(flat, strided)
            turns = is_linked[1:] & is_linked[:-1] & (steps[:, 1:] != steps[:, :-1]).any(0)
            # A strided vector is read lane by lane.
            cost = 8 * ((~is_linked).sum() + turns.sum()) + (is_linked & (steps > 1)).sum()
            choices.append((cost, axis - 1, flat, steps, is_linked))
    _, axis, flat, steps, is_linked = min(choices, key=lambda choice: choice[0])
    return axis, flat, runs(steps, is_linked)

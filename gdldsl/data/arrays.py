"""Rows of values: all of one shape, or each with its own length."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK_NUMBERS = 2**20


@dataclass(frozen=True)
class Ragged:
    """Rows that differ in the length of their last axis, joined along that axis.

    Rows of one same length are read and written as an ordinary array [rows, ..., length].
    """

    values: Array  # [..., sum of lengths]
    lengths: Array  # [rows]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Array) -> Array:
        return np.moveaxis(self.values[..., self._places(rows)], -2, 0)

    def __setitem__(self, rows: Array, block: Array) -> None:
        self.values[..., self._places(rows)] = np.moveaxis(block, 0, -2)

    @cached_property
    def _starts(self) -> Array:
        return self.lengths.cumsum() - self.lengths

    def _places(self, rows: Array) -> Array:
        (length,) = np.unique(self.lengths[rows])
        return self._starts[rows, None] + np.arange(length)


Rows = Array | Ragged


def values_of(rows: Rows) -> Array:
    return rows.values if isinstance(rows, Ragged) else rows


def alike(keys: Array) -> list[Array]:
    """The places of each distinct key, the lowest key first."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, 1 + np.flatnonzero(np.diff(keys[order])))


def in_blocks(values: Rows) -> Iterator[tuple[Array, Array]]:
    """Some rows and their values at a time, so that no temporary grows with the data."""
    groups = alike(values.lengths) if isinstance(values, Ragged) else [np.arange(len(values))]
    for group in groups:
        count = max(BLOCK_NUMBERS // max(math.prod(values[group[:1]].shape), 1), 1)
        for start in range(0, len(group), count):
            rows = group[start : start + count]
            yield rows, values[rows]


def first_true(mask: Array) -> tuple[int, ...]:
    """The index of the first true entry; empty if there is none."""
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))) if mask.any() else ()

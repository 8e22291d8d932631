"""64-bit hashes of arrays, entry by entry. A sum of them hashes a multiset."""

import zlib

import numpy as np

from gdldsl.data.arrays import Array


def mixed(*parts: Array | int | str) -> Array:
    """The hash of a tuple whose parts broadcast, by rounds of SplitMix64's finalizer."""
    state = np.full(1, 0x9E3779B97F4A7C15, np.uint64)
    for part in parts:
        number = zlib.crc32(part.encode()) if isinstance(part, str) else part
        state = (state + np.asarray(number).astype(np.uint64, copy=False)) * _ODD[0]
        state ^= state >> np.uint64(30)
        state *= _ODD[1]
        state ^= state >> np.uint64(27)
    return state


def bits(values: Array) -> Array:
    """Equal for equal numbers, 0 and -0 among them."""
    return (values + 0.0).view(np.uint64)


def uniform(hashes: Array) -> Array:
    """Numbers in [0, 1) that depend on nothing but the `hashes`."""
    return (hashes >> np.uint64(11)) / 2.0**53


def totals(owners: Array, values: Array, count: int) -> Array:
    """The sum of the rows of `values` that each of `count` owners has."""
    sums = np.zeros((count, *values.shape[1:]), values.dtype)
    np.add.at(sums, owners, values)
    return sums


def clusters(owners: Array, values: Array) -> Array:
    """Numbers each owner's `values`, alike where steps of at most 1 lead from one to the other.

    Unlike rounding, this never parts two values that are close.
    """
    owners, flat = np.broadcast_to(owners, values.shape).ravel(), values.ravel()
    order = np.lexsort((flat, owners))
    numbers = np.empty(len(flat), np.int64)
    numbers[order] = np.cumsum(np.diff(flat[order], prepend=0) > 1)
    return numbers.reshape(values.shape)


_ODD = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)

"""Each element's incoming edges, and drawing some of them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gdldsl.check.orbits.hashing import mixed
from gdldsl.data.arrays import Array


class Drawn(NamedTuple):
    """Rows of the edges with their `senders`, receiver by receiver; and how many each one has."""

    edges: Array
    senders: Array
    counts: Array
    degrees: Array  # in the whole graph


class Neighbours:
    """The edges from `senders` to `receivers` [E], sorted by their receiver among `count`."""

    def __init__(self, senders: Array, receivers: Array, count: int) -> None:
        size = len(senders)
        index = np.int32 if max(size, count, senders.max(initial=0)) < 2**31 else np.int64
        places = receivers.astype(index), np.arange(size, dtype=index)
        lists = csr_array((np.ones(size, bool), places), shape=(count, size))
        self._starts, self._edges = lists.indptr.astype(np.int64), lists.indices
        self._senders = senders.astype(index)[self._edges]
        self.degrees = np.diff(self._starts)

    def of_any(self, is_receiver: Array) -> Array:
        """The senders to any of the receivers, bool [count], with repeats."""
        return self._senders[is_receiver.repeat(self.degrees)]

    def drawn(self, receivers: Array, most: int | None, key: Array) -> Drawn:
        """Of each one's edges, all or the `most`, of which every choice is equally likely.

        A receiver's draw depends on the hash `key` alone, and not on who else is drawn for.
        """
        degrees = self.degrees[receivers]
        counts = degrees if most is None else degrees.clip(max=most)
        firsts = counts.cumsum() - counts
        offsets = np.arange(counts.sum()) - firsts.repeat(counts)
        if most and len(many := np.flatnonzero(counts < degrees)):
            turns = np.arange(most)[:, None]
            hashes = mixed(mixed(key, receivers[many]), turns)
            offsets[firsts[many] + turns] = _subsets(degrees[many], hashes)
        places = self._starts[receivers].repeat(counts) + offsets
        return Drawn(self._edges[places], self._senders[places], counts, degrees)


def _subsets(sizes: Array, hashes: Array) -> Array:
    """k different numbers below each of `sizes` [n], by Floyd's method: `hashes` are [k, n]."""
    tops = sizes - np.arange(len(hashes), 0, -1)[:, None]
    chosen = (hashes % (tops + 1).astype(np.uint64)).astype(np.int64)
    for turn in range(1, len(chosen)):
        np.copyto(chosen[turn], tops[turn], where=(chosen[:turn] == chosen[turn]).any(0))
    return chosen

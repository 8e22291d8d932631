"""The pairs that are no edge: negatives to train and test on, and candidates to recommend."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.batches import Grouping
from gdldsl.data.dataset import Dataset


class NonEdges:
    """All pairs with the ends of `name`, within a sample, that are not among `edges` [2, E].

    They are numbered by sample, source and target without being listed, so a draw never has to be
    repeated, however dense the graph. An element is paired with itself only if some edge is a loop.
    """

    def __init__(self, data: Dataset, name: str, edges: Array) -> None:
        domain = data.blueprint.edges[name]
        self._sources, self._targets = (
            Grouping(data.sample_of[end], data.num_samples) for end in domain.ends
        )
        self._offsets = np.append(0, np.cumsum(self._sources.counts * self._targets.counts))
        if domain.undirected:
            edges = np.hstack([edges, edges[::-1]])
        if len(set(domain.ends)) == 1 and not (edges[0] == edges[1]).any():
            edges = np.hstack([edges, np.tile(self._sources.order, (2, 1))])
        self._taken = np.unique(self._first_keys(edges[0]) + self._targets.place(edges[1]))
        self._gaps = self._taken - np.arange(len(self._taken))  # the non-edges before each edge
        self.count = int(self._before(self._offsets[-1]))

    def drawn(
        self, sources: Array, keeps: bool, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """One pair for each of `sources`, uniformly: with it if it `keeps` them, or in its sample.

        Returns the pairs [2, P], and which of the `sources` have one to draw: bool.
        """
        samples = self._sources.sample_of[sources]
        first, end = self._offsets[samples], self._offsets[samples + 1]
        if keeps:
            first = self._first_keys(sources)
            end = first + self._targets.counts[samples]
        first, end = self._before(first), self._before(end)
        has_any = first < end
        return self._pairs(random.integers(first[has_any], end[has_any])), has_any

    def in_blocks(self, size: int) -> Iterator[Array]:
        """All of them, in blocks [2, P] of whole sources, with about `size` pairs each."""
        bounds = self._before(np.append(self._first_keys(self._sources.order), self._offsets[-1]))
        cuts = np.unique(np.append(bounds[np.unique(bounds // size, True)[1]], bounds[-1]))
        for first, end in pairwise(cuts):
            yield self._pairs(np.arange(first, end))

    def _first_keys(self, sources: Array) -> Array:
        samples = self._sources.sample_of[sources]
        return self._offsets[samples] + self._sources.place(sources) * self._targets.counts[samples]

    def _before(self, keys: Array) -> Array:
        return keys - np.searchsorted(self._taken, keys)

    def _pairs(self, numbers: Array) -> Array:
        keys = numbers + np.searchsorted(self._gaps, numbers, side="right")
        samples = np.searchsorted(self._offsets, keys, side="right") - 1
        places = np.divmod(keys - self._offsets[samples], self._targets.counts[samples])
        ends = zip((self._sources, self._targets), places, strict=True)
        return np.stack([end.order[end.starts[samples] + place] for end, place in ends])

"""Batches from a folder of shards, of which only a few are in memory at a time."""

import math

import numpy as np
import torch

from gdldsl.data.arrays import Array, alike
from gdldsl.data.batches import joined
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.probabilities import one_hot
from gdldsl.data.series.dataset import Series
from gdldsl.data.shards import Shards
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import Feed, Loaded
from gdldsl.training.sampling.feeds import LayerwiseFeed, NeighbourFeed, is_too_large
from gdldsl.training.series.feeds import SeriesFeed

WINDOW_BYTES = 2**28  # the shards that are shuffled together; always at least two
PASS_BYTES = 2**25  # a count of elements does not tell how wide they are


def feed_of(
    source: Subset | Dataset, device: torch.device, dtype: torch.dtype = torch.float32
) -> Feed:
    """One whose results are exact."""
    if isinstance(source, Subset) and isinstance(source.dataset, Shards):
        return ShardFeed(source, device, dtype)
    dataset = source.dataset if isinstance(source, Subset) else source
    if isinstance(dataset, Series):
        return SeriesFeed(source, device, dtype)
    return (LayerwiseFeed if is_too_large(dataset) else Feed)(source, device, dtype)


def training_feed(source: Subset, device: torch.device, dtype: torch.dtype) -> Feed:
    if isinstance(source.dataset, Series):
        return SeriesFeed(source, device, dtype, trains=True)
    is_drawn = source.dataset.blueprint.train.fanout
    return NeighbourFeed(source, device, dtype) if is_drawn else feed_of(source, device, dtype)


class ShardFeed(Feed):
    """An epoch takes the shards in a random order, and mixes the samples of a window of them."""

    dataset: Shards
    subset: Subset

    def __init__(self, source: Subset, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(source, device, dtype)
        self._held: dict[int, Feed] = {}  # the least recently used comes first
        self._room = 1
        size = sum(shard.size for shard in self.dataset.shards)
        self._most_elements = PASS_BYTES * self.dataset.elements.sum() / size

    def shuffled(self, random: np.random.Generator, batch_size: int) -> Array:
        by_shard = alike(self.dataset.shard_of(self.samples))
        self._room = max(WINDOW_BYTES // max(shard.size for shard in self.dataset.shards), 2)
        if len(by_shard) <= self._room:
            return super().shuffled(random, batch_size)
        order = random.permutation(len(by_shard))
        windows = np.array_split(order, math.ceil(len(order) / self._room))
        samples = (self.samples[np.concatenate([by_shard[i] for i in each])] for each in windows)
        return np.concatenate([self._mixed(each, random, batch_size) for each in samples])

    def passes(self, samples: Array, elements: float) -> list[Array]:
        # In order, so that each shard is read once.
        return super().passes(np.sort(samples), min(elements, self._most_elements))

    def batch(self, samples: Array) -> DeviceBatch:
        """None is kept, so that memory holds the window and no more."""
        return self._sent(samples)

    def load(self, samples: Array) -> Loaded:
        """The samples come shard by shard."""
        owners = self.dataset.shard_of(samples)
        pieces = {int(owners[places[0]]): samples[places] for places in alike(owners)}
        held_first = sorted(pieces, key=lambda index: index not in self._held)
        loaded = {index: self._piece(index, pieces[index]) for index in held_first}
        parts, counts = [loaded[index] for index in pieces], [len(s) for s in pieces.values()]
        arguments = joined(self.dataset.blueprint, [part.arguments for part in parts], counts)
        return Loaded.of_parts(arguments, parts)

    def _piece(self, index: int, samples: Array) -> Loaded:
        feed = self._held.pop(index, None)
        while len(self._held) >= self._room:
            del self._held[next(iter(self._held))]
        feed = self._held[index] = feed or Feed(self.dataset.part(self.subset, index), self.device)
        firsts = self.dataset.firsts
        loaded = feed.load(samples - firsts[None][index])
        for output in self.dataset.outputs:
            loaded.rows[output.name] = loaded.rows[output.name] + firsts[output.rows][index]
            loaded.samples[output.name] = loaded.samples[output.name] + firsts[None][index]
            if output.name in self.dataset.probabilities.keys() - loaded.probabilities.keys():
                sized = output.sized(
                    {g: tuple(s[samples[0]]) for g, s in self.dataset.shapes.items()}
                )
                loaded.probabilities[output.name] = one_hot(loaded.targets[output.name], sized)
        return loaded

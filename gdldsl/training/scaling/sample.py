"""The part of the training data that fixed scalings are fitted to."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from gdldsl.data.arrays import Array
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import Feed

SAMPLED_ELEMENTS = 2**17
FEWEST_SAMPLES = 32  # however large they are; one image says little about the next
MOST_SAMPLES = 4096
KEPT_ELEMENTS = 2**20  # of all those samples together


class Sample:
    """Some of the training data, in passes that the model and the memory can take."""

    def __init__(self, feed: Feed, samples: Array, random: np.random.Generator) -> None:
        count = np.clip(SAMPLED_ELEMENTS / feed.elements_per_sample, FEWEST_SAMPLES, MOST_SAMPLES)
        chosen = random.permutation(samples)[: int(count)]
        self.feed, self._random = feed, random
        self._passes = feed.passes(chosen, SAMPLED_ELEMENTS)
        self._elements = feed.dataset.elements[feed.samples_of(chosen)].sum()
        # Gathering again would read every shard again.
        self._kept = list(map(feed.batch, self._passes)) if len(self._passes) <= 2 else None

    def first(self) -> DeviceBatch:
        return self._kept[0] if self._kept else self.feed.batch(self._passes[0])

    def batches(self) -> Iterable[DeviceBatch]:
        return self._kept or map(self.feed.batch, self._passes)

    def collect(self, read: Callable[[DeviceBatch], Tensor]) -> Tensor:
        """Joins the rows [rows, ...] that `read` gives for each pass, thinned out evenly."""
        parts = []
        for samples, batch in zip(self._passes, self.batches(), strict=True):
            entries = read(batch)
            share = self.feed.dataset.elements[self.feed.samples_of(samples)].sum() / self._elements
            share /= entries.shape[-1] if entries.dim() > 2 else 1
            if len(entries) > (most := int(KEPT_ELEMENTS * share) + 1):
                entries = entries[self._random.choice(len(entries), most, replace=False)]
            parts.append(entries)
        return torch.cat(parts)

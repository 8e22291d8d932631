"""Showing rare values as `<other>` at random, so that this class is learned from any data."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gdldsl.data.arrays import in_blocks
from gdldsl.data.dataset import Subset
from gdldsl.data.series.dataset import Series
from gdldsl.data.shards import selected_parts
from gdldsl.training.batch import DeviceBatch

ALPHA = 0.25


class RareValues:
    """Word dropout (Iyyer et al. 2015), at the rates of Kiperwasser and Goldberg (2016).

    An input's value that the training samples hold `n` times becomes the last class with the
    probability `ALPHA / (ALPHA + n)`.
    """

    def __init__(self, training: Subset, device: torch.device) -> None:
        fields = [field for field in training.dataset.inputs if field.has_other]
        # The last entry is that of the position -1, an absence.
        counts = {field.name: np.zeros(len(field.classes or ()) + 1) for field in fields}
        if isinstance(series := training.dataset, Series):
            for field in fields:
                words = series.word_counts(field, training)
                counts[field.name][:-1] = [words[str(word)] for word in field.classes or ()]
        for part in selected_parts(training) if fields and not isinstance(series, Series) else ():
            for field in fields:
                own = counts[field.name]
                trains = np.isin(part.dataset.sample_of[field.rows], part.samples())
                for rows, block in in_blocks(part.dataset.arrays[field.name]):
                    positions = block[trains[rows]].ravel().astype(np.int64) % len(own)
                    own += np.bincount(positions, minlength=len(own))
        self._rates = {
            name: torch.tensor([*ALPHA / (ALPHA + own[:-1]), 0], dtype=torch.float32).to(device)
            for name, own in counts.items()
        }

    def __call__(self, batch: DeviceBatch) -> DeviceBatch:
        if not self._rates:
            return batch
        drawn = {name: _drawn(batch.tensors[name], rates) for name, rates in self._rates.items()}
        return replace(batch, arguments=batch.arguments | drawn)


def _drawn(positions: Tensor, rates: Tensor) -> Tensor:
    chances = rates[positions]
    return positions.masked_fill(torch.rand_like(chances) < chances, len(rates) - 2)

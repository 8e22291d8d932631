"""Showing rare values as `<other>` at random, so that this class is learned from any data."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gdldsl.data.arrays import Array, in_blocks
from gdldsl.data.dataset import Subset
from gdldsl.data.fields import Field
from gdldsl.data.series.dataset import Series
from gdldsl.data.shards import selected_parts
from gdldsl.data.splits.fold_vocabularies import rows_of_training
from gdldsl.training.batch import DeviceBatch

ALPHA = 0.25


class RareValues:
    """Word dropout (Iyyer et al. 2015), at the rates of Kiperwasser and Goldberg (2016).

    An input's value that the training samples hold `n` times becomes the last class with the
    probability `ALPHA / (ALPHA + n)`. It does so in all rows of a batch at once, as a new value
    would, or else a row's neighbours would show it.
    """

    def __init__(self, training: Subset, device: torch.device) -> None:
        fields = [field for field in training.dataset.inputs if field.has_other]
        rates = {field.name: ALPHA / (ALPHA + _counts(training, field)) for field in fields}
        # The last entry is that of the position -1, an absence.
        self._rates = {
            name: torch.tensor([*own, 0], dtype=torch.float32).to(device)
            for name, own in rates.items()
        }

    def __call__(self, batch: DeviceBatch) -> DeviceBatch:
        if not self._rates:
            return batch
        drawn = {name: _drawn(batch.tensors[name], rates) for name, rates in self._rates.items()}
        return replace(batch, arguments=batch.arguments | drawn)


def _counts(training: Subset, field: Field) -> Array:
    """[classes]. A group of `split_by` counts once, since a held-out one brings its own values."""
    classes = field.classes or ()
    if isinstance(series := training.dataset, Series):
        words = series.word_counts(field, training)
        return np.array([words[str(word)] for word in classes])
    counts, pairs = np.zeros(len(classes), np.int64), []
    for part in selected_parts(training):
        data, groups = part.dataset, part.dataset.annotations.get("split_by")
        others = {name: rows & ~part.selection[name] for name, rows in data.labelled.items()}
        trains = rows_of_training(part, Subset(data, others))[field.rows]
        for rows, block in in_blocks(data.arrays[field.name]):
            positions = block.reshape(len(rows), -1).astype(np.int64)
            is_known = trains[rows, None] & (positions >= 0)
            if groups and groups.rows in (None, field.rows):
                owners = data.annotated_rows(groups, field)[rows[is_known.nonzero()[0]]]
                found = np.column_stack([positions[is_known], groups.values[owners]])
                pairs.append(np.unique(found, axis=0))
            else:
                counts += np.bincount(positions[is_known], minlength=len(classes))
    if pairs:
        np.add.at(counts, np.unique(np.vstack(pairs), axis=0)[:, 0].astype(np.int64), 1)
    return counts


def _drawn(positions: Tensor, rates: Tensor) -> Tensor:
    is_hidden = torch.rand_like(rates) < rates
    return positions.masked_fill(is_hidden[positions], len(rates) - 2)

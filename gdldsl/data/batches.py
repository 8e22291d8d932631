"""Gathering any choice of samples into the arguments of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset


@dataclass(frozen=True)
class Gathered:
    """`rows` has the places in the file of each set's, edges' and the samples' (None) rows."""

    arguments: dict[str, Array]
    rows: dict[str | None, Array]


class Grouping:
    """The rows of one domain, sorted by sample once, so that each sample is a range."""

    def __init__(self, sample_of: Array, num_samples: int) -> None:
        self.sample_of, self.order = sample_of, np.argsort(sample_of, kind="stable")
        self.counts = np.bincount(sample_of, minlength=num_samples)
        self.starts = self.counts.cumsum() - self.counts
        self.rank = np.empty_like(self.order)  # each row's place in `order`
        self.rank[self.order] = np.arange(len(self.order))

    def place(self, rows: Array) -> Array:
        """Of each within its own sample."""
        return self.rank[rows] - self.starts[self.sample_of[rows]]


class Gatherer:
    """Costs one sort of the data set, then time in proportion to each batch."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._groups = {
            domain: Grouping(sample_of, dataset.num_samples)
            for domain, sample_of in dataset.sample_of.items()
        }

    def __call__(self, samples: Array) -> Gathered:
        """The `samples` must have grids of the same size."""
        structure = self.structure(samples)
        arrays, rows = self.dataset.arrays, structure.rows
        inputs = {
            f.name: arrays[f.name][rows[f.rows]].astype(f.model_type, "C", copy=False)
            for f in self.dataset.inputs
        }
        return Gathered(inputs | structure.arguments, rows)

    def structure(self, samples: Array) -> Gathered:
        """Only the edges, and each element's sample or parent."""
        dataset, groups = self.dataset, self._groups
        counts, moves, rows = {}, {}, {}
        for domain, group in groups.items():
            count = counts[domain] = group.counts[samples]
            # How far each sample's range moves, from the sorted data set to the batch.
            moves[domain] = count.cumsum() - count - group.starts[samples]
            rows[domain] = group.order[np.arange(count.sum()) - moves[domain].repeat(count)]

        def renumbered(indices: Array, domain: str, into: str | None) -> Array:
            return groups[into].rank[indices[rows[domain]]] + moves[into].repeat(counts[domain])

        arguments = {}
        for name, edges in dataset.blueprint.edges.items():
            ends = zip(dataset.dense(name), edges.ends, strict=True)
            arguments[name] = np.stack([renumbered(indices, name, end) for indices, end in ends])
        for name, elements in dataset.blueprint.sets.items():
            parents = dataset.parents[name]
            arguments[batch_argument(name)] = renumbered(parents, name, elements.within)
        return Gathered(arguments, rows)


def joined(
    blueprint: Blueprint, parts: Sequence[Mapping[str, Array]], samples: Sequence[int]
) -> dict[str, Array]:
    """Several batches as one. Each has its `<set>_batch` arrays, and so many `samples`."""
    counts: dict[str | None, Sequence[int]] = {None: samples}
    counts |= {name: [len(part[batch_argument(name)]) for part in parts] for name in blueprint.sets}
    firsts = {domain: np.cumsum([0, *each[:-1]]) for domain, each in counts.items()}
    arrays = {name: [part[name] for part in parts] for name in parts[0]}
    shifts = {batch_argument(name): firsts[each.within] for name, each in blueprint.sets.items()}
    for name, edges in blueprint.edges.items():
        shifts[name] = np.stack([firsts[end] for end in edges.ends], 1)[:, :, None]
    for name, shift in shifts.items():
        arrays[name] = [indices + by for indices, by in zip(arrays[name], shift, strict=True)]
    return {n: np.concatenate(each, int(n in blueprint.edges)) for n, each in arrays.items()}

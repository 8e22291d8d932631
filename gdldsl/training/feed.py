"""Serves a data set's samples as batches on a device."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.derived import summed_sets
from gdldsl.blueprint.names import batch_argument
from gdldsl.data.arrays import Array, alike
from gdldsl.data.batches import Gathered, Gatherer
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.training.batch import BatchCache, DeviceBatch
from gdldsl.training.devices import WITHOUT_FLOAT64

# Memory follows the elements in a batch: those of sets, edges, labels and grids.
EVALUATED_ELEMENTS = 2**14


@dataclass(frozen=True)
class Loaded:
    """A `DeviceBatch` before it goes to the device."""

    arguments: dict[str, Array]
    targets: dict[str, Array]
    rows: dict[str, Array]
    terms: dict[str, Array]
    weights: dict[str, Array]
    probabilities: dict[str, Array]
    samples: dict[str, Array]

    @classmethod
    def of_parts(cls, arguments: dict[str, Array], parts: Sequence["Loaded"]) -> "Loaded":
        """With the outputs' rows of all `parts` in turn."""

        def stacked(own: Sequence[dict[str, Array]]) -> dict[str, Array]:
            return {name: np.concatenate([each[name] for each in own]) for name in own[0]}

        held = (name for name in vars(parts[0]) if name != "arguments")
        return cls(arguments, **{n: stacked([getattr(part, n) for part in parts]) for n in held})


class Feed:
    """Serves the samples of a data set; given a `Subset`, those that it selects, with targets.

    The data stays on the host, and nothing here waits for the device. A feed that `repeats` its
    batches keeps them on its `cache`.
    """

    def __init__(
        self, source: Dataset | Subset, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.subset = source if isinstance(source, Subset) else None
        self.dataset = source.dataset if isinstance(source, Subset) else source
        self.device, self.dtype = device, dtype
        self.samples = self.subset.samples() if self.subset else np.arange(self.dataset.num_samples)
        self._sizes_differ = bool(self.dataset.size_of.any())
        self.cache, self.repeats = BatchCache(), bool(self.subset) and len(self.samples) == 1
        self.chance = 0  # decides a batch that is drawn; the trainer sets it for each step

    @cached_property
    def _gather(self) -> Callable[[Array], Gathered]:
        return Gatherer(self.dataset)

    @cached_property
    def _terms(self) -> dict[str, Array]:
        return {
            name: np.bincount(self.dataset.sample_of[rows], None, self.dataset.num_samples).clip(1)
            for name, rows in summed_sets(self.dataset.blueprint).items()
        }

    @cached_property
    def _counts(self) -> dict[str, Array]:
        """For each output, the known and selected targets of each sample."""
        assert self.subset
        data, selection = self.dataset, self.subset.selection
        known = {name: targets.counts * selection[name] for name, targets in data.targets.items()}
        return {
            o.name: np.bincount(data.sample_of[o.rows], known[o.name], data.num_samples)
            for o in data.outputs
        }

    def samples_of(self, items: Array) -> Array:
        """The data set's sample that holds each of these of its own `samples`."""
        return items

    def stepwise(self) -> "Feed":
        """The same, where a sample that is a rollout has just its first step."""
        return self

    def labelled(self, output: str) -> Array:
        """Those of its `samples` that have a target of `output`."""
        return self.samples[self._counts[output][self.samples] > 0]

    def counts(self, samples: Array) -> dict[str, int]:
        """How many targets of each output a batch of `samples` holds, as its loss counts them."""
        counts = {name: int(own[samples].sum()) for name, own in self._counts.items()}
        for name, loss in self.dataset.blueprint.train.losses.items():
            if loss == "relative":
                labelled = samples[self._counts[name][samples] > 0]
                counts[name] = len(np.unique(self.samples_of(labelled)))
        return counts

    @property
    def targets_per_sample(self) -> list[float]:
        """Of each output, among the samples that have any."""
        return [counts.sum() / np.count_nonzero(counts) for counts in self._counts.values()]

    @property
    def elements_per_sample(self) -> float:
        return float(self.dataset.elements[self.samples].mean())

    def load(self, samples: Array) -> Loaded:
        gathered = self._gather(samples)
        rows = {output.name: gathered.rows[output.rows] for output in self.dataset.outputs}
        terms = {name: counts[samples] for name, counts in self._terms.items()}
        chances = {name: own[rows[name]] for name, own in self.dataset.probabilities.items()}
        owners = {
            o.name: self.dataset.sample_of[o.rows][rows[o.name]] for o in self.dataset.outputs
        }
        targets, weights = self._targets(rows), self._weights(rows, owners)
        return Loaded(gathered.arguments, targets, rows, terms, weights, chances, owners)

    def _weights(self, rows: dict[str, Array], owners: dict[str, Array]) -> dict[str, Array]:
        """Of those `rows`, for the outputs whose rows do not weigh the same."""
        data, weights = self.dataset, {}
        for output in data.outputs:
            own, samples = rows[output.name], owners[output.name]
            factors = [data.weights[output.name][samples]] if output.name in data.weights else []
            if stated := data.annotations.get("weight_by"):
                factors.append(stated.values[own if stated.rows else samples, 0])
            if factors:
                weights[output.name] = np.prod(factors, 0)
        return weights

    def _targets(self, rows: dict[str, Array]) -> dict[str, Array]:
        subset, outputs = self.subset, self.dataset.outputs
        return {o.name: subset.targets(o, rows[o.name]) for o in outputs} if subset else {}

    def batch(self, samples: Array) -> DeviceBatch:
        """The `samples` must have grids of the same size."""
        if not self.repeats:
            return self._sent(samples)
        own, shared = ((id(source), samples.tobytes()) for source in (self.subset, self.dataset))
        if batch := self.cache.get(own):
            return batch
        if batch := self.cache.get(shared):  # one graph's roles differ only in their targets
            batch = replace(batch, targets=self._tensors(self._targets(batch.rows)))
        else:
            batch = self._sent(samples)
            for name, edges in self.dataset.blueprint.edges.items():
                owners = (batch.arguments[batch_argument(end)] for end in edges.ends)
                batch.ends[name] = [len(cast(Tensor, each)) for each in owners]
        # A feed's only sample is in memory at each step anyway.
        self.cache.put([own, shared], batch, is_free=len(self.samples) == 1)
        return batch

    def _sent(self, samples: Array) -> DeviceBatch:
        loaded = self.load(samples)
        arguments: dict[str, Tensor | int] = {**self._tensors(loaded.arguments)}
        if self.dataset.blueprint.sets:
            arguments["num_samples"] = len(samples)
        place = f"sample {samples[0]} (from 0)" if self._sizes_differ else ""
        targets, terms, weights = map(self._tensors, (loaded.targets, loaded.terms, loaded.weights))
        return DeviceBatch(
            arguments,
            targets,
            loaded.rows,
            self.dataset.path,
            place,
            terms,
            weights,
            probabilities=self._tensors(loaded.probabilities),
            samples=loaded.samples,
        )

    def passes(self, samples: Array, elements: float) -> list[Array]:
        """`samples` in groups of one size, each with at most `elements` or a single sample."""
        passes = []
        for places in alike(self.dataset.size_of[samples]):
            group = samples[places]
            count = max(int(elements / self.dataset.elements[group[0]]), 1)
            passes += np.array_split(group, math.ceil(len(group) / count))
        return passes

    def shuffled(self, random: np.random.Generator, batch_size: int) -> Array:
        """The samples in a random order, in which those of one size stand in runs."""
        return self._mixed(self.samples, random, batch_size)

    def _mixed(self, samples: Array, random: np.random.Generator, batch_size: int) -> Array:
        samples = random.permutation(samples)
        if not self._sizes_differ:
            return samples
        runs = [
            samples[places[start : start + batch_size]]
            for places in alike(self.dataset.size_of[samples])
            for start in range(0, len(places), batch_size)
        ]
        return np.concatenate([runs[index] for index in random.permutation(len(runs))])

    def in_order(self) -> Iterator[DeviceBatch]:
        """Each sample once, in batches sized for evaluation."""
        return map(self.batch, self.passes(self.samples, EVALUATED_ELEMENTS))

    def _tensors(self, arrays: dict[str, Array]) -> dict[str, Tensor]:
        return {name: self._tensor(array) for name, array in arrays.items()}

    def _tensor(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        if tensor.dtype == torch.float32:
            tensor = tensor.to(self.dtype)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()
        if self.device.type in WITHOUT_FLOAT64:  # nor has it pinned memory to copy from
            return (tensor.float() if tensor.is_floating_point() else tensor).to(self.device)
        return tensor.to(self.device, non_blocking=True)

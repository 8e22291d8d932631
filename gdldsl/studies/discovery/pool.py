"""The samples that a discovery may look at, their folds, and the loss of a prediction on them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Output
from gdldsl.blueprint.names import batch_argument
from gdldsl.check.orbits.samples import Samples
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import first_component
from gdldsl.data.arrays import Array, alike
from gdldsl.data.batches import Gatherer, joined
from gdldsl.data.dataset import Dataset
from gdldsl.data.series.dataset import Series
from gdldsl.data.shards import Shards, selected_parts
from gdldsl.data.splits.folds import Fold
from gdldsl.studies.discovery.opening import MOST_LABELS, Opened, dense

FOLDS = 3
MOST_SAMPLES, MOST_ELEMENTS = 30_000, 2**23  # of the pool
MOST_SEARCHED, SEARCHED_ELEMENTS = 320, 2**15
MOST_CONFIRMING, CONFIRMING_ELEMENTS = 3000, 2**20
CHUNKS = 9  # at least; each is moved by its own element of a family
CHUNK_ELEMENTS = 2**16
FEWEST_SEARCHED = 16
WORST = 100.0  # an error, in the targets' spreads
RARE = 20  # a class with fewer samples has all of them among those that confirm

Results = Mapping[str, Tensor]
"""For each output its numbers, or the probabilities of its classes."""


class Chunk(NamedTuple):
    """Samples of one size. `targets` are `dense`, and NaN where they are missing."""

    places: Array  # in the pool
    batch: Batch
    targets: Results


class Part(NamedTuple):
    """What a loss is counted for: one class of an output, or all of it."""

    output: str
    label: Label | None = None

    @property
    def is_class(self) -> bool:
        return self.label is not None


class Pool:
    """`samples` of `dataset`, in a random order. Those of one of the `groups` share a fold.

    Moves are looked for on the `searched` samples, which lie in fold 0, and judged on the
    `confirming` ones, which are others, and among which rare classes come first.
    """

    def __init__(
        self, dataset: Dataset, samples: Array, groups: Array, random: np.random.Generator
    ) -> None:
        self.dataset, self.opened = dataset, Opened.of(dataset.blueprint)
        self._elements = max(float(dataset.elements[samples].mean()), 1.0)
        order = random.permutation(len(samples))
        order = order[np.argsort(_ranks(_rarest(dataset, samples[order])[0]), kind="stable")]
        order = order[: self._count(MOST_SAMPLES, MOST_ELEMENTS)]
        self.samples, self.groups = samples[order], groups[order]
        self._source = Samples(dataset)
        classes, self.rarity = _rarest(dataset, self.samples)
        # Dealt out class by class, so that each fold has its share of a rare one.
        _, firsts, group_of = np.unique(self.groups, return_index=True, return_inverse=True)
        self.folds = (np.lexsort((firsts, classes[firsts])).argsort() % FOLDS)[group_of]
        searched = np.flatnonzero(self.folds == 0)
        common = searched[self.rarity[searched] >= RARE]
        count = min(self._count(MOST_SEARCHED, SEARCHED_ELEMENTS), len(order) // 5)
        searched = random.permutation(common if len(common) >= count else searched)[:count]
        confirming = np.setdiff1d(np.arange(len(order)), searched)
        confirming = confirming[: self._count(MOST_CONFIRMING, CONFIRMING_ELEMENTS)]
        self.searched = self.chunks(searched)
        self.confirming = [
            chunk
            for fold in range(FOLDS)
            for chunk in self.chunks(
                random.permutation(confirming[self.folds[confirming] == fold]), CHUNKS // FOLDS
            )
        ]
        self.parts = [part for field in self.outputs for part in self._parts(field)]
        self._means, self._units = {}, {}
        for field in self.outputs:
            self._means[field.name], self._units[field.name] = self._moments(field)

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.opened.blueprint.outputs

    def _count(self, most: int, elements: int) -> int:
        return int(np.clip(elements / self._elements, min(4 * FEWEST_SEARCHED, most), most))

    def chunks(self, places: Array, fewest: int = 1) -> list[Chunk]:
        most = max(min(CHUNK_ELEMENTS / self._elements, math.ceil(len(places) / fewest)), 1)
        sizes = alike(self.dataset.size_of[self.samples[places]]) if len(places) else []
        pieces = (np.array_split(places[own], math.ceil(len(own) / most)) for own in sizes)
        return [self.chunk(piece) for each in pieces for piece in each]

    def chunk(self, places: Array) -> Chunk:
        batch = self._source.batch(self.samples[places], targets=True)
        shapes = {name: batch.blueprint.lookup.grid(name).shape for name in self.dataset.shapes}
        blueprint, fields, targets = self.opened.blueprint.sized(shapes), dict(batch.fields), {}
        for field in self.outputs:
            values = targets[field.name] = dense(blueprint.lookup, field, fields.pop(field.name))
            if isinstance(field.typed.type, Category):  # 0 / 0 where there is no class
                targets[field.name] = values / values.sum(self.class_axis(field), keepdim=True)
        return Chunk(places, replace(batch, blueprint=blueprint, fields=fields), targets)

    def class_axis(self, field: Output) -> int:
        return first_component(self.opened.domains, field)

    def _parts(self, field: Output) -> list[Part]:
        kind, domains = field.typed.type, self.opened.domains
        if isinstance(kind, Category) and not domains.is_any_size(kind.domain):
            (own,) = (
                each.classes or () for each in self.dataset.outputs if each.name == field.name
            )
            if len(own) <= MOST_LABELS:
                return [Part(field.name, label) for label in own]
        return [Part(field.name)]

    def _moments(self, field: Output) -> tuple[Tensor, Tensor]:
        """The best constant answer, and the factors that give it a mean loss of 1 for a sample."""
        domains, kind = self.opened.domains, field.typed.type
        grid = domains.grid_of(field.site)
        cells = domains.dimensions(grid) if grid else 0
        targets = [chunk.targets[field.name] for chunk in self.confirming]
        if isinstance(kind, Category) and domains.is_any_size(kind.domain):
            known = sum(float(each.nansum()) for each in targets)
            return torch.zeros(()), torch.tensor(self.size / max(known, 1.0))
        rows = torch.cat(
            [y.flatten(-cells).movedim(-1, 1).flatten(0, 1) if cells else y for y in targets]
        )
        mean = rows.nanmean(0).nan_to_num()
        squares = (rows - mean).square().nansum(0) / self.size
        if isinstance(kind, Category):
            units = (1 / squares.sum().clamp(min=1e-3)).expand(squares.shape)
        else:
            if components := tuple(range(self.class_axis(field) - 1, squares.dim())):
                squares = squares.mean(components, keepdim=True).expand(squares.shape)
            least = 1e-3 * squares.mean() + 1e-12 * mean.square().mean() + 1e-30
            units = 1 / squares.clamp(min=least) / squares.numel()
        shape = (*mean.shape, *[1] * cells)
        return mean.view(shape), units.reshape(shape)

    @property
    def size(self) -> int:
        """The number of samples that confirm."""
        return sum(len(chunk.places) for chunk in self.confirming)

    def fold(self, chunk: Chunk) -> int:
        return int(self.folds[chunk.places[0]])

    def constant(self, chunk: Chunk) -> Results:
        return {name: self._means[name].expand(y.shape) for name, y in chunk.targets.items()}

    def scaled(self, name: str, difference: Tensor) -> Tensor:
        """A result that is no number is very wrong."""
        return (difference * self._units[name].sqrt()).nan_to_num(WORST).clamp(-WORST, WORST)

    def weight(self, name: str) -> float:
        """The mean factor of an output's squared errors."""
        return float(1 / (1 / self._units[name]).mean())

    def distance(self, results: Results, others: Results) -> float:
        """Their squared distance, summed over the samples."""
        differences = (self.scaled(name, y - others[name]) for name, y in results.items())
        return sum(float(each.square().sum()) for each in differences)

    def losses(self, chunk: Chunk, results: Results) -> Array:
        """[samples, parts]: squared errors, which for probabilities are the Brier score."""
        errors = {
            name: self.scaled(name, results[name] - y).square().masked_fill(y.isnan(), 0)
            for name, y in chunk.targets.items()
        }
        return self._by_part(chunk, errors)

    def misses(self, chunk: Chunk) -> Array:
        """[samples, parts]: the losses of a wrong class, or of another sample's numbers."""
        errors = {}
        for field in self.outputs:
            y, unit = chunk.targets[field.name], self._units[field.name]
            if isinstance(field.typed.type, Category):
                errors[field.name] = 2 * y.nan_to_num() * unit
            else:
                rows = len(y) / len(chunk.places) * y[0].numel() if len(y) else 1
                errors[field.name] = 2 * (~y.isnan()).double() / rows
        return self._by_part(chunk, errors)

    def _by_part(self, chunk: Chunk, errors: Results) -> Array:
        columns = []
        for field in self.outputs:
            own = errors[field.name]
            if any(part.is_class for part in self.parts if part.output == field.name):
                axis = self.class_axis(field)
                own = own.sum(axis, keepdim=True) * chunk.targets[field.name].nan_to_num()
                own = own.movedim(axis, 1)
            else:
                own = own[:, None]
            own = own[..., None].flatten(2).sum(2)
            if field.site.rows:
                totals = own.new_zeros(len(chunk.places), own.shape[1])
                own = totals.index_add(0, chunk.batch.sample_of(field.site.rows), own)
            columns.append(own)
        return torch.cat(columns, 1).numpy()


def _rarest(dataset: Dataset, samples: Array) -> tuple[Array, Array]:
    """For each sample, a number for its rarest class, and how many of the `samples` have that."""
    classes, counts = np.zeros(len(samples), np.int64), np.full(len(samples), len(samples))
    for number, output in enumerate(dataset.outputs):
        if output.classes and output.rows is None and output.size == 1 and not output.any_size:
            own = np.unique(dataset.dense(output.name)[samples].ravel(), return_inverse=True)[1]
            is_rarer = np.bincount(own)[own] < counts
            counts = np.where(is_rarer, np.bincount(own)[own], counts)
            classes = np.where(is_rarer, own * len(dataset.outputs) + number, classes)
    return classes, counts


def _ranks(classes: Array) -> Array:
    """Each one's place among those of its class, as a share of the root of their number."""
    ranks = np.zeros(len(classes))
    for places in alike(classes):
        ranks[places] = np.arange(len(places)) / len(places) ** 0.5
    return ranks


def without_test(fold: Fold, random: np.random.Generator) -> tuple[Dataset, Array, Array]:
    """Data in memory, those of its samples that hold no test target, and their groups."""
    data, samples = fold.train.dataset, fold.train.samples()
    if fold.valid.dataset is data:
        samples = np.union1d(samples, fold.valid.samples())
    if fold.test.dataset is data:
        samples = np.setdiff1d(samples, fold.test.samples())
    most = int(np.clip(MOST_ELEMENTS / data.elements.max(), 100, MOST_SAMPLES))
    groups = np.arange(data.num_samples)
    if (stated := data.annotations.get("split_by")) and stated.rows is None:
        groups = np.unique(stated.values, axis=0, return_inverse=True)[1].ravel()
    if isinstance(data, Series):
        samples = np.sort(random.permutation(samples)[:most])
        trajectories, moments = data.located(samples)
        # Neighbours in time are near copies, and must not judge each other.
        is_few = len(np.unique(trajectories)) < 10 * FOLDS
        groups = np.arange(len(samples)) * 10 * FOLDS // len(samples) if is_few else trajectories
        return data.part(trajectories, moments), np.arange(len(samples)), groups
    if isinstance(data, Shards):
        data = _in_memory(data, fold, samples, most)
        return data, np.arange(data.num_samples), np.arange(data.num_samples)
    return data, samples, groups[samples]


def _in_memory(data: Shards, fold: Fold, samples: Array, most: int) -> Dataset:
    """Up to `most` of the `samples`, from all shards, and of the commonest size."""
    samples = samples[data.size_of[samples] == np.bincount(data.size_of[samples]).argmax()]
    samples = samples[:: math.ceil(len(samples) / most)]
    parts, counts = [], []
    for index, subset in enumerate(selected_parts(fold.train)):
        part, own = subset.dataset, samples[data.shard_of(samples) == index]
        if len(own):
            gathered = Gatherer(part)(own - data.firsts[None][index])
            targets = {o.name: part.arrays[o.name][gathered.rows[o.rows]] for o in part.outputs}
            parts.append(gathered.arguments | targets)
            counts.append(len(own))
    arrays = joined(data.blueprint, parts, counts)
    parents = {name: arrays.pop(batch_argument(name)) for name in data.blueprint.sets}
    shapes = {grid: sides[samples] for grid, sides in data.shapes.items()}
    return Dataset(
        data.path, data.blueprint, len(samples), arrays, parents, shapes, record=data.record
    )

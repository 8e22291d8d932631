"""Feeds whose items are the targets of big graphs, and not whole samples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.batches import Gathered
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.fields import Field
from gdldsl.data.shards import Shards
from gdldsl.diagnostics import Code, Span, error
from gdldsl.lowering import lower
from gdldsl.passes import optimized
from gdldsl.passes.hops import Filter, Plan, plan_of
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import Feed
from gdldsl.training.sampling import layers, layerwise
from gdldsl.training.sampling.pieces import Chosen, Neighbourhoods, Piece

TARGET_ELEMENTS = 128  # what a target counts as, so that a default batch has 512

_IN_USE = WeakValueDictionary[int, Neighbourhoods]()  # by the data set, whose roles share them


@lru_cache(maxsize=1)
def _plan(blueprint: str) -> Plan:
    return plan_of(optimized(lower(Blueprint.from_json(blueprint))))


def is_too_large(dataset: Dataset) -> bool:
    """Whether it has a `fanout`, and a sample that should not go through the model at once."""
    if not dataset.blueprint.train.fanout or isinstance(dataset, Shards) or dataset.size_of.any():
        return False
    return bool(dataset.elements.max() > layerwise.PIECE_ELEMENTS)


class LayerwiseFeed(Feed):
    """All targets as one batch, whose results are exact, and computed in pieces.

    Its `samples` number the rows that have targets, one domain after another.
    """

    def __init__(self, source: Dataset | Subset, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(source, device, dtype)
        self._rows: dict[str | None, Array] = {}
        for rows in dict.fromkeys(output.rows for output in self.dataset.outputs):
            is_chosen = np.full(len(self.dataset.sample_of[rows]), not self.subset)
            for output in (each for each in self.dataset.outputs if each.rows == rows):
                is_chosen |= self.subset.selection[output.name] if self.subset else False
            self._rows[rows] = np.flatnonzero(is_chosen)
        self.samples = np.arange(sum(map(len, self._rows.values())))
        self._plan = _plan(self.dataset.blueprint.to_json())
        self._whole = _IN_USE.get(id(self.dataset)) or Neighbourhoods(self.dataset)
        _IN_USE[id(self.dataset)] = self._whole

    def _targets_of(self, samples: Array) -> dict[str | None, Array]:
        found, first = {}, 0
        for name, rows in self._rows.items():
            found[name] = rows[samples[(samples >= first) & (samples < first + len(rows))] - first]
            first += len(rows)
        return found

    @cached_property
    def _gather(self) -> Callable[[Array], Gathered]:
        return lambda samples: Gathered({}, self._targets_of(samples))

    @cached_property
    def _counts(self) -> dict[str, Array]:
        assert self.subset
        data, selection = self.dataset, self.subset.selection
        return {
            o.name: np.concatenate(
                [
                    data.targets[o.name].counts[rows] * selection[o.name][rows]
                    if name == o.rows
                    else np.zeros(len(rows), np.int64)
                    for name, rows in self._rows.items()
                ]
            )
            for o in data.outputs
        }

    def samples_of(self, items: Array) -> Array:
        owners = [self.dataset.sample_of[name][rows] for name, rows in self._rows.items()]
        return np.concatenate(owners)[items]

    @property
    def elements_per_sample(self) -> float:
        return TARGET_ELEMENTS

    def passes(self, samples: Array, elements: float) -> list[Array]:
        """One, since neighbourhoods overlap."""
        return [samples]

    def batch(self, samples: Array) -> DeviceBatch:
        batch = replace(self._sent(samples), arguments={})
        exact = self._exact(batch, self._plan, self.dataset.outputs, self._targets_of(samples))
        return replace(batch, run=lambda _, model: exact.results(model))

    def results(self, model: nn.Module, plan: Plan, fields: Sequence[Field]) -> dict[str, Tensor]:
        """For all rows, of a model with the same arguments that returns other `fields`."""
        rows = {field.rows: np.arange(len(self.dataset.sample_of[field.rows])) for field in fields}
        batch = DeviceBatch({}, {}, {f.name: rows[f.rows] for f in fields}, self.dataset.path, "")
        return self._exact(batch, plan, fields, rows).results(model)

    def _exact(
        self, batch: DeviceBatch, plan: Plan, fields: Sequence[Field], targets: Chosen
    ) -> layerwise.Layerwise:
        def run(model: nn.Module, piece: Piece) -> dict[str, Tensor]:
            return self._at_targets(piece, self._around(batch, piece), model, fields)

        return layerwise.Layerwise(self._whole, plan, targets, run, self.device)

    def _around(self, batch: DeviceBatch, piece: Piece) -> DeviceBatch:
        arguments: dict[str, Tensor | int] = {**self._tensors(piece.arguments)}
        return replace(batch, arguments=arguments | {"num_samples": len(piece.rows[None])})

    def _at_targets(
        self, piece: Piece, batch: DeviceBatch, model: nn.Module, fields: Sequence[Field]
    ) -> dict[str, Tensor]:
        results = replace(batch, run=None).results(model)
        for field in fields:
            y = results[field.name]
            results[field.name] = y[self._tensor(piece.targets[field.rows]).to(y.device)]
        return results


class NeighbourFeed(LayerwiseFeed):
    """A batch is some targets with their neighbourhoods, of which `chance` decides the draw."""

    subset: Subset

    def __init__(self, source: Subset, device: torch.device, dtype: torch.dtype) -> None:
        data = source.dataset
        if isinstance(data, Shards) or data.size_of.any():
            what = "is in shards" if isinstance(data, Shards) else "has grids of several sizes"
            message = f"`fanout` draws its targets from all of the data, and this {what}"
            raise error(Code.TRAINING, message, Span(data.path), "remove `fanout`")
        super().__init__(source, device, dtype)
        fanout, hops = data.blueprint.train.drawn, len(self._plan.links)
        self._fanout = fanout if len(fanout) == hops else fanout * hops

    def batch(self, samples: Array) -> DeviceBatch:
        targets = self._targets_of(samples)
        piece = self._whole.around(targets, self._plan.links, self._fanout, self.chance)
        return replace(self._around(self._sent(samples), piece), run=partial(self._drawn, piece))

    def in_order(self) -> Iterator[DeviceBatch]:
        """With whole neighbourhoods."""
        kind = LayerwiseFeed if is_too_large(self.dataset) else Feed
        return kind(self.subset, self.device, self.dtype).in_order()

    def _drawn(self, piece: Piece, batch: DeviceBatch, model: nn.Module) -> dict[str, Tensor]:
        def product(where: Filter, later: int, x: Tensor, laplacian: object, top: float) -> Tensor:
            hop = where.hop + later
            return layers.product_on_hop(self._whole, where, piece, hop, x, laplacian, top)

        forwards: dict[str, layers.Forward] = {}
        for layer in self._plan.layers:
            forwards[layer.path] = partial(layers.in_step, layer, piece)
            for where in layer.filters:
                forwards[where.path] = partial(layers.filtered, partial(product, where))
        with layers.replaced(model, forwards):
            return self._at_targets(piece, batch, model, self.dataset.outputs)

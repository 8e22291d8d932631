"""A batch on the device, and the cache of those that come again."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.data.arrays import Array
from gdldsl.diagnostics import Code, Span, error
from gdldsl.torch_internals import was_written_to

CACHE_BYTES = 2**28
EDGE_BYTES = 128  # for all that a model prepares from an edge
BATCH_BYTES = 2**13  # for Python's objects


@dataclass(frozen=True)
class Owners:
    index: Tensor  # each row's sample
    total: int

    def totals(self, x: Tensor) -> Tensor:
        """[rows, ...] -> [samples, ...]"""
        return x.new_zeros(self.total, *x.shape[1:]).index_add(0, self.index, x)


def samples_of(blueprint: Blueprint, arguments: Mapping[str, Any], rows: str) -> Tensor:
    """The sample of each element of the set `rows`, through any sets that it lies within."""
    owners: Tensor = arguments[batch_argument(rows)]
    parent = blueprint.sets[rows].within
    return samples_of(blueprint, arguments, parent)[owners] if parent else owners


@dataclass(frozen=True)
class DeviceBatch:
    arguments: dict[str, Tensor | int]
    targets: dict[str, Tensor]
    rows: dict[str, Array]  # for each output, the places of its rows in the file
    path: str
    place: str  # in the file, where its samples differ from others in size
    terms: dict[str, Tensor] = field(default_factory=dict)  # of outputs judged for each element
    weights: dict[str, Tensor] = field(default_factory=dict)  # of each row, where they differ
    probabilities: dict[str, Tensor] = field(default_factory=dict)  # see `losses.soft_target`
    samples: dict[str, Array] = field(default_factory=dict)  # that of each of the `rows`
    # If it is to come again, how many sources and targets each edges domain has.
    ends: dict[str, list[int]] = field(default_factory=dict)
    graphs: dict[tuple[type, str], object] = field(default_factory=dict)
    # What gives its results, where that takes more than a call of the model.
    run: Callable[["DeviceBatch", nn.Module], dict[str, Tensor]] | None = None

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in self.arguments.items() if isinstance(x, Tensor)}

    def owners(self, name: str, device: torch.device) -> Owners:
        """The samples of an output's rows, counted within the batch."""
        distinct, index = np.unique(self.samples[name], return_inverse=True)
        return Owners(torch.from_numpy(index).to(device, non_blocking=True), len(distinct))

    def weighed(self, name: str, losses: Tensor) -> Tensor:
        """The `losses` of an output's targets, each times the weight of its sample."""
        if name not in self.weights:
            return losses
        return losses * self.weights[name].to(losses).view(-1, *[1] * (losses.dim() - 1))

    def results(self, model: nn.Module) -> dict[str, Tensor]:
        if self.run:
            return self.run(self, model)
        try:
            result = model(**self.arguments | self._prepared(model))
        except ValueError as failure:  # how a generated module refuses its arguments
            message = f"the model cannot take {self.place or 'this data'}: {failure}"
            remedy = "crop or resample the data to a size that works, or change the spec"
            if getattr(model, "external_widths", None):
                remedy = f"give each `external` block the width that the spec states; or {remedy}"
            raise error(Code.DATA_SHAPE, message, Span(self.path), remedy) from None
        return dict(zip(self.rows, [result] if len(self.rows) == 1 else result, strict=True))

    def _prepared(self, model: nn.Module) -> dict[str, object]:
        """The model's own `Graph` for each edge list, which holds what its kernels prepare.

        A wrapper, as from `torch.compile`, has no cache of its own, and so gets the lists.
        """
        found = {}
        for name, sizes in self.ends.items():
            if cache := vars(model).get(f"_{name}_cache"):
                # Each generated module has its own copy of the classes.
                if (key := (type(cache), name)) not in self.graphs:
                    self.graphs[key] = cache(self.arguments[name], *sizes)
                found[name] = self.graphs[key]
        return found


class BatchCache:
    """Takes batches until it is full. Epochs go round, so to replace one would only lose time."""

    def __init__(self) -> None:
        self._room = CACHE_BYTES
        self._batches: dict[Hashable, DeviceBatch] = {}

    def get(self, key: Hashable) -> DeviceBatch | None:
        """Never one whose inputs were written to, as a user's block may do."""
        batch = self._batches.get(key)
        return batch if batch and not any(map(was_written_to, batch.tensors.values())) else None

    def put(self, keys: Iterable[Hashable], batch: DeviceBatch, *, is_free: bool) -> None:
        inputs, size = batch.tensors, 0
        if not is_free:
            held = (*inputs.values(), *batch.targets.values(), *batch.probabilities.values())
            size = BATCH_BYTES + sum(x.nbytes for x in held)
            size += EDGE_BYTES * sum(inputs[name].shape[1] for name in batch.ends)
        if size <= self._room:
            self._batches |= dict.fromkeys(keys, batch)
            self._room -= size

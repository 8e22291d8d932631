"""The mean of a run's models, on many altered copies of one sample."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gdldsl.blueprint.names import batch_argument
from gdldsl.check.samples.batches import Batch
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.lexicon import OTHER, is_value
from gdldsl.data.vocabularies import with_vocabularies
from gdldsl.tensor_cores import float32_arithmetic
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.runs.run import StoredRun
from gdldsl.training.scaling.offsets import keep_float64


class Models:
    """Each fold has its own classes for a `category(n, other=true)`.

    The data gets those of all folds, and a model's result those of the first.
    """

    def __init__(self, run: StoredRun, outputs: Sequence[Field], path: str) -> None:
        self.models, self.outputs, self.path = run.aligned(), outputs, path
        self.like = next(run.model.parameters())
        folds = [fold.vocabularies for fold in run.coverages]
        folds = folds if any(own != folds[0] for own in folds) else []
        inputs = [f.name for f in run.blueprint.inputs if folds and f.name in folds[0]]
        self._classes = {
            name: (*dict.fromkeys(filter(is_value, (w for own in folds for w in own[name]))), OTHER)
            for name in inputs
        }
        self._positions: list[dict[str, Tensor]] = [{} for _ in self.models]
        for positions, own in zip(self._positions, folds, strict=False):
            positions |= {name: _among(self._classes[name], own[name]) for name in inputs}
            positions |= {
                o.name: _among(own[o.name], folds[0][o.name])[:-1] for o in outputs if o.has_other
            }

    def read(self, dataset: Dataset) -> Dataset:
        return with_vocabularies(dataset, self._classes) if self._classes else dataset

    def dtypes(self, dataset: Dataset) -> dict[str, torch.dtype]:
        """In which the models take each input."""
        return {
            f.name: torch.int64 if f.classes else torch.float64 if f.is_wide else self.like.dtype
            for f in dataset.inputs
        }

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Within, a pass back computes no gradients of weights."""
        weights = [w for model in self.models for w in model.parameters() if w.requires_grad]
        for model in self.models:
            keep_float64(model.eval())
        try:
            for weight in weights:
                weight.requires_grad_(False)
            with float32_arithmetic():
                yield
        finally:
            for weight in weights:
                weight.requires_grad_(True)

    def __call__(
        self,
        sample: Batch,
        copies: int,
        inputs: Mapping[str, Tensor],
        present: Mapping[str, Tensor],
        *,
        as_logits: bool = False,
    ) -> dict[str, Tensor]:
        """Each output on the CPU, as [copies, rows, ...], with NaN on absent edges.

        `inputs` are [copies, rows, ...], and `present` is bool [copies, edges] for any edges.
        """
        blueprint, firsts = sample.blueprint, torch.arange(copies)[:, None]
        tensors = {}
        for name, elements in blueprint.sets.items():
            owners = sample.parents[name] + firsts * sample.count(elements.within)
            tensors[batch_argument(name)] = owners.flatten()
        is_there = {rows: mask.flatten() for rows, mask in present.items()}
        for name, edges in blueprint.edges.items():
            ends = zip(sample.edges[name], edges.ends, strict=True)
            pairs = torch.stack(
                [(end + firsts * sample.count(rows)).flatten() for end, rows in ends]
            )
            tensors[name] = pairs[:, is_there.get(name, slice(None))]
        for field in (field for field in blueprint.inputs if field.name in inputs):
            values = inputs[field.name].reshape(-1, *sample.fields[field.name].shape[1:])
            tensors[field.name] = values[is_there.get(field.site.rows or "", slice(None))]
        means = self._means(sample, tensors, copies, as_logits)
        for output in self.outputs:
            values, count = means[output.name], sample.count(output.rows)
            if output.rows in is_there:
                whole = values.new_full((copies * count, *values.shape[1:]), torch.nan)
                values = whole.index_put((is_there[output.rows],), values)
            means[output.name] = values.unflatten(0, (copies, count))
        return means

    def _means(
        self, sample: Batch, tensors: Mapping[str, Tensor], copies: int, as_logits: bool
    ) -> dict[str, Tensor]:
        rows = {output.name: np.zeros(0) for output in sample.blueprint.outputs}
        totals: dict[str, Tensor] = {}
        for model, positions in zip(self.models, self._positions, strict=True):
            arguments: dict[str, Tensor | int] = {
                name: (positions[name][x] if name in positions else x).to(self.like.device)
                for name, x in tensors.items()
            }
            if sample.blueprint.sets:
                arguments["num_samples"] = copies
            place = "a sample with some of its parts replaced"
            results = DeviceBatch(arguments, {}, rows, self.path, place).results(model)
            for output in self.outputs:
                values, axis = results[output.name].cpu(), output.class_axis
                if output.classes and not as_logits:
                    values = values.double().softmax(axis)
                if output.name in positions:
                    values = torch.zeros_like(values).index_add(
                        axis, positions[output.name], values
                    )
                totals[output.name] = totals.get(output.name, 0) + values / len(self.models)
        return totals


def _among(words: Sequence[str], classes: Sequence[str]) -> Tensor:
    """The position of each of the `words`, or else that of `<other>`; and -1 for an absence."""
    found = pd.Index(classes, dtype=object).get_indexer(pd.Index(words, dtype=object))
    return torch.from_numpy(np.append(found % len(classes), -1))

"""What is judged beside a model: the best constant answer, and the mean of several models."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gdldsl.data.fields import Field
from gdldsl.training.areas import by_area
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import Feed
from gdldsl.training.metrics import by_entry
from gdldsl.training.objectives import Absolute, Classification, Objective
from gdldsl.training.weighting import class_counts

KEPT_TARGETS = 2**22  # for a median; of more, every k-th is taken
UNSEEN_SHARE = 0.5  # of the rarest class's count, for one that training lacks
NEARLY_EVEN = 1e-6


class Constant:
    """The same answer for all rows and cells, from the training targets and their weights.

    It is the frequencies of classes, the median under the absolute loss, and else the mean.
    A category of cells of any size has no such answer, and is not among the `objectives`.
    """

    def __init__(self, objectives: Sequence[Objective], train: Feed) -> None:
        self.objectives = [each for each in objectives if not each.output.class_grid]
        fits = [_fit_of(objective) for objective in self.objectives]
        for batch in train.in_order():
            for fit in fits:
                fit.add(batch)
        self._values = [fit.value() for fit in fits]

    def __call__(self, batch: DeviceBatch) -> dict[str, Tensor]:
        results = {}
        for objective, value in zip(self.objectives, self._values, strict=True):
            output, target = objective.output, batch.targets[objective.output.name]
            value = _laid_out(value, output)
            shape = [len(target), *value.shape, *target.shape[target.dim() - output.grid_axes :]]
            value = value.to(target.dtype if target.is_floating_point() else torch.float32)
            results[output.name] = value[(..., *[None] * output.grid_axes)].expand(shape)
        return results


class _Frequencies:
    def __init__(self, objective: Classification) -> None:
        self._objective, self._counts = objective, torch.zeros((), dtype=torch.float64)

    def add(self, batch: DeviceBatch) -> None:
        self._counts = self._counts + class_counts(batch, self._objective)

    def value(self) -> Tensor:
        """Logits: [channels, entries, classes]."""
        counts = self._counts
        logits = (counts / counts[counts > 0].min()).clamp(min=UNSEEN_SHARE).log()
        # Balanced classes are best called equally likely. The commonest still comes first.
        return logits if self._objective.balance is None else NEARLY_EVEN * logits


class _Mean:
    def __init__(self, objective: Objective) -> None:
        self._output, self._sums = objective.output, torch.zeros((), dtype=torch.float64)

    def add(self, batch: DeviceBatch) -> None:
        targets, weights = _weighed_targets(batch, self._output)
        self._sums = self._sums + torch.stack([(targets * weights).sum(0), weights.sum(0)])

    def value(self) -> Tensor:
        """[channels, entries]"""
        return torch.div(*self._sums).nan_to_num()


class _Median:
    def __init__(self, objective: Objective) -> None:
        self._output, self._parts, self._size, self._step = objective.output, list[Tensor](), 0, 1

    def add(self, batch: DeviceBatch) -> None:
        self._parts.append(
            torch.stack(_weighed_targets(batch, self._output))[:, :: self._step].clone()
        )
        self._size += self._parts[-1][0].numel()
        if self._size > KEPT_TARGETS:
            self._parts, self._step = [torch.cat(self._parts, 1)[:, ::2].clone()], 2 * self._step
            self._size = self._parts[0][0].numel()

    def value(self) -> Tensor:
        """[channels, entries]"""
        targets, weights = torch.cat(self._parts, 1)
        targets, order = targets.sort(0)
        below = weights.gather(0, order).cumsum(0)
        return targets.gather(0, (2 * below < below[-1]).sum(0, keepdim=True))[0]


def _fit_of(objective: Objective) -> _Frequencies | _Mean | _Median:
    if isinstance(objective, Classification):
        return _Frequencies(objective)
    return _Median(objective) if isinstance(objective, Absolute) else _Mean(objective)


def _weighed_targets(batch: DeviceBatch, output: Field) -> tuple[Tensor, Tensor]:
    """Each [rows and cells, channels, entries]. A missing target weighs 0."""
    target = batch.targets[output.name].cpu().double()
    both = (
        target.nan_to_num(),
        batch.weighed(output.name, by_area((~target.isnan()).double(), output)),
    )
    targets, weights = (by_entry(x, output).movedim(3, 1).flatten(0, 1) for x in both)
    return targets, weights


def _laid_out(value: Tensor, output: Field) -> Tensor:
    """[channels, entries, any classes] -> one cell of one row of the output."""
    shape, axis = list(output.per_cell), output.channel_axis
    if axis is None:
        return value.reshape([*shape, *value.shape[2:]])
    del shape[axis - 1]
    return value.reshape([len(value), *shape, *value.shape[2:]]).movedim(0, axis - 1)


def mean_results(
    models: Sequence[nn.Module], outputs: Sequence[Field], batch: DeviceBatch
) -> dict[str, Tensor]:
    """For a category, the logarithm of the mean probabilities."""
    results, means = [batch.results(model) for model in models], {}
    for output in outputs:
        values = torch.stack([each[output.name] for each in results])
        if output.classes:
            logits = values.log_softmax(1 + output.class_axis).logsumexp(0)
            means[output.name] = logits - math.log(len(models))
        else:
            means[output.name] = values.mean(0)
    return means

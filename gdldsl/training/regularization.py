"""What keeps a classifier from learning few targets by heart through an input of many channels."""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category, Scalar
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import External, Wired
from gdldsl.data.dataset import Subset
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import EVALUATED_ELEMENTS, Feed
from gdldsl.training.schedule import Schedule

MANY_CHANNELS = 100
MOST_DROPOUT, LEAST_DROPOUT = 0.85, 0.1
PENALTY, FASTER = 0.0065, 0.01  # times the rate of dropout; the second adds to the learning rate


class Regularization:
    """As the spec says, or else by the number of targets, if the weights are fresh.

    A call drops inputs out: x <- m + dropout(x - m), for the median `m` of each channel, which is
    0 in a bag of words. `rates` has the inputs that it applies to.
    """

    def __init__(self, training: Subset, feed: Feed, *, is_fresh: bool = True) -> None:
        dataset, blueprint = training.dataset, training.dataset.blueprint
        options, channels = blueprint.train, _droppable(blueprint)
        if options.input_dropout and not channels:
            message = "`input_dropout` is for an input `scalar[k]` that only networks read"
            raise error(Code.TRAINING, message, Span(dataset.path), "remove it")
        is_derived = (
            is_fresh
            and dataset.record.is_kept  # a run of format 1 goes on as it began
            and all(output.classes for output in dataset.outputs)
            and not any(isinstance(stage.operation, External) for stage in blueprint.stages)
        )
        targets = sum(int(training.selection[o.name].sum()) * o.size for o in dataset.outputs)
        rates = {name: _rate(count, targets) for name, count in channels.items() if is_derived}
        if options.input_dropout is not None:
            rates = dict.fromkeys(channels, options.input_dropout)
        self.rates = {name: rate for name, rate in rates.items() if rate}
        highest = max(rates.values(), default=0.0) if is_derived else 0.0
        self.penalty = PENALTY * highest if options.penalty is None else options.penalty
        self._faster = FASTER * highest if options.learning_rate is None else 0.0
        self._medians = _medians(feed, self.rates) if self.rates else {}
        self.notes = [
            f"each step hides {rate:.0%} of `{name}`, which has many channels for so few targets"
            for name, rate in self.rates.items()
            if options.input_dropout is None
        ]

    def adjusted(self, schedule: Schedule) -> Schedule:
        return replace(schedule, learning_rate=schedule.learning_rate + self._faster)

    def __call__(self, batch: DeviceBatch) -> DeviceBatch:
        rates, tensors = self.rates.items(), batch.tensors
        dropped = {name: _dropped(tensors[name], self._medians[name], rate) for name, rate in rates}
        return replace(batch, arguments=batch.arguments | dropped) if dropped else batch


def _medians(feed: Feed, names: Collection[str]) -> dict[str, Tensor]:
    """Of the first pass, before a step decides what a `fanout` draws for it."""
    tensors = feed.batch(feed.passes(feed.samples, EVALUATED_ELEMENTS)[0]).tensors
    return {name: tensors[name].nanmedian(0).values.nan_to_num() for name in names}


def _dropped(x: Tensor, median: Tensor, rate: float) -> Tensor:
    """By a random byte for each number. torch's dropout would take longer than the step."""
    words = x.new_empty(x.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
    draws, hidden = words.view(torch.uint8)[: x.numel()].view(x.shape), min(round(256 * rate), 255)
    factors = draws.to(x.dtype).ge_(hidden).mul_(256 / (256 - hidden))
    return torch.lerp(median, x, factors, out=factors)


def _rate(channels: int, targets: int) -> float:
    rate = MOST_DROPOUT * channels / (channels + targets)
    return round(rate, 2) if channels >= MANY_CHANNELS and rate >= LEAST_DROPOUT else 0.0


def _droppable(blueprint: Blueprint) -> dict[str, int]:
    """The channels of each list of numbers that nothing but a network reads."""
    kinds = (output.typed.type for output in blueprint.outputs)
    exact = {kind.mask for kind in kinds if isinstance(kind, Category)}
    exact |= {output.source for output in blueprint.outputs}
    for operation in blueprint.operations.values():
        exact |= set() if isinstance(operation, Wired) else set(operation.operands)
    return {
        each.name: each.typed.channels
        for each in blueprint.inputs
        if isinstance(each.typed.type, Scalar) and each.typed.channels and not each.site.axes
        if each.name not in exact
    }

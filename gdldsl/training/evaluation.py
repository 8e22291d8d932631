"""Judging a model on held-out targets, and choosing the epoch by them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gdldsl.blueprint.metrics import RISING
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import EVALUATED_ELEMENTS, Feed
from gdldsl.training.losses import Losses, losses_of
from gdldsl.training.metrics import (
    Metrics,
    MetricSums,
    by_channel,
    class_metrics,
    class_sums,
    named,
    number_metrics,
    number_sums,
)
from gdldsl.training.objectives import Classification, Objective
from gdldsl.training.team import Team

Answer = Callable[[DeviceBatch], dict[str, Tensor]]
"""Gives the results for a batch, by output."""


@dataclass(frozen=True)
class Evaluation:
    """By output, for those with any known target: its metrics, and the error of each target.

    The cells of a grid are not independent trials, so there each row has one error.
    """

    metrics: dict[str, Metrics]
    errors: dict[str, Tensor]


class _Judged(NamedTuple):
    """One output in one batch."""

    tally: MetricSums
    units: Tensor  # the summed error and the number of targets: [2, units with any]
    losses: Tensor  # their sum and their number: [2, channels]


def evaluate(
    model: nn.Module, feed: Feed, objectives: Sequence[Objective], team: Team | None = None
) -> Evaluation:
    return judge(answer_of(model), feed, objectives, team)


def answer_of(model: nn.Module) -> Answer:
    return partial(DeviceBatch.results, model=model.eval())


@torch.no_grad()
def judge(
    answer: Answer,
    feed: Feed,
    objectives: Sequence[Objective],
    team: Team | None = None,
    *,
    channels: bool = False,
) -> Evaluation:
    """The processes of a `team` divide the batches, and each gets the whole result.

    With `channels`, the metrics include those of each channel.
    """
    team, passes = team or Team(feed.device), feed.passes(feed.samples, EVALUATED_ELEMENTS)
    own = []
    with team.together():
        for batch in map(feed.batch, passes[team.share(len(passes))]):
            results = answer(batch)
            own.append([_judged(batch, o, results[o.output.name].cpu()) for o in objectives])
    by_batch = [judged for share in team.all_gather(own) for judged in share]
    evaluation, weights = Evaluation({}, {}), feed.dataset.blueprint.train.weights
    for objective, judged in zip(objectives, zip(*by_batch, strict=True), strict=True):
        output, (tallies, units, losses) = objective.output, zip(*judged, strict=True)
        errors, counts = torch.cat(units, 1)
        if len(errors):
            evaluation.errors[output.name] = weights.get(output.name, 1.0) * errors / counts.mean()
            total, count = torch.stack(losses).sum(0)
            loss = named(output, {"loss": (total.sum() / count.sum(), total / count)}, channels)
            others = class_metrics if output.classes else number_metrics
            evaluation.metrics[output.name] = others(output, tallies, channels) | loss
    return evaluation


def _judged(batch: DeviceBatch, objective: Objective, values: Tensor) -> _Judged:
    output, target = objective.output, batch.targets[objective.output.name].cpu()
    errors = losses = _stacked(losses_of(batch, objective, values))
    if isinstance(objective, Classification):
        tally = class_sums(output, values, target)
        if not objective.function:
            errors = _stacked(losses_of(batch, objective, values, for_choice=True))
    else:
        tally = number_sums(output, values, target, batch.owners(output.name, target.device))
    units = errors.flatten(2).sum(2) if output.grid else errors.flatten(1)
    sums = torch.stack([by_channel(each, output).sum(1) for each in losses])
    return _Judged(tally, units[:, units[1] > 0], sums)


def _stacked(losses: Losses) -> Tensor:
    return torch.stack([each.double() for each in losses])


class EpochChoice:
    """Keeps the latest epoch whose validation error is within one standard error of the lowest.

    On a small validation set the lowest error is mostly luck, and often falls on an undertrained
    epoch. On a large one the standard error vanishes, and this keeps the lowest.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.gained = 0  # the last epoch that was better than all before it
        self.weights: dict[str, Tensor] = {}
        self.lowest: dict[str, Tensor] = {}

    def offer(self, epoch: int, model: nn.Module, errors: dict[str, Tensor]) -> None:
        # Paired differences: a target that is hard in every epoch adds no noise.
        changes = [errors[name] - lowest for name, lowest in self.lowest.items()]
        excess = sum(change.mean().item() for change in changes)
        variance = sum(change.var(correction=0).item() / len(change) for change in changes)
        if excess < 0 or not changes:
            self.gained = epoch
        if excess <= 0:
            self.lowest = errors
        if excess <= variance**0.5:
            self.epoch = epoch
            self.weights = {key: value.clone() for key, value in model.state_dict().items()}


def monitored(evaluation: Evaluation, monitor: str) -> dict[str, Tensor] | None:
    """`OUTPUT/METRIC` as one error, which has no standard error. None where it is undefined."""
    output, _, metric = monitor.partition("/")
    if (value := evaluation.metrics.get(output, {}).get(metric)) is None:
        return None
    error = -value if metric.partition("[")[0] in RISING else value
    return {monitor: torch.tensor([error], dtype=torch.float64)}

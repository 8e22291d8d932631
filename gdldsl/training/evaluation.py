"""Judging a model on held-out targets, and choosing the epoch by them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import EVALUATED_ELEMENTS, Feed
from gdldsl.training.objectives import Metrics, MetricSums, Objective
from gdldsl.training.team import Team


@dataclass(frozen=True)
class Evaluation:
    """By output, for those with any known target: its metrics, and the error of each target.

    The cells of a grid are not independent trials, so there each row has one error.
    """

    metrics: dict[str, Metrics]
    errors: dict[str, Tensor]


@torch.no_grad()
def evaluate(
    model: nn.Module, feed: Feed, objectives: Sequence[Objective], team: Team | None = None
) -> Evaluation:
    """The processes of a `team` divide the batches, and each gets the whole result."""
    model.eval()
    team, passes = team or Team(feed.device), feed.passes(feed.samples, EVALUATED_ELEMENTS)
    with team.together():
        own = [_judged(model, feed.batch(s), objectives) for s in passes[team.share(len(passes))]]
    by_batch = [judged for share in team.all_gather(own) for judged in share]
    evaluation, weights = Evaluation({}, {}), feed.dataset.blueprint.train.weights
    for objective, judged in zip(objectives, zip(*by_batch, strict=True), strict=True):
        name, (tallies, units) = objective.output.name, zip(*judged, strict=True)
        errors, counts = torch.cat(units, 1)
        if len(errors):
            evaluation.errors[name] = weights.get(name, 1.0) * errors / counts.mean()
            evaluation.metrics[name] = objective.metrics(tallies)
    return evaluation


def _judged(
    model: nn.Module, batch: DeviceBatch, objectives: Sequence[Objective]
) -> list[tuple[MetricSums, Tensor]]:
    results, judged = batch.results(model), []
    for objective in objectives:
        name = objective.output.name
        tally = objective.tally(results[name].cpu(), batch.targets[name].cpu())
        compared = (x.cpu() for x in batch.compared(name, results[name]))
        judged.append((tally, _units(batch, objective, *compared)))
    return judged


def _units(batch: DeviceBatch, objective: Objective, values: Tensor, target: Tensor) -> Tensor:
    """The summed error and the number of known targets, for each unit with any: [2, units]."""
    errors = batch.weighed(objective.output.name, objective.errors(values, target).double())
    both = torch.stack([errors, objective.known(target)])
    both = both.flatten(2).sum(2) if objective.output.grid else both.flatten(1)
    return both[:, both[1] > 0]


class EpochChoice:
    """Keeps the latest epoch whose validation error is within one standard error of the lowest.

    On a small validation set the lowest error is mostly luck, and often falls on an undertrained
    epoch. On a large one the standard error vanishes, and this keeps the lowest.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.weights: dict[str, Tensor] = {}
        self.lowest: dict[str, Tensor] = {}

    def offer(self, epoch: int, model: nn.Module, errors: dict[str, Tensor]) -> None:
        # Paired differences: a target that is hard in every epoch adds no noise.
        changes = [errors[name] - lowest for name, lowest in self.lowest.items()]
        excess = sum(change.mean().item() for change in changes)
        variance = sum(change.var(correction=0).item() / len(change) for change in changes)
        if excess <= 0:
            self.lowest = errors
        if excess <= variance**0.5:
            self.epoch = epoch
            self.weights = {key: value.clone() for key, value in model.state_dict().items()}

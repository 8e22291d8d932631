"""Judging a model on held-out targets, and choosing the epoch by them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gdldsl.training.feed import Feed
from gdldsl.training.objectives import Metrics, Objective, Tally


@dataclass(frozen=True)
class Evaluation:
    """By output, for those with any known target: its metrics, and the error of each target.

    The cells of a grid are not independent trials, so there each row has one error.
    """

    metrics: dict[str, Metrics]
    errors: dict[str, Tensor]


@torch.no_grad()
def evaluate(model: nn.Module, feed: Feed, objectives: Sequence[Objective]) -> Evaluation:
    model.eval()
    tallies: dict[str, list[Tally]] = {objective.output.name: [] for objective in objectives}
    units: dict[str, list[Tensor]] = {name: [] for name in tallies}
    for batch in feed.in_order():
        results = batch.results(model)
        for objective in objectives:
            name = objective.output.name
            values, target = results[name].cpu(), batch.targets[name].cpu()
            tallies[name].append(objective.tally(values, target))
            compared = (x.cpu() for x in batch.compared(name, results[name]))
            units[name].append(_units(objective, *compared))
    evaluation, weights = Evaluation({}, {}), feed.dataset.blueprint.train.weights
    for objective in objectives:
        name = objective.output.name
        errors, counts = torch.cat(units[name], 1)
        if len(errors):
            evaluation.errors[name] = weights.get(name, 1.0) * errors / counts.mean()
            evaluation.metrics[name] = objective.metrics(tallies[name])
    return evaluation


def _units(objective: Objective, values: Tensor, target: Tensor) -> Tensor:
    """The summed error and the number of known targets, for each unit with any: [2, units]."""
    both = torch.stack([objective.errors(values, target).double(), objective.known(target)])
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
        self._lowest: dict[str, Tensor] = {}

    def offer(self, epoch: int, model: nn.Module, errors: dict[str, Tensor]) -> None:
        # Paired differences: a target that is hard in every epoch adds no noise.
        changes = [errors[name] - lowest for name, lowest in self._lowest.items()]
        excess = sum(change.mean().item() for change in changes)
        variance = sum(change.var(correction=0).item() / len(change) for change in changes)
        if excess <= 0:
            self._lowest = errors
        if excess <= variance**0.5:
            self.epoch = epoch
            self.weights = {key: value.clone() for key, value in model.state_dict().items()}

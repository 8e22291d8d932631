"""Judging a model on held-out targets, and choosing the epoch by them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.data.fields import NO_CLASS, Field
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.feed import Batch, Feed
from gdldsl.training.objectives import Metrics, Objective


@dataclass(frozen=True)
class Evaluation:
    """By output, for those with any known target: its metrics, and the error of each target."""

    metrics: dict[str, Metrics]
    errors: dict[str, Tensor]


@torch.no_grad()
def evaluate(model: nn.Module, feed: Feed, objectives: Sequence[Objective]) -> Evaluation:
    model.eval()
    pairs = [(batch.results(model), batch.targets) for batch in feed.in_order()]
    evaluation = Evaluation({}, {})
    for objective in objectives:
        name = objective.output.name
        values = torch.cat([results[name] for results, _ in pairs]).cpu()
        target = torch.cat([targets[name] for _, targets in pairs]).cpu()
        errors = objective.errors(values, target)
        if len(errors):
            evaluation.errors[name] = errors.double()
            evaluation.metrics[name] = objective.metrics(values, target)
    return evaluation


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


@torch.no_grad()
def check_masked_targets(model: nn.Module, feed: Feed, outputs: Sequence[Field]) -> None:
    """Refuses a target that its output's `mask` rules out, since its loss would be infinite."""
    model.eval()
    for batch in feed.in_order() if outputs else ():
        results = batch.results(model)
        for output in outputs:
            for row in _ruled_out(batch, output, results[output.name])[:1]:
                raise error(
                    Code.DATA_VALUE,
                    f"the target of `{output.name}` in row {row} of the data (from 0) is a class "
                    "that its mask rules out",
                    Span(feed.dataset.path),
                    "correct the target or the mask, or leave the target out",
                )


def _ruled_out(batch: Batch, output: Field, logits: Tensor) -> list[int]:
    target = batch.targets[output.name].unsqueeze(output.class_axis)
    lowest = logits.gather(output.class_axis, target.clamp(min=0)) == torch.finfo(logits.dtype).min
    rows = (lowest & (target != NO_CLASS)).flatten(1).any(1)
    return batch.rows[output.name][np.flatnonzero(rows.cpu().numpy())].tolist()

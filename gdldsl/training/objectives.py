"""The loss and the metrics of an output, which follow from its type."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from gdldsl.data.fields import NO_CLASS, Field

Metrics = dict[str, float]


def by_channel(x: Tensor, output: Field) -> Tensor:
    """Values or positions in the layout of `output` -> [channels, all their entries]."""
    if output.channel_axis is None:
        return x.reshape(1, -1)
    return x.movedim(output.channel_axis, 0).flatten(1)


@dataclass(frozen=True)
class Classification:
    """Cross-entropy. Logits have the layout of the targets, plus the axis of classes."""

    output: Field

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        flat = logits.movedim(self.output.class_axis, -1).flatten(0, -2)
        total = functional.cross_entropy(
            flat, target.flatten(), ignore_index=NO_CLASS, reduction="sum"
        )
        return total / (target != NO_CLASS).sum().clamp(min=1)

    def errors(self, logits: Tensor, target: Tensor) -> Tensor:
        """The Brier score of each known target.

        Unlike cross-entropy it is bounded, so one confident mistake cannot choose the epoch.
        """
        known = target != NO_CLASS
        chances = logits.movedim(self.output.class_axis, -1)[known].softmax(-1)
        return chances.square().sum(1) - 2 * chances.gather(1, target[known][:, None])[:, 0] + 1

    def metrics(self, logits: Tensor, target: Tensor) -> Metrics:
        known, axis = target != NO_CLASS, self.output.class_axis
        metrics = {"accuracy": (logits.argmax(axis) == target)[known].double().mean().item()}
        if logits.shape[axis] == 2:
            margin = logits.double().diff(dim=axis).squeeze(axis)
            pairs = zip(*(by_channel(x, self.output) for x in (margin, target)), strict=True)
            areas = [
                _auc(m[t == 1], m[t == 0]) for m, t in pairs if (t == 1).any() & (t == 0).any()
            ]
            if areas:
                metrics["auc"] = sum(areas) / len(areas)
        return metrics


@dataclass(frozen=True)
class Regression:
    """Squared error in the `unit` of each channel, [channels, 1], so that all weigh alike."""

    output: Field
    unit: Tensor

    def loss(self, values: Tensor, target: Tensor) -> Tensor:
        return self._squares(values, target).sum() / (~target.isnan()).sum().clamp(min=1)

    def errors(self, values: Tensor, target: Tensor) -> Tensor:
        """The scaled squared error of each known target."""
        return self._squares(values, target)[~by_channel(target, self.output).isnan()]

    def metrics(self, values: Tensor, target: Tensor) -> Metrics:
        difference = (values.double() - target.double())[~target.isnan()]
        mae, rmse = difference.abs().mean(), difference.square().mean().sqrt()
        return {"mae": mae.item(), "rmse": rmse.item()}

    def _squares(self, values: Tensor, target: Tensor) -> Tensor:
        # Missing targets drop out before the square, whose gradient would carry their NaN back.
        difference = torch.where(target.isnan(), 0, values - target)
        return (by_channel(difference, self.output) / self.unit.to(values.device)).square()


Objective = Classification | Regression


def _auc(positives: Tensor, negatives: Tensor) -> float:
    """The chance that a positive scores above a negative, with ties counting half."""
    ordered = negatives.sort().values
    below = torch.searchsorted(ordered, positives)
    not_above = torch.searchsorted(ordered, positives, right=True)
    return (below + not_above).double().mean().item() / (2 * len(ordered))

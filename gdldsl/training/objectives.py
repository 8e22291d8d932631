"""The loss and the metrics of an output, which follow from its type."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from gdldsl.data.fields import NO_CLASS, Field

Metrics = dict[str, float]

KNEE = 0.003  # in units; an error below this counts by its square


@dataclass(frozen=True)
class MetricSums:
    """What the metrics need of one batch, which is far less than its logits."""

    sums: Tensor
    margins: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # by channel, then class


def by_channel(x: Tensor, output: Field) -> Tensor:
    """Values or positions in the layout of `output` -> [channels, all their entries]."""
    if output.channel_axis is None:
        return x.reshape(1, -1)
    return x.movedim(output.channel_axis, 0).flatten(1)


@dataclass(frozen=True)
class Classification:
    """Cross-entropy. Logits have the layout of the targets, plus the axis of classes."""

    output: Field

    def known(self, target: Tensor) -> Tensor:
        return target != NO_CLASS

    def in_units(self, difference: Tensor) -> Tensor:
        return difference

    def total(self, logits: Tensor, target: Tensor) -> Tensor:
        """The sum of the known targets' losses."""
        flat = logits.movedim(self.output.class_axis, -1).flatten(0, -2)
        return functional.cross_entropy(
            flat, target.flatten(), ignore_index=NO_CLASS, reduction="sum"
        )

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        """That of each target; 0 for a missing one."""
        logits = logits.movedim(self.output.class_axis, 1)
        return functional.cross_entropy(logits, target, ignore_index=NO_CLASS, reduction="none")

    def errors(self, logits: Tensor, target: Tensor) -> Tensor:
        """The Brier score of each target; 0 for a missing one.

        Unlike cross-entropy it is bounded, so one confident mistake cannot choose the epoch.
        """
        axis = self.output.class_axis
        chances = logits.softmax(axis)
        right = chances.gather(axis, target.clamp(min=0).unsqueeze(axis)).squeeze(axis)
        return torch.where(self.known(target), chances.square().sum(axis) - 2 * right + 1, 0)

    def tally(self, logits: Tensor, target: Tensor) -> MetricSums:
        """`sums` counts the hits, the targets and the predictions of each class."""
        known, axis = self.known(target), self.output.class_axis
        wanted, chosen = target[known], logits.argmax(axis)[known]
        counted = (wanted[wanted == chosen], wanted, chosen)
        sums = torch.stack([x.bincount(minlength=logits.shape[axis]) for x in counted])
        tally = MetricSums(sums if self.output.grid else sums.sum(1, keepdim=True))
        if logits.shape[axis] == 2 and not self.output.class_grid:
            margin = logits.diff(dim=axis).squeeze(axis)
            pairs = zip(*(by_channel(x, self.output) for x in (margin, target)), strict=True)
            tally.margins.extend((m[t == 0], m[t == 1]) for m, t in pairs)
        return tally

    def metrics(self, tallies: Sequence[MetricSums]) -> Metrics:
        hits, wanted, chosen = _sums(tallies)
        metrics = {"accuracy": (hits.sum() / wanted.sum()).item()}
        if self.output.grid:
            metrics["iou"] = (hits / (wanted + chosen - hits)).nanmean().item()
        areas = []
        for channel in zip(*(tally.margins for tally in tallies), strict=True):
            negatives, positives = map(torch.cat, zip(*channel, strict=True))
            if len(negatives) and len(positives):
                areas.append(_auc(positives, negatives))
        if areas:
            metrics["auc"] = sum(areas) / len(areas)
        return metrics


@dataclass(frozen=True)
class Regression:
    """Squared error in the `unit` of each channel, [channels, 1], so that all weigh alike.

    Where orbits differ in size, it has the unit of each entry instead: [1, *shape].
    """

    output: Field
    unit: Tensor

    def known(self, target: Tensor) -> Tensor:
        return ~target.isnan()

    def total(self, values: Tensor, target: Tensor) -> Tensor:
        """The sum of the known targets' losses."""
        return self.errors(values, target).sum()

    def losses(self, values: Tensor, target: Tensor) -> Tensor:
        return self.errors(values, target)

    def errors(self, values: Tensor, target: Tensor) -> Tensor:
        """The scaled squared error of each target; 0 for a missing one."""
        # Missing targets drop out before the square, whose gradient would carry their NaN back.
        return self.in_units(torch.where(target.isnan(), 0, values - target)).square()

    def in_units(self, difference: Tensor) -> Tensor:
        unit = self.unit.to(difference.device)
        if unit.shape[1:] == (1,):
            unit = unit.view(-1, *[1] * (difference.dim() - 1 - (self.output.channel_axis or 0)))
        return difference.to(unit.dtype) / unit

    def tally(self, values: Tensor, target: Tensor) -> MetricSums:
        sizes = (values.double() - target.double())[self.known(target)].abs()
        return MetricSums(torch.stack([sizes.pow(power).sum() for power in range(3)]))

    def metrics(self, tallies: Sequence[MetricSums]) -> Metrics:
        count, sizes, squares = _sums(tallies)
        return {"mae": (sizes / count).item(), "rmse": (squares / count).sqrt().item()}


@dataclass(frozen=True)
class Distance(Regression):
    """The length of each value's error, rounded off near 0, for derivatives and their scalar.

    Unlike a square, it lets a few large forces not drown the rest, and pulls on as errors shrink.
    """

    def errors(self, values: Tensor, target: Tensor) -> Tensor:
        """Each known component gets the root mean square error of its vector or tensor."""
        squares, known = super().errors(values, target), self.known(target)
        if axes := tuple(range(self.output.class_axis, target.dim() - self.output.grid_axes)):
            squares = squares.sum(axes, keepdim=True) / known.sum(axes, keepdim=True).clamp(min=1)
        return ((squares + KNEE**2).sqrt() - KNEE) * known


Objective = Classification | Regression


def _sums(tallies: Sequence[MetricSums]) -> Tensor:
    return torch.stack([tally.sums for tally in tallies]).sum(0).double()


def _auc(positives: Tensor, negatives: Tensor) -> float:
    """The chance that a positive scores above a negative, with ties counting half."""
    ordered = negatives.sort().values
    below = torch.searchsorted(ordered, positives)
    not_above = torch.searchsorted(ordered, positives, right=True)
    return (below + not_above).double().mean().item() / (2 * len(ordered))

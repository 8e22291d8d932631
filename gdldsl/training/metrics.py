"""The metrics of an output, from sums that each batch gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gdldsl.data.fields import NO_CLASS, Field
from gdldsl.training.areas import by_area
from gdldsl.training.batch import Owners

TINY = 1e-300

Metrics = dict[str, float]
"""By name. That of one channel is called `NAME[CHANNEL]`."""


@dataclass(frozen=True)
class MetricSums:
    """What the metrics need of one batch, which is far less than its results."""

    sums: Tensor
    # By channel: those of each class, and on a sphere their cells' areas after them.
    margins: list[tuple[Tensor, ...]] = field(default_factory=list)
    ratios: Tensor | None = None  # [their sum and their number, all channels and then each]


def by_channel(x: Tensor, output: Field) -> Tensor:
    """Values or positions in the layout of `output` -> [channels, all their entries]."""
    if output.channel_axis is None:
        return x.reshape(1, -1)
    return x.movedim(output.channel_axis, 0).flatten(1)


def class_sums(output: Field, logits: Tensor, target: Tensor) -> MetricSums:
    """`sums` counts the hits, the targets and the predictions: [3, channels, classes]."""
    axis = output.class_axis
    classes = logits.shape[axis]
    wanted, chosen = (by_channel(x, output) for x in (target, logits.argmax(axis)))
    known, firsts = wanted != NO_CLASS, classes * torch.arange(len(wanted))[:, None]
    counted = (wanted, wanted == chosen), (wanted, known), (chosen, known)
    areas = None
    if output.latitudes:
        areas = by_channel(by_area(torch.ones_like(target, dtype=torch.float64), output), output)
    counts = [
        (x + firsts)[at].bincount(None if areas is None else areas[at], len(wanted) * classes)
        for x, at in counted
    ]
    sums = torch.stack(counts).double().view(3, -1, classes)
    if output.class_grid:  # whose size may differ between batches
        return MetricSums(sums.sum(2, keepdim=True))
    tally = MetricSums(sums)
    if classes == 2:
        margins = by_channel(logits.diff(dim=axis).squeeze(axis), output)
        for t, *own in zip(wanted, margins, *([] if areas is None else [areas]), strict=True):
            tally.margins.append(tuple(x[t == each] for x in own for each in (0, 1)))
    return tally


def class_metrics(output: Field, tallies: Sequence[MetricSums], channels: bool) -> Metrics:
    hits, wanted, chosen = sum(tally.sums for tally in tallies[1:]) + tallies[0].sums
    found = {"accuracy": (hits.sum() / wanted.sum(), hits.sum(1) / wanted.sum(1))}
    if output.grid:
        unions = wanted + chosen - hits
        found["iou"] = (hits.sum(0) / unions.sum(0)).nanmean(), (hits / unions).nanmean(1)
    by_class, averaged = 2 * hits / (wanted + chosen), {}
    if tallies[0].margins:
        margins = zip(*(tally.margins for tally in tallies), strict=True)
        areas = [_areas(*map(torch.cat, zip(*channel, strict=True))) for channel in margins]
        auc, precision = torch.tensor(areas, dtype=torch.float64).T
        averaged = {"auc": auc, "average_precision": precision, "f1": by_class[:, 1]}
    elif not output.class_grid:
        averaged = {"f1": by_class.nanmean(1)}
    found |= {name: (each.nanmean(), each) for name, each in averaged.items()}
    return named(output, found, channels)


def number_sums(output: Field, values: Tensor, target: Tensor, owners: Owners) -> MetricSums:
    """`sums` is [5, channels, entries], where the cells of a grid are one entry.

    It has the number of targets, the sums of the errors' sizes and squares, the mean target,
    and the sum of the squares about that. On a sphere, each target counts by its area.
    """
    weights = by_area((~target.isnan()).double(), output)
    values, target, weights = (by_entry(x.double(), output) for x in (values, target, weights))
    sizes, target = torch.where(weights > 0, values - target, 0).abs(), target.nan_to_num()

    def total(x: Tensor, axes: tuple[int, int] = (0, 3)) -> Tensor:
        return (x * weights).sum(axes)

    count = weights.sum((0, 3))
    mean = total(target) / count.clamp(min=TINY)
    spread = total((target - mean[..., None]).square())
    sums = torch.stack([count, total(sizes), total(sizes.square()), mean, spread])

    squares = (owners.totals(total(x.square(), (2, 3))) for x in (sizes, target))
    errors, norms = (torch.cat([x.sum(1, keepdim=True), x], 1).sqrt() for x in squares)
    ratios = torch.stack([torch.where(norms > 0, errors / norms, 0), norms > 0])
    return MetricSums(sums, ratios=ratios.sum(1))


def number_metrics(output: Field, tallies: Sequence[MetricSums], channels: bool) -> Metrics:
    counts, sizes, squares, means, spreads = torch.stack([tally.sums for tally in tallies], 1)
    mean = (counts * means).sum(0) / counts.sum(0).clamp(min=TINY)
    spreads = spreads + counts * (means - mean).square()
    count, size, square, spread = (x.sum((0, 2)) for x in (counts, sizes, squares, spreads))
    # Equal targets have a spread of rounding errors.
    varies = spread > 1e-28 * (counts * means.square()).sum((0, 2))
    explained = torch.where(varies, 1 - square / spread, torch.nan)
    relative = torch.div(*torch.stack([t.ratios for t in tallies if t.ratios is not None]).sum(0))
    found = {
        "mae": (size.sum() / count.sum(), size / count),
        "rmse": ((square.sum() / count.sum()).sqrt(), (square / count).sqrt()),
        "r2": (explained.nanmean(), explained),
        "relative": (relative[0], relative[1:]),
    }
    return named(output, found, channels)


def named(output: Field, found: dict[str, tuple[Tensor, Tensor]], channels: bool) -> Metrics:
    """From each metric's value and those of its `channels`. NaN is one that is undefined."""
    metrics = {name: whole.item() for name, (whole, _) in found.items()}
    if channels and output.channel_axis is not None:
        for name, (_, each) in found.items():
            metrics |= {f"{name}[{channel}]": x for channel, x in enumerate(each.tolist())}
    return {name: value for name, value in metrics.items() if not math.isnan(value)}


def without_channels(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if "[" not in name}


def describe(metrics: dict[str, Metrics]) -> str:
    return "; ".join(
        f"{output} "
        + ", ".join(f"{name} {value:.4g}" for name, value in without_channels(figures).items())
        for output, figures in metrics.items()
    )


def by_entry(x: Tensor, output: Field) -> Tensor:
    """[rows, *shape] -> [rows, channels, entries, cells]"""
    x = x[:, None] if output.channel_axis is None else x.movedim(output.channel_axis, 1)
    cut = x.dim() - output.grid_axes
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:cut]), math.prod(x.shape[cut:]))


def _areas(negatives: Tensor, positives: Tensor, *weights: Tensor) -> tuple[float, float]:
    """The areas under the ROC curve and under that of precision and recall.

    The first is the chance that a positive scores above a negative, with ties counting half. The
    second is the mean over the positives of the precision among all that score as high.
    """
    if not (len(negatives) and len(positives)):
        return math.nan, math.nan
    negatives, lower = _ranked(negatives, *weights[:1])
    positives, before = _ranked(positives, *weights[1:])
    below = lower[torch.searchsorted(negatives, positives)]
    not_above = lower[torch.searchsorted(negatives, positives, right=True)]
    right = before[-1] - before[torch.searchsorted(positives, positives)]
    each = (below + not_above) / (2 * lower[-1]), right / (right + lower[-1] - below)
    auc, precision = (((x * before.diff()).sum() / before[-1]).item() for x in each)
    return auc, precision


def _ranked(scores: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The scores in order, and the weight of those before each place, up to the end."""
    scores, order = scores.sort()
    if weights is None:
        return scores, torch.arange(len(scores) + 1, dtype=torch.float64)
    return scores, torch.cat([weights.new_zeros(1), weights[order].cumsum(0)])

"""Each output's objective, with what the training targets decide of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gdldsl.blueprint.derived import derived_outputs
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.areas import by_area
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.checkpoint import State
from gdldsl.training.feed import Feed
from gdldsl.training.losses import soft_target
from gdldsl.training.metrics import by_entry
from gdldsl.training.objectives import (
    REGRESSIONS,
    Classification,
    Distance,
    Objective,
    Regression,
)


def objectives_of(feed: Feed, units: Mapping[str, Tensor]) -> list[Objective]:
    """`units` has the size of each output that is a number, as a `Regression` takes it."""
    blueprint, objectives = feed.dataset.blueprint, list[Objective]()
    by_distance = {name for each in derived_outputs(blueprint) for name in (each.name, each.of)}
    for output in feed.dataset.outputs:
        if output.classes:
            objectives.append(Classification(output))
            continue
        kind = Distance if output.name in by_distance else Regression
        kind = REGRESSIONS.get(blueprint.train.losses.get(output.name, ""), kind)
        unit = units[output.name].to(feed.dtype).to(feed.device)
        objectives.append(kind(output, unit))
    return objectives


def fit_weighting(objectives: Sequence[Objective], feed: Feed) -> State:
    """By output, what `weighted` takes: so that weights are 1 on average, and classes alike."""
    options = feed.dataset.blueprint.train
    has_weights = options.weight_by is not None
    fitted = [o for o in objectives if has_weights or o.output.name in options.balanced]
    sums: dict[str, list[Tensor]] = {}
    for batch in feed.in_order() if fitted else ():
        for objective in fitted:
            name = objective.output.name
            known = objective.known(batch.targets[name].cpu()).double()
            found = [known.sum(), batch.weighed(name, known).sum()]
            if name in options.balanced:
                found.append(class_counts(batch, objective).sum(1))
            sums[name] = list(map(torch.add, found, sums[name])) if name in sums else found
    weighting: State = {}
    for name, (count, total, *classes) in sums.items():
        if not total:
            message = f"`weight_by` is 0 for every training target of `{name}`"
            raise error(Code.DATA_VALUE, message, Span(feed.dataset.path), "check its source")
        weighting[name] = {"factor": float(count / total) if has_weights else 1.0}
        for counts in classes:
            mean = counts.sum(1, keepdim=True) / (counts > 0).sum(1, keepdim=True)
            weighting[name]["balance"] = torch.where(counts > 0, mean / counts, 1)
    return weighting


def weighted(objectives: Sequence[Objective], weighting: State, feed: Feed) -> list[Objective]:
    def sent(value: Tensor | float) -> Tensor | float:
        return value.to(feed.dtype).to(feed.device) if isinstance(value, Tensor) else value

    own = [weighting.get(objective.output.name, {}) for objective in objectives]
    changes: list[State] = [{key: sent(value) for key, value in each.items()} for each in own]
    return [replace(o, **each) for o, each in zip(objectives, changes, strict=True)]


def weighting_of(objectives: Sequence[Objective]) -> State:
    """What `weighted` was given."""
    weighting: State = {o.output.name: {"factor": o.factor} for o in objectives}
    for objective in objectives:
        if isinstance(objective, Classification) and objective.balance is not None:
            weighting[objective.output.name]["balance"] = objective.balance
    return weighting


def class_counts(batch: DeviceBatch, objective: Objective) -> Tensor:
    """The weight of the targets of each class: float64 [channels, entries, classes]."""
    output, target = objective.output, soft_target(batch, objective).cpu()
    weights = batch.weighed(output.name, by_area(objective.known(target).double(), output))
    if target.is_floating_point():
        chances = target.nan_to_num().double().unbind(output.class_axis)
        return torch.stack([by_entry(x * weights, output).sum((0, 3)) for x in chances], -1)
    positions, weights = (
        by_entry(x, output).permute(1, 2, 0, 3).flatten(2) for x in (target.clamp(min=0), weights)
    )
    counts = weights.new_zeros(*weights.shape[:2], len(output.classes or ()))
    return counts.scatter_add_(2, positions, weights)

"""An objective on a batch, with the samples' weights, or with the user's own loss."""

from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.data.fields import NO_CLASS
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.areas import by_area
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.objectives import Classification, Objective, Relative


class Losses(NamedTuple):
    """In the layout of the targets: the loss of each, and how much it counts in their mean."""

    values: Tensor
    counts: Tensor


def total_loss(batch: DeviceBatch, objective: Objective, values: Tensor) -> Tensor:
    name = objective.output.name
    if objective.output.latitudes and not isinstance(objective, Relative):
        # The trainer divides by the number of known targets, whose area may be another.
        losses, areas = losses_of(batch, objective, values)
        return losses.sum() * (areas.count_nonzero() / areas.sum().clamp(min=1e-30))
    if objective.function or name in batch.weights or isinstance(objective, Relative):
        return losses_of(batch, objective, values).values.sum()
    return objective.total(*_compared(batch, objective, values))


def target_count(batch: DeviceBatch, objective: Objective) -> Tensor:
    """What the total loss is divided by."""
    known = objective.known(batch.targets[objective.output.name])
    if not isinstance(objective, Relative):
        return known.sum()
    owners = batch.owners(objective.output.name, known.device)
    return owners.totals(known.unsqueeze(-1).flatten(1).sum(1)).count_nonzero()


def losses_of(
    batch: DeviceBatch, objective: Objective, values: Tensor, *, for_choice: bool = False
) -> Losses:
    """On the device of `values`. `for_choice` gives the errors that choose the epoch."""
    name = objective.output.name
    if objective.function:
        target = soft_target(batch, objective)
        losses = _own_losses(batch, objective, values.to(target.device), target).to(values.device)
        counts = objective.known(target).to(values.device)
    else:
        values, target = _compared(batch, objective, values)
        if isinstance(objective, Relative):
            owners = batch.owners(name, values.device)
            both = (by_area(x, objective.output, 0.5) for x in (values, target))
            losses, counts = objective.shared(next(both), next(both), owners)
        else:
            measure = objective.errors if for_choice else objective.losses
            losses, counts = measure(values, target), objective.known(target)
    if objective.function or not isinstance(objective, Relative):
        losses, counts = (by_area(x, objective.output) for x in (losses, counts))
    if name in batch.weights:
        losses = batch.weighed(name, losses) * objective.factor
    return Losses(losses, counts)


def soft_target(batch: DeviceBatch, objective: Objective) -> Tensor:
    """The output's probabilities where the data has them, NaN if missing; else its targets."""
    output = objective.output
    target = batch.targets[output.name]
    if output.name not in batch.probabilities:
        return target
    is_missing = (target == NO_CLASS).unsqueeze(output.class_axis)
    return batch.probabilities[output.name].masked_fill(is_missing, torch.nan)


def _compared(batch: DeviceBatch, objective: Objective, values: Tensor) -> tuple[Tensor, Tensor]:
    """The values and targets as the loss sees them, which may be for each element of a sum."""
    target = soft_target(batch, objective).to(values.device)
    if (terms := batch.terms.get(objective.output.name)) is None:
        return values, target
    terms = terms.to(values.device).view(-1, *[1] * (target.dim() - 1))
    return values / terms, target / terms


def _own_losses(batch: DeviceBatch, objective: Objective, values: Tensor, target: Tensor) -> Tensor:
    """The user's function sees the rows that have a target, with any gaps in them filled."""
    assert objective.function
    name, known = objective.output.name, objective.known(target)
    rows = known.unsqueeze(-1).flatten(1).any(1)
    if not rows.any():
        return known * values.flatten()[:1].sum() * 0
    values, target, own = values[rows], target[rows], known[rows]
    if isinstance(objective, Classification):
        values = values.movedim(axis := objective.output.class_axis, 1)
        if target.is_floating_point():
            target = target.movedim(axis, 1).nan_to_num(1 / values.shape[1]).to(values.dtype)
        else:
            target = target.clamp(min=0)
    else:
        values = values.to(dtype := torch.promote_types(values.dtype, target.dtype))
        target = torch.where(own, target.to(dtype), values.detach())
    found = objective.function(values, target)
    shapes: list[tuple[int, ...]] = [own.shape]
    if own.all() and not objective.output.latitudes:  # or a mean would count the gaps
        shapes += [own.shape[:1]] if name in batch.weights else [own.shape[:1], ()]
    if not isinstance(found, Tensor) or found.shape not in shapes:
        given = f"the shape {list(found.shape)}" if isinstance(found, Tensor) else "no tensor"
        why = ", as some are missing" if not own.all() else ", as they have weights"
        message = (
            f"the loss of `{name}` returns {given}, but needs a number for each target, "
            f"{list(own.shape)}{why if () not in shapes else ', or their mean'}"
        )
        raise error(Code.ARGUMENT, message, Span("losses"), 'use `reduction="none"`')
    if values.requires_grad and not found.requires_grad:
        message = f"the loss of `{name}` has no gradient"
        raise error(Code.ARGUMENT, message, Span("losses"), "compute it with torch's operations")
    each = torch.where(own, found.reshape((*found.shape, *[1] * (own.dim() - found.dim()))), 0)
    return each.new_zeros(known.shape).index_put((rows,), each)

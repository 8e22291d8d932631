"""The loss of a step, its gradient, and the update of the weights."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import cast

import torch
from torch import Tensor, nn

from gdldsl.blueprint.settings import TrainOptions
from gdldsl.torch_internals import add_each, multiply_each, norm_each
from gdldsl.training.adam import Adam
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.losses import target_count, total_loss
from gdldsl.training.objectives import Objective
from gdldsl.training.schedule import Schedule
from gdldsl.training.soap import Soap

GRADIENT_NORM = 1.0


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in model.parameters() if weight.requires_grad]


def backpropagate(
    model: nn.Module,
    batches: Sequence[DeviceBatch],
    objectives: Sequence[Objective],
    weights: Mapping[str, float] | None = None,
    counts: Mapping[str, int] | None = None,
    autocast: Callable[[], AbstractContextManager[object]] = nullcontext,
    parameters: Sequence[Tensor] = (),
) -> Tensor:
    """Adds the gradient of the loss of `batches` as if they were one, and returns that loss.

    Where they are only a part of the step, `counts` has each output's known targets in all of it.
    `parameters` are the `trainable` ones, which take long to find.
    """
    shares: list[Tensor | float] = []
    parameters = parameters or trainable(model)
    for objective in objectives:
        weight = (weights or {}).get(name := objective.output.name, 1.0)
        if counts:
            shares.append(weight / max(counts[name], 1))
        else:
            count = torch.stack([target_count(batch, objective) for batch in batches]).sum()
            shares.append(weight / count.clamp(min=1).to(parameters[0].dtype))
    totals = []
    for batch in batches:
        with autocast():
            results = batch.results(model)
        losses = [
            total_loss(batch, o, _widened(results[o.output.name])) * share
            for o, share in zip(objectives, shares, strict=True)
        ]
        loss = sum(losses[1:], losses[0])
        # Naming the weights spares the way back to inputs that the model differentiates by.
        loss.backward(inputs=parameters)
        totals.append(loss.detach())
    return sum(totals[1:], totals[0])


def _widened(values: Tensor) -> Tensor:
    return values.float() if values.dtype == torch.bfloat16 else values


def optimizer_for(
    weights: Sequence[Tensor], schedule: Schedule, options: TrainOptions
) -> Adam | Soap:
    if schedule.optimizer == "soap":
        return Soap(weights, options.weight_decay, schedule.soap)
    return Adam(weights, options.weight_decay)


def update(optimizer: Adam | Soap, weights: Sequence[Tensor], rate: float, penalty: float) -> None:
    """Clips the gradients, adds that of the `penalty`, and takes the optimizer's step."""
    gradients = gradients_of(weights)
    # As `clip_grad_norm_`, which takes longer to sort them by device than to clip them.
    norm = torch.stack(norm_each(gradients)).norm()
    multiply_each(gradients, (GRADIENT_NORM / (norm + 1e-6)).clamp(max=1))
    if penalty:
        add_each(gradients, [weight.detach() for weight in weights], alpha=penalty)
    optimizer.step(rate)


def gradients_of(weights: Sequence[Tensor]) -> list[Tensor]:
    """Which weights a share reaches must not matter, so the others get a gradient of 0."""
    for weight in (weight for weight in weights if weight.grad is None):
        weight.grad = torch.zeros_like(weight)
    return [cast(Tensor, weight.grad) for weight in weights]

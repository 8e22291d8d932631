"""Training one model on one fold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.field_types import Category
from gdldsl.data.splits import Fold
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.calibration import calibrate
from gdldsl.training.derived import derived_outputs
from gdldsl.training.evaluation import EpochChoice, Evaluation, evaluate
from gdldsl.training.feed import Batch, Feed
from gdldsl.training.objectives import Metrics, Objective
from gdldsl.training.offsets import fit_offsets
from gdldsl.training.preflight import check_masked_targets, check_sizes
from gdldsl.training.schedule import PLAIN, WITH_DERIVATIVES, Schedule
from gdldsl.training.soap import Soap

GRADIENT_NORM = 1.0

OnStep = Callable[[float, str], None]
"""Told the share of the work that is done, and how the last epoch went."""


@dataclass(frozen=True)
class Trained:
    weights: dict[str, Tensor]
    schedule: Schedule
    epoch: int  # the chosen one, from 1
    valid: dict[str, Metrics]
    test: dict[str, Metrics]


def train_fold(
    build: Callable[[], nn.Module], fold: Fold, seed: int, device: torch.device, on_step: OnStep
) -> Trained:
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    model = build().to(device)
    train, valid, test = (Feed(subset, device) for subset in (fold.train, fold.valid, fold.test))
    blueprint = train.dataset.blueprint
    for feed in (train, valid, test):
        check_sizes(model, feed)
    objectives = calibrate(model, train, random)
    masked = [
        output
        for output, declared in zip(train.dataset.outputs, blueprint.outputs, strict=True)
        if isinstance(declared.typed.type, Category) and declared.typed.type.mask
    ]
    check_masked_targets(model, train, masked)

    schedule = Schedule.plan(
        blueprint.train,
        len(train.samples),
        train.elements_per_sample,
        train.targets_per_sample,
        WITH_DERIVATIVES if derived_outputs(blueprint) else PLAIN,
    )
    rate, weights = schedule.learning_rate, blueprint.train.weights
    parameters, decay = list(model.parameters()), blueprint.train.weight_decay
    optimizer = (
        Soap(parameters, decay)
        if schedule.optimizer == "soap"
        else torch.optim.AdamW(parameters, weight_decay=decay, fused=True)
    )
    choice, step, status = EpochChoice(), 0, ""
    for epoch in range(1, schedule.epochs + 1):
        model.train()
        total = torch.zeros((), device=device)
        order = train.shuffled(random, schedule.batch_size)
        for samples in np.array_split(order, schedule.steps_per_epoch):
            optimizer.param_groups[0]["lr"] = rate * schedule.rate(step)
            optimizer.zero_grad()
            batches = list(map(train.batch, train.passes(samples, schedule.elements_at_once)))
            # Read once an epoch, so that no step waits for the device.
            total += backpropagate(model, batches, objectives, weights)
            nn.utils.clip_grad_norm_(parameters, GRADIENT_NORM, foreach=device.type != "mps")
            optimizer.step()
            step += 1
            on_step(step / schedule.steps, status)
        _require_finite([total], f"the training loss in epoch {epoch}", train, rate)
        judged = _judged(model, valid, objectives, f"the validation error in epoch {epoch}", rate)
        choice.offer(epoch, model, judged.errors)
        status = f"loss {total.item() / schedule.steps_per_epoch:.3g}, {describe(judged.metrics)}"

    model.load_state_dict(choice.weights)
    # A constant has no derivative, so training on forces leaves it the least settled.
    fit_offsets(model, train, train.dataset.outputs)
    return Trained(
        weights={key: value.cpu().contiguous() for key, value in model.state_dict().items()},
        schedule=schedule,
        epoch=choice.epoch,
        valid=evaluate(model, valid, objectives).metrics,
        test=_judged(model, test, objectives, "the test error", rate).metrics,
    )


def describe(metrics: dict[str, Metrics]) -> str:
    return "; ".join(
        f"{output} " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
        for output, figures in metrics.items()
    )


def backpropagate(
    model: nn.Module,
    batches: Sequence[Batch],
    objectives: Sequence[Objective],
    weights: Mapping[str, float] | None = None,
) -> Tensor:
    """Adds the gradient of the loss of `batches` as if they were one, and returns that loss."""
    counts = [
        torch.stack([o.known(batch.targets[o.output.name]).sum() for batch in batches]).sum()
        for o in objectives
    ]
    shares = [
        (weights or {}).get(o.output.name, 1.0) / count.clamp(min=1)
        for o, count in zip(objectives, counts, strict=True)
    ]
    totals = []
    for batch in batches:
        results = batch.results(model)
        losses = [
            o.total(*batch.compared(o.output.name, results[o.output.name])) * share
            for o, share in zip(objectives, shares, strict=True)
        ]
        loss = sum(losses[1:], losses[0])
        # Naming the weights spares the way back to inputs that the model differentiates by.
        loss.backward(inputs=list(model.parameters()))
        totals.append(loss.detach())
    return sum(totals[1:], totals[0])


def _judged(
    model: nn.Module, feed: Feed, objectives: Sequence[Objective], what: str, rate: float
) -> Evaluation:
    evaluation = evaluate(model, feed, objectives)
    _require_finite(evaluation.errors.values(), what, feed, rate)
    return evaluation


def _require_finite(tensors: Iterable[Tensor], what: str, feed: Feed, rate: float) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise error(
            Code.TRAINING,
            f"{what} is not finite, so training stopped and wrote nothing",
            Span(feed.dataset.path),
            f"lower the learning rate, as with `--set learning_rate={rate / 10:g}`, and look for "
            "extreme values in the data",
        )

"""Training for a given time."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from gdldsl.data.arrays import Array
from gdldsl.training.evaluation import EpochChoice, evaluate
from gdldsl.training.feed import Feed
from gdldsl.training.objectives import Objective
from gdldsl.training.regularization import Regularization
from gdldsl.training.scaling.calibration import calibrate
from gdldsl.training.scaling.offsets import fit_offsets
from gdldsl.training.schedule import WARM_UP_SHARE, Schedule
from gdldsl.training.step import backpropagate, optimizer_for, trainable, update

CHECKS = 4  # times that the validation set may choose the weights


@dataclass(frozen=True)
class Effort:
    steps: int
    seconds: float


def clock(device: torch.device) -> float:
    """On the CPU, this process's own time, which other work on the machine does not add to."""
    if device.type == "cpu":
        return time.process_time()
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def fit_for(
    seconds: float,
    model: nn.Module,
    train: Feed,
    valid: Feed,
    random: np.random.Generator,
    *,
    network: nn.Module | None = None,
    scaled_by: Feed | None = None,
) -> tuple[list[Objective], Effort]:
    """Fits the scalings, weights and offsets of a new `model`, or of the `network` in it."""
    network = model if network is None else network
    objectives = calibrate(network, scaled_by or train, random)
    effort = train_for(seconds, model, objectives, train, valid, random)
    fit_offsets(network, train, train.dataset.outputs)
    return objectives, effort


def train_for(
    seconds: float,
    model: nn.Module,
    objectives: Sequence[Objective],
    train: Feed,
    valid: Feed,
    random: np.random.Generator,
) -> Effort:
    """As `gdlc train` would, with the learning rate following the time in place of the steps.

    Only the passes and the optimizer count. Gathering and moving data do not, since a loader
    could do that on another core, nor does validation.
    """
    options, device = train.dataset.blueprint.train, train.device
    assert train.subset
    regularization = Regularization(train.subset, train)
    schedule, weights = regularization.adjusted(Schedule.of(train)), trainable(model)
    optimizer = optimizer_for(weights, schedule, options)
    choice, spent, steps, checks = EpochChoice(), 0.0, 0, 0
    for samples in _endless(train, schedule, random):
        passes = train.passes(samples, schedule.elements_at_once)
        batches = [regularization(train.batch(each)) for each in passes]
        counts = train.counts(samples)
        model.train()
        start = clock(device)
        model.zero_grad()
        backpropagate(model, batches, objectives, options.weights, counts)
        rate = schedule.learning_rate * _rate(spent / seconds)
        update(optimizer, weights, rate, regularization.penalty)
        # The first step pays for tables that are made once, and has a learning rate of 0.
        spent += (clock(device) - start) * bool(steps)
        steps += 1
        if spent * CHECKS >= seconds * (checks + 1):
            checks = int(spent * CHECKS / seconds)
            choice.offer(steps, model, evaluate(model, valid, objectives).errors)
        if spent >= seconds:
            break
    if choice.weights:
        model.load_state_dict(choice.weights)
    return Effort(steps - 1, spent)


def _endless(train: Feed, schedule: Schedule, random: np.random.Generator) -> Iterator[Array]:
    while True:
        order = train.shuffled(random, schedule.batch_size)
        yield from np.array_split(order, schedule.steps_per_epoch)


def _rate(share: float) -> float:
    """A linear rise, then half a cosine."""
    falling = (share - WARM_UP_SHARE) / (1 - WARM_UP_SHARE)
    return share / WARM_UP_SHARE if falling < 0 else (1 + math.cos(math.pi * falling)) / 2

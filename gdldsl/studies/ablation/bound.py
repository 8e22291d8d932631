"""Catoni's PAC-Bayes bound on the error of a classifier with Gaussian weights.

The prior is N(w, s^2) around weights that never saw the samples of the bound. The posterior is
N(w + s u, s^2), so that KL = |u|^2 / 2.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.data.arrays import Array
from gdldsl.data.fields import NO_CLASS
from gdldsl.studies.ablation.inequalities import catoni, upper_mean
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import EVALUATED_ELEMENTS, Feed
from gdldsl.training.step import trainable

DELTA = 0.04  # the chance that Catoni's inequality fails
DELTA_OF_DRAWS = 0.01  # and that the draws understate the empirical risk
NOISES = (0.2, 0.1, 0.05, 0.02, 0.01)  # in each weight tensor's root mean square
TOLERATED_RISE = 0.01  # of the validation error, under the prior's noise
DRAWS = 400
DRAWN_SAMPLES = 8
TRIALS = 8  # draws of the weights, to choose the noise and the length of the step
FITTING_STEPS = 100
FITTING_SAMPLES = 32
MOST_TRIED = 256  # samples
LENGTHS = (0.0, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class ErrorBound:
    error: float  # of the posterior's classifier, with probability 1 - delta
    delta: float
    empirical: float  # an upper bound on its error on the samples, from the draws
    kl: float
    beta: float
    samples: int
    noise: float
    guess: float  # the error of always answering the commonest class

    @property
    def is_vacuous(self) -> bool:
        return self.error >= self.guess


class Gaussian:
    """Sets the weights of `model`, which are the prior's mean when it is given."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.weights = model.eval(), trainable(model)
        self.mean = _flat(self.weights).detach()
        sizes = [w.detach().square().mean().sqrt().expand_as(w) for w in self.weights]
        self.sizes, self.noise = _flat(sizes).clamp(min=1e-3), NOISES[-1]
        self.step = torch.zeros_like(self.mean)

    @property
    def kl(self) -> float:
        return float(self.step.double().square().sum()) / 2

    @torch.no_grad()
    def draw(self, noisy: bool = True) -> None:
        offset = self.step + torch.randn_like(self.step) if noisy else self.step
        values = self.mean + self.noise * self.sizes * offset
        parts = values.split([weight.numel() for weight in self.weights])
        for weight, part in zip(self.weights, parts, strict=True):
            weight.copy_(part.view(weight.shape))

    def slope(self, value: Tensor) -> Tensor:
        """The gradient of `value` by the step."""
        slopes = torch.autograd.grad(value, self.weights, materialize_grads=True)
        return _flat(list(slopes)) * self.noise * self.sizes


def certify(
    gaussian: Gaussian, valid: Feed, unseen: Feed, random: np.random.Generator
) -> ErrorBound:
    """Fits the posterior to `unseen`, which must be independent of the model and of `valid`."""
    count = len(unseen.samples)
    gaussian.draw(noisy=False)
    with torch.no_grad():
        limit = _loss(gaussian.model, valid, valid.samples, _is_wrong) + TOLERATED_RISE
    for noise in NOISES:
        gaussian.noise = noise
        if (risk := _tried(gaussian, valid, valid.samples)) <= limit:
            break
    _fit(gaussian, unseen, catoni(risk, 0, count, DELTA)[1], random)
    draws = []
    with torch.no_grad():
        for _ in range(DRAWS):
            gaussian.draw()
            samples = random.choice(unseen.samples, DRAWN_SAMPLES)
            draws.append(float(_loss(gaussian.model, unseen, samples, _is_wrong)))
    empirical = upper_mean(np.array(draws), DELTA_OF_DRAWS)
    error, beta = catoni(empirical, gaussian.kl, count, DELTA)
    delta, guess = DELTA + DELTA_OF_DRAWS, _guessing_error(unseen)
    return ErrorBound(
        min(error, 1), delta, empirical, gaussian.kl, beta, count, gaussian.noise, guess
    )


def by_sample(
    feed: Feed,
    batch: DeviceBatch,
    results: dict[str, Tensor],
    loss: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """The sum over the batch's samples of the mean `loss` of their known class targets."""
    totals, counts, owners = [], [], []
    for output in (output for output in feed.dataset.outputs if output.classes):
        target = batch.targets[output.name]
        losses = loss(results[output.name].movedim(output.class_axis, -1), target.clamp(min=0))
        known = (target != NO_CLASS)[..., None].flatten(1)
        totals.append((losses[..., None].flatten(1) * known).sum(1))
        counts.append(known.sum(1).cpu().numpy())
        owners.append(feed.dataset.sample_of[output.rows][batch.rows[output.name]])
    places = np.unique(np.concatenate(owners), return_inverse=True)[1]
    shares = 1 / np.bincount(places, np.concatenate(counts)).clip(1)[places]
    return torch.cat(totals) @ torch.from_numpy(shares).to(totals[0])


def chance_of_error(logits: Tensor, target: Tensor) -> Tensor:
    """A smooth stand-in for `_is_wrong`."""
    return 1 - logits.softmax(-1).gather(-1, target[..., None])[..., 0]


def _is_wrong(logits: Tensor, target: Tensor) -> Tensor:
    return (logits.argmax(-1) != target).float()


def _loss(
    model: nn.Module, feed: Feed, samples: Array, loss: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """The mean over `samples`, which may repeat."""
    distinct, repeats = np.unique(samples, return_counts=True)
    total = torch.zeros((), device=feed.device)
    for least in range(1, repeats.max() + 1):
        for batch in map(feed.batch, feed.passes(distinct[repeats >= least], EVALUATED_ELEMENTS)):
            total = total + by_sample(feed, batch, batch.results(model), loss)
    return total / len(samples)


@torch.no_grad()
def _tried(gaussian: Gaussian, feed: Feed, samples: Array) -> float:
    """The error under the same few draws of the noise, each on its part of the `samples`."""
    total = 0.0
    with torch.random.fork_rng():
        for part in np.array_split(samples, min(TRIALS, len(samples))):
            gaussian.draw()
            total += float(_loss(gaussian.model, feed, part, _is_wrong)) * len(part)
    return total / len(samples)


def _fit(gaussian: Gaussian, feed: Feed, beta: float, random: np.random.Generator) -> None:
    """Descends on `beta * count * risk + KL`, and then keeps as much of the way as pays."""
    count = len(feed.samples)
    for done in range(FITTING_STEPS):
        gaussian.draw()
        samples = random.choice(feed.samples, min(FITTING_SAMPLES, count), replace=False)
        slope = gaussian.slope(_loss(gaussian.model, feed, samples, chance_of_error))
        gaussian.step -= (beta * count * slope.nan_to_num() + gaussian.step) / (
            FITTING_STEPS + done
        )
    way, bounds = gaussian.step, {}
    samples = random.permutation(feed.samples)[: TRIALS * MOST_TRIED]
    for length in LENGTHS:
        gaussian.step = length * way
        bounds[length] = catoni(_tried(gaussian, feed, samples), gaussian.kl, count, DELTA)[0]
    gaussian.step = min(bounds, key=bounds.__getitem__) * way


def _guessing_error(feed: Feed) -> float:
    right, known = 0, 0
    for output in (output for output in feed.dataset.outputs if output.classes):
        targets = torch.cat([batch.targets[output.name].flatten() for batch in feed.in_order()])
        counts = targets[targets != NO_CLASS].bincount(minlength=1)
        right, known = right + int(counts.max()), known + int(counts.sum())
    return 1 - right / max(known, 1)


def _flat(tensors: list[Tensor] | list[nn.Parameter]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])

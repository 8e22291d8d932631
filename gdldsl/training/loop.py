"""Training one model on one fold, in steps after any of which it can stop and go on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.settings import TrainOptions
from gdldsl.data.arrays import Array
from gdldsl.data.splits.folds import Fold
from gdldsl.diagnostics import Code, Span, error
from gdldsl.torch_internals import add_each
from gdldsl.training.adam import Adam
from gdldsl.training.answers import Constant, mean_results
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.checkpoint import State, on_host
from gdldsl.training.compiling import compiled, reporting_failures
from gdldsl.training.devices import check_device
from gdldsl.training.evaluation import Answer, EpochChoice, Evaluation, answer_of, judge, monitored
from gdldsl.training.feed import Feed
from gdldsl.training.hooks import Hooks
from gdldsl.training.links import LinkTask
from gdldsl.training.losses import target_count
from gdldsl.training.metrics import Metrics, without_channels
from gdldsl.training.objectives import Objective, Regression
from gdldsl.training.preflight.checks import check_calibrated, check_sizes, shape_lazy_blocks
from gdldsl.training.preflight.signs import check_signs
from gdldsl.training.preflight.targets import check_targets
from gdldsl.training.pretrained import note_pretrained, start_training
from gdldsl.training.rare_values import RareValues
from gdldsl.training.reuse.warm_start import WarmStart
from gdldsl.training.scaling.calibration import calibrate
from gdldsl.training.scaling.offsets import fit_offsets, keep_float64
from gdldsl.training.schedule import Schedule
from gdldsl.training.soap import Soap
from gdldsl.training.step import backpropagate, trainable
from gdldsl.training.streaming import feed_of, training_feed
from gdldsl.training.team import Team
from gdldsl.training.weighting import objectives_of, weighted, weighting_of

GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    step: int
    learning_rate: float
    loss: float
    valid: dict[str, Metrics]


@dataclass(frozen=True)
class Scores:
    valid: dict[str, Metrics]
    test: dict[str, Metrics]
    unseen: dict[str, Metrics]  # the test without its repeats, if it has any


@dataclass(frozen=True)
class Trained:
    weights: dict[str, Tensor]
    epoch: int  # the chosen one, from 1
    scores: Scores
    baseline: dict[str, Metrics]  # the test scores of the best constant answer


class Trainer:
    """Every process of the `team` draws the same batches, and takes its share of each.

    So the weights depend neither on the number of processes nor on where training was resumed.
    """

    def __init__(
        self,
        build: Callable[[], nn.Module],
        fold: Fold,
        seed: int,
        resumed: State | None = None,
        *,
        team: Team,
        compile: bool = False,
        warm: WarmStart | None = None,
        hooks: Hooks | None = None,
    ) -> None:
        self.team, self.step, self.choice = team, 0, EpochChoice()
        self.fold, self._links = fold, None
        if fold.train.dataset.blueprint.queries:
            with team.together():
                self._links = LinkTask(fold.train, seed)
                fold = self._links.posed(fold)
        self._unseen = fold.unseen
        self.train = training_feed(fold.train, team.device, team.dtype)
        self.valid, self.test = (
            feed_of(s, team.device, team.dtype) for s in (fold.valid, fold.test)
        )
        self._build, self._hooks = build, hooks or Hooks()
        self._seed = seed
        self.notes: list[str] = []
        self.valid.cache = self.test.cache = self.train.cache
        self.options = self.train.dataset.blueprint.train
        self.schedule = self._links.schedule if self._links else Schedule.of(self.train)
        torch.manual_seed(seed)
        self._random = np.random.default_rng(seed)
        self._rare_values = RareValues(fold.train, team.device)
        with team.together():
            model, dataset = build(), self.train.dataset
            note_pretrained(model, dataset.blueprint)
            check_device(team.device, model, dataset.blueprint, dataset)
            self.model = model.to(team.device, team.dtype)
            keep_float64(self.model)
            shape_lazy_blocks(self.model, self.train)
            self.objectives = [] if resumed else self._hooks.applied(self._calibrated())
            if warm:
                warm.freeze(self.model)
            if warm and not resumed:
                self.notes += warm.load(self.model)
                calibrate(self.model, self.train, self._random)  # fresh stages may read the others
        self.train.repeats |= self.schedule.repeats_passes(self.train.elements_per_sample)
        self.valid.repeats = True
        self._weights = trainable(self.model)
        self._optimizer = optimizer_for(self._weights, self.schedule, self.options)
        self._forward = compiled(self.model) if compile else self.model
        self._total = torch.zeros((), dtype=team.dtype, device=team.device)  # this epoch's loss
        self._shuffler = self._random.bit_generator.state  # as this epoch began
        self._batches: list[Array] = []
        if not team.is_main:
            torch.manual_seed(seed + team.rank)  # each share gets dropout of its own
        if resumed or team.size > 1:
            self._restore(resumed or team.broadcast(self.state()))

    def _calibrated(self) -> list[Objective]:
        for feed in (self.train, self.valid, self.test):
            check_sizes(self.model, feed)
        objectives = calibrate(self.model, self.train, self._random)
        check_signs(self.train)
        for feed in (self.train, self.valid, self.test):
            check_targets(objectives, feed)
        self.notes = check_calibrated(self.model, self.train, self.valid, self.test)
        return objectives

    @property
    def epoch(self) -> int:
        """That of the latest step, from 1."""
        return -(-self.step // self.schedule.steps_per_epoch)

    @property
    def is_done(self) -> bool:
        """Whether the schedule has ended, or the patience."""
        epochs, patience = self.step // self.schedule.steps_per_epoch, self.options.patience
        is_stalled = patience is not None and epochs - self.choice.gained >= patience
        return is_stalled or self.step >= self.schedule.steps

    def advance(self) -> Epoch | None:
        """Takes one step. After an epoch's last, it validates and tells how the epoch went."""
        schedule = self.schedule
        if not self._batches:
            start_training(self.model, self.train.dataset.blueprint)
            # A batch of all samples keeps one order, so that it can be kept.
            random = self._random if schedule.steps_per_epoch > 1 else np.random.default_rng(0)
            if self._links:
                order = self._links.shuffled(self._random)
            else:
                order = self.train.shuffled(random, schedule.batch_size)
            self._batches = np.array_split(order, schedule.steps_per_epoch)
        rate = schedule.learning_rate * schedule.rate(self.step)
        self.train.chance = self._seed << 32 | self.step
        self.descend(self._batches[self.step % schedule.steps_per_epoch], rate)
        self.step += 1
        return None if self.step % schedule.steps_per_epoch else self._end_epoch(rate)

    def descend(self, samples: Array, rate: float) -> None:
        """On `queries`, the `samples` are links. Nothing here waits for the device."""
        team, train, loss = self.team, self.train, torch.zeros_like(self._total)
        if self._links:
            train = Feed(self._links.step(samples, self.step), team.device, team.dtype)
            samples = train.samples
        for weight in self._weights:
            weight.grad = None
        share, counts = samples[team.share(len(samples))], train.counts(samples)
        passes = train.passes(share, self.schedule.elements_at_once) if len(share) else []
        batches: Iterable[DeviceBatch] = map(self._rare_values, map(train.batch, passes))
        if self._hooks.transform:
            batches, counts = self._transformed(batches)
        with team.together(), reporting_failures(self._forward is not self.model):
            if own := list(batches):
                loss += backpropagate(
                    self._forward, own, self.objectives, self.options.weights, counts, team.autocast
                )
        team.all_reduce([loss, *_gradients(self._weights)])
        self._total += loss
        update(self._optimizer, self._weights, rate, self.options.penalty)

    def _transformed(
        self, batches: Iterable[DeviceBatch]
    ) -> tuple[list[DeviceBatch], dict[str, int]]:
        """And the targets of all processes, which are counted anew, since a crop has fewer."""
        with self.team.together():
            edges = self.train.dataset.blueprint.edges
            found = [self._hooks.transformed(batch, self.objectives, edges) for batch in batches]
        own = {o.output.name: sum(int(target_count(b, o)) for b in found) for o in self.objectives}
        shares = self.team.all_gather(own)
        return found, {name: sum(share[name] for share in shares) for name in own}

    def _end_epoch(self, rate: float) -> Epoch:
        self._require_finite([self._total], f"the training loss in epoch {self.epoch}")
        if self.team.size > 1:  # a block's running statistics have seen only one share
            self.model.load_state_dict(self.team.broadcast(on_host(self.model.state_dict())))
        answer, monitor = answer_of(self.model), self.options.monitor or ""
        what = f"the validation error in epoch {self.epoch}"
        judged = self._judged(answer, self.valid, what, channels="[" in monitor)
        self.choice.offer(self.epoch, self.model, self._deciding(judged))
        loss = self._total.item() / self.schedule.steps_per_epoch
        self._total.zero_()
        self._shuffler, self._batches = self._random.bit_generator.state, []
        valid = {
            output: {n: x for n, x in own.items() if "[" not in n or f"{output}/{n}" == monitor}
            for output, own in judged.metrics.items()
        }
        return Epoch(self.epoch, self.step, rate, loss, valid)

    def _deciding(self, judged: Evaluation) -> dict[str, Tensor]:
        """The errors that choose the epoch."""
        if not (monitor := self.options.monitor):
            return judged.errors
        with self.team.together():
            if (errors := monitored(judged, monitor)) is None:
                raise error(
                    Code.TRAINING,
                    f"`{monitor}` is not defined on the validation data, whose targets are all "
                    "alike or missing",
                    Span(self.valid.dataset.path),
                    "give more validation data, as with `valid_share`, or monitor another metric",
                )
        return errors

    def finish(self) -> Trained:
        self.model.load_state_dict(self.choice.weights)
        # A constant has no derivative, so training on forces leaves it the least settled.
        with self.team.together():
            fit_offsets(self.model, self.train, self.train.dataset.outputs)
            constant = Constant(self.objectives, self.train)
        baseline = judge(constant, self.test, constant.objectives, self.team, channels=True)
        weights, scores = on_host(self.model.state_dict()), self._scores(answer_of(self.model))
        return Trained(weights, self.choice.epoch, scores, baseline.metrics)

    def scores_of_mean(self, members: Sequence[dict[str, Tensor]]) -> Scores:
        """Those of an ensemble with these weights."""
        models = [self._build().to(self.team.device, self.team.dtype).eval() for _ in members]
        for model, weights in zip(models, members, strict=True):
            keep_float64(model)
            model.load_state_dict(weights)
        return self._scores(partial(mean_results, models, self.train.dataset.outputs))

    def _scores(self, answer: Answer) -> Scores:
        unseen: dict[str, Metrics] = {}
        if (subset := self._unseen) and len(subset.samples()):
            feed = feed_of(subset, self.team.device, self.team.dtype)
            unseen = self._judged(answer, feed, "the test error").metrics
        valid = self._judged(answer, self.valid, "the validation error").metrics
        return Scores(valid, self._judged(answer, self.test, "the test error").metrics, unseen)

    def state(self) -> State:
        """All that it takes to go on from here. Raises GdlError where that would be no use."""
        self._require_finite(
            [self._total, *self._weights], f"the training loss in epoch {self.epoch}"
        )
        units = {o.output.name: o.unit for o in self.objectives if isinstance(o, Regression)}
        generators = {"cpu": torch.get_rng_state()}
        if (device := self.team.device).type != "cpu":
            generators[device.type] = torch.get_device_module(device).get_rng_state(device)
        state = {
            "step": self.step,
            "total": self._total,
            "weights": self.model.state_dict(),
            "units": units,
            "weighting": weighting_of(self.objectives),
            "optimizer": self._optimizer.state(),
            "choice": vars(self.choice),
            "shuffler": self._shuffler,
            "generators": self.team.all_gather(generators),
        }
        return on_host(state)

    def _restore(self, state: State) -> None:
        self.step, self._shuffler = state["step"], state["shuffler"]
        self._total.copy_(state["total"])
        self.model.load_state_dict(state["weights"])
        objectives = objectives_of(self.train, state["units"])
        objectives = weighted(objectives, state.get("weighting", {}), self.train)
        self.objectives = self._hooks.applied(objectives)
        self._optimizer.restore(state["optimizer"])
        vars(self.choice).update(state["choice"])
        self._random.bit_generator.state = self._shuffler
        for generators in state["generators"][self.team.rank :][:1]:
            torch.set_rng_state(generators["cpu"])
            if (device := self.team.device).type in generators.keys() - {"cpu"}:
                torch.get_device_module(device).set_rng_state(generators[device.type], device)

    def _judged(self, answer: Answer, feed: Feed, what: str, channels: bool = True) -> Evaluation:
        evaluation = judge(answer, feed, self.objectives, self.team, channels=channels)
        self._require_finite(evaluation.errors.values(), what, feed)
        return evaluation

    def _require_finite(
        self, tensors: Iterable[Tensor], what: str, feed: Feed | None = None
    ) -> None:
        with self.team.together():
            if not all(tensor.isfinite().all() for tensor in tensors):
                rate = self.schedule.learning_rate / 10
                raise error(
                    Code.TRAINING,
                    f"{what} is not finite, so training stopped",
                    Span((feed or self.train).dataset.path),
                    "look for extreme values in the data, or lower the learning rate, as with "
                    f"`--overwrite --set learning_rate={rate:g}`",
                )


def optimizer_for(
    weights: Sequence[Tensor], schedule: Schedule, options: TrainOptions
) -> Adam | Soap:
    return (Soap if schedule.optimizer == "soap" else Adam)(weights, options.weight_decay)


def update(optimizer: Adam | Soap, weights: Sequence[Tensor], rate: float, penalty: float) -> None:
    """Clips the gradients, adds that of the `penalty`, and takes the optimizer's step."""
    gradients = _gradients(weights)
    nn.utils.clip_grad_norm_(weights, GRADIENT_NORM)
    if penalty:
        add_each(gradients, [weight.detach() for weight in weights], alpha=penalty)
    optimizer.step(rate)


def _gradients(weights: Sequence[Tensor]) -> list[Tensor]:
    """Which weights a share reaches must not matter, so the others get a gradient of 0."""
    for weight in (weight for weight in weights if weight.grad is None):
        weight.grad = torch.zeros_like(weight)
    return [cast(Tensor, weight.grad) for weight in weights]


def status_of(epoch: Epoch) -> str:
    return f"loss {epoch.loss:.3g}, {describe(epoch.valid)}"


def describe(metrics: dict[str, Metrics]) -> str:
    return "; ".join(
        f"{output} "
        + ", ".join(f"{name} {value:.4g}" for name, value in without_channels(figures).items())
        for output, figures in metrics.items()
    )

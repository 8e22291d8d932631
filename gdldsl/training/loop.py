"""Training one model on one fold, in steps after any of which it can stop and go on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.data.arrays import Array
from gdldsl.data.splits.folds import Fold
from gdldsl.training.answers import mean_results
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.batching import Batching, LinkBatching
from gdldsl.training.checkpoint import State, on_host
from gdldsl.training.compiling import compiled, reporting_failures
from gdldsl.training.devices import check_device
from gdldsl.training.evaluation import EpochChoice, answer_of
from gdldsl.training.feed import Feed
from gdldsl.training.held_out import HeldOut, Scores
from gdldsl.training.hooks import Hooks
from gdldsl.training.links import LinkTask
from gdldsl.training.losses import target_count
from gdldsl.training.metrics import Metrics
from gdldsl.training.objectives import Objective, Regression
from gdldsl.training.preflight.checks import check_calibrated, check_sizes, shape_lazy_blocks
from gdldsl.training.preflight.signs import check_signs
from gdldsl.training.preflight.targets import check_targets
from gdldsl.training.pretrained import note_pretrained, start_training
from gdldsl.training.rare_values import RareValues
from gdldsl.training.regularization import Regularization
from gdldsl.training.reuse.warm_start import WarmStart
from gdldsl.training.scaling.binding import fit_depths
from gdldsl.training.scaling.calibration import calibrate
from gdldsl.training.scaling.isolated import isolated_atoms
from gdldsl.training.scaling.offsets import fit_offsets, keep_float64, offsets_name
from gdldsl.training.schedule import Schedule
from gdldsl.training.self_training import SelfTraining
from gdldsl.training.step import backpropagate, gradients_of, optimizer_for, trainable, update
from gdldsl.training.streaming import training_feed
from gdldsl.training.team import Team
from gdldsl.training.weighting import objectives_of, weighted, weighting_of


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    step: int
    learning_rate: float
    loss: float
    valid: dict[str, Metrics]


@dataclass(frozen=True)
class Trained:
    weights: dict[str, Tensor]
    epoch: int  # the chosen one, from 1
    scores: Scores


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
        self.fold, self.options, links = fold, fold.train.dataset.blueprint.train, None
        if fold.train.dataset.blueprint.queries:
            with team.together():
                links = LinkTask(fold.train, seed)
                fold = links.posed(fold)
        self.train = train = training_feed(fold.train, team.device, team.dtype)
        with team.together():
            self._regularization = Regularization(self.fold.train, train, is_fresh=not warm)
        schedule = links.schedule if links else Schedule.of(train)
        self.schedule = self._regularization.adjusted(schedule)
        self._batching = (
            LinkBatching(train, links, seed) if links else Batching(train, self.schedule, seed)
        )
        self.held_out = HeldOut(fold, train, team, self.schedule.learning_rate)
        self._build, self._hooks = build, hooks or Hooks()
        # A user's function expects the data's own targets.
        trains_itself = self._regularization.rates and self._hooks == Hooks()
        self._self_training = SelfTraining(fold) if trains_itself else None
        self.notes: list[str] = []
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
            found, frozen = isolated_atoms(self.train), warm.frozen if warm else ()
            self._isolated = {n: each for n, each in found.items() if offsets_name(n) not in frozen}
            self.objectives = [] if resumed else self._hooks.applied(self._calibrated())
            if warm:
                warm.freeze(self.model)
            if warm and not resumed:
                self.notes += warm.load(self.model)
                # Fresh stages may read the others.
                calibrate(self.model, self.train.stepwise(), self._random, self._isolated)
        self.train.repeats |= self.schedule.repeats_passes(self.train.elements_per_sample)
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
        feeds = [feed.stepwise() for feed in (self.train, self.held_out.valid, self.held_out.test)]
        for feed in feeds:
            check_sizes(self.model, feed)
        objectives = calibrate(self.model, feeds[0], self._random, self._isolated)
        check_signs(feeds[0])
        for feed in feeds:
            check_targets(objectives, feed)
        self.notes = check_calibrated(self.model, *feeds) + self._regularization.notes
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
            self._batches = self._batching.epoch(self._random)
        rate = schedule.learning_rate * schedule.rate(self.step)
        self.descend(*self._batching.step(self._batches, self.step), rate)
        self.step += 1
        return None if self.step % schedule.steps_per_epoch else self._end_epoch(rate)

    def descend(self, train: Feed, samples: Array, rate: float) -> None:
        """Nothing here waits for the device."""
        team, loss = self.team, torch.zeros_like(self._total)
        for weight in self._weights:
            weight.grad = None
        share, counts = samples[team.share(len(samples))], train.counts(samples)
        passes = train.passes(share, self.schedule.elements_at_once) if len(share) else []
        batches: Iterable[DeviceBatch] = map(train.batch, passes)
        if self._self_training:
            progress = self.step / self.schedule.steps
            batches = map(
                partial(self._self_training, model=self.model, progress=progress), batches
            )
        batches = map(self._regularization, map(self._rare_values, batches))
        if self._hooks.transform:
            batches, counts = self._transformed(batches)
        for atoms in self._isolated.values():
            batches = map(atoms.beside, batches)
        with team.together(), reporting_failures(self._forward is not self.model):
            if own := list(batches):
                loss += backpropagate(
                    self._forward,
                    own,
                    self.objectives,
                    self._loss_weights(),
                    counts,
                    team.autocast,
                    self._weights,
                )
        team.all_reduce([loss, *gradients_of(self._weights)])
        self._total += loss
        update(self._optimizer, self._weights, rate, self._regularization.penalty)

    def _loss_weights(self) -> dict[str, float]:
        weights, progress = dict(self.options.weights), (self.step + 1) / self.schedule.steps
        for objective in self.objectives:
            if (name := objective.output.name) in self._isolated:
                factor = self._isolated[name].loss_factor(objective, progress)
                weights[name] = factor * weights.get(name, 1.0)
        return weights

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
        self._require_finite([self._total])
        for atoms in self._isolated.values():
            atoms.pin(self.model)
        if self.team.size > 1:  # a block's running statistics have seen only one share
            self.model.load_state_dict(self.team.broadcast(on_host(self.model.state_dict())))
        answer = answer_of(self.model)
        valid, errors = self.held_out.validated(answer, self.objectives, self.epoch)
        self.choice.offer(self.epoch, self.model, errors)
        loss = self._total.item() / self.schedule.steps_per_epoch
        self._total.zero_()
        self._shuffler, self._batches = self._random.bit_generator.state, []
        return Epoch(self.epoch, self.step, rate, loss, valid)

    def finish(self) -> Trained:
        self.model.load_state_dict(self.choice.weights)
        # A constant has no derivative, so training on forces leaves it the least settled.
        with self.team.together():
            if self._isolated:  # which hold the offsets, so that depths take their place
                fit_depths(self.model, self.train, self._isolated)
            fit_offsets(self.model, self.train, self.train.dataset.outputs, self._isolated)
        scores = self.held_out.scores(answer_of(self.model), self.objectives)
        return Trained(on_host(self.model.state_dict()), self.choice.epoch, scores)

    def scores_of_mean(self, members: Sequence[dict[str, Tensor]]) -> Scores:
        """Those of an ensemble with these weights."""
        models = [self._build().to(self.team.device, self.team.dtype).eval() for _ in members]
        for model, weights in zip(models, members, strict=True):
            keep_float64(model)
            model.load_state_dict(weights)
        mean = partial(mean_results, models, self.train.dataset.outputs)
        return self.held_out.scores(mean, self.objectives)

    def state(self) -> State:
        """All that it takes to go on from here. Raises GdlError where that would be no use."""
        self._require_finite([self._total, *self._weights])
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

    def _require_finite(self, tensors: Iterable[Tensor]) -> None:
        what = f"the training loss in epoch {self.epoch}"
        self.held_out.require_finite(tensors, what, self.train)

"""Trains the four variants on each size and seed, and bounds their errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from gdldsl.blueprint.moves import Approx
from gdldsl.check.orbits.copies import sample_groups
from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import Compiled
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.series.dataset import Series
from gdldsl.data.shards import Shards
from gdldsl.data.splits.folds import states
from gdldsl.diagnostics import Code, Span, error
from gdldsl.studies.ablation import splitting
from gdldsl.studies.ablation.bound import Gaussian, certify
from gdldsl.studies.ablation.gap import symmetrization_gap
from gdldsl.studies.ablation.moves import Moves
from gdldsl.studies.ablation.results import VARIANTS, Ablation, Certificate, VariantRun
from gdldsl.studies.ablation.splitting import Split, subset
from gdldsl.studies.ablation.timed import Effort, fit_for
from gdldsl.studies.ablation.twin import Twin
from gdldsl.studies.ablation.variants import (
    EXACT_IN_TRAINING,
    SAMPLED_IN_TRAINING,
    Averaged,
    MovedFeed,
)
from gdldsl.tensor_cores import float32_arithmetic
from gdldsl.training.evaluation import evaluate
from gdldsl.training.feed import Feed
from gdldsl.training.metrics import describe
from gdldsl.training.objectives import Objective
from gdldsl.training.preflight.checks import check_masked_targets, check_sizes

FEWEST_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class StudyPlan:
    seconds: float
    seeds: Sequence[int]
    sizes: Sequence[int] = ()  # by default a few, up to all the training data
    variants: Sequence[str] = VARIANTS
    copies: int = 16
    bounds: bool = True
    device: torch.device


class Study:
    """Building it splits the data, and raises GdlError for what would fail later."""

    def __init__(
        self, compiled: Compiled, twin: Twin, data: Dataset, test: Dataset | None, plan: StudyPlan
    ) -> None:
        self.compiled, self.twin, self.plan, self.notes = compiled, twin, plan, list(twin.notes)
        if data.blueprint.queries:
            message = "a study divides samples, and `queries` divides the edges within them"
            remedy = "compare two runs of `gdlc train`, with and without the symmetry"
            raise error(Code.DATA_SPLIT, message, Span(data.path), remedy)
        if isinstance(data, Series):
            message = "a study draws samples at random, and those of a series share their targets"
            remedy = "compare two runs of `gdlc train`, with and without the symmetry"
            raise error(Code.DATA_SPLIT, message, Span(data.path), remedy)
        if data.num_samples == 1 or isinstance(data, Shards) or isinstance(test, Shards):
            message = "a study divides samples that are in memory, not one sample or shards"
            remedy = "give one file with many samples"
            raise error(Code.DATA_SPLIT, message, Span(data.path), remedy)
        if soft := [*data.probabilities, *(test.probabilities if test else ())]:
            message = (
                f"a study bounds the share of wrong classes, and `{soft[0]}` has probabilities"
            )
            raise error(Code.DATA_VALUE, message, Span(data.path), "give the likeliest class")
        (self.orbit_of,), _ = sample_groups([data])
        orbits = len(np.unique(self.orbit_of))
        self.notes.append(f"{data.num_samples:,} samples lie in {orbits:,} orbits")
        self.splits: dict[int, splitting.Split] = {}
        is_drawn = test is None and not states(data, "test")
        for seed in plan.seeds:
            (fold,), notes = split_data(data, test=test, seed=seed)
            split = splitting.shuffled(fold, is_drawn, np.random.default_rng(seed))
            if not (len(split.train) and len(split.valid)):
                message = "the masks divide the samples, and a study needs whole ones"
                raise error(Code.DATA_SPLIT, message, Span(data.path), "give each sample one role")
            if not self.splits and fold.unseen:
                kept = "are left out" if len(fold.unseen.samples()) else "are all that is tested"
                self.notes.append(f"{notes[-1]}; they {kept}")
            self.splits[seed] = split
        most = min(len(split.train) for split in self.splits.values())
        self.sizes = sorted(set(plan.sizes)) or splitting.default_sizes(most)
        if self.sizes[-1] > most:
            message = f"there are {most:,} samples to train on, not {self.sizes[-1]:,}"
            raise error(Code.DATA_SPLIT, message, Span("--sizes"), f"ask for at most {most}")
        self.moves = Moves(data, twin.places)
        self.data = {"model": data} | dict.fromkeys(VARIANTS[1:], twin.data(data))
        self.tests = self.data
        if test:
            self.tests = {"model": test} | dict.fromkeys(VARIANTS[1:], twin.data(test))
        self.has_bounds = plan.bounds and any(output.classes for output in data.outputs)

    @property
    def trainings(self) -> int:
        return len(self.plan.variants) * (len(self.sizes) * len(self.plan.seeds) + self.has_bounds)

    @float32_arithmetic()
    def run(self, tell: Callable[[str], None]) -> Ablation:
        """`tell` is called with each training as it ends."""
        runs = []
        for seed, whole in self.splits.items():
            for size in self.sizes:
                for variant in self.plan.variants:
                    runs.append(run := self._run(variant, whole.sized(size), seed))
                    tell(f"{variant}, {size:,} samples, seed {seed}: valid {describe(run.valid)}")
        certificates = self._certificates(tell) if self.has_bounds else {}
        notes = [*self.notes, *self._notes_on_moves()]
        if (fewest := min(runs, key=lambda run: run.steps)).steps < FEWEST_STEPS:
            notes.append(f"{fewest.variant} took only {fewest.steps} steps; raise --seconds")
        name = self.compiled.blueprint.name
        return Ablation(name, self.plan.seconds, tuple(runs), certificates, tuple(notes))

    def _run(self, variant: str, split: Split, seed: int) -> VariantRun:
        model, objectives, effort = self._trained(variant, split, seed)
        tested = subset(self.tests[variant], split.test)
        feeds = self._feed(variant, split.valid), Feed(tested, self.plan.device)
        metrics = (
            evaluate(model, f, objectives).metrics for f in (*feeds, self._moved(tested, seed))
        )
        count = sum(weight.numel() for weight in model.parameters())
        return VariantRun(
            variant, len(split.train), seed, count, effort.steps, effort.seconds, *metrics
        )

    def _feed(self, variant: str, samples: Array) -> Feed:
        return Feed(subset(self.data[variant], samples), self.plan.device)

    def _moved(self, source: Subset, seed: int) -> Feed:
        return MovedFeed(source, self.plan.device, self.moves, seed)

    def _trained(
        self, variant: str, split: Split, seed: int
    ) -> tuple[nn.Module, list[Objective], Effort]:
        torch.manual_seed(seed)
        random = np.random.default_rng(seed)
        build = self.compiled.model_class() if variant == "model" else self.twin.build
        model = network = build().to(self.plan.device)
        train, valid = self._feed(variant, split.train), self._feed(variant, split.valid)
        for whole in (self.data[variant], self.tests[variant]):
            check_sizes(network, Feed(whole, self.plan.device))
        for feed in (train, valid, Feed(subset(self.tests[variant], split.test), train.device)):
            check_masked_targets(network, feed)
        moved = None
        if variant in ("augmented", "averaged"):
            # These two networks see moved data, which has a mean and a scale of its own.
            moved = self._moved(subset(self.data[variant], split.train), seed)
            if variant == "augmented":
                train = moved
            else:
                model = Averaged(network, self.moves, self.plan.copies, seed)
        objectives, effort = fit_for(
            self.plan.seconds, model, train, valid, random, network=network, scaled_by=moved
        )
        return model, objectives, effort

    def _certificates(self, tell: Callable[[str], None]) -> dict[str, Certificate]:
        """At the largest size and the first seed. The prior is one more training."""
        seed, found = self.plan.seeds[0], {}
        split, random = self.splits[seed].sized(self.sizes[-1]), np.random.default_rng([seed, 1])
        seen, unseen = splitting.split_for_bound(split.train, self.orbit_of, random)
        if not len(unseen):
            self.notes.append("there is no bound, since all training samples share one orbit")
        for variant in self.plan.variants if len(unseen) else ():
            model, _, _ = self._trained(variant, Split(seen, split.valid, split.test), seed)
            gaussian, feed = Gaussian(model), self._feed(variant, unseen)
            bound = certify(gaussian, self._feed(variant, split.valid), feed, random)
            is_free = variant in ("twin", "augmented")
            gap = symmetrization_gap(gaussian, feed, self.moves, random) if is_free else 0.0
            found[variant] = Certificate(bound, gap)
            tell(f"{variant}: error at most {bound.error:.1%}")
        return found

    def _notes_on_moves(self) -> list[str]:
        moves, copies = self.moves, self.plan.copies
        order = len(moves.all) if moves.all and len(moves.all) <= copies else None
        tested = f"all {order} moves" if order else f"a sample of {copies} moves"
        notes = [f"averaged is the mean over {tested}"]
        if not order or order > EXACT_IN_TRAINING:
            notes[0] += f", and in training over {SAMPLED_IN_TRAINING} drawn at each step"
        if moves.factors.slides:
            notes.append("shifts of an open grid augment the data, but are not averaged over")
        if any(motions.is_translated for motions in moves.factors.spaces.values()):
            notes.append("translations are drawn within the extent of the data")
        if any(isinstance(move, Approx) for move in moves.blueprint.moves):
            notes.append("of an `approx` line, the twins get only the exact part")
        return notes

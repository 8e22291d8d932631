"""Which weights, sizes and inputs a module is tried with, and how many."""

import math
from collections.abc import Iterator
from dataclasses import replace

from torch import nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Approx
from gdldsl.check.harness.binding import adapter
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.costs import SECOND, Price
from gdldsl.check.harness.measuring import affordable_sizes
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest
from gdldsl.check.harness.weights import Redraw
from gdldsl.check.isolation import seeded
from gdldsl.check.measures import TOLERANCE
from gdldsl.check.samples import draws, families, sizes
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.generators import generators_and_product, two_products
from gdldsl.check.symmetry import crashes
from gdldsl.check.symmetry.approximation import approximations
from gdldsl.check.symmetry.causality import CausalityTrial, causal_axes
from gdldsl.check.symmetry.distribution import symmetry_in_distribution
from gdldsl.check.symmetry.open_shifts import Attempt, OpenShifts
from gdldsl.check.symmetry.rebuilding import Resize
from gdldsl.check.symmetry.report import Approximation, Finding
from gdldsl.check.symmetry.trial import SymmetryTrial
from gdldsl.diagnostics import Code, error

WEIGHT_DRAWS = 6  # in each mode, while the weights flatten the result or magnify its rounding
LARGEST_ROUNDING = 1e-4  # a greater error is never put down to the weights

# The work that each step may do in one mode.
FIRST_SIZE, OTHER_SIZES, SHIFTS, NOISE = 4 * SECOND, SECOND, 2 * SECOND, 2 * SECOND
MEASURES, CAUSALITY = SECOND, 2 * SECOND

WORK = 1e8  # for the ordinary samples of one call
MIXTURE_WORK = 1.5e9  # for a call on every kind of sample
SAMPLE_WORK = (5e8, 3e9)  # above which a grid of any size is tried with shorter sides
THRIFT = 8  # each size after the first gets this much less
LEAST_CALLS = 3  # in the shortest trial: on the batch, and on two of its images
LEAST_COPIES, MOST_COPIES = 128, 2048

Failures = list[tuple[Blueprint, CallFailed]]
Dropout = nn.Dropout | nn.Dropout1d | nn.Dropout2d | nn.Dropout3d | nn.AlphaDropout


class TrialSchedule:
    """Runs the trials of one mode at a time. Without `redraw`, the module keeps its weights."""

    def __init__(
        self,
        model: ModelUnderTest,
        redraw: Redraw | None,
        resize: Resize | None,
        given: sizes.Sizes,
    ) -> None:
        self.model, self.redraw, self.declared = model, redraw, model.blueprint
        self.budget, self.sizes = model.budget, affordable_sizes(model, given, *SAMPLE_WORK)
        with seeded(0):
            self.usual = sizes.sized_blueprints(self.declared, given)[0]
        self.is_sized, self.is_generated = bool(given), bool(resize)
        self.spare_sizes = [] if given else sizes.round_blueprints(self.declared)
        self.shifts = OpenShifts(model, resize)
        self.dropouts = [m for m in model.module.modules() if isinstance(m, Dropout)]
        # One sample may be one row, which has no statistics to normalize by.
        norms = (m for m in model.module.modules() if isinstance(m, nn.BatchNorm1d))
        self.lone_norms = [] if model.takes_batches else list(norms)
        self.ordinary = self.sizes[0]  # the first size that works
        self.gain = 1.0
        self.first: SymmetryTrial | None = None  # of this mode, at the first size that works
        self.has_other_noise = False  # random in training, even with its dropout layers off
        self.tested: list[str] = []
        self.refused: list[str] = []
        self.notes: list[str] = []
        if self.lone_norms:
            self.notes.append("batch normalization kept its running statistics in training mode")
        if not model.takes_batches:
            self.notes.append("`forward` takes no `_batch`, so it got one non-empty sample a call")
        elif self.declared.sets and not model.sees_empties:
            self.notes.append("`forward` takes no `num_samples`, so it got no empty samples")

    def run(self, training: bool, is_brief: bool = False) -> list[Finding]:
        """A brief run has no sizes but the first, and those that the user named."""
        self.gain, self.first = 1.0, None
        mode, waiting = f"in {'training' if training else 'evaluation'} mode", self._sizes()
        findings = self._until_one_runs(waiting, training, f"symmetry {mode}")
        if self.first is None:
            return findings
        self.ordinary = sized = self.first.blueprint
        for grid, axis in causal_axes(sized):
            with self.budget.step(f"causality {mode}", CAUSALITY):
                trial = CausalityTrial(self.model, sized, grid, axis, self.is_generated)
                try:
                    for finding in trial.findings(self.has_other_noise):
                        findings.append(replace(finding, size=self._spelling(sized) or None))
                except CallFailed as failure:
                    findings.append(crashes.crash(self.model, sized, failure))
                self.notes += trial.notes
        if self.shifts.frames and not self.has_other_noise:
            with self.budget.step(f"shifts on a canvas {mode}", SHIFTS):
                findings += self.shifts.run(sized, self.settled)
        if len(self.sizes) > 1 and not self.has_other_noise and (self.is_sized or not is_brief):
            work = FIRST_SIZE if self.is_sized else OTHER_SIZES
            with self.budget.step(f"other sizes {mode}", work):
                for other in waiting:
                    try:
                        findings += self._at_size(other, training, [])
                    except TooCostly as reason:
                        self.budget.leave_out(self._spelling(other), reason)
        if training and (self.has_other_noise or any(dropout.p for dropout in self.dropouts)):
            with self.budget.step("symmetry in distribution", NOISE):
                try:
                    for finding in self._with_noise(sized):
                        findings.append(finding)
                except CallFailed as failure:
                    findings.append(crashes.crash(self.model, sized, failure))
        return findings

    def measure(self) -> list[Approximation]:
        """How nearly each `approx` line holds, with the weights and the mode of the last run."""
        measured: list[Approximation] = []
        if self.first and any(isinstance(move, Approx) for move in self.declared.moves):
            with self.budget.step("approximate moves", MEASURES):
                measured += approximations(self.model, self.first.blueprint, self.shifts)
        return measured

    def _spelling(self, sized: Blueprint) -> str:
        return sizes.spelling(sized, self.declared.any_size_grids)

    def _at_size(self, sized: Blueprint, training: bool, failures: Failures) -> list[Finding]:
        size = self._spelling(sized) or None
        try:
            found = self._further(sized) if self.first else self._at_first_size(sized, training)
            self.tested += [size] if size else []
        except CallFailed as failure:
            failures.append((sized, failure))
            if size and failure.is_refusal and crashes.refuses_size(self.model, sized):
                self.refused.append(size)
                return []
            found = [crashes.crash(self.model, sized, failure)]
        return [replace(finding, size=size) for finding in found]

    def _until_one_runs(
        self, waiting: Iterator[Blueprint], training: bool, title: str
    ) -> list[Finding]:
        model = self.model
        findings: list[Finding] = []
        failures: Failures = []
        with self.budget.step(title, FIRST_SIZE):
            if (own := self._spelling(self.sizes[0])) != (usual := self._spelling(self.usual)):
                blind = "" if sizes.fits_windows(self.sizes[0]) else ": some weights meet no cell"
                self.budget.shorten(f"{own} in place of {usual}, for cost{blind}")
            while not self.first and (sized := next(waiting, None)):
                findings += self._at_size(sized, training, failures)
        if self.first or not failures:
            return findings
        # A module that never runs is a bad argument, not a faulty model.
        ordinary = [crashes.ordinary_failure(model, sized) for sized, _ in failures]
        if not training and all(ordinary):
            remedy = f"if it is meant for other arguments, {adapter(self.declared)}"
            raise error(Code.ARGUMENT, str(ordinary[0]), model.where, remedy) from ordinary[0]
        return findings or [crashes.crash(model, *failures[0])]

    def _sizes(self) -> Iterator[Blueprint]:
        yield from self.sizes
        for sized in self.spare_sizes:
            if self.first is None:
                yield sized

    def set_up(self, training: bool, factor: float, redraw: bool = True) -> None:
        self.gain *= factor
        if self.redraw and redraw:
            self.model.pay_for_copies(0)
            self.redraw(self.gain)
        self.model.module.train(training)
        for layer in [*self.dropouts, *self.lone_norms]:
            layer.eval()

    def _draw(self, sized: Blueprint, thrift: int) -> Batch:
        """The richest batch on which a trial can be paid for."""
        model, budget = self.model, self.budget
        samples = max(model.affordable_samples(sized, WORK / thrift), draws.WITH_LARGE // thrift)
        most = MIXTURE_WORK * budget.effort / thrift
        # A batch that cannot be paid for may be too large even to draw.
        if 4 * model.cost.of_sample(sized) <= most:
            batch = draws.draw_mixture(sized, samples, model.sees_empties)
            if model.cost.growing.work * model.cost.growth(batch) <= most:
                return batch
        most = budget.left / (2 * LEAST_CALLS * thrift)
        if 4 * model.cost.of_sample(sized) <= most:
            batch = draws.draw_mixture(
                sized, min(samples, draws.WITH_LARGE - 1), model.sees_empties
            )
            if (price := model.price(batch)).work <= most and budget.covers(price):
                if sized.sets and thrift == 1:
                    budget.shorten("no large sample, for cost")
                return batch
        model.require_sample(sized)
        batch = draws.draw_few(sized, 2)
        # Batch normalization needs two samples to train, and a generated model has none.
        needs_two = model.module.training and not self.is_generated
        if not (needs_two or budget.covers(model.price(batch), LEAST_CALLS)):
            batch = batch.sample(0)
        budget.require(model.price(batch), 2)  # one call compares nothing
        if thrift == 1:
            kinds = " and one with ties" if batch.count(None) > 1 else ""
            budget.shorten(f"only an ordinary sample{kinds}, for cost")
        return batch

    def _at_first_size(self, sized: Blueprint, training: bool) -> list[Finding]:
        """One trial as a rule. An output is constant only if it is so in every one."""
        findings: list[Finding] = []
        constant = {output.name for output in sized.outputs}
        self.model.saves_memory = self.model.cost.of_sample(sized) > MIXTURE_WORK / 8
        factor = 1.0
        for remaining in reversed(range(WEIGHT_DRAWS)):
            self.set_up(training, factor)
            trial = SymmetryTrial(self.model, self._draw(sized, 1))
            if training and trial.is_random:
                self.has_other_noise, self.first = True, trial
                return [trial.finiteness()]
            if remaining and self.redraw and families.is_geometric(sized) and trial.is_swamped():
                factor = 0.6
                continue
            found = self._comparisons(trial, briefly=False)
            if remaining and self._is_rounding(trial, found):
                factor = 0.6
                continue
            # Weights that grew for a constant output's sake magnify the rounding of the others.
            passed = trial.reference.keys() - constant
            found = [finding for finding in found if finding.holds or finding.output not in passed]
            findings += found
            if trial.batch.count(None) < 2:
                self.budget.shorten("one sample cannot show that an output varies")
                self.first = trial
                return findings
            constant &= trial.constant_outputs()
            if not constant or not all(finding.holds for finding in found):
                break
            if not self.budget.covers(self.model.price(trial.batch), 2 * LEAST_CALLS):
                self.budget.shorten("no larger weights for a constant output, for cost")
                break
            factor = 1.25

        self.first = trial
        detail = "the result is the same for every input"
        return findings + [
            Finding("non-constant output", False, output=name, mode=trial.mode, detail=detail)
            if name in constant
            else Finding("non-constant output", True)
            for name in trial.reference
        ]

    def _further(self, sized: Blueprint) -> list[Finding]:
        """A smaller trial at another size, where an output may well be constant, or zero."""

        def attempt() -> tuple[SymmetryTrial, list[Finding]]:
            trial = SymmetryTrial(self.model, self._draw(sized, THRIFT), beside=self.first)
            return trial, self._comparisons(trial, briefly=True)

        return self.settled(attempt)

    def _comparisons(self, trial: SymmetryTrial, briefly: bool) -> list[Finding]:
        """Each generator, a random product, and the batch's samples apart.

        Where that costs too much, two products have each generator once between them.
        """
        model, batch = self.model, trial.batch
        actions, price = generators_and_product(batch), model.price(batch)
        # Half is left for what follows: other sizes, or another draw of the weights.
        is_whole = self.budget.covers(price, 2 * (len(actions) + LEAST_CALLS))
        each = actions[:-1]
        found = list(trial.symmetry(actions if is_whole else two_products(each)))
        if not is_whole and len(each) > 2:
            if all(finding.holds for finding in found):
                self.budget.shorten("two products of the generators in place of each, for cost")
            else:
                found[:0] = trial.symmetry(each)  # to name the move
        found = [trial.finiteness(), *found, *trial.symmetric_tensors()]
        if model.takes_batches and not model.module.training and batch.count(None) > 1:
            found += trial.batch_independence(briefly or not is_whole)
        return found

    def settled(self, attempt: Attempt) -> list[Finding]:
        """Tries again with smaller weights while the errors may be rounding."""
        for remaining in reversed(range(WEIGHT_DRAWS)):
            trial, found = attempt()
            if not (remaining and self._is_rounding(trial, found)):
                break
            self.set_up(self.model.module.training, 0.6)
        return found

    def _is_rounding(self, trial: SymmetryTrial, found: list[Finding]) -> bool:
        """Large weights can magnify rounding past the tolerance. A fault outlives smaller ones."""
        worst = max((f.error or math.inf for f in found if not f.holds), default=0.0)
        if not (self.redraw and 0 < worst < LARGEST_ROUNDING):
            return False
        try:
            self.budget.require(self.model.price(trial.batch), 3 + 2 * LEAST_CALLS)
            return self.model.tolerance > TOLERANCE or worst < 10 * trial.rounding()
        except TooCostly as reason:
            self.budget.shorten(f"an error was not compared with the rounding: {reason}")
            return False

    def _with_noise(self, sized: Blueprint) -> Iterator[Finding]:
        """Dropout is exact only in distribution, so it gets a statistical test of its own."""
        model = self.model
        if self.has_other_noise:
            self.notes.append("training mode draws random numbers, so it was not compared exactly")
        else:
            self.notes.append("dropout was off for the exact comparisons")
        least = Price(LEAST_COPIES * model.cost.of_sample(sized), 0)
        self.budget.require(least, 2, f"{LEAST_COPIES} copies of a sample and of its image")
        model.module.train()
        for norm in self.lone_norms:
            norm.eval()
        affordable = max(8 * model.affordable_samples(sized, WORK), LEAST_COPIES)
        copies = min(affordable, MOST_COPIES)
        at_once = min(copies, max(int(MIXTURE_WORK / model.cost.of_sample(sized)), 2))
        is_tested = False
        for _ in range(affordable // copies):  # one sample may hide a fault, as along an axis
            for finding in symmetry_in_distribution(model, sized, copies, at_once):
                is_tested = True
                yield finding
        if not is_tested:
            self.notes.append("the random numbers of training mode could not be tested")

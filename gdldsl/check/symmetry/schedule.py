"""Which weights, sizes and inputs a module is tried with, and how many."""

import math
from collections.abc import Iterator
from dataclasses import replace

from torch import nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.harness import costs
from gdldsl.check.harness.binding import adapter
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest
from gdldsl.check.harness.weights import Redraw
from gdldsl.check.measures import TOLERANCE
from gdldsl.check.samples import draws, families, sizes
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.generators import generators_and_product, whole_product
from gdldsl.check.samples.lookups import grid_names
from gdldsl.check.symmetry import crashes
from gdldsl.check.symmetry.approximation import approximations
from gdldsl.check.symmetry.distribution import symmetry_in_distribution
from gdldsl.check.symmetry.open_shifts import Attempt, OpenShifts
from gdldsl.check.symmetry.rebuilding import Resize
from gdldsl.check.symmetry.report import Approximation, Finding
from gdldsl.check.symmetry.trial import SymmetryTrial
from gdldsl.diagnostics import Code, error

WEIGHT_DRAWS = 6  # in each mode, while the weights flatten the result or magnify its rounding
LARGEST_ROUNDING = 1e-4  # a greater error is never put down to the weights

# The work of one sample on grids above which a batch has two samples, and a move gets only one.
PAIR_WORK, SINGLE_WORK = 2e8, 1e9
OTHER_SIZES = 8  # each size after the first gets this much less
SEARCH_THRIFT = 4  # and a model with a neighbour search, whose edges no weight shows
WRITTEN_WORK = 1e9  # for the samples of one call of a generated model, as measured
NOISE_WORK = 2e10  # for all copies in one call of the statistical test
LEAST_COPIES, MOST_COPIES = 128, 2048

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
        self.sizes = sizes.sized_blueprints(self.declared, given)
        self.is_sized, self.is_generated = bool(given), bool(resize)
        self.spare_sizes = [] if given else sizes.round_blueprints(self.declared)
        self.shifts = OpenShifts(model, resize)
        self.dropouts = [m for m in model.module.modules() if isinstance(m, Dropout)]
        # One sample may be one row, which has no statistics to normalize by.
        norms = (m for m in model.module.modules() if isinstance(m, nn.BatchNorm1d))
        self.lone_norms = [] if model.takes_batches else list(norms)
        self.gain = 1.0
        self.most_samples: int | None = None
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

    def run(self, training: bool) -> list[Finding]:
        self.gain, self.first = 1.0, None
        findings = self._at_each_size(training)
        if self.first is None:
            return findings
        sized = self.first.blueprint
        if not self.has_other_noise:
            findings += self.shifts.run(sized, self.settled)
        try:
            return findings + self._with_noise(sized) if training else findings
        except CallFailed as failure:
            return [*findings, crashes.crash(self.model, sized, failure)]

    def measure(self) -> list[Approximation]:
        """How nearly each `approx` line holds, with the weights and the mode of the last run."""
        return approximations(self.model, self.first.blueprint, self.shifts) if self.first else []

    def _at_each_size(self, training: bool) -> list[Finding]:
        model = self.model
        findings: list[Finding] = []
        failures: list[tuple[Blueprint, CallFailed]] = []
        for sized in self._sizes():
            size = sizes.spelling(sized, self.declared.any_size_grids) or None
            try:
                found = self._further(sized) if self.first else self._at_first_size(sized, training)
                self.tested += [size] if size else []
            except CallFailed as failure:
                failures.append((sized, failure))
                if size and failure.is_refusal and crashes.refuses_size(model, sized):
                    self.refused.append(size)
                    continue
                found = [crashes.crash(model, sized, failure)]
            findings += [replace(finding, size=size) for finding in found]
            if self.has_other_noise:
                break
        if self.first:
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
            self.redraw(self.gain)
        self.model.module.train(training)
        for layer in [*self.dropouts, *self.lone_norms]:
            layer.eval()

    def _work(self, sized: Blueprint) -> float:
        """Of one sample, if it is on grids. Nothing else makes one sample too large to repeat."""
        return costs.work(self.model, sized) if grid_names(sized) else 0.0

    def _affordable(self, sized: Blueprint) -> int:
        """A large group or a tensor product costs far more than its weights show."""
        samples = costs.affordable_samples(self.model, sized)
        if self.is_generated and self.most_samples is None and samples >= draws.WITH_LARGE:
            self.most_samples = int(WRITTEN_WORK / max(costs.sample_growth(self.model, sized), 1))
        return samples if self.most_samples is None else min(samples, self.most_samples)

    def _draw(self, sized: Blueprint, thrift: int) -> Batch:
        if self._work(sized) * thrift > PAIR_WORK:
            return draws.draw_few(sized, 2)
        samples = self._affordable(sized) // thrift
        if sized.searches:
            samples = max(samples // SEARCH_THRIFT, min(samples, draws.WITH_LARGE))
        return draws.draw_mixture(sized, samples, self.model.sees_empties)

    def _at_first_size(self, sized: Blueprint, training: bool) -> list[Finding]:
        """One trial as a rule. An output is constant only if it is so in every one."""
        findings: list[Finding] = []
        constant = {output.name for output in sized.outputs}
        self.model.saves_memory = self._work(sized) > PAIR_WORK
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
            found = [trial.finiteness(), *self._symmetry(trial, 1), *trial.symmetric_tensors()]
            if self.model.takes_batches and not training:
                found += trial.batch_independence(briefly=self._work(sized) > SINGLE_WORK)
            if remaining and self._is_rounding(trial, found):
                factor = 0.6
                continue
            # Weights that grew for a constant output's sake magnify the rounding of the others.
            passed = trial.reference.keys() - constant
            found = [finding for finding in found if finding.holds or finding.output not in passed]
            findings += found
            constant &= trial.constant_outputs()
            if not constant or not all(finding.holds for finding in found):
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
            trial = SymmetryTrial(self.model, self._draw(sized, OTHER_SIZES), beside=self.first)
            found = [trial.finiteness(), *self._symmetry(trial, OTHER_SIZES)]
            if self.model.takes_batches and not self.model.module.training:
                found += trial.batch_independence(briefly=True)
            return trial, [*found, *trial.symmetric_tensors()]

        return self.settled(attempt)

    def _symmetry(self, trial: SymmetryTrial, thrift: int) -> list[Finding]:
        """Each generator and a random product, or as much of that as a large grid allows."""
        batch = trial.batch
        if self._work(trial.blueprint) * thrift > SINGLE_WORK:
            note = "on large grids, each move got one sample, and training mode only their product"
            self.notes.append(note)
            if trial.mode == "training":
                return list(trial.symmetry(whole_product(batch)))
            trial = SymmetryTrial(self.model, batch.sample(0), beside=trial)
        return list(trial.symmetry(generators_and_product(trial.batch)))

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
        return self.model.tolerance > TOLERANCE or worst < 10 * trial.rounding()

    def _with_noise(self, sized: Blueprint) -> list[Finding]:
        """Dropout is exact only in distribution, so it gets a statistical test of its own."""
        if not (self.has_other_noise or any(dropout.p for dropout in self.dropouts)):
            return []
        if self.has_other_noise:
            self.notes.append("training mode draws random numbers, so it was not compared exactly")
        else:
            self.notes.append("dropout was off for the exact comparisons")
        if LEAST_COPIES * self._work(sized) > NOISE_WORK:
            self.notes.append("the grids are too large to test the random numbers of training mode")
            return []
        self.model.module.train()
        for norm in self.lone_norms:
            norm.eval()
        affordable = max(8 * self._affordable(sized), LEAST_COPIES)
        copies = min(affordable, MOST_COPIES)
        at_once = min(copies, max(int(SINGLE_WORK / (self._work(sized) or 1)), 2))
        findings: list[Finding] = []
        for _ in range(affordable // copies):  # one sample may hide a fault, as along an axis
            findings += symmetry_in_distribution(self.model, sized, copies, at_once)
        if not findings:
            self.notes.append("the random numbers of training mode could not be tested")
        return findings

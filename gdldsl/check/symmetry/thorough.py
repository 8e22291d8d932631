"""The inputs and properties that cost too much for every compilation."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.cases import PAST_COPIES, Case
from gdldsl.check.harness.costs import SECOND
from gdldsl.check.harness.model_under_test import CallFailed, describe
from gdldsl.check.harness.plain import has_kernels, plain_twin
from gdldsl.check.samples import draws, families, sizes
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.batches import Batch, concatenate
from gdldsl.check.samples.generators import generators, random_product
from gdldsl.check.symmetry import bulk, crashes, numerics
from gdldsl.check.symmetry.history import history_independence
from gdldsl.check.symmetry.report import Finding
from gdldsl.check.symmetry.schedule import TrialSchedule
from gdldsl.check.symmetry.supercells import doubled_cell
from gdldsl.check.symmetry.trial import SymmetryTrial

SAMPLES = 500  # a fault in one input of 100 then escapes fewer than one check in 100
ROUND_WORK = 1e9  # for the samples of one call
CROWD_WORK = 1e6  # of one sample, for hundreds of points that are all neighbours
LARGEST_SMALL_SET = 18

# The work that each step may do.
HISTORY, FURTHER_INPUTS, RARE_FAULTS = 1.5 * SECOND, 2 * SECOND, 1.25 * SECOND
DERIVATIVES, BULK, BRIEF = 1.25 * SECOND, 2 * SECOND, SECOND


class Thorough:
    """Runs before, between and after the two modes of `schedule`, with its weights."""

    def __init__(self, schedule: TrialSchedule) -> None:
        self.schedule, self.model, self.notes = schedule, schedule.model, schedule.notes
        self.budget = schedule.budget
        self.warnings: list[Finding] = []
        self.bulk: bulk.Bulk | None = None  # drawn in evaluation mode, for both

    def before_any_call(self) -> list[Finding]:
        findings: list[Finding] = []
        with self.budget.step("history independence", HISTORY):
            for finding in self._history():
                findings.append(finding)
        return findings

    def in_evaluation(self, so_far: Sequence[Finding]) -> list[Finding]:
        """More of the same would add nothing to a failure, so it is spent on a pass alone."""
        first = self.schedule.first
        if not (first and _hold(so_far)):
            return []
        sized, model, step = first.blueprint, self.model, self.budget.step
        findings: list[Finding] = []
        with step("further inputs", FURTHER_INPUTS):
            for name, draw in self._further_inputs(sized):
                try:
                    findings += self._tried(draw(), self._each_move)
                except TooCostly as reason:
                    self.budget.leave_out(name, reason)
                if not _hold(findings):
                    return findings
        with step("rare faults", RARE_FAULTS):
            findings += self._rare_faults(sized)
        if sized.searches:
            with step("supercells", BRIEF):
                findings += self._tried(draws.draw_mixture(sized, 2, False), doubled_cell)
        with step("precision far from the origin", BRIEF), suppress(CallFailed):
            batch = draws.draw_batch(sized, draws.ORDINARY, 3)
            self.warnings += numerics.far_from_the_origin(model, batch)
        if self.schedule.is_generated and _hold(findings):
            # An output that is a derivative has none of its own in evaluation mode.
            if not sized.has_derivatives:
                with step("derivatives", DERIVATIVES), suppress(CallFailed):
                    self.warnings += numerics.right_derivatives(model, draws.draw_few(sized, 1))
            with step("a very large batch", BULK), suppress(CallFailed):
                findings += self._large_batch(sized)
        return findings

    def in_training(self, so_far: Sequence[Finding]) -> list[Finding]:
        first, model, step = self.schedule.first, self.model, self.budget.step
        if not (first and _hold(so_far)):
            return []
        sized = first.blueprint
        findings: list[Finding] = []
        self.schedule.set_up(not self.schedule.has_other_noise, 1.0, redraw=False)
        with step("derivatives", DERIVATIVES), suppress(CallFailed):
            batch = draws.draw_mixture(sized, 2, model.sees_empties)
            if not self.budget.covers(model.price(batch, graph=True), 2):
                self.budget.shorten("no awkward samples, whose derivatives cost too much")
                batch = draws.draw_few(sized, 2)
            self.warnings += self._finite_derivatives(batch)
            if model.module.training:  # some layers freeze their weights otherwise
                self.warnings += numerics.right_derivatives(model, draws.draw_few(sized, 1))
        if self.bulk:
            with step("a very large batch", BULK):
                findings += self._large_step(self.bulk)
        if self.schedule.redraw:
            with step("running statistics", BRIEF):
                findings += self._with_statistics(sized)
        return findings

    def _history(self) -> Iterator[Finding]:
        model = self.model
        model.pay_for_copies(PAST_COPIES)
        try:
            model.pristine = copy.deepcopy(model.module)
        except Exception as failure:
            self.notes.append(f"stale caches were not tested, for a copy gave {describe(failure)}")
            return
        self.schedule.set_up(False, 1.0)
        for sized in [*self.schedule.sizes, *self.schedule.spare_sizes]:
            model.require_sample(sized)
            is_cheap = model.takes_batches and model.affordable_samples(sized, ROUND_WORK) >= 4
            with suppress(CallFailed):
                batch = draws.draw_batch(sized, draws.ORDINARY, 4 if is_cheap else 1)
                yield from history_independence(model, batch, self.schedule.is_generated)
                return

    def _further_inputs(self, sized: Blueprint) -> Iterator[tuple[str, Callable[[], Batch]]]:
        """Each with its name, the most telling first."""
        declared, model = self.schedule.declared, self.model
        each = min(max(model.affordable_samples(sized, ROUND_WORK / 8), 1), 16)
        yield "the awkward samples", partial(draws.draw_awkward, sized, each)
        if sized.sets:
            # The size of a set has nothing to do with that of its elements' grids.
            small = self._on_small_grids(sized)
            yield draws.LARGE.name, partial(_one_of_each, small, [draws.ORDINARY, draws.LARGE])
            counts = range(1, LARGEST_SMALL_SET + 1)
            styles = [draws.Style("a small sample", sizes=(n, n)) for n in counts]
            yield "a set of each small size", partial(_one_of_each, small, styles)
            is_cheap = model.cost.of_sample(small) <= CROWD_WORK
            huge = replace(draws.HUGE, arrangement="crowd" if is_cheap else "sparse")
            if not sized.paired_sets:  # which take no more than 256 elements
                yield huge.name, partial(_one_of_each, small, [draws.ORDINARY, huge])
        for other in [] if self.schedule.is_sized else sizes.square_blueprints(declared):
            size = sizes.spelling(other, declared.any_size_grids)
            if size not in [*self.schedule.tested, *self.schedule.refused]:
                yield size, partial(draws.draw_few, other, 1)

    def _on_small_grids(self, sized: Blueprint) -> Blueprint:
        """The cheapest size that has run, of those with two cells or more a side."""
        grids = self.schedule.declared.any_size_grids
        ran = (b for b in self.schedule.sizes if sizes.spelling(b, grids) in self.schedule.tested)
        wide = (b for b in ran if all(min(b.lookup.grid(name).shape) > 1 for name in grids))
        return min([sized, *wide], key=self.model.cost.of_sample)

    def _finite_derivatives(self, batch: Batch) -> list[Finding]:
        """With points and vectors also the second, which a user's own forces would need."""
        model, blueprint = self.model, batch.blueprint
        twice = families.is_geometric(blueprint) and not blueprint.has_derivatives
        if not (twice and has_kernels(model.module)):
            return list(numerics.finite_derivatives(model, batch, twice))
        if found := list(numerics.finite_derivatives(model, batch)):
            return found
        # No call of this model takes them, and their kernels are by far the slowest to build.
        model.pay_for_copies(3)
        plain = copy.copy(model)
        plain.module = plain_twin(model.module)
        self.notes.append("second derivatives were taken of the plain module")
        return list(numerics.finite_derivatives(plain, batch, twice))

    def _large_batch(self, sized: Blueprint) -> list[Finding]:
        self.bulk = copies = bulk.draw(self.model, sized)
        if copies is None:
            raise TooCostly("two copies of its samples would take too much work")
        if copies.is_cut_short:
            self.budget.shorten(f"only {copies.many.count(None):,} samples, for cost")
        return self._tried(copies.many, copies.same_results)

    def _large_step(self, copies: bulk.Bulk) -> list[Finding]:
        try:
            finding = copies.same_step(self.model)
        except CallFailed as failure:
            return [replace(crashes.raised(self.model, failure), sample=bulk.NAME)]
        if finding.property != "right derivatives":
            return [finding]
        self.warnings += [] if finding.holds else [finding]
        return []

    def _rare_faults(self, sized: Blueprint) -> list[Finding]:
        model = self.model
        at_once = min(max(int(ROUND_WORK / model.cost.of_sample(sized)), 1), SAMPLES // 4)
        findings: list[Finding] = []
        for done in range(0, SAMPLES, at_once):
            batch = draws.draw_batch(sized, draws.ORDINARY, at_once)
            if not self.budget.covers(model.price(batch), 2):
                self.budget.shorten(f"only {done} of {SAMPLES} samples, for cost")
                break
            findings += self._tried(batch, _one_product)
            if not _hold(findings):
                break
        return findings

    def _with_statistics(self, sized: Blueprint) -> list[Finding]:
        """What a module learns of its data without gradients must keep the symmetry too."""
        model = self.model
        if not any(buffer.is_floating_point() for buffer in model.module.buffers()):
            return []
        self.schedule.set_up(True, 1.0, redraw=False)
        before = [buffer.clone() for buffer in model.module.buffers()]
        with suppress(CallFailed):
            model.update_buffers(draws.draw_few(sized, 2))
        if all(map(torch.equal, before, model.module.buffers())):
            return []
        model.module.eval()
        findings = self._tried(draws.draw_few(sized, 2), self._each_move, settle=False)
        detail = "once training mode has updated its buffers"
        return [f if f.holds else replace(f, detail=f.detail or detail) for f in findings]

    def _each_move(self, trial: SymmetryTrial) -> Iterable[Finding]:
        findings = _one_product(trial)
        if self.model.takes_batches and trial.batch.count(None) > 1:
            findings += trial.alone(0)
        return findings

    def _tried(
        self,
        batch: Batch,
        test: Callable[[SymmetryTrial], Iterable[Finding]],
        settle: bool = True,
    ) -> list[Finding]:
        """A ValueError refuses a size of a grid. Any other exception is a fault."""
        schedule = self.schedule
        size = sizes.spelling(batch.blueprint, schedule.declared.any_size_grids) or None

        def attempt() -> tuple[SymmetryTrial, list[Finding]]:
            self.budget.require(self.model.price(batch), 2)  # one call compares nothing
            trial = SymmetryTrial(self.model, batch, beside=schedule.first)
            return trial, [trial.finiteness(), *test(trial)]

        try:
            findings = schedule.settled(attempt) if settle else attempt()[1]
        except CallFailed as failure:
            if size and failure.is_refusal and size not in schedule.tested:
                schedule.refused.append(size)
                return []
            case = Case(self.model, self.model.state(), batch)
            finding = crashes.raised(self.model, failure)
            return [replace(finding, sample=batch.kinds[-1], size=size, case=case)]
        schedule.tested += [size] if size else []
        return [replace(finding, size=size) for finding in findings]


def _one_product(trial: SymmetryTrial) -> list[Finding]:
    """Each generator once. If that fails, they are tried one by one, to name the move."""
    actions: list[Action] = generators(trial.batch)
    findings = list(trial.symmetry([random_product([], actions)] if actions else []))
    return findings if _hold(findings) else [*trial.symmetry(actions), *findings]


def _one_of_each(sized: Blueprint, styles: Iterable[draws.Style]) -> Batch:
    return concatenate([draws.draw_batch(sized, style, 1) for style in styles])


def _hold(findings: Iterable[Finding]) -> bool:
    return all(finding.holds for finding in findings)

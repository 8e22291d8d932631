"""The inputs and properties that cost too much for every compilation."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.harness import costs
from gdldsl.check.harness.cases import Case
from gdldsl.check.harness.model_under_test import CallFailed, describe
from gdldsl.check.samples import draws, sizes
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
SAMPLES_WORK = 4e9  # for all of them
ROUND_WORK = 5e8  # for those in one call
SIZES_WORK = 2e9  # for all further sizes of a grid
DERIVATIVE_WORK = 3e8  # of one sample
CROWD_WORK = 1e6  # of one sample, for hundreds of points that are all neighbours
SEARCH_FACTOR = 40  # for the neighbours, and the products that no weight shows
LARGEST_SMALL_SET = 18
LEEWAY = 4  # by which the measured work may pass the estimate before samples are spared


class Thorough:
    """Runs before, between and after the two modes of `schedule`, with its weights."""

    def __init__(self, schedule: TrialSchedule) -> None:
        self.schedule, self.model, self.notes = schedule, schedule.model, schedule.notes
        self.warnings: list[Finding] = []
        self.bulk: bulk.Bulk | None = None  # drawn in evaluation mode, for both

    def before_any_call(self) -> list[Finding]:
        model = self.model
        try:
            model.pristine = copy.deepcopy(model.module)
        except Exception as failure:
            self.notes.append(f"stale caches were not tested, for a copy gave {describe(failure)}")
            return []
        self.schedule.set_up(False, 1.0)
        for sized in [*self.schedule.sizes, *self.schedule.spare_sizes]:
            is_cheap = model.takes_batches and costs.affordable_samples(model, sized) >= 1
            with suppress(CallFailed):
                batch = draws.draw_batch(sized, draws.ORDINARY, 4 if is_cheap else 1)
                return list(history_independence(model, batch, self.schedule.is_generated))
        return []

    def in_evaluation(self, so_far: Sequence[Finding]) -> list[Finding]:
        """More of the same would add nothing to a failure, so it is spent on a pass alone."""
        first = self.schedule.first
        if not (first and _hold(so_far)):
            return []
        sized, model = first.blueprint, self.model
        findings: list[Finding] = []
        work = self._measured_work(sized)
        for draw in self._further_inputs(sized, work):
            findings += self._tried(draw, self._each_move)
            if not _hold(findings):
                return findings
        findings += self._rare_faults(sized, work)
        if sized.searches:
            draw = partial(draws.draw_mixture, sized, 2, False)
            findings += self._tried(draw, doubled_cell)
        with suppress(CallFailed):
            batch = draws.draw_batch(sized, draws.ORDINARY, 3)
            self.warnings += numerics.far_from_the_origin(model, batch)
        if self.schedule.is_generated and _hold(findings):
            with suppress(CallFailed):
                findings += self._fast_paths(sized)
        return findings

    def in_training(self, so_far: Sequence[Finding]) -> list[Finding]:
        first, model = self.schedule.first, self.model
        if not (first and _hold(so_far)):
            return []
        sized = first.blueprint
        self.schedule.set_up(not self.schedule.has_other_noise, 1.0, redraw=False)
        if costs.work(model, sized) > DERIVATIVE_WORK:
            self.notes.append("a sample costs too much to test the derivatives")
        else:
            with suppress(CallFailed):
                batch = draws.draw_mixture(sized, 2, model.sees_empties)
                self.warnings += numerics.finite_derivatives(model, batch)
                if model.module.training:  # some layers freeze their weights otherwise
                    self.warnings += numerics.right_derivatives(model, draws.draw_few(sized, 1))
        findings = self._large_step(self.bulk) if self.bulk else []
        return findings + (self._with_statistics(sized) if self.schedule.redraw else [])

    def _work(self, sized: Blueprint) -> float:
        return costs.work(self.model, sized) * (SEARCH_FACTOR if sized.searches else 1)

    def _measured_work(self, sized: Blueprint) -> float:
        """Tensor products can cost 100 times the estimate, which only their weights go into."""
        work = self._work(sized)
        if work >= ROUND_WORK:
            return work
        return max(work, costs.sample_growth(self.model, sized) / LEEWAY)

    def _further_inputs(self, sized: Blueprint, measured: float) -> Iterator[Callable[[], Batch]]:
        """The estimate says which kinds there are, and the `measured` work only how many."""
        declared, work = self.schedule.declared, self._work(sized)
        if 8 * work <= ROUND_WORK:
            yield partial(
                draws.draw_awkward, sized, min(max(int(ROUND_WORK / measured / 8), 1), 16)
            )
        # The size of a set has nothing to do with that of its elements' grids.
        small = self._on_small_grids(sized)
        if sized.sets and work * 50 <= SAMPLES_WORK:
            counts = range(1, LARGEST_SMALL_SET + 1)
            styles = [draws.Style("a small sample", sizes=(n, n)) for n in counts]
            yield partial(_one_of_each, small, [*styles, draws.LARGE])
        if sized.sets and work * 50 <= SAMPLES_WORK and not sized.paired_sets:
            huge = replace(draws.HUGE, arrangement="crowd" if work <= CROWD_WORK else "sparse")
            yield partial(_one_of_each, small, [draws.ORDINARY, huge])
        elif sized.sets:
            self.notes.append("a set of hundreds of elements costs too much to test")
        spent = 0.0
        for other in [] if self.schedule.is_sized else sizes.square_blueprints(declared):
            size = sizes.spelling(other, declared.any_size_grids)
            is_new = size not in [*self.schedule.tested, *self.schedule.refused]
            if is_new and (spent := spent + self._work(other)) <= SIZES_WORK:
                yield partial(draws.draw_few, other, 1)

    def _on_small_grids(self, sized: Blueprint) -> Blueprint:
        """The cheapest size that has run, of those with two cells or more a side."""
        grids = self.schedule.declared.any_size_grids
        ran = (b for b in self.schedule.sizes if sizes.spelling(b, grids) in self.schedule.tested)
        wide = (b for b in ran if all(min(b.lookup.grid(name).shape) > 1 for name in grids))
        return min([sized, *wide], key=self._work)

    def _fast_paths(self, sized: Blueprint) -> list[Finding]:
        """The derivatives where expanded weights are kept, and the tuned kernels."""
        model = self.model
        # An output that is a derivative has none of its own in evaluation mode.
        if not sized.has_derivatives and costs.work(model, sized) <= DERIVATIVE_WORK:
            self.warnings += numerics.right_derivatives(model, draws.draw_few(sized, 1))
        self.bulk = copies = bulk.draw(model, sized)
        if copies is None:
            self.notes.append("a very large batch costs too much to test")
            return []
        if copies.is_cut_short:
            count = copies.many.count(None)
            self.notes.append(f"the very large batch had only {count:,} samples, for cost")
        return self._tried(lambda: copies.many, copies.same_results)

    def _large_step(self, copies: bulk.Bulk) -> list[Finding]:
        try:
            finding = copies.same_step(self.model)
        except CallFailed as failure:
            return [replace(crashes.raised(self.model, failure), sample=bulk.NAME)]
        if finding.property != "right derivatives":
            return [finding]
        self.warnings += [] if finding.holds else [finding]
        return []

    def _rare_faults(self, sized: Blueprint, work: float) -> list[Finding]:
        total = min(int(SAMPLES_WORK / work), SAMPLES)
        at_once = min(max(int(ROUND_WORK / work), 1), SAMPLES // 4)
        findings: list[Finding] = []
        for _ in range(0, total, at_once):
            draw = partial(draws.draw_batch, sized, draws.ORDINARY, at_once)
            findings += self._tried(draw, _one_product)
            if not _hold(findings):
                return findings
        if total < SAMPLES:
            self.notes.append(f"rare faults were sought in only {total} further samples, for cost")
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
        findings = self._tried(partial(draws.draw_few, sized, 2), self._each_move, settle=False)
        detail = "once training mode has updated its buffers"
        return [f if f.holds else replace(f, detail=f.detail or detail) for f in findings]

    def _each_move(self, trial: SymmetryTrial) -> Iterable[Finding]:
        findings = _one_product(trial)
        if self.model.takes_batches and trial.batch.count(None) > 1:
            findings += trial.alone(0)
        return findings

    def _tried(
        self,
        draw: Callable[[], Batch],
        test: Callable[[SymmetryTrial], Iterable[Finding]],
        settle: bool = True,
    ) -> list[Finding]:
        """A ValueError refuses a size of a grid. Any other exception is a fault."""
        schedule, batch = self.schedule, draw()
        size = sizes.spelling(batch.blueprint, schedule.declared.any_size_grids) or None

        def attempt() -> tuple[SymmetryTrial, list[Finding]]:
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

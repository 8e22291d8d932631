"""The inputs and properties that cost too much for every compilation."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch

from gdldsl.blueprint.model import Blueprint
from gdldsl.verify import costs, crashes, draws, numerics, sizes
from gdldsl.verify.actions import Action
from gdldsl.verify.batches import Batch, concatenate
from gdldsl.verify.cases import Case
from gdldsl.verify.generators import generators, random_product
from gdldsl.verify.history import history_independence
from gdldsl.verify.report import Finding
from gdldsl.verify.schedule import Schedule
from gdldsl.verify.subject import CallFailed, describe
from gdldsl.verify.supercells import doubled_cell
from gdldsl.verify.trial import Trial

SAMPLES = 500  # a fault in one input of 100 then escapes fewer than one check in 100
SAMPLES_WORK = 4e9  # for all of them
ROUND_WORK = 5e8  # for those in one call
SIZES_WORK = 2e9  # for all further sizes of a grid
DERIVATIVE_WORK = 3e8  # of one sample
CROWD_WORK = 1e6  # of one sample, for hundreds of points that are all neighbours
SEARCH_FACTOR = 40  # for the neighbours, and the products that no weight shows
LARGEST_SMALL_SET = 18


class Thorough:
    """Runs before, between and after the two modes of `schedule`, with its weights."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.subject, self.notes = schedule, schedule.subject, schedule.notes
        self.warnings: list[Finding] = []

    def before_any_call(self) -> list[Finding]:
        subject = self.subject
        try:
            subject.pristine = copy.deepcopy(subject.module)
        except Exception as failure:
            self.notes.append(f"stale caches were not tested, for a copy gave {describe(failure)}")
            return []
        self.schedule.set_up(False, 1.0)
        for sized in [*self.schedule.sizes, *self.schedule.spare_sizes]:
            is_cheap = subject.takes_batches and costs.affordable_samples(subject, sized) >= 1
            with suppress(CallFailed):
                batch = draws.draw_batch(sized, draws.ORDINARY, 4 if is_cheap else 1)
                return list(history_independence(subject, batch))
        return []

    def in_evaluation(self, so_far: Sequence[Finding]) -> list[Finding]:
        """More of the same would add nothing to a failure, so it is spent on a pass alone."""
        first = self.schedule.first
        if not (first and _hold(so_far)):
            return []
        sized, subject = first.blueprint, self.subject
        findings: list[Finding] = []
        for draw in self._further_inputs(sized):
            findings += self._tried(draw, self._each_move)
            if not _hold(findings):
                return findings
        findings += self._rare_faults(sized)
        if sized.searches:
            draw = partial(draws.draw_mixture, sized, 2, False)
            findings += self._tried(draw, doubled_cell)
        with suppress(CallFailed):
            batch = draws.draw_batch(sized, draws.ORDINARY, 3)
            self.warnings += numerics.far_from_the_origin(subject, batch)
        return findings

    def in_training(self, so_far: Sequence[Finding]) -> list[Finding]:
        first, subject = self.schedule.first, self.subject
        if not (first and _hold(so_far)):
            return []
        sized = first.blueprint
        self.schedule.set_up(not self.schedule.has_other_noise, 1.0, redraw=False)
        if costs.work(subject, sized) > DERIVATIVE_WORK:
            self.notes.append("a sample costs too much to test the derivatives")
        else:
            with suppress(CallFailed):
                batch = draws.draw_mixture(sized, 2, subject.sees_empties)
                self.warnings += numerics.finite_derivatives(subject, batch)
                if subject.module.training:  # some layers freeze their weights otherwise
                    self.warnings += numerics.right_derivatives(subject, draws.draw_few(sized, 1))
        return self._with_statistics(sized) if self.schedule.redraw else []

    def _work(self, sized: Blueprint) -> float:
        return costs.work(self.subject, sized) * (SEARCH_FACTOR if sized.searches else 1)

    def _further_inputs(self, sized: Blueprint) -> Iterator[Callable[[], Batch]]:
        declared, work = self.schedule.declared, self._work(sized)
        if each := min(int(ROUND_WORK / work / 8), 16):
            yield partial(draws.draw_awkward, sized, each)
        if sized.sets and work * 50 <= SAMPLES_WORK:
            counts = range(1, LARGEST_SMALL_SET + 1)
            styles = [draws.Style("a small sample", sizes=(n, n)) for n in counts]
            yield partial(_one_of_each, sized, [*styles, draws.LARGE])
        if sized.sets and work * 50 <= SAMPLES_WORK and not sized.paired_sets:
            huge = replace(draws.HUGE, arrangement="crowd" if work <= CROWD_WORK else "sparse")
            yield partial(_one_of_each, sized, [draws.ORDINARY, huge])
        elif sized.sets:
            self.notes.append("a set of hundreds of elements costs too much to test")
        spent = 0.0
        for other in [] if self.schedule.is_sized else sizes.square_blueprints(declared):
            size = sizes.spelling(other, declared.any_size_grids)
            is_new = size not in [*self.schedule.tested, *self.schedule.refused]
            if is_new and (spent := spent + self._work(other)) <= SIZES_WORK:
                yield partial(draws.draw_few, other, 1)

    def _rare_faults(self, sized: Blueprint) -> list[Finding]:
        work = self._work(sized)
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
        subject = self.subject
        if not any(buffer.is_floating_point() for buffer in subject.module.buffers()):
            return []
        self.schedule.set_up(True, 1.0, redraw=False)
        before = [buffer.clone() for buffer in subject.module.buffers()]
        with suppress(CallFailed):
            subject.update_buffers(draws.draw_few(sized, 2))
        if all(map(torch.equal, before, subject.module.buffers())):
            return []
        subject.module.eval()
        findings = self._tried(partial(draws.draw_few, sized, 2), self._each_move, settle=False)
        detail = "once training mode has updated its buffers"
        return [f if f.holds else replace(f, detail=f.detail or detail) for f in findings]

    def _each_move(self, trial: Trial) -> Iterable[Finding]:
        findings = _one_product(trial)
        if self.subject.takes_batches and trial.batch.count(None) > 1:
            findings += trial.alone(0)
        return findings

    def _tried(
        self,
        draw: Callable[[], Batch],
        test: Callable[[Trial], Iterable[Finding]],
        settle: bool = True,
    ) -> list[Finding]:
        """A ValueError refuses a size of a grid. Any other exception is a fault."""
        schedule, batch = self.schedule, draw()
        size = sizes.spelling(batch.blueprint, schedule.declared.any_size_grids) or None

        def attempt() -> tuple[Trial, list[Finding]]:
            trial = Trial(self.subject, batch, beside=schedule.first)
            return trial, [trial.finiteness(), *test(trial)]

        try:
            findings = schedule.settled(attempt) if settle else attempt()[1]
        except CallFailed as failure:
            if size and failure.is_refusal and size not in schedule.tested:
                schedule.refused.append(size)
                return []
            case = Case(self.subject, self.subject.state(), batch)
            finding = crashes.raised(self.subject, failure)
            return [replace(finding, sample=batch.kinds[-1], size=size, case=case)]
        schedule.tested += [size] if size else []
        return [replace(finding, size=size) for finding in findings]


def _one_product(trial: Trial) -> list[Finding]:
    """Each generator once. If that fails, they are tried one by one, to name the move."""
    actions: list[Action] = generators(trial.batch)
    findings = list(trial.symmetry([random_product([], actions)] if actions else []))
    return findings if _hold(findings) else [*trial.symmetry(actions), *findings]


def _one_of_each(sized: Blueprint, styles: Iterable[draws.Style]) -> Batch:
    return concatenate([draws.draw_batch(sized, style, 1) for style in styles])


def _hold(findings: Iterable[Finding]) -> bool:
    return all(finding.holds for finding in findings)

"""All trials of one model, in the order of their importance and within a limit on their work."""

from typing import NamedTuple

from gdldsl.check.harness.costs import SECOND
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.harness.weights import Redraw
from gdldsl.check.samples.sizes import Sizes
from gdldsl.check.symmetry.agreement import Agreement
from gdldsl.check.symmetry.rebuilding import Resize
from gdldsl.check.symmetry.report import Approximation, Finding
from gdldsl.check.symmetry.schedule import TrialSchedule
from gdldsl.check.symmetry.thorough import Thorough
from gdldsl.diagnostics import GdlError


class Limits(NamedTuple):
    """The work of the schedule's steps in each mode. Each step has a limit of its own too."""

    evaluation: float
    training: float
    further: float = 0  # of the thorough check's steps; half as much in training mode
    is_brief: bool = False


WHOLE = Limits(5 * SECOND, 3 * SECOND, 7 * SECOND)
FOR_A_COPY = Limits(3 * SECOND, SECOND, 3 * SECOND)
BESIDE_A_COPY = Limits(2 * SECOND, 1.5 * SECOND, is_brief=True)
AGREEMENT = 1.5 * SECOND  # in each mode


class Examination:
    """Raises GdlError if the module cannot run on an ordinary input."""

    def __init__(
        self, model: ModelUnderTest, keeps_weights: bool, resize: Resize | None, given: Sizes
    ) -> None:
        self.model, self.budget = model, model.budget
        redraw = None if keeps_weights else Redraw(model.module)
        self.schedule = TrialSchedule(model, redraw, resize, given)
        self.findings: list[Finding] = []
        self.warnings: list[Finding] = []
        self.measured: list[Approximation] = []
        self.has_run = False
        self.repeats = False  # it drew no random numbers in evaluation mode

    @property
    def holds(self) -> bool:
        return all(finding.holds for finding in self.findings)

    def run(self, limits: Limits, thorough: bool) -> None:
        schedule, findings = self.schedule, self.findings
        extra = Thorough(schedule) if thorough else None
        findings += extra.before_any_call() if extra else []
        try:
            with self.budget.limit(limits.evaluation):
                findings += schedule.run(False, limits.is_brief)
        except GdlError:
            if self.holds:
                raise
            schedule.notes.append("with what it remembers, `forward` ran on no further input")
            return
        self.has_run = schedule.first is not None
        self.repeats = schedule.first is not None and not schedule.first.is_random
        self.measured = schedule.measure()
        with self.budget.limit(limits.further):
            findings += extra.in_evaluation(findings) if extra else []
        with self.budget.limit(limits.training):
            findings += schedule.run(True, limits.is_brief)
        if extra:
            with self.budget.limit(limits.further / 2):
                findings += extra.in_training(findings)
            self.warnings = extra.warnings

    def compare_with_plain(self) -> bool:
        """Adds the findings of both modes, and says whether all comparisons were paid for."""
        schedule, complete = self.schedule, []
        modes = [False] if schedule.has_other_noise else [False, True]
        for training in modes if self.repeats else ():
            mode = "training" if training else "evaluation"
            with self.budget.step(f"kernels against the plain module in {mode} mode", AGREEMENT):
                schedule.set_up(training, 1.0, redraw=False)
                for finding in Agreement(self.model, schedule.ordinary).findings():
                    self.findings.append(finding)
                complete.append(training)
        return complete == modes

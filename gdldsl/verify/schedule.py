"""Which weights and inputs a module is tried with, and how many."""

import math

from torch import nn

from gdldsl.blueprint.model import Input, Output
from gdldsl.blueprint.networks import Local, Wired
from gdldsl.diagnostics import Code, error
from gdldsl.verify import draws
from gdldsl.verify.batches import concatenate
from gdldsl.verify.distribution import symmetry_in_distribution
from gdldsl.verify.report import Finding
from gdldsl.verify.stages import stage_modules
from gdldsl.verify.subject import CallFailed, Subject
from gdldsl.verify.trial import Trial
from gdldsl.verify.weights import Redraw

WORK = 4e7  # multiplications in one call, which sets how many samples it gets
MOST_SAMPLES = 512
WEIGHT_DRAWS = 6  # in each mode, while the weights flatten the result or magnify its rounding
LARGEST_ROUNDING = 1e-4  # a greater error is never put down to the weights

Dropout = nn.Dropout | nn.Dropout1d | nn.Dropout2d | nn.Dropout3d | nn.AlphaDropout


class Schedule:
    """Runs the trials of one mode at a time. Without `redraw`, the module keeps its weights."""

    def __init__(self, subject: Subject, redraw: Redraw | None) -> None:
        self.subject, self.redraw = subject, redraw
        self.samples = affordable_samples(subject)
        self.dropouts = [m for m in subject.module.modules() if isinstance(m, Dropout)]
        self.has_run = False
        self.has_other_noise = False  # random in training, even with its dropout layers off
        self.notes: list[str] = []
        if not subject.takes_batches:
            self.notes.append("`forward` takes no `_batch`, so it got one non-empty sample a call")
        elif subject.blueprint.sets and not subject.sees_empties:
            self.notes.append("`forward` takes no `num_samples`, so it got no empty samples")

    def run(self, training: bool) -> list[Finding]:
        try:
            findings = self._exact(training)
            return findings + self._with_noise() if training else findings
        except CallFailed as failure:
            return [self._crash(failure)]

    def _trial(self, training: bool, gain: float) -> Trial:
        subject = self.subject
        if self.redraw:
            self.redraw(gain)
        subject.module.train(training)
        for dropout in self.dropouts:
            dropout.eval()
        batch = draws.draw_mixture(subject.blueprint, self.samples, subject.sees_empties)
        trial = Trial(subject, batch)
        self.has_run = True
        return trial

    def _exact(self, training: bool) -> list[Finding]:
        """One trial as a rule. An output is constant only if it is so in every one."""
        gain = 1.0
        findings: list[Finding] = []
        constant = {output.name for output in self.subject.blueprint.outputs}
        for remaining in reversed(range(WEIGHT_DRAWS)):
            trial = self._trial(training, gain)
            if training and trial.is_random:
                self.has_other_noise = True
                return [trial.finiteness()]
            found = [trial.finiteness(), *trial.symmetry(), *trial.symmetric_tensors()]
            if self.subject.takes_batches and not training:
                found += trial.batch_independence()

            worst = max((f.error or math.inf for f in found if not f.holds), default=0.0)
            # Large weights can magnify rounding past the tolerance. A fault outlives smaller ones.
            may_redraw = self.redraw is not None and remaining > 0
            if may_redraw and 0 < worst < LARGEST_ROUNDING and worst < 10 * trial.rounding():
                gain *= 0.6
                continue
            findings += found
            constant &= trial.constant_outputs()
            if worst or not constant:
                break
            gain *= 1.25

        detail = "the result is the same for every input"
        return findings + [
            Finding("non-constant output", False, output=name, mode=trial.mode, detail=detail)
            if name in constant
            else Finding("non-constant output", True)
            for name in trial.reference
        ]

    def _with_noise(self) -> list[Finding]:
        """Dropout is exact only in distribution, so it gets a statistical test of its own."""
        if not (self.has_other_noise or any(dropout.p for dropout in self.dropouts)):
            return []
        self.subject.module.train()
        copies = min(max(8 * self.samples, 128), 2048)
        findings = list(symmetry_in_distribution(self.subject, copies))
        if self.has_other_noise:
            self.notes.append("training mode draws random numbers, so it was not compared exactly")
        else:
            self.notes.append("dropout was off for the exact comparisons")
        if not findings:
            self.notes.append("the random numbers of training mode could not be tested")
        return findings

    def _crash(self, failure: CallFailed) -> Finding:
        """To raise on an awkward input is a fault. A module that never runs is a bad argument."""
        subject = self.subject
        mode = "training" if subject.module.training else "evaluation"
        unexplained = Finding("finite output", False, mode=mode, detail=str(failure))
        ordinary = draws.draw_batch(subject.blueprint, draws.ORDINARY, 2)
        try:
            subject(ordinary)
        except CallFailed as again:
            if self.has_run:
                return unexplained
            remedy = "it is called after `.double()`, with the layout in docs/checking.md"
            raise error(Code.ARGUMENT, str(again), subject.where, remedy) from again
        self.has_run = True
        mixture = draws.draw_mixture(subject.blueprint, 4, subject.sees_empties)
        for index, kind in enumerate(mixture.kinds):
            try:
                subject(concatenate([ordinary, mixture.take(mixture.rows_of(index))]))
            except CallFailed as again:
                return Finding("finite output", False, mode=mode, sample=kind, detail=str(again))
        return unexplained


def affordable_samples(subject: Subject) -> int:
    """Many for a small model, to meet rare faults. Counted, not timed, so that a seed repeats."""
    blueprint, domains = subject.blueprint, subject.blueprint.lookup
    generated = stage_modules(subject)
    # Shared weights do more work than their number shows.
    dense = sum(
        4 * (op.width or 64) ** 2 * (op.depth if isinstance(op, Local) else 1)
        for stage in blueprint.stages
        if stage.name in generated and isinstance(op := stage.operation, Wired)
    )
    weights = max(dense, sum(parameter.numel() for parameter in subject.module.parameters()))
    fields: list[Input | Output] = [*blueprint.inputs, *blueprint.outputs]
    sites = [field.site for field in fields] + [s for st in blueprint.stages for s in st.built]
    numbers = sum(math.prod(domains.shape(f.site, f.typed, logits=True)) for f in fields)
    rows = max(5 * (len(blueprint.sets) + len(blueprint.edges)), 1)
    work = rows * (max(map(domains.elements, sites)) * weights + 100 * numbers)
    return min(int(WORK / work), MOST_SAMPLES if subject.takes_batches else 16)

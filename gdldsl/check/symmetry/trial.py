"""The exact comparisons, for one draw of the weights in one mode."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import torch

from gdldsl.check import measures
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.cases import Case, compared
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest, Outputs, Snapshot
from gdldsl.check.harness.weights import kept
from gdldsl.check.samples import draws, families
from gdldsl.check.samples.actions import Action, Rows
from gdldsl.check.samples.batches import Batch, Orders
from gdldsl.check.samples.canvas import Canvas
from gdldsl.check.samples.layout import is_symmetric_tensor, symmetrized
from gdldsl.check.symmetry import stages
from gdldsl.check.symmetry.report import Finding, Property

RUN_ALONE = (draws.ORDINARY, draws.SINGLE, draws.ZERO, draws.EMPTY)
NEARLY_ZERO, HUGE = 1e-6, 1e6
FLOAT32_ROUNDING = (1e-9, 1e-6)
LEAST_SCALE = 1e-3  # of an output's size in the trial that this one stands beside


class SymmetryTrial:
    """Runs the module on `batch`, and compares that result with those on its images.

    On a `canvas`, cells near the border are left out. A trial `beside` another takes a least size
    for each output from it, since symmetry may force one to zero on a tiny grid.
    """

    def __init__(
        self,
        model: ModelUnderTest,
        batch: Batch,
        canvas: Canvas | None = None,
        beside: "SymmetryTrial | None" = None,
    ) -> None:
        self.model, self.batch, self.blueprint = model, batch, batch.blueprint
        self.canvas, self.mode = canvas, model.mode
        random_state = model.random_state()
        self.reference = model(batch)
        self.is_random = not torch.equal(random_state, model.random_state())
        self.scales: dict[str, float] = {
            name: measures.magnitude(v) for name, v in self.reference.items()
        }
        if beside:
            self.scales = {
                n: max(s, LEAST_SCALE * beside.scales[n]) for n, s in self.scales.items()
            }

    @cached_property
    def state(self) -> Snapshot:
        return self.model.state()

    def finiteness(self) -> Finding:
        return self._non_finite(self.batch, self.reference) or Finding("finite output", True)

    def is_swamped(self) -> bool:
        """Whether products of products overflow, or dwarf a fault in the other samples."""
        return max(self.scales.values()) > HUGE or not self.finiteness().holds

    def constant_outputs(self) -> set[str]:
        """Those that are the same in every row of the batch. One that is all NaN is not."""
        return {
            name
            for name, values in self.reference.items()
            if not (measures.varies(values) or values.isnan().all())
        }

    def unchanged_by(self, other: Batch) -> list[str]:
        """The outputs that are the same on `other`, a batch of the same shapes."""
        return [
            name
            for name, values in self.model(other).items()
            if measures.relative_error(values, self.reference[name], self.scales[name])[0]
            <= measures.LEAST_VARIATION
        ]

    def symmetry(self, actions: Iterable[Action]) -> Iterator[Finding]:
        """`f(g x) = g f(x)` for each action `g`."""
        for action in actions:
            yield from self._compare("symmetry", action)

    def symmetric_tensors(self) -> Iterator[Finding]:
        for output in filter(is_symmetric_tensor, self.blueprint.outputs):
            name, values = output.name, self.reference[output.name]
            expected = symmetrized(self.blueprint.lookup, output, values)
            error, _ = measures.relative_error(values, expected, self.scales[name])
            holds = error <= self.model.tolerance
            yield Finding("symmetric tensor", holds, None, error, name, self.mode)

    def batch_independence(self, briefly: bool) -> Iterator[Finding]:
        """`briefly` runs just one ordinary sample alone."""
        batch = self.batch
        if not briefly:
            orders = {rows: torch.randperm(batch.count(rows)) for rows in batch.row_domains}
            if self.model.needs_sorted:
                yield from self.apart("samples reordered", batch.rows_in(orders[None]))
            else:
                yield from self.apart("samples reordered and interleaved", orders)
        for style in RUN_ALONE[:1] if briefly else RUN_ALONE:
            if style.name in batch.kinds:
                yield from self.alone(batch.kinds.index(style.name))
        if self.model.optional and self.blueprint.sets and not briefly:
            yield from self.apart("a sample without `_batch`", batch.rows_of(1), bare=True)

    def alone(self, sample: int) -> Iterator[Finding]:
        return self.apart("a sample alone", self.batch.rows_of(sample))

    def apart(self, name: str, rows: Orders, bare: bool = False) -> Iterator[Finding]:
        """Runs these rows without the others, or in this order."""
        return self._compare("batch independence", Action(name, (Rows(rows),)), bare)

    def rounding(self) -> float:
        """The relative change in the result when the weights change in their last bits.

        A continuous move rounds the inputs too, so there they change as well.
        """
        self.model.pay_for_copies(2)
        changes = []
        weights = [p.detach() for p in self.model.module.parameters() if p.is_floating_point()]
        is_rounded = families.is_geometric(self.blueprint)
        for _ in range(3):  # one disturbance may happen to cancel
            with kept(weights):
                for weight in weights:
                    weight.mul_(1 + 1e-14 * torch.randn_like(weight))
                outputs = self.model(_disturbed(self.batch) if is_rounded else self.batch)
            for name, values in outputs.items():
                change, _ = measures.relative_error(values, self.reference[name], self.scales[name])
                changes.append(change)
        return max(changes)

    def _compare(self, about: Property, action: Action, bare: bool = False) -> Iterator[Finding]:
        moved = action.on_batch(self.batch)
        try:
            outputs = self.model(moved, bare)
        except TooCostly as reason:
            self.model.budget.leave_out(action.name, reason)
            return
        except CallFailed as failure:
            if failure.is_refusal and moved.blueprint.domains != self.blueprint.domains:
                raise  # of the turned shape, which is a size like any other
            sample = moved.kinds[0] if moved.count(None) == 1 else None
            finding = Finding(about, False, action.name, mode=self.mode, sample=sample)
            case = Case(self.model, self.state, moved, bare=bare)
            yield replace(finding, detail=str(failure), case=case)
            return
        if about == "symmetry":
            self.model.budget.count_group_element()
        if fault := self._non_finite(moved, outputs):
            yield fault
            if self.finiteness().holds:
                return  # it would rank above every real difference

        findings = []
        for output in self.blueprint.outputs:
            name = output.name
            if max(self.scales[name], measures.magnitude(outputs[name])) < measures.NOISE:
                continue  # reported as constant; rounding noise has no symmetry to measure
            images = self.reference[name], outputs[name], self.canvas
            found, expected = compared(self.batch, action, output, *images)
            error, row = measures.relative_error(found, expected, self.scales[name])
            sample = moved.kinds[moved.sample_of(output.site.rows)[row]] if error else None
            holds = error <= self.model.tolerance_for(action)
            findings.append(Finding(about, holds, action.name, error, name, self.mode, sample))
        if findings:
            worst = max(findings, key=lambda finding: finding.error or 0.0)
            yield worst if worst.holds else self._explained(worst, action, bare)

    def _explained(self, failure: Finding, action: Action, bare: bool) -> Finding:
        self.model.budget.extend_for_failure()
        if self.is_random:
            return replace(failure, detail="`forward` draws random numbers")
        size = self.scales[failure.output or ""]
        case = Case(self.model, self.state, self.batch, failure.output, size, action, bare)
        failure = replace(failure, case=replace(case, canvas=self.canvas))
        if FLOAT32_ROUNDING[0] < (failure.error or 0.0) < FLOAT32_ROUNDING[1]:
            failure = replace(failure, detail="about the rounding of a float32 constant or cast")
        if size < NEARLY_ZERO:
            detail = f"the output is at most {size:.0e}, so it may be a zero and its rounding"
            failure = replace(failure, detail=detail)
        modules, stage = self.model.stage_modules(), None
        if modules:
            try:
                with suppress(CallFailed, TooCostly):
                    stage = stages.first_broken(self.model, self.batch, action, bare, self.canvas)
            except stages.Undecided as reason:
                return replace(failure, detail=failure.detail or str(reason))
        # Inner products miss a wrong sign or orientation, which only the output's type defines.
        source = self.blueprint.output(failure.output or "").source
        if stage is None and source in modules:
            detail = failure.detail or "no earlier stage is seen to break"
            return replace(failure, stage=source, detail=detail)
        return replace(failure, stage=stage)

    def _non_finite(self, batch: Batch, outputs: Outputs) -> Finding | None:
        for output in self.blueprint.outputs:
            mask = measures.non_finite(outputs[output.name], output.typed)
            if mask.any():
                row = measures.worst_row(mask.double())[1]
                stage = None
                with suppress(CallFailed, TooCostly):
                    stage = stages.first_non_finite(self.model, batch)
                return Finding(
                    "finite output",
                    False,
                    output=output.name,
                    mode=self.mode,
                    sample=batch.kinds[batch.sample_of(output.site.rows)[row]],
                    stage=stage,
                    detail="NaN or infinity",
                    case=Case(self.model, self.state, batch, output.name),
                )
        return None


def _disturbed(batch: Batch) -> Batch:
    """Changes the inputs' last bits by a wild function of each entry, so equal ones stay equal."""
    phase = math.tau * float(torch.rand(()))
    fields = {
        name: values * (1 + 1e-14 * (1e6 * values + phase).sin())
        for name, values in batch.fields.items()
        if values.is_floating_point()
    }
    return batch.with_fields(fields)

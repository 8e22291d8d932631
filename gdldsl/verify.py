"""The checker's entry points. docs/checking.md and docs/audit.md are the manual."""

import copy
import math
import typing
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.audit.findings import Audit
from gdldsl.check.harness.budget import Budget, Progress
from gdldsl.check.harness.costs import SECOND
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.harness.plain import has_kernels
from gdldsl.check.harness.preparation import prepare
from gdldsl.check.harness.weights import Build
from gdldsl.check.isolation import CPU, one_thread, seeded
from gdldsl.check.measures import TOLERANCE
from gdldsl.check.samples.sizes import Sizes, spelling
from gdldsl.check.symmetry.counterexamples import explained, reference_to, save_counterexample
from gdldsl.check.symmetry.examination import BESIDE_A_COPY, FOR_A_COPY, WHOLE, Examination
from gdldsl.check.symmetry.rebuilding import Reduced, Resize, measure_and_reduce
from gdldsl.check.symmetry.report import Finding, Property, Report
from gdldsl.diagnostics import Code, GdlError, Span, error

__all__ = ["assert_symmetric", "audit_model", "check_model", "save_counterexample"]

COUNTEREXAMPLE = 4 * SECOND
ON_THE_COPY = ", on the copy"


def check_model(
    blueprint: Blueprint,
    build: Build,
    *,
    seed: int = 0,
    weights: Mapping[str, Tensor] | None = None,
    resize: Resize | None = None,
    sizes: Sizes | None = None,
    thorough: bool = False,
    device: torch.device = CPU,
    effort: float = 1.0,
    progress: Progress | None = None,
) -> Report:
    """Tests the module that `build()` makes, with random weights or else the given state dict.

    `resize` compiles a blueprint to a model class. With it, the model is rebuilt where a shift
    needs a larger canvas or it is costly, and is held to the receptive field of its spec.
    `sizes` replaces the shapes at which grids of any size are tried, as in
    `{"pixels": [(8, 8), (8, 9)]}`. `thorough` adds the costly inputs and properties, and explains
    the first failure with a submodule and a small counterexample. The module runs on `device`,
    which must have float64. `effort` multiplies the work that each step may do, and `progress` is
    told each step's title.

    Raises GdlError if the module cannot be built, cannot run on an ordinary input, or costs more
    than any trial may.
    """
    budget = Budget(effort, progress)
    return _check(blueprint, build, seed, weights, resize, sizes or {}, thorough, device, budget)[0]


def audit_model(
    blueprint: Blueprint,
    build: Build,
    *,
    seed: int = 0,
    weights: Mapping[str, Tensor] | None = None,
    resize: Resize | None = None,
    sizes: Sizes | None = None,
    device: torch.device = CPU,
    precision: bool = False,
    effort: float = 1.0,
    progress: Progress | None = None,
) -> Audit:
    """Tests all seven desiderata. The arguments and errors are those of `check_model`.

    Give `resize` for a generated model, and only for one. Invariance is tested on `device`, and
    with `precision` in lower precision too. The other six are tested on the CPU.
    """
    from gdldsl.check.audit.auditor import audit, prepare_probe  # slow to import

    budget, given = Budget(effort, progress), sizes or {}
    exact = CPU if device.type == "mps" else device  # which has no float64
    report, reduced = _check(blueprint, build, seed, weights, resize, given, True, exact, budget)
    if reduced and resize:
        blueprint, build, budget.subject = reduced, resize(reduced), ON_THE_COPY
    with budget.step("preparing the audit", math.inf):
        probe = prepare_probe(blueprint, build, seed, weights, resize, given, budget)
    found = audit(report, probe, device if precision else None)
    return replace(found, report=replace(report, steps=budget.record()))


def assert_symmetric(module: nn.Module, blueprint: Blueprint) -> None:
    """Raises AssertionError with the report unless a copy of `module` passes the thorough check.

    A counterexample is saved in a new temporary folder. What is inconclusive or weak is a warning.
    """
    __tracebackhide__ = True  # pytest then points at the user's line
    report = check_model(blueprint, lambda: copy.deepcopy(module), thorough=True)
    if not report.passed:
        raise AssertionError(save_counterexample(report, module=reference_to(module)).render())
    if report.inconclusive or report.warnings:
        warnings.warn(report.render(), stacklevel=3)


def _check(
    blueprint: Blueprint,
    build: Build,
    seed: int,
    weights: Mapping[str, Tensor] | None,
    resize: Resize | None,
    given: Sizes,
    thorough: bool,
    device: torch.device,
    budget: Budget,
) -> tuple[Report, Blueprint | None]:
    """With the blueprint of the copy that stood in for a costly model."""
    with one_thread(), seeded(seed, device):
        with budget.step("building and measuring the model", math.inf):
            model = prepare(blueprint, build, weights, device)
            model.budget = budget
            reduced = measure_and_reduce(model, resize, given, weights is not None)
        own = main = Examination(model, weights is not None, resize, given)
        if reduced:
            main = Examination(reduced.model, weights is not None, resize, given)
            budget.subject = ON_THE_COPY
            main.run(FOR_A_COPY, thorough)
            budget.subject = ""
        own.run(BESIDE_A_COPY if reduced else WHOLE, thorough and not reduced)
        if not (own.has_run or main.has_run) and own.holds and main.holds:
            raise _too_costly(model)

        is_tuned = has_kernels(model.module)
        if thorough and is_tuned and not own.compare_with_plain() and reduced:
            budget.subject = ON_THE_COPY
            main.compare_with_plain()
            budget.subject = ""
        findings = own.findings + (_of_copy(main, reduced, own) if reduced else [])

        shifts = main.schedule.shifts
        inconclusive = () if own.schedule.shifts.used else tuple(shifts.inconclusive)
        untested = {line.move for line in inconclusive}
        worst = _worst_cases(f for f in findings if not (f.holds and f.move in untested))
        example = None
        if thorough and not all(finding.holds for finding in worst):
            with budget.step("a small counterexample", COUNTEREXAMPLE):
                worst, example = explained(worst, model)

    schedules = [main.schedule, own.schedule]
    notes = [*_calling_notes(model), *(n for s in schedules for n in s.notes + s.shifts.notes)]
    if refused := ", ".join(dict.fromkeys(size for s in schedules for size in s.refused)):
        notes.append(f"`forward` refused these sizes with a ValueError: {refused}")
    canvases = (canvas for s in schedules for canvas in s.shifts.used)
    report = Report(
        blueprint.name,
        seed,
        tuple(replace(finding, case=None) for finding in worst),
        tuple(dict.fromkeys(notes)),
        inconclusive,
        tuple(main.measured),
        tuple(dict.fromkeys(size for s in schedules for size in s.tested)),
        tuple(dict.fromkeys(spelling(canvas.blueprint, canvas.frames) for canvas in canvases)),
        tuple(main.warnings),
        example,
        model.tolerance,
        path=_path(is_tuned, worst),
        reduced=reduced.changes if reduced else None,
        only_reduced=bool(reduced) and not own.has_run,
        steps=budget.record(),
    )
    return report, reduced.model.blueprint if reduced else None


def _of_copy(main: Examination, reduced: Reduced, own: Examination) -> list[Finding]:
    """Its findings. A counterexample is better one to the model itself."""
    findings = []
    for finding in main.findings:
        if finding.holds:
            findings.append(finding)
        elif reduced.has_own_weights and finding.property == "non-constant output":
            # That may be for want of width or depth, so the model itself decides.
            main.schedule.notes.append(f"the copy shows nothing of `{finding.output}`, a constant")
        else:
            detail = ", ".join(filter(None, [finding.detail, "in the copy"]))
            findings.append(
                replace(finding, detail=detail, case=finding.case if own.holds else None)
            )
    return findings


def _too_costly(model: ModelUnderTest) -> GdlError:
    first = next(step for step in model.budget.record() if step.title.startswith("symmetry"))
    reason = first.shortened[-1].removeprefix("left out: ")
    remedy = "allow more with `--effort`, such as 10, or check the model at smaller sizes"
    message = f"this model costs too much to check: {reason}"
    return error(Code.LIMIT, message, Span(model.blueprint.name), remedy)


def _path(is_tuned: bool, findings: Iterable[Finding]) -> str:
    if not is_tuned:
        return "without gdlc's kernels, in float64"
    is_single = any(finding.move == "float32" for finding in findings)
    return "with gdlc's kernels, in float64" + (" and float32" if is_single else "")


def _calling_notes(model: ModelUnderTest) -> Iterator[str]:
    if note := model.binding.note():
        yield note
    if model.is_promoted:
        yield "`forward` uses float32 tensors even after `.double()`, so it was given float64 ones"
    if model.tolerance > TOLERANCE:
        yield (
            "a library's layers hold constants that were rounded to float32, so moves that mix "
            f"features may err by {model.tolerance:.0e}"
        )


def _worst_cases(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """One finding for each property and move."""
    groups: dict[tuple[Property, str | None], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.property, finding.move), []).append(finding)
    worst = []
    for group in groups.values():
        case = max(group, key=lambda f: (not f.holds, f.error or 0.0))
        modes = {finding.mode for finding in group if not finding.holds}
        worst.append(replace(case, mode="either") if len(modes) > 1 else case)
    return tuple(sorted(worst, key=lambda f: typing.get_args(Property).index(f.property)))

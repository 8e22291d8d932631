"""The checker's entry points. docs/checking.md and docs/audit.md are the manual."""

import copy
import typing
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.audit.findings import Audit
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.harness.preparation import prepare
from gdldsl.check.harness.weights import Build, Redraw
from gdldsl.check.isolation import CPU, one_thread, seeded
from gdldsl.check.measures import TOLERANCE
from gdldsl.check.samples.sizes import Sizes, spelling
from gdldsl.check.symmetry.counterexamples import explained, reference_to, save_counterexample
from gdldsl.check.symmetry.rebuilding import Resize, at_full_size, miniature
from gdldsl.check.symmetry.report import Approximation, Finding, Property, Report
from gdldsl.check.symmetry.schedule import TrialSchedule
from gdldsl.check.symmetry.thorough import Thorough
from gdldsl.diagnostics import GdlError

__all__ = ["assert_symmetric", "audit_model", "check_model", "save_counterexample"]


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
) -> Report:
    """Tests the module that `build()` makes, with random weights or else the given state dict.

    `resize` compiles a blueprint to a model class. With it, the model is rebuilt where a shift
    needs a larger canvas or a grid is very large, and is held to the receptive field of its spec.
    `sizes` replaces the shapes at which grids of any size are tried, as in
    `{"pixels": [(8, 8), (8, 9)]}`. `thorough` adds the costly inputs and properties, and explains
    the first failure with a submodule and a small counterexample. The module runs on `device`,
    which must have float64.

    Raises GdlError if the module cannot be built, or cannot run on an ordinary input.
    """
    with one_thread(), seeded(seed, device):
        model = prepare(blueprint, build, weights, device)
        tested = miniature(model, resize)
        redraw = Redraw(tested.module) if weights is None else None
        schedule = TrialSchedule(tested, redraw, resize, sizes or {})
        extra = Thorough(schedule) if thorough else None
        findings = extra.before_any_call() if extra else []
        measured: list[Approximation] = []
        try:
            findings += schedule.run(training=False)
        except GdlError:
            if all(finding.holds for finding in findings):
                raise
            schedule.notes.append("with what it remembers, `forward` ran on no further input")
        else:
            measured = schedule.measure()
            findings += extra.in_evaluation(findings) if extra else []
            findings += schedule.run(training=True)
            findings += extra.in_training(findings) if extra else []
        if tested is not model:
            found, note = at_full_size(model, tested)
            findings += found
            schedule.notes.append(note)

        shifts = schedule.shifts
        untested = {line.move for line in shifts.inconclusive}
        worst = _worst_cases(f for f in findings if not (f.holds and f.move in untested))
        worst, example = explained(worst, model) if thorough else (worst, None)

    notes = [*_calling_notes(model), *schedule.notes, *shifts.notes]
    if refused := ", ".join(dict.fromkeys(schedule.refused)):
        notes.append(f"`forward` refused these sizes with a ValueError: {refused}")
    return Report(
        blueprint.name,
        seed,
        tuple(replace(finding, case=None) for finding in worst),
        tuple(dict.fromkeys(notes)),
        tuple(shifts.inconclusive),
        tuple(measured),
        tuple(dict.fromkeys(schedule.tested)),
        tuple(dict.fromkeys(spelling(canvas.blueprint, canvas.frames) for canvas in shifts.used)),
        tuple(extra.warnings if extra else ()),
        example,
        model.tolerance,
    )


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
) -> Audit:
    """Tests all seven desiderata. The arguments and errors are those of `check_model`.

    Give `resize` for a generated model, and only for one. Invariance is tested on `device`, and
    with `precision` in lower precision too. The other six are tested on the CPU.
    """
    from gdldsl.check.audit.auditor import audit, prepare_probe  # slow to import

    report = check_model(
        blueprint,
        build,
        seed=seed,
        weights=weights,
        resize=resize,
        sizes=sizes,
        thorough=True,
        device=CPU if device.type == "mps" else device,  # which has no float64
    )
    probe = prepare_probe(blueprint, build, seed, weights, resize, sizes or {})
    return audit(report, probe, device if precision else None)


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

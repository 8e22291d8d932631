"""The checker's entry points."""

import copy
import typing
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.diagnostics import Code, Span, error
from gdldsl.verify.rebuilding import Resize, at_full_size, miniature
from gdldsl.verify.report import Finding, Property, Report
from gdldsl.verify.schedule import Schedule
from gdldsl.verify.sizes import Sizes, spelling
from gdldsl.verify.subject import Subject, describe
from gdldsl.verify.weights import Build, Redraw, instantiate, load


def check_model(
    blueprint: Blueprint,
    build: Build,
    *,
    seed: int = 0,
    weights: Mapping[str, Tensor] | None = None,
    resize: Resize | None = None,
    sizes: Sizes | None = None,
) -> Report:
    """Tests the module that `build()` makes, with random weights or else the given state dict.

    `resize` compiles a blueprint to a model class. With it, the model is rebuilt where a shift
    needs a larger canvas or a grid is very large, and is held to the receptive field of its spec.
    `sizes` replaces the shapes at which grids of any size are tried, as in
    `{"pixels": [(8, 8), (8, 9)]}`.

    Raises GdlError if the module cannot be built, or cannot run on an ordinary input.
    """
    with _isolated(seed):
        subject = _prepare(blueprint, build)
        if weights is not None:
            load(subject.module, weights, subject.where)
        tested = (resize and miniature(subject, resize)) or subject
        redraw = Redraw(tested.module) if weights is None else None
        schedule = Schedule(tested, redraw, resize, sizes or {})
        findings = schedule.run(training=False)
        measured = schedule.measure()
        findings += schedule.run(training=True)
        if tested is not subject:
            found, note = at_full_size(subject, tested)
            findings += found
            schedule.notes.append(note)

    shifts, notes = schedule.shifts, [*schedule.notes, *schedule.shifts.notes]
    if refused := ", ".join(dict.fromkeys(schedule.refused)):
        notes.append(f"`forward` refused these sizes with a ValueError: {refused}")
    untested = {line.move for line in shifts.inconclusive}
    return Report(
        blueprint.name,
        seed,
        _worst_cases(f for f in findings if not (f.holds and f.move in untested)),
        tuple(dict.fromkeys(notes)),
        tuple(shifts.inconclusive),
        tuple(measured),
        tuple(dict.fromkeys(schedule.tested)),
        tuple(dict.fromkeys(spelling(canvas.blueprint, canvas.frames) for canvas in shifts.used)),
    )


def assert_symmetric(module: nn.Module, blueprint: Blueprint) -> None:
    """Raises AssertionError with the report unless a copy of `module` passes the check.

    It warns of a line that could not be tested.
    """
    report = check_model(blueprint, lambda: copy.deepcopy(module))
    if not report.passed:
        raise AssertionError(report.render())
    if report.inconclusive:
        warnings.warn(report.render(), stacklevel=3)


def symmetry_error(
    blueprint: Blueprint, build: Build, *, seed: int = 0, resize: Resize | None = None
) -> float:
    """The worst relative error under the moves of `blueprint`, in evaluation mode.

    Given another blueprint than its own, this shows which further moves a model is sensitive to.
    Raises GdlError if there is no finite result to measure, or no canvas for a shift.
    """
    with _isolated(seed):
        subject = _prepare(blueprint, build)
        schedule = Schedule(subject, Redraw(subject.module), resize, {})
        findings = schedule.run(training=False)
    for line in schedule.shifts.inconclusive:
        message = f"the error of {line.move} cannot be measured: {line.reason}"
        raise error(Code.ARGUMENT, message, subject.where)
    for finding in findings:
        if finding.property == "finite output" and not finding.holds:
            message = f"the error cannot be measured: {finding.describe()}"
            raise error(Code.ARGUMENT, message, subject.where)
    return max((f.error or 0.0 for f in findings if f.property == "symmetry"), default=0.0)


@contextmanager
def _isolated(seed: int) -> Iterator[None]:
    """Seeds torch for a while, and keeps it to one thread.

    The tensors are small, and on a busy machine threads that wait for each other cost far more
    than they save.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _prepare(blueprint: Blueprint, build: Build) -> Subject:
    try:
        module = instantiate(build)
        if not isinstance(module, nn.Module):
            raise TypeError(f"it gives a `{type(module).__name__}`, not a `torch.nn.Module`")
        module.cpu().double()
    except (Exception, SystemExit) as failure:
        name = getattr(build, "__name__", "")
        where = Span(name if name.isidentifier() else blueprint.name)
        message = f"cannot build the model: {describe(failure)}"
        raise error(Code.ARGUMENT, message, where) from failure
    return Subject(blueprint, module)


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

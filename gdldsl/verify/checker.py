"""The checker's entry points."""

import copy
import typing
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.diagnostics import Code, Span, error
from gdldsl.verify.report import Finding, Property, Report
from gdldsl.verify.schedule import Schedule
from gdldsl.verify.subject import Subject, describe
from gdldsl.verify.weights import Build, Redraw, instantiate, load


def check_model(
    blueprint: Blueprint,
    build: Build,
    *,
    seed: int = 0,
    weights: Mapping[str, Tensor] | None = None,
) -> Report:
    """Tests the module that `build()` makes, with random weights or else the given state dict.

    Raises GdlError if the module cannot be built, or cannot run on an ordinary input.
    """
    with _isolated(seed):
        subject = _prepare(blueprint, build)
        if weights is not None:
            load(subject.module, weights, subject.where)
        schedule = Schedule(subject, Redraw(subject.module) if weights is None else None)
        findings = [*schedule.run(training=False), *schedule.run(training=True)]
    return Report(blueprint.name, seed, _worst_cases(findings), tuple(schedule.notes))


def assert_symmetric(module: nn.Module, blueprint: Blueprint) -> None:
    """Raises AssertionError with the report unless a copy of `module` passes the check."""
    report = check_model(blueprint, lambda: copy.deepcopy(module))
    if not report.passed:
        raise AssertionError(report.render())


def symmetry_error(blueprint: Blueprint, build: Build, *, seed: int = 0) -> float:
    """The worst relative error under the moves of `blueprint`, in evaluation mode.

    Given another blueprint than its own, this shows which further moves a model is sensitive to.
    Raises GdlError if there is no finite result to measure.
    """
    with _isolated(seed):
        subject = _prepare(blueprint, build)
        findings = Schedule(subject, Redraw(subject.module)).run(training=False)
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

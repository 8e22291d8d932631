"""Which experiments stand for each desideratum."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.audit import lookalikes, separation, trainability
from gdldsl.check.audit.findings import Audit, Check, Desideratum, Precision
from gdldsl.check.audit.ignored import uses_every_input
from gdldsl.check.audit.lipschitz import caps, continuity, jumps
from gdldsl.check.audit.locality.deformation import stable_under_deformation
from gdldsl.check.audit.locality.leaks import reach_is_kept
from gdldsl.check.audit.precision import symmetry_errors
from gdldsl.check.audit.probe import Probe, Untestable
from gdldsl.check.audit.undeclared import no_further_symmetry
from gdldsl.check.harness.budget import Budget, TooCostly
from gdldsl.check.harness.costs import SECOND
from gdldsl.check.harness.measuring import measure
from gdldsl.check.harness.model_under_test import CallFailed, describe
from gdldsl.check.harness.plain import has_kernels, plain_twin
from gdldsl.check.harness.preparation import prepare
from gdldsl.check.harness.weights import Build
from gdldsl.check.isolation import one_thread, seeded
from gdldsl.check.samples.sizes import Sizes
from gdldsl.check.symmetry.rebuilding import Resize
from gdldsl.check.symmetry.report import Report
from gdldsl.diagnostics import counted

Experiment = Callable[[Probe], Iterator[Check]]

# The work of preparing the probe, of one experiment, and of all experiments.
PREPARATION, EXPERIMENT, AUDIT = 2 * SECOND, 1.5 * SECOND, 7 * SECOND
CAN_FAIL = ("locality", "continuity")  # so they are the first to be paid for

EXPERIMENTS: dict[str, dict[str, Experiment]] = {
    "trainability": {"gradients": trainability.gradients_reach_all},
    "continuity": {
        "lower bound": continuity.lipschitz_constant,
        "jumps": jumps.no_jumps,
        "caps": caps.caps_hold,
    },
    "tunability": {"weights": continuity.weights_steer, "caps": caps.caps_steer},
    "completeness": {
        "undeclared symmetries": no_further_symmetry,
        "different orbits": lookalikes.tells_orbits_apart,
        "ignored inputs": uses_every_input,
        "graphs": lookalikes.weisfeiler_lehman,
    },
    "invariance": {},
    "locality": {"outside the reach": reach_is_kept, "deformation": stable_under_deformation},
    "task separation": {
        "outputs": separation.outputs_read_their_inputs,
        "stages": separation.stages_read_their_operands,
    },
}


def audit(report: Report, probe: Probe | Exception, precision_on: torch.device | None) -> Audit:
    """`report` stands for invariance, which is also measured in lower precision on a device."""
    budget = probe.model.budget if isinstance(probe, Probe) else Budget()
    findings = {"invariance": _invariance(report)}
    with budget.limit(AUDIT):
        for name in dict.fromkeys([*CAN_FAIL, *EXPERIMENTS]):
            findings[name] = findings.get(name) or examine(probe, name, report.seed)
    precisions: list[Precision] = []
    if precision_on and isinstance(probe, Probe):
        with one_thread(), seeded(report.seed), budget.step("lower precision", AUDIT):
            for precision in symmetry_errors(probe, precision_on):
                precisions.append(precision)
    return Audit(report, tuple(findings[name] for name in EXPERIMENTS), tuple(precisions))


def prepare_probe(
    blueprint: Blueprint,
    build: Build,
    seed: int,
    weights: Mapping[str, Tensor] | None,
    resize: Resize | None,
    sizes: Sizes,
    budget: Budget | None = None,
) -> Probe | Exception:
    """The model to experiment on, or the reason why there is none."""
    with one_thread(), seeded(seed):
        model = prepare(blueprint, build, weights)
        if has_kernels(model.module):
            # Its hooks would put them aside, and each kind of derivative would build its own.
            model.module = plain_twin(model.module)
        model.budget = budget or model.budget
        measure(model, sizes)
        try:
            with model.budget.limit(PREPARATION):
                return Probe(model, weights is not None, resize, sizes)
        except (Untestable, CallFailed, TooCostly) as reason:
            return reason


def examine(probe: Probe | Exception, name: str, seed: int) -> Desideratum:
    """An experiment that the module will not go through is inconclusive, and the others go on."""
    if not isinstance(probe, Probe):
        return Desideratum(name, (Check("all", "inconclusive", str(probe), "an ordinary sample"),))
    checks: list[Check] = []
    for title, experiment in EXPERIMENTS[name].items():
        with one_thread(), seeded(seed), probe.model.budget.step(f"{name}, {title}", EXPERIMENT):
            try:
                for check in experiment(probe):
                    checks.append(check)
            except TooCostly as reason:
                checks.append(Check(title, "inconclusive", str(reason), "what its work allowed"))
                raise
            except (Untestable, CallFailed) as reason:
                checks.append(Check(title, "inconclusive", str(reason), "to run the experiment"))
            except RuntimeError as failure:  # autograd's, outside `forward`
                checks.append(Check(title, "inconclusive", describe(failure), "to differentiate"))
    return Desideratum(name, tuple(checks))


def _invariance(report: Report) -> Desideratum:
    tried = f"{counted(len(report.findings), 'comparison')}, {report.path}"
    if report.passed:
        figure = f"the worst relative error is {report.worst_error:.1e}"
        checks = [Check("symmetry", "holds", figure, tried, report.worst_error)]
    else:
        checks = [
            Check(f.title(), "fails", f.describe(), tried, f.error) for f in report.failures[:1]
        ]
    checks += [
        Check(line.move, "inconclusive", line.reason, "a canvas") for line in report.inconclusive
    ]
    checks += [Check(f.title(), "warning", f.describe(), tried, f.error) for f in report.warnings]
    return Desideratum("invariance", tuple(checks))

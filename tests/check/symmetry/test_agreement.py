"""The path with kernels against the plain module, with faults planted in a kernel."""

import itertools
from functools import partial

import pytest
import torch
from torch import nn

from gdldsl import kernels, loading
from gdldsl.check.harness.budget import Budget
from gdldsl.check.harness.measuring import measure
from gdldsl.check.harness.preparation import prepare
from gdldsl.check.isolation import seeded
from gdldsl.check.samples import draws
from gdldsl.check.symmetry.agreement import _gradients
from gdldsl.check.symmetry.examination import WHOLE, Examination
from gdldsl.compiler import compile_text
from gdldsl.torch_internals import has_hooks
from gdldsl.verify import check_model
from tests.check.symmetry.support import Formula, failed, spec

GRAPH = """model Graph {
  domain nodes = set() domain links = edges(nodes) input x: scalar[2] on nodes
  output y: scalar on nodes = local(x, within=along(links), depth=1, width=8)
}"""
AGREEMENT = "agreement with the plain module"
LOADS = itertools.count()


def planted(monkeypatch, fault):
    """The model, with `fault` after the formula as the kernel of its messages, and no other."""

    def select(formula, *_, **__):
        if formula.__name__.lstrip("_") != "mlp_messages":
            return formula
        return lambda *arguments, **options: fault(formula(*arguments, **options))

    monkeypatch.setattr(kernels, "select", select)
    compiled = compile_text(GRAPH)
    return compiled.blueprint, loading.model_class(f"{compiled.code}# {next(LOADS)}", "Graph")


def compared(blueprint, build):
    with seeded(0):
        model = prepare(blueprint, build)
        model.budget = Budget(0.1)
        measure(model, {})
        examination = Examination(model, False, None, {})
        examination.run(WHOLE, thorough=False)
        assert examination.holds  # each fault keeps the symmetry
        assert examination.compare_with_plain()
    return [finding for finding in examination.findings if not finding.holds]


FAULTS = {
    "none": (lambda y: y, set(), ""),
    "rounding": (lambda y: (y + 0.3) - 0.3, set(), ""),
    "outputs": (lambda y: y * (1 + 1e-5), {"float64"}, "output `y`"),
    "float32": (lambda y: y * (1.01 if y.dtype == torch.float32 else 1), {"float32"}, "output `y`"),
    "gradients": (lambda y: y + (y - y.detach()) / 10, {"float32", "float64"}, "the gradient by"),
    "crash": (lambda y: y @ torch.eye(8, dtype=torch.float64), {"float32"}, "RuntimeError"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_kernel_that_differs_from_the_formula_fails(name, monkeypatch):
    fault, formats, detail = FAULTS[name]
    failures = [f for f in compared(*planted(monkeypatch, fault)) if f.property == AGREEMENT]
    assert {finding.move for finding in failures} == formats
    assert not formats or any(detail in finding.detail for finding in failures)
    assert {finding.mode for finding in failures} == (
        {"evaluation", "training"} if formats else set()
    )


def test_a_kernel_that_breaks_the_symmetry_only_in_float32(monkeypatch):
    def fault(y):
        return y + 1e-2 * y.roll(1, 0) * (y.dtype == torch.float32)

    failures = compared(*planted(monkeypatch, fault))
    assert "symmetry in float32" in {finding.property for finding in failures}


@pytest.mark.parametrize("factor", [1, 1.01])
def test_a_generated_model_within_a_users_is_compared_with_its_hooks(factor, monkeypatch):
    blueprint, generated = planted(monkeypatch, lambda y: factor * y)

    class Around(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = generated()
            self.inner.register_forward_hook(lambda _, __, y: 2 * y)

        def forward(self, x, links, nodes_batch):
            return self.inner(x, links, nodes_batch=nodes_batch).tanh()

    assert bool(compared(blueprint, Around)) == (factor != 1)


def test_the_strides_of_a_result_do_not_change_its_gradients():
    blueprint = spec("input x: scalar[3] output y: scalar[3]")
    batch = draws.draw_batch(blueprint, draws.ORDINARY, 4)
    formulas = (lambda x, **_: x.sin(), lambda x, **_: x.T.contiguous().sin().T)
    first, second = (_gradients(prepare(blueprint, partial(Formula, f)), batch) for f in formulas)
    torch.testing.assert_close(first, second)


def test_the_report_fails_and_names_its_path(monkeypatch):
    blueprint, build = planted(monkeypatch, lambda y: 1.01 * y)
    report = check_model(blueprint, build, thorough=True, effort=0.05)
    assert {f"{AGREEMENT}: float32", f"{AGREEMENT}: float64"} <= failed(report)
    assert report.path == "with gdlc's kernels, in float64 and float32"
    monkeypatch.setenv("GDLC_KERNELS", "0")
    assert check_model(blueprint, build).path == "without gdlc's kernels, in float64"


def test_no_trial_is_watched_or_hooked(monkeypatch):
    watched, built = [], []

    def fault(y):
        is_watched = torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack()
        watched.append(bool(is_watched) or any(map(has_hooks, built[0].modules())))
        return y

    blueprint, build = planted(monkeypatch, fault)
    report = check_model(blueprint, lambda: built.append(build()) or built[0])
    assert watched[0] and watched.count(False) == sum(step.calls for step in report.steps)

"""The audit as a whole, and the error in lower precision."""

import json

import torch
from torch import nn

from gdldsl.check.audit.precision import symmetry_errors, to_tf32
from gdldsl.verify import audit_model
from tests.check.audit.support import Model, generated, probe_of
from tests.check.symmetry.support import SET, DeepSet, spec, total

SEVEN = "trainability,continuity,tunability,completeness,invariance,locality,task separation"
TURNED = "domain S = space(3) symmetry rotate(S) input v: vector(S)[2] output w: vector(S)"


def test_a_correct_module_gets_seven_verdicts_and_the_same_again():
    state = torch.get_rng_state()
    audit, again = (audit_model(spec(SET), DeepSet, seed=3) for _ in range(2))
    assert torch.equal(state, torch.get_rng_state())
    assert audit.to_json() == again.to_json()
    assert {each.name: each.verdict for each in audit.findings} == dict.fromkeys(
        SEVEN.split(","), "holds"
    )
    assert all(each.figure and each.tried for each in audit.findings)
    assert json.loads(audit.report.to_json()).items() <= json.loads(audit.to_json()).items()


def test_only_broken_promises_fail():
    body = """domain a = set() input x: scalar on a input z: scalar on a
    output y: scalar on a = local(x)"""

    def audit(function):
        return audit_model(spec(body), lambda: Model(function, unused=nn.Linear(1, 1)))

    warned = audit(lambda m, x, z, **_: x.floor() + z)
    assert warned.passed
    names = [each.name for each in warned.findings if each.verdict == "warning"]
    assert names == ["trainability", "continuity", "tunability", "task separation"]

    def centred(m, x, a_batch=None, num_samples=1, **_):
        owners = torch.zeros(len(x), dtype=torch.int64) if a_batch is None else a_batch
        return x - total(x, owners, num_samples)[owners]

    leaky = audit(centred)
    assert leaky.report.passed and not leaky.passed and not leaky.to_dict()["passed"]
    assert leaky.render().startswith("Test fails locality (output `y` moved")
    assert audit(lambda m, x, **_: x.cumsum(0))["invariance"].verdict == "fails"


def test_a_module_without_a_backward_pass_is_inconclusive_there():
    class OneWay(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.tanh()

    def build():
        return Model(lambda m, x, **_: OneWay.apply(m.f(x)), f=nn.Linear(2, 2))

    audit = audit_model(spec("input x: scalar[2] output y: scalar[2]"), build)
    assert audit.passed
    assert audit["trainability"].verdict == "inconclusive"
    assert audit["task separation"].verdict == "holds"


def test_tf32_keeps_ten_bits():
    values = torch.randn(1000, generator=torch.Generator().manual_seed(0)).abs() + 0.1
    # Half precision has ten too, and the two differ only on ties.
    assert (to_tf32(values) == values.half().float()).float().mean() > 0.995
    assert torch.equal(to_tf32(-values), -to_tf32(values))


def test_the_error_grows_as_the_format_shrinks():
    torch.manual_seed(0)
    found = list(symmetry_errors(generated(TURNED), torch.device("cpu")))
    assert [each.format for each in found] == ["float32", "TF32 (emulated)", "bfloat16 (autocast)"]
    single, tensor, brain = (each.error for each in found)
    assert 1e-8 < single < 1e-5 < tensor < brain < 0.2


def test_a_module_that_needs_float64_gets_no_figure():
    matrix = torch.eye(3, dtype=torch.float64)
    probe = probe_of(TURNED, lambda m, v, **_: v[:, 0] @ matrix)
    assert next(symmetry_errors(probe, torch.device("cpu"))).error is None

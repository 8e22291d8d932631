"""The entry points, and the ways in which a user's module can be called or be unfit."""

import subprocess
import sys
from collections import namedtuple

import pytest
import torch
from torch import nn

from gdldsl.diagnostics import GdlError
from gdldsl.verify import assert_symmetric, check_model
from tests.check.symmetry.support import SET, VECTOR, DeepSet, Formula, check_formula, spec


def test_assert_symmetric_leaves_the_module_alone():
    module = DeepSet().train()
    module.whole.eval()
    before = {key: value.clone() for key, value in module.state_dict().items()}
    blueprint, random_state = spec(SET), torch.get_rng_state()
    threads = torch.get_num_threads()
    assert_symmetric(module, blueprint)
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), random_state)
    assert module.training and not module.whole.training
    for key, value in module.state_dict().items():
        assert value.dtype == torch.float32 and torch.equal(value, before[key])


def test_assert_symmetric_raises_with_the_report():
    with pytest.raises(AssertionError, match=r"FAILS .* symmetry: rotate\(plane, order=4\)"):
        assert_symmetric(Formula(lambda v, **_: v.relu()), spec(VECTOR))


class WithBlock(nn.Module):
    external_features = {"head": 2}  # noqa: RUF012
    external_widths = {"head": 2}  # noqa: RUF012

    def __init__(self, *, head):
        super().__init__()
        self.head, self.gain = head, nn.Parameter(torch.ones(()))

    def forward(self, v):
        return self.gain * (self.head(v) - self.head(-v))


def test_external_blocks_get_stand_ins_that_respect_nothing():
    half_turn = spec(VECTOR.replace("order=4", "order=2"))
    assert check_model(half_turn, WithBlock).passed
    assert not check_model(spec(VECTOR), WithBlock).passed
    trained = WithBlock(head=nn.Linear(2, 2)).state_dict()
    assert check_model(half_turn, WithBlock, weights=trained).passed


@pytest.mark.parametrize(
    "pack",
    [
        lambda w, n: (w, n),
        lambda w, n: {"n": n, "w": w},
        lambda w, n: namedtuple("Outputs", "n w")(n, w),
    ],
)
def test_several_outputs_by_position_or_name(pack):
    body = VECTOR + "output n: scalar"
    assert check_formula(body, lambda v, **_: pack(v, v.norm(dim=1))).passed


def test_a_module_may_write_to_its_arguments():
    assert check_formula(VECTOR, lambda v, **_: v.mul_(2)).passed


def test_a_module_may_differentiate_inside_forward():
    def force(v, **_):
        return torch.autograd.grad(v.requires_grad_().square().sum(1).cos().sum(), v)[0]

    assert check_formula(VECTOR, force).passed


class Misnamed(nn.Module):
    def forward(self):
        return torch.ones(1, 2)


class Demanding(nn.Module):
    def forward(self, v, temperature):
        return v


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (Misnamed, "`forward` lacks `v`"),
        (Demanding, "requires `temperature`"),
        (nn.Linear, "cannot build the model: TypeError"),
        (dict, "not a `torch.nn.Module`"),
        (lambda: Formula(lambda **_: 1 / 0), r"ZeroDivisionError.*test_modules.py:\d+"),
        (lambda: Formula(lambda v, **_: v[:, 0]), r"shape \[2\], not \[2, 2\]"),
        (lambda: Formula(lambda v, **_: v.long()), "torch.int64 after"),
        (lambda: Formula(lambda v, **_: (v, v)), "one tensor for each of `w`"),
    ],
)
def test_an_unfit_module_is_a_bad_argument(build, message):
    with pytest.raises(GdlError, match=message):
        check_model(spec(VECTOR), build)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("whole.0.bias"), "lack `whole.0.bias`"),
        (lambda weights: weights.update(other=torch.ones(1)), "unknown `other`"),
        (lambda weights: weights.update({"whole.0.bias": torch.ones(1)}), "another shape"),
    ],
)
def test_weights_that_do_not_fit(change, message):
    weights = DeepSet().state_dict()
    change(weights)
    with pytest.raises(GdlError, match=message):
        check_model(spec(SET), DeepSet, weights=weights)


def test_a_check_imports_nothing_slow():
    script = """
import sys
from tests.check.symmetry.support import SET, DeepSet, check_model, spec
assert check_model(spec(SET), DeepSet).passed
print([name for name in ("scipy", "sympy", "pandas", "torch._dynamo") if name in sys.modules])
"""
    root = __file__.rpartition("tests")[0]
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert done.stdout.strip() == "[]", done.stderr

"""A layer that a user hooks, prunes or replaces is not fused away, at any size."""

import copy
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import gdldsl
from gdldsl.kernels import running
from gdldsl.kernels.cpu import launch
from gdldsl.kernels.programs.reference import evaluate

SPEC = """model M {{ domain n = set() domain e = edges(n)
  input x: scalar[5] on n  input w: scalar[3] on e
  output y: scalar[2] on n = local(x, w, within=along(e), {}) }}"""
LAYERS = ["own", "heard", "out", "edge"]


@pytest.fixture(params=["depth=2", 'message="attention", norm="none"'])
def model(request):
    torch.manual_seed(0)
    return gdldsl.load(SPEC.format(request.param))().double()


@pytest.fixture(params=[10, 4200], ids=["small", "in blocks"])
def inputs(request):
    n = request.param
    return torch.randn(n, 5).double(), torch.randn(2 * n, 3).double(), torch.randint(n, (2, 2 * n))


def patched(parent, name):
    layer = getattr(parent, name)
    layer.forward = lambda x: 3 * nn.functional.linear(x, layer.weight, layer.bias)


def hooked(parent, name):
    getattr(parent, name).register_forward_hook(lambda _, __, result: 3 * result)


def replaced(parent, name):
    setattr(parent, name, nn.Sequential(getattr(parent, name)))
    hooked(parent, name)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("triple", [patched, hooked, replaced])
def test_tripling_a_result_is_tripling_the_weights(model, inputs, name, triple):
    expected = copy.deepcopy(model)
    for weight in getattr(expected.y.layers[0], name).parameters():
        weight.detach().mul_(3)
    triple(model.y.layers[0], name)
    torch.testing.assert_close(model(*inputs), expected(*inputs))


@pytest.mark.parametrize("name", LAYERS)
def test_a_global_hook_keeps_the_layers_own_result(model, inputs, name):
    layer, seen = getattr(model.y.layers[0], name), []
    with nn.modules.module.register_module_forward_hook(lambda *call: seen.append(call)):
        model(*inputs)
    ((_, (x,), result),) = (call for call in seen if call[0] is layer)
    torch.testing.assert_close(result, nn.functional.linear(x, layer.weight, layer.bias))


def test_a_hook_can_stop_a_gradient(model, inputs):
    layer = model.y.layers[0].out
    layer.register_full_backward_pre_hook(lambda _, gradients: (0 * gradients[0],))
    model(*inputs).sum().backward()
    assert not layer.weight.grad.any()


def test_a_pruned_map_of_the_edges_trains(model, inputs):
    layer = prune.l1_unstructured(model.y.layers[0].edge, "weight", 0.5)
    for _ in range(2):
        model(*inputs).sum().backward()
    assert torch.equal(layer.weight_orig.grad != 0, layer.weight_mask.bool())


INNER = """model M { domain n = set() domain s = space(2) domain l = labels(2)
  symmetry translate(s) symmetry rotate(s) symmetry cycle(l, [0, 1])
  input at: point(s) on n  input x: scalar on n, l
  output y: scalar on n = local(x, within=radius(at, 9), depth=1, width=4, degree=2) }"""


@pytest.mark.parametrize("ending", ["basis", "contract.matrix", "couplings.0"])
def test_a_hook_on_an_innermost_module_runs(ending, monkeypatch):
    monkeypatch.setattr(launch, "launch", evaluate)  # what is built does not matter here
    model, called = gdldsl.load(INNER)().eval(), set()
    chosen = {each for name, each in model.named_modules() if name.endswith(ending)}
    for each in chosen:
        each.register_forward_hook(lambda module, *_: called.add(module))
    model(at=torch.randn(3, 2), x=torch.randn(3, 2))
    assert called == chosen != set()


def test_the_reason_names_a_code_generator_that_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    for name in ("launch", "jit"):
        monkeypatch.delitem(sys.modules, f"gdldsl.kernels.cpu.{name}")
        monkeypatch.delattr(f"gdldsl.kernels.cpu.{name}")
    assert "llvmlite" in running._back_end.__wrapped__("cpu")

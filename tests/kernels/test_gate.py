"""On a device, a kernel is taken only after it has agreed with its formula and proved faster."""

import gc
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.kernels.interpreter import behind_the_gate, without_the_gate  # isort: skip

from gdldsl.kernels import paths
from gdldsl.kernels.cuda import launch
from gdldsl.kernels.gate import calls, launches, trial
from gdldsl.kernels.programs.builder import Builder
from gdldsl.kernels.programs.program import SHARED, Place
from gdldsl.kernels.programs.reference import evaluate
from gdldsl.kernels.programs.rows import Rows
from gdldsl.kernels.running import is_generated, obstacle, run
from tests.kernels.drawn_programs import derivatives, draw_operands, draw_program, draw_rows


class Layer(torch.nn.Module):
    """w exp(x), with a front end. `body` is what its program computes."""

    def __init__(self, body=lambda x, w: x.apply("exp") * w):
        super().__init__()
        self.weight, self.inner = torch.nn.Parameter(torch.tensor([2.0, 3])), torch.nn.Identity()
        builder = Builder()
        x, w = (builder.load(Place(builder.operand((2,), index)), 2) for index in (0, SHARED))
        builder.add_to(Place(builder.result((2,))), body(x, w))
        self.program = builder.finish()

    def formula(self, x):
        return self.inner(x).exp() * self.weight

    def forward(self, x):
        return calls.gated(kernel, Layer.formula, self, x)


def kernel(formula, layer, x):
    if not is_generated("layer", obstacle(x, layer.weight)):
        return formula(layer, x)
    return run(layer.program, [layer.inner(x), layer.weight], Rows(len(x)))[0]


@pytest.fixture(autouse=True)
def device(monkeypatch, tmp_path):
    """Its clock gives the formula 1 s, and the kernel `seconds`. `alter` sees each launch."""
    state = SimpleNamespace(seconds=0.25, now=0.0, launches=0, readings=0, seen=0)
    state.alter = lambda program, results: results
    launched = launch.launch

    def counted(program, *given):
        state.launches += 1
        return state.alter(program, launched(program, *given))

    def clock(_):
        state.now += state.seconds if state.launches > state.seen else 1
        state.seen, state.readings = state.launches, state.readings + 1
        return state.now

    torch.manual_seed(0)
    monkeypatch.setenv("GDLC_CACHE", str(tmp_path))
    monkeypatch.setattr(launch, "launch", counted)
    monkeypatch.setattr(trial, "clock", clock)
    with without_the_gate(), behind_the_gate():
        yield state


def path_of(layer, rows=5, orders=1):
    """The path of one call, whose results and derivatives must be the formula's."""
    inputs = [torch.randn(rows, 2, requires_grad=True), layer.weight]
    with paths.recorded() as taken:
        y = layer(inputs[0])
    for way, found in ((y, ours := []), (layer.formula(inputs[0]), theirs := [])):
        if orders == 1:
            found += way, *torch.autograd.grad(way.sin().sum(), inputs)
        else:
            found += derivatives(lambda _, way=way: [way], inputs, orders)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    (path,) = taken
    return path.by, path.reason


def test_a_right_and_faster_kernel_is_taken_and_tried_once_for_each_class_of_sizes(device):
    layer = Layer()
    assert path_of(layer) == ("generated", "it agreed with the formula, and was 4.00 times as fast")
    device.launches = device.readings = 0
    assert path_of(layer, rows=6)[0] == "generated"
    assert (device.launches, device.readings) == (2, 0)
    device.seconds = 2
    assert path_of(layer, rows=100)[0] == "plain"
    assert path_of(layer)[0] == "generated"


@pytest.mark.parametrize("seconds", [2, 0.99])
def test_a_kernel_that_is_not_clearly_faster_is_refused(device, seconds):
    device.seconds, layer = seconds, Layer()
    assert path_of(layer) == ("plain", f"the kernel was {1 / seconds:.2f} times as fast")
    device.launches = 0
    assert path_of(layer)[0] == "plain" and not device.launches


def with_a_wrong_slope(x, w):
    return x.apply("detach").apply("exp") * w


def with_a_wrong_curvature(x, w):
    return x.apply("detach").apply("exp") * (x - x.apply("detach") + 1) * w


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (lambda x, w: x.apply("exp") * w * 1.001, "its results are off by 1e-03"),
        (lambda x, w: x.apply("exp") * w + (x * 0 - 1).apply("sqrt"), "its results are off by nan"),
        (with_a_wrong_slope, "its gradients are off"),
    ],
)
def test_a_wrong_description_is_refused(body, fault):
    by, reason = path_of(Layer(body))
    assert by == "plain" and f"disagrees with the formula: {fault}" in reason


def test_second_derivatives_are_tried_once_they_are_in_use():
    layer, x = Layer(with_a_wrong_curvature), torch.randn(5, 2, requires_grad=True)
    assert path_of(layer)[0] == "generated"
    torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    by, reason = path_of(layer, orders=2)
    assert by == "plain" and "its second derivatives are off" in reason


def broken(program, results):
    raise RuntimeError("at 3:4\nptxas failed")


FAULTS = {
    broken: "the kernel cannot be had: ptxas failed",
    (lambda _, results: [x * 1.01 for x in results]): "disagrees with its program",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_kernel_that_is_miscompiled_or_does_not_build_is_refused(device, fault):
    device.alter = fault
    by, reason = path_of(Layer())
    assert by == "plain" and FAULTS[fault] in reason


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_derivative_that_no_trial_met_changes_no_gradient(device, fault):
    layer = Layer()
    assert path_of(layer)[0] == "generated"
    device.alter = lambda program, xs: xs if program is layer.program else fault(program, xs)
    x = torch.randn(5, 2, requires_grad=True)
    (found,) = torch.autograd.grad(layer(x * 1).sum(), x)
    torch.testing.assert_close(found, layer.formula(x))
    by, reason = path_of(layer)
    assert by == "plain" and FAULTS[fault] in reason


def test_the_reference_stands_in_by_chunks(monkeypatch):
    monkeypatch.setattr(launches, "_NUMBERS", 0)
    program, rows = draw_program(0), draw_rows(150)
    operands = [x.detach() for x in draw_operands(program, rows)]
    found = launches.guarded(mock.Mock(side_effect=RuntimeError), program, operands, rows)
    torch.testing.assert_close(found, list(evaluate(program, operands, rows)))


def test_a_trial_leaves_no_trace():
    layer, x, seen = Layer(), torch.randn(5, 2, requires_grad=True), []
    layer.inner = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Dropout())
    layer.weight.grad = torch.ones(2)
    hidden = x.sin()
    hidden.retain_grad()
    for each in (x, hidden, layer.weight):
        each.register_hook(seen.append)
    before = torch.get_rng_state()
    with paths.recorded() as taken:
        y = layer(hidden)
    after = torch.get_rng_state()
    assert [path.by for path in taken] == ["generated"]
    assert not seen and x.grad is None and hidden.grad is None
    assert layer.weight.grad.tolist() == [1, 1] and layer.inner[0].num_batches_tracked == 1
    torch.set_rng_state(before)
    torch.testing.assert_close(y, layer.formula(hidden))
    assert torch.equal(torch.get_rng_state(), after)
    y.sum().backward()
    assert len(seen) == 3


def test_a_hook_sees_no_trial():
    layer, seen = Layer(), []
    with layer.inner.register_forward_hook(lambda *_: seen.append(1)):
        layer(torch.randn(5, 2, requires_grad=True))
    assert len(seen) == 1 and path_of(layer)[0] == "generated"


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_trial_within_a_checkpoint(is_reentrant):
    layer, x = Layer(), torch.randn(5, 2, requires_grad=True)
    checkpoint(layer, x, use_reentrant=is_reentrant).sum().backward()
    torch.testing.assert_close(x.grad, layer.formula(x))
    assert all(each.gain == 4 for each in calls._verdicts.values())


def test_a_trial_in_inference_mode():
    layer = Layer()
    with torch.inference_mode(), paths.recorded() as taken:
        layer(torch.randn(5, 2))
    assert taken[0].by == path_of(layer)[0] == "generated"


@pytest.mark.parametrize("seconds", [0.5, 2])
def test_another_process_goes_the_same_way_but_checks_for_itself(device, seconds):
    device.seconds = seconds
    first = path_of(Layer())
    gc.collect()
    assert not calls._verdicts  # they go with their modules
    device.seconds, device.readings = 1 / seconds, 0
    assert path_of(Layer()) == first and not device.readings
    device.alter = broken
    assert "cannot be had" in path_of(Layer())[1]


def test_without_a_cache_each_process_measures(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GDLC_CACHE", str(tmp_path / "file" / "cache"))
    assert path_of(Layer())[0] == "generated"

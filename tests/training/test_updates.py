"""The update of the weights: clipping, and what SOAP keeps between steps."""

import pytest
import torch

from gdldsl.training import soap
from gdldsl.training.checkpoint import on_host
from gdldsl.training.step import update

SHAPES = (4, 3), (5,), (4, 3), (), (2, 3, 4)


def gradients_at(step):
    torch.manual_seed(step)
    return [torch.randn(shape) for shape in SHAPES]


def stepped(steps, state=None):
    """The optimizer after these `steps`, and how far they moved the weights."""
    weights = [torch.zeros(shape) for shape in SHAPES]
    optimizer = soap.Soap(weights)
    if state:
        optimizer.restore(state)
    for step in steps:
        for weight, gradient in zip(weights, gradients_at(step), strict=True):
            weight.grad = gradient
        optimizer.step(0.1)
    return optimizer, weights


def test_soap_goes_on_from_a_momentum_in_the_weights_own_basis():
    count = 2 * soap.REFRESH + 3
    state, later = on_host(stepped(range(count))[0].state()), range(count, count + 3)
    expected = stepped(later, state)[1]
    momentum = soap.USUAL_SOAP.momentum
    shares = (1 - momentum) * momentum ** torch.arange(count).flip(0)
    means = [
        torch.stack(each, -1) @ shares
        for each in zip(*map(gradients_at, range(count)), strict=True)
    ]
    for shape, stack in zip(dict.fromkeys(SHAPES), state["stacks"], strict=True):
        alike = torch.stack([mean for mean in means if mean.shape == shape])
        stack["mean"] = alike.view_as(stack.pop("turned_mean"))
    torch.testing.assert_close(stepped(later, state)[1], expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("size", [0.01, 100])
def test_gradients_are_clipped_as_torch_clips_them(size):
    ours, torchs = ([torch.zeros(shape) for shape in SHAPES] for _ in range(2))
    for weight, gradient in zip(ours + torchs, 2 * gradients_at(0), strict=True):
        weight.grad = size * gradient
    update(soap.Soap(ours), ours, 0.1, penalty=0)
    torch.nn.utils.clip_grad_norm_(torchs, 1.0)
    torch.testing.assert_close([x.grad for x in ours], [x.grad for x in torchs])

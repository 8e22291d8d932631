"""The derivatives of activations, for kernels that write their own backward pass."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.torch_internals import aten

# A function of each number alone, with no parameters and no randomness.
Activation = Callable[[Tensor], Tensor]


def activate_(activation: Activation, x: Tensor) -> Tensor:
    """activation(x). May overwrite `x`."""
    return F.silu(x, inplace=True) if activation is F.silu else activation(x)


def value_and_slope_(activation: Activation, x: Tensor) -> tuple[Tensor, Tensor]:
    """activation(x) and activation'(x). May overwrite `x`."""
    if activation is F.silu:
        # With s = sigmoid(x), the slope is s + (1 - s) x s, so one exponential gives both.
        slope = x.sigmoid()
        return x.mul_(slope), torch.lerp(x, x.new_ones(()), slope, out=slope)
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        value = activation(x)
    return value.detach(), torch.autograd.grad(value, x, torch.ones_like(x))[0]


def times_slope_(activation: Activation, x: Tensor, grad: Tensor) -> Tensor:
    """grad * activation'(x), with `grad` broadcast to the shape of `x`. May overwrite `x`."""
    if activation is F.silu:
        return aten.silu_backward(grad, x, grad_input=x)
    return value_and_slope_(activation, x)[1].mul_(grad)

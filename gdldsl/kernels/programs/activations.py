"""The language's activations, on values of a program."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F

from gdldsl.kernels.programs.builder import Value

Activation = Callable[[Value], Value]


def silu(x: Value) -> Value:
    return x * x.apply("sigmoid")


def relu(x: Value) -> Value:
    # Both sides keep a NaN, and the slope at 0 is 0, as in torch.
    return x.builder.if_less(0, x, x, x.builder.if_less(x, math.inf, 0, x))


def leaky_relu(x: Value, slope: float = 0.1) -> Value:
    return x.builder.if_less(0, x, x, x * slope)


def gelu(x: Value) -> Value:
    return x * ((x * math.sqrt(0.5)).apply("erf") * 0.5 + 0.5)


def tanh(x: Value) -> Value:
    return x.apply("tanh")


ACTIVATIONS: dict[object, Activation] = {F.silu: silu, F.relu: relu, F.gelu: gelu, torch.tanh: tanh}


def activation_of(function: object) -> Activation | None:
    """The one that is torch's `function`, or a module's own copy of the runtime's `leaky`."""
    is_leaky = getattr(function, "__name__", "").lstrip("_") == "leaky"
    return leaky_relu if is_leaky else ACTIVATIONS.get(function)

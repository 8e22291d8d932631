"""Follows torch's operations on example tensors, and does each to their addresses too."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gdldsl.kernels.programs import activations
from gdldsl.kernels.programs.builder import Value
from gdldsl.kernels.rowwise.addresses import Addresses, UntraceableError
from gdldsl.kernels.rowwise.arrays import Arrays
from gdldsl.torch_internals import Watcher, tree_leaves, tree_map_only

_RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze", "clone", "alias", "_to_copy"}
_MOVES = {"t", "transpose", "permute", "expand", "slice", "select", "diagonal", "flip", "repeat"}
_MOVES |= {"cat", "stack", "split", "split_with_sizes", "unbind", "index", "index_select"}
# These read only the shape of their argument.
_FACTORIES = {"new_full", "new_zeros", "new_ones", "full_like", "zeros_like", "ones_like"}


def _power(x: Value, exponent: float) -> Value:
    if exponent < 0:
        return 1 / _power(x, -exponent)
    if exponent in (0.25, 0.5):
        return _power(x, 2 * exponent).apply("sqrt")
    if exponent not in (1, 2, 3):
        raise UntraceableError(f"no kernel takes the power {exponent}")
    return functools.reduce(Value.__mul__, [x] * int(exponent))


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate != "none":
        raise UntraceableError("no kernel approximates gelu")
    return activations.gelu(x)


_POINTWISE: dict[str, Callable[..., Value]] = {
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "neg": lambda x: -x,
    "pow": _power,
    "rsqrt": lambda x: _power(x, -0.5),
    "reciprocal": lambda x: 1 / x,
    "silu": activations.silu,
    "relu": activations.relu,
    "leaky_relu": lambda x, slope=0.01: activations.leaky_relu(x, slope),
    "gelu": _gelu,
    **{op: functools.partial(Value.apply, op=op) for op in ("exp", "sqrt", "tanh", "sigmoid")},
}


class Follower(Watcher):
    """A tensor that comes from no operand has no addresses. Its values are constants."""

    def __init__(self, arrays: Arrays, dtype: torch.dtype) -> None:
        super().__init__()
        self.arrays, self.dtype = arrays, dtype
        self.followed: dict[int, tuple[Tensor, Addresses]] = {}
        self.passes = 0  # of torch over the rows, which a kernel saves

    def follow(self, x: Tensor, addresses: Addresses) -> Tensor:
        if x.dtype != self.dtype:
            raise UntraceableError(f"it computes in {x.dtype} too")
        self.followed[id(x)] = x, addresses.reshape(x.shape)
        return x

    def addresses(self, x: Tensor) -> Addresses:
        if id(x) in self.followed:
            return self.followed[id(x)][1]
        return self.arrays.constants(np.array(x.tolist(), float).reshape(x.shape))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise UntraceableError(f"`{name}` draws random numbers")
        is_followed = any(id(x) in self.followed for x in tree_leaves((args, kwargs)))
        if not is_followed or name in _FACTORIES:
            return func(*args, **kwargs)
        if name in _RESHAPES:
            found: Any = self.addresses(args[0])
        elif name in _MOVES:
            found = self._moved(func, args, kwargs)
        else:
            self.passes += 1
            found = self._computed(name, *tree_map_only(Tensor, self.addresses, (args, kwargs)))
        result = func(*args, **kwargs)
        for x, addresses in zip(tree_leaves(result), tree_leaves(found), strict=True):
            self.follow(x, addresses)
        return result

    def _moved(self, func: Any, args: Any, kwargs: Any) -> Any:
        def shadow(x: Tensor) -> Tensor:
            return torch.from_numpy(self.addresses(x)) if x.is_floating_point() else x

        return tree_map_only(
            Tensor, Tensor.numpy, func(*tree_map_only(Tensor, shadow, args), **kwargs)
        )

    def _computed(self, name: str, args: Any, kwargs: Any) -> Any:
        if name in _POINTWISE:
            count = sum(isinstance(x, np.ndarray) for x in args)
            rule = _POINTWISE[name]
            return self.arrays.pointwise(
                lambda *xs: rule(*xs, *args[count:], **kwargs), *args[:count]
            )
        if name not in _COMPOUND:
            raise UntraceableError(f"no kernel computes `{name}`")
        return _COMPOUND[name](self.arrays, *args, **kwargs)


def _sum(arrays: Arrays, x: Addresses, axes: Sequence[int] = (), *_: bool) -> Addresses:
    return arrays.total(x, axes or range(x.ndim))


def _mean(arrays: Arrays, x: Addresses, axes: Sequence[int] = (), *_: bool) -> Addresses:
    total = _sum(arrays, x, axes)
    return arrays.pointwise(lambda y: y * (total.size / x.size), total)


def _layer_norm(
    arrays: Arrays,
    x: Addresses,
    shape: Sequence[int],
    weight: Addresses | None,
    bias: Addresses | None,
    eps: float,
) -> tuple[Addresses, Addresses, Addresses]:
    axes = range(-len(shape), 0)
    mean = _mean(arrays, x, axes)
    x = arrays.pointwise(Value.__sub__, x, mean)
    variance = _mean(arrays, arrays.pointwise(lambda y: y * y, x), axes)
    factor = arrays.pointwise(lambda y: _power(y + eps, -0.5), variance)
    x = arrays.pointwise(Value.__mul__, x, factor)
    x = x if weight is None else arrays.pointwise(Value.__mul__, x, weight)
    return x if bias is None else arrays.pointwise(Value.__add__, x, bias), mean, factor


def _addmm(arrays: Arrays, bias: Addresses, x: Addresses, y: Addresses) -> Addresses:
    return arrays.pointwise(Value.__add__, arrays.product(x, y), bias)


_COMPOUND: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "native_layer_norm": _layer_norm,
    "mm": lambda arrays, x, y: arrays.product(x, y),
    "addmm": _addmm,
    "bmm": lambda arrays, xs, ys: np.stack([*map(arrays.product, xs, ys)]),
}

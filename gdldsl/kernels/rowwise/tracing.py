"""Turns a row-wise method into a program, by running it on a stand-in for its module."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.kernels.geometry import forms
from gdldsl.kernels.programs.program import SHARED, Array, Program
from gdldsl.kernels.rowwise.addresses import (
    EXAMPLE_ROWS,
    ROW_BITS,
    UntraceableError,
    rows_read,
    source_of,
)
from gdldsl.kernels.rowwise.members import Members, settings_of
from gdldsl.kernels.rowwise.operations import Follower
from gdldsl.kernels.rowwise.tied import TiedArrays, blocks_of
from gdldsl.kernels.rowwise.worth import worthwhile_rows

# With more labels or cells in a row, torch has enough to do in each call.
_MOST_VECTORS = 32


class Call(NamedTuple):
    """All that a trace depends on, besides the members.

    Each of `arguments` is a tensor's shape after the rows, `int` for the number of rows, or None.
    The last are given by their `keywords`. With `ties`, the kernel reads tied maps' coordinates.
    """

    arguments: tuple[Any, ...]
    keywords: tuple[str, ...]
    dtype: torch.dtype
    ties: bool


class Trace(NamedTuple):
    """`program` takes the tensor arguments, the weights, and then the `matrices`.

    Each of those is what a tying makes of its coordinates: their numbers among modules and weights.
    `packed` makes the method's return value of the results. It pays for so many `rows`.
    """

    program: Program
    matrices: tuple[tuple[int, int], ...]
    packed: Callable[[Sequence[Tensor]], Any]
    rows: range


def traced(
    method: Callable[..., Any], members: Members, shapes: Sequence[torch.Size], call: Call
) -> Trace | str:
    """The trace for weights of these `shapes`, or why there is none."""
    if any(isinstance(x, tuple) and math.prod(x[:-1]) > _MOST_VECTORS for x in call.arguments):
        return "a row has too many labels or cells to unroll"
    try:
        with torch.inference_mode(False), torch.no_grad():
            return _Tracing(call).trace(method, members, shapes)
    except UntraceableError as failure:
        return str(failure)
    except (ValueError, RuntimeError, TypeError, AttributeError, LookupError) as failure:
        # If the arguments are to blame, the plain method says so in its own words.
        return f"it fails on examples: {failure}"


def is_tying(module: nn.Module) -> bool:
    return _is_named(type(module).forward, "Tying.forward")


def _is_named(function: Any, name: str) -> bool:
    return bool(getattr(function, "__qualname__", "").lstrip("_") == name)


class _Tracing:
    def __init__(self, call: Call) -> None:
        self.call, self.arrays = call, TiedArrays()
        self.follower = Follower(self.arrays, call.dtype)
        self.weights: list[Tensor] = []
        self.matrices: list[tuple[int, int]] = []

    def _example(self, array: Array) -> Tensor:
        return self._with_addresses(self.arrays.operand(array))

    def _with_addresses(self, addresses: Any) -> Tensor:
        x = torch.zeros(addresses.shape, dtype=self.call.dtype, device="cpu")
        return self.follower.follow(x, addresses)

    def trace(
        self, method: Callable[..., Any], members: Members, shapes: Sequence[torch.Size]
    ) -> Trace:
        arguments = [
            EXAMPLE_ROWS if each is int else each if each is None else self._example(Array(each))
            for each in self.call.arguments
        ]
        self.weights = [self._example(Array(tuple(shape), SHARED)) for shape in shapes]
        root, count = self._stand_in(members), len(arguments) - len(self.call.keywords)
        options = dict(zip(self.call.keywords, arguments[count:], strict=True))
        with self.follower:
            returned = method(root, *arguments[:count], **options)
        for x in returned if isinstance(returned, tuple) else [returned]:
            if not isinstance(x, Tensor) or x.dtype != self.call.dtype:
                raise UntraceableError(f"it returns more than tensors of {self.call.dtype}")
            self.arrays.write(self.follower.addresses(x))
        packed = getattr(returned, "_make", tuple) if isinstance(returned, tuple) else _only
        program = self.arrays.finish()
        rows = worthwhile_rows(program, self.follower.passes)
        return Trace(program, tuple(self.matrices), packed, rows)

    def _stand_in(self, members: Members) -> nn.Module:
        """A copy of the members with example tensors. The real ones may be in use meanwhile."""
        copies = [nn.Module()]
        for number, (module, slot) in enumerate(zip(members.modules, members.places, strict=True)):
            copy = object.__new__(type(module))
            nn.Module.__init__(copy)
            vars(copy).update(settings_of(module))
            # Without its marks, so that it is a part of this trace.
            forward = inspect.unwrap(type(module).forward)
            if is_tying(module):
                forward = functools.partial(self._tying, number, forward)
            elif _is_named(forward, "Product.forward"):
                forward = self._product
            if forward is not type(module).forward:
                vars(copy)["forward"] = functools.partial(forward, copy)
            copies[slot.owner].add_module(slot.name, copy)
            copies.append(copy)
        fixed = [(slot, x if x is None else x.cpu()) for slot, x in members.fixed]
        for (owner, name), x in (*fixed, *zip(members.weights, self.weights, strict=True)):
            vars(copies[owner])[name] = x
        for copy in copies:
            del copy.training  # no guard reads it, so no trace may
        return copies[0]

    def _tying(self, number: int, formula: Any, tying: Any, coordinates: Tensor) -> Tensor:
        weight = [x is coordinates for x in self.weights].index(True)
        self.follower.passes += 1
        if self.call.ties and (blocks := blocks_of(tying, coordinates.shape)) is not None:
            source = source_of(int(self.follower.addresses(coordinates).flat[0]))
            return self._with_addresses(self.arrays.tied(source, blocks))
        self.matrices.append((number, weight))
        matrix = formula(tying, torch.zeros_like(coordinates))
        return self._example(Array(tuple(matrix.shape), SHARED))

    def _product(
        self, layer: Any, left: Sequence[Tensor], right: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        if reason := forms.obstacle_in(layer.contract):
            raise UntraceableError(reason)
        arrays, addresses, rest = self.arrays, self.follower.addresses, left[0].shape[2:]
        weight, rows = source_of(int(addresses(layer.weight).flat[0])), []
        self.follower.passes += 2
        for row in range(len(left[0])):
            a, b = ([addresses(x)[row].reshape(x.shape[1], -1) for x in xs] for xs in (left, right))
            bits = rows_read(np.concatenate(a + b).ravel())
            u, v = ([[arrays.gathered(c & ~ROW_BITS) for c in x] for x in xs] for xs in (a, b))
            results = forms.product(layer, u, v, weight)
            rows.append([np.stack([arrays.addresses(c) for c in y]) + bits for y in results])
        stacked = map(np.stack, zip(*rows, strict=True))
        return tuple(self._with_addresses(y.reshape(*y.shape[:2], *rest)) for y in stacked)


def _only(results: Sequence[Tensor]) -> Tensor:
    return results[0]

"""Keeps a model in one graph of `torch.compile` where it reads values.

Nothing is registered with torch, and its compiler is not imported, until a trace gets here.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, cast

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, Result
from gdldsl.torch_internals import assume, is_traced, open_size, past_dynamo


def opaque(fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a function one operation of any trace, which runs eagerly within the compiled graph.

    `fake` takes the same arguments, and gives empty results. They must be new and contiguous.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @cache
        def operation() -> Callable[..., Any]:
            name = f"gdldsl::{function.__name__.strip('_')}"
            registered = torch.library.custom_op(name, function, mutates_args=())
            registered.register_fake(fake)
            return registered

        def operate(*arguments: Any) -> Any:
            return (operation() if is_traced() else function)(*arguments)

        return wraps(function)(lambda *arguments: past_dynamo(operate, *arguments))

    return decorate


@opaque(lambda size: size.new_empty(open_size(1), 0))
def _empty_rows(size: Tensor) -> Tensor:
    return size.new_empty(int(size), 0)


def read_size(_: Formula[int], size: Tensor) -> int:
    """Unlike `item`, it breaks no graph."""
    if torch.compiler.is_dynamo_compiling():
        return cast(int, _empty_rows(size).shape[0])
    number = cast(int, size.item())
    if is_traced():
        assume(number >= 1)
    return number


def with_live_autograd(formula: Formula[Result], *arguments: Any) -> Result:
    """For a formula that takes derivatives, which Dynamo cannot read."""
    return cast(Result, past_dynamo(formula, *arguments))

"""Keeps a model in one graph of `torch.compile` where it reads values.

Nothing is registered with torch, and its compiler is not imported, until a trace gets here.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

from gdldsl.kernels.internals import is_traced, past_dynamo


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

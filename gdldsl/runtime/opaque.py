"""Keeps a model in one graph of `torch.compile` where it reads values or takes derivatives.

Nothing is registered with torch, and its compiler is not imported, until a trace gets here.
"""

import itertools
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, cast

import torch

from gdldsl.runtime.dispatch import _is_traced


def _past_dynamo(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` as Python runs it, and not by Dynamo's reading of its code.

    Its operations still enter the graph, with a live autograd that can be asked for derivatives.
    """
    if torch.compiler.is_dynamo_compiling():
        return torch._dynamo.nonstrict_trace(function)(*arguments)
    return function(*arguments)


def _opaque(outline: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a function one operation of any trace, which runs eagerly within the compiled graph.

    `outline` takes the same arguments, and gives empty results. They must be new and contiguous.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @cache
        def operation() -> Callable[..., Any]:
            # Each generated module has its own copy of the function.
            names = (f"{function.__name__.strip('_')}_{number}" for number in itertools.count())
            name = next(name for name in names if not hasattr(torch.ops.gdlc, name))
            registered = torch.library.custom_op(f"gdlc::{name}", function, mutates_args=())
            registered.register_fake(outline)
            return registered

        def operate(*arguments: Any) -> Any:
            return (operation() if _is_traced() else function)(*arguments)

        return wraps(function)(lambda *arguments: _past_dynamo(operate, *arguments))

    return decorate


def _open_size(least: int = 0) -> int:
    """For an outline: a size that only the values decide."""
    # The context's `new_dynamic_size` would break the graph, unless `fullgraph` forbids that.
    sizes = torch.library.get_ctx()._shape_env
    return cast(int, torch._library.fake_impl.allocate_size(sizes, least))

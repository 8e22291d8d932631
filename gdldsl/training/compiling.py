"""Training under `torch.compile`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from gdldsl.diagnostics import Code, Span, error, one_line
from gdldsl.torch_internals import is_compiler_failure, tracing_once

Backend = str | Callable[..., Any]


class _Compiled(nn.Module):
    def __init__(self, model: nn.Module, backend: Backend, fullgraph: bool) -> None:
        super().__init__()
        self.model = torch.compile(model, dynamic=True, backend=backend, fullgraph=fullgraph)

    def forward(self, *arguments: Any, **named: Any) -> Any:
        with tracing_once():
            return self.model(*arguments, **named)


def compiled(model: nn.Module, backend: Backend = "inductor", fullgraph: bool = False) -> nn.Module:
    """`model` as `gdlc train --compile` runs it: with the same weights, and dynamic sizes.

    Its derivatives can be trained on, if it takes them by the runtime's `Derivatives`.
    They need an unbroken graph, which `fullgraph` demands. Only a user's block can break it.
    """
    return _Compiled(model, backend, fullgraph)


@contextmanager
def reporting_failures(is_compiled: bool) -> Iterator[None]:
    """The compiler runs within the steps, forward and backward, whenever it meets a new case."""
    try:
        yield
    except RuntimeError as failure:
        if not (is_compiled and is_compiler_failure(failure)):
            raise
        message = f"torch.compile failed: {one_line(failure, 300)}"
        remedy = "leave `--compile` out; on the CPU it needs a C++ compiler"
        raise error(Code.NOT_SUPPORTED, message, Span("--compile"), remedy) from None

"""Training under `torch.compile`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import nn

from gdldsl.diagnostics import Code, Span, error


def compiled(model: nn.Module) -> nn.Module:
    """Shares its weights with `model`. Sizes are dynamic, as batches of sets differ."""
    return cast(nn.Module, torch.compile(model, dynamic=True))


@contextmanager
def reporting_failures(is_compiled: bool) -> Iterator[None]:
    """The compiler runs within the steps, forward and backward, whenever it meets a new case."""
    try:
        yield
    except RuntimeError as failure:
        if not (is_compiled and isinstance(failure, torch._dynamo.exc.TorchDynamoException)):
            raise
        message = f"torch.compile failed: {' '.join(str(failure).split())[:300]}"
        remedy = "leave `--compile` out; on the CPU it needs a C++ compiler"
        raise error(Code.NOT_SUPPORTED, message, Span("--compile"), remedy) from None

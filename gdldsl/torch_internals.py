"""The private names of torch that checking and training need. A rename there is mended here."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only
add_each, multiply_each, copy_each = torch._foreach_add_, torch._foreach_mul_, torch._foreach_copy_


class Watcher(TorchDispatchMode):
    """Its `__torch_dispatch__` sees each aten operation."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip it, torch imports it, which takes seconds


def was_written_to(x: Tensor) -> bool:
    return x._version > 0


def is_compiler_failure(failure: Exception) -> bool:
    return isinstance(failure, torch._dynamo.exc.TorchDynamoException)


@contextmanager
def tracing_once() -> Iterator[None]:
    """Settings under which one trace of `torch.compile` serves all batches."""
    from torch.fx.experimental._config import patch  # type: ignore[attr-defined]

    with (
        # Else sizes that happen to be equal at first would have to stay so.
        patch(use_duck_shape=False),
        # A model's floats are constants, and finding that out would take a second trace.
        torch._dynamo.config.patch(specialize_float=True),
    ):
        yield

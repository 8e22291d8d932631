"""Records a model's operations at symbolic sizes, its derivatives included."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch.backends import mkldnn, nnpack

from gdldsl.export.signature import Argument, Size
from gdldsl.torch_internals import SymbolicTrace, aten

# Where Python branches on a size, the trace goes as it would for this one, or those after it.
ORDINARY_SIZE = 101


def trace(
    function: Callable[[Mapping[str, Any]], dict[str, Tensor]],
    arguments: Mapping[str, Argument],
    decompositions: Mapping[Any, Callable[..., Any]],
) -> fx.GraphModule:
    """A graph from `arguments` to a tuple of the results, both in their order."""
    tracer, symbols = SymbolicTrace(), dict[Size, Any]()
    hints = itertools.count(ORDINARY_SIZE, 6)

    def symbol(size: int | Size) -> Any:
        if isinstance(size, Size) and size not in symbols:
            # Not a symbol times the unit: ONNX could not read that symbol from an input.
            symbols[size] = tracer.size(size.least * size.unit, next(hints) * size.unit)
        return symbols[size] if isinstance(size, Size) else size

    def example(argument: Argument) -> Any:
        if isinstance(argument.shape, Size):
            return symbol(argument.shape)
        dtype = getattr(torch, argument.dtype)
        with tracer.mode:
            return torch.empty([symbol(size) for size in argument.shape], dtype=dtype)

    def flat(*values: Any) -> tuple[Tensor, ...]:
        return tuple(function(dict(zip(arguments, values, strict=True))).values())

    # The derivative of `clamp` works in place, which no program may.
    decompositions = {aten.logical_and_.default: torch.logical_and, **decompositions}
    examples = list(map(example, arguments.values()))
    # These libraries take a convolution only from some size on, which the trace would then demand.
    with torch.no_grad(), nnpack.flags(False), mkldnn.flags(False, allow_tf32=None):
        return tracer.graph(flat, examples, decompositions)

"""How a module finds gdldsl's kernels, and when it may read the values of a tensor."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

_Formula = TypeVar("_Formula", bound=Callable[..., Any])


def tuned(formula: _Formula, **facts: bool) -> _Formula:
    """Where gdldsl is installed, its kernels compute `formula` faster, unless GDLC_KERNELS=0."""
    try:
        kernels = os.environ.get("GDLC_KERNELS") != "0" and import_module("gdldsl.kernels")
    except ImportError:
        return formula
    return cast(_Formula, kernels.select(formula, version=2, **facts)) if kernels else formula


def rowwise(method: _Formula) -> _Formula:
    """Each row of its results is from that row of its arguments alone, so it can be one kernel."""
    return tuned(method, is_rowwise=True)


@tuned
def _is_traced() -> bool:
    return torch.compiler.is_compiling()


@tuned
def _is_eager_cpu(x: Tensor) -> bool:
    """Whether the values of `x` can be read for free, with no tracer or transform watching."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
    is_ordinary = not is_traced and type(x) in (Tensor, torch.nn.Parameter)
    return is_ordinary and x.is_cpu and torch.func.debug_unwrap(x) is x


def _index_outside(index: Tensor, total: int) -> int | None:
    """A value of `index` that is not within 0..total-1, if one can be seen for free."""
    ends = map(int, index.aminmax()) if _is_eager_cpu(index) and index.numel() else ()
    return next((value for value in ends if not 0 <= value < total), None)


@tuned
def _read_size(size: Tensor) -> int:
    """The one number in `size`, which is at least 1."""
    return torch.sym_max(size.item(), 1)

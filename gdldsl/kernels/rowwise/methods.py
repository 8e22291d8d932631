"""Calls a row-wise method's kernel wherever that computes the same, and else the method itself."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.kernels.gate import calls
from gdldsl.kernels.programs.rows import Rows
from gdldsl.kernels.rowwise.members import KEPT, Members
from gdldsl.kernels.rowwise.tracing import Call, Trace, is_tying, traced
from gdldsl.kernels.running import is_generated, launch, obstacle, run
from gdldsl.torch_internals import is_traced, like_these

Traces = dict[Any, Trace | str]


def fused(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method`, as one generated kernel wherever it can be."""
    kernel = _Method(method)

    def call(self: nn.Module, *arguments: Any, **options: Any) -> Any:
        if is_traced():
            return method(self, *arguments, **options)
        if calls.is_needed():
            return calls.gated(kernel.compute, method, self, *arguments, **options)
        return kernel.compute(method, self, *arguments, **options)

    # Dynamo limits the compilations of one code object, which all methods would share.
    call.__code__ = call.__code__.replace(co_name=method.__name__)
    return functools.wraps(method)(call)


class _Kept(dict["_Method", "_Bound"]):
    """Stays with a module. Its copies and pickles have None instead."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class _Bound:
    """A method's members in one module, and the traces of all modules with members like them."""

    def __init__(self, method: "_Method", module: nn.Module) -> None:
        function = method.function
        self.module = weakref.ref(module)
        self.members = Members(module, function.__code__.co_names, function.__module__)
        self.has_tyings = any(map(is_tying, self.members.modules))
        self.are_as_checked: Callable[..., bool] = lambda *_: False
        self.kind: object = None  # the dtype and device of the weights that were checked
        self.shapes: tuple[torch.Size, ...] | None = None
        self.is_contiguous = False
        self.traces: Traces = {}

    def check(self, known: dict[Hashable, Traces], like: Tensor, weights: list[Any]) -> str:
        """Why no kernel takes these `weights` with tensors `like` this one, or else nothing."""
        if reason := self.members.alteration or obstacle(like, *weights):
            return reason
        shapes = tuple([x.shape for x in weights])
        if shapes != self.shapes:
            self.shapes = shapes
            self.traces = known.setdefault((self.members.description(), shapes), {})
        self.kind, self.are_as_checked = (like.dtype, like.device), like_these(weights)
        self.is_contiguous = all(map(Tensor.is_contiguous, weights))
        return ""


class _Method:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, f"`{function.__qualname__}`"
        self.known: dict[Hashable, Traces] = {}

    def compute(
        self, formula: Callable[..., Any], module: nn.Module, /, *arguments: Any, **options: Any
    ) -> Any:
        found = self._computed(module, (*arguments, *options.values()), tuple(options))
        reason = found if isinstance(found, str) else ""
        return found if is_generated(self.name, reason) else formula(module, *arguments, **options)

    def _bound(self, module: nn.Module) -> tuple[_Bound, list[Any]]:
        attributes = vars(module)
        kept = attributes.get(KEPT)
        bound = kept.get(self) if kept else None
        if bound is not None and bound.module() is module:
            weights = bound.members.current_weights()
            if weights is not None:
                return bound, weights
        # A shallow copy of a module has its original's, which must stay as it is.
        others = {key: each for key, each in (kept or {}).items() if each.module() is module}
        bound = _Bound(self, module)
        attributes[KEPT] = _Kept({**others, self: bound})
        return bound, bound.members.read_weights()

    def _computed(self, module: nn.Module, values: Sequence[Any], keywords: tuple[str, ...]) -> Any:
        """What the method returns, or why no kernel computes it."""
        tensors = [x for x in values if isinstance(x, Tensor)]
        if reason := obstacle(*tensors) if tensors else "it is given no tensor":
            return reason
        like = tensors[0]
        rows = like.shape[0] if like.dim() else 0
        forms: list[object] = []
        for x in values:
            if isinstance(x, Tensor) and (shape := x.shape)[:1] == (rows,):
                forms.append(shape[1:])
            elif x is None or (type(x) is int and x == rows):
                forms.append(None if x is None else int)
            else:
                return "its arguments differ in their rows"
        if not rows:
            return "there are no rows"
        bound, weights = self._bound(module)
        if reason := bound.members.hooks():
            return reason
        is_checked = bound.kind == (like.dtype, like.device) and bound.are_as_checked(*weights)
        if not is_checked and (reason := bound.check(self.known, like, weights)):
            return reason
        learns = torch.is_grad_enabled() and any(x.requires_grad for x in tensors + weights)
        ties = bound.has_tyings and not learns and like.is_cpu
        trace = self._trace(bound, Call(tuple(forms), keywords, like.dtype, ties), rows)
        if isinstance(trace, str):
            return trace
        if learns:  # the pass back reads them, and a loop may have refilled its data by then
            tensors = [x if x.requires_grad else x.clone() for x in tensors]
        if learns or trace.matrices or not bound.is_contiguous:
            modules = bound.members.modules
            matrices = [modules[tying](weights[weight]) for tying, weight in trace.matrices]
            return trace.packed(run(trace.program, tensors + weights + matrices, Rows(rows)))
        operands = [x.contiguous() for x in tensors] + weights
        return trace.packed(launch(trace.program, operands, Rows(rows)))

    def _trace(self, bound: _Bound, call: Call, rows: int) -> Trace | str:
        if (trace := bound.traces.get(call)) is None:
            trace = traced(self.function, bound.members, bound.shapes or (), call)
            bound.traces[call] = trace
        if not isinstance(trace, str) and rows in trace.rows:
            return trace
        if call.ties:
            return self._trace(bound, call._replace(ties=False), rows)
        return trace if isinstance(trace, str) else "torch is as fast at these sizes"

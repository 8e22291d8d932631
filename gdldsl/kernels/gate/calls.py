"""Knows which formula is being computed, and gives the verdict on its kernel when it is asked.

A front end needs to do nothing for this: it asks for an `obstacle`, and a refusal is one.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.kernels.gate.trial import Contest, Verdict
from gdldsl.torch_internals import backward_pass_id

# The types of device on which kernels must prove themselves.
DEVICES = {"cuda"}


@dataclass(slots=True)
class _Call:
    """Without a `contest`, the `verdict` is given."""

    contest: Contest | None
    verdict: Verdict | None = None
    backward_pass: int = -1


class _Thread(threading.local):
    call: _Call | None = None


_thread = _Thread()
_verdicts: dict[Hashable, Verdict] = {}


def is_needed() -> bool:
    """Whether any tensor could be on such a device. If not, calls need not be `gated`."""
    return not torch.compiler.is_compiling() and torch.cuda.is_initialized()


def gated(
    kernel: Callable[..., Any], formula: Callable[..., Any], /, *given: Any, **options: Any
) -> Any:
    """`kernel(formula, ...)`, whose obstacles then include the verdict."""
    contest, outer = Contest(kernel, formula, given, options), _thread.call
    _thread.call = _Call(contest, None, backward_pass_id())
    try:
        return kernel(formula, *given, **options)
    finally:
        _thread.call = outer


@contextmanager
def under(verdict: Verdict | None) -> Iterator[None]:
    """What is launched within belongs to that `verdict`, as the derivatives of its kernel do."""
    outer, _thread.call = _thread.call, _Call(None, verdict)
    try:
        yield
    finally:
        _thread.call = outer


def current() -> Verdict | None:
    return _thread.call.verdict if _thread.call else None


def objection(device: torch.device) -> str:
    """Why the call in progress may not take its kernel, or else nothing. It may hold the trial."""
    call = _thread.call
    # A backward pass that a formula has started does not compute that formula.
    if call is None or call.contest is None or call.backward_pass != backward_pass_id():
        return ""
    if call.verdict is None:
        call.verdict = _verdict(call.contest, device, call.backward_pass >= 0)
    return call.verdict.refusal


def _verdict(contest: Contest, device: torch.device, is_in_backward: bool) -> Verdict:
    modules: list[nn.Module] = []
    sizes = _sizes((contest.arguments, tuple(contest.options.items())), modules), _settings()
    key = contest.formula, device, sizes, *map(weakref.ref, modules)
    known = _verdicts.get(key)
    # What a checkpoint computes again must take the path that it took at first.
    if known and (is_in_backward or known.stands):
        return known
    if known and known.failure:
        verdict = Verdict(known.failure)
    elif reason := contest.hindrance(modules, device):
        return known or Verdict(reason)
    else:
        order = known.wanted_order if known else int(torch.is_grad_enabled())
        verdict = contest.judged(modules, device, order, sizes, under)
    for module in modules if not known else ():
        weakref.finalize(module, _verdicts.pop, key, None)
    _verdicts[key] = verdict
    return verdict


def _settings() -> Hashable:
    return torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()


def _sizes(x: Any, modules: list[nn.Module], depth: int = 0) -> Hashable:
    """What tells calls apart, with each size to within a factor of 4. It gathers the `modules`."""
    if isinstance(x, Tensor):
        return x.dtype, x.requires_grad, *[(n.bit_length() + 1) // 2 for n in x.shape]
    if isinstance(x, tuple | list):
        return tuple([_sizes(each, modules, depth) for each in x])
    if isinstance(x, int):
        return (x.bit_length() + 1) // 2
    if isinstance(x, nn.Module):
        modules.append(x)
        return x.training
    if callable(x):
        return getattr(x, "__name__", None)
    if depth < 2 and hasattr(x, "__dict__"):  # such as a graph; its dictionaries are caches
        fields = [each for each in vars(x).values() if not isinstance(each, dict)]
        return _sizes(fields, modules, depth + 1)
    return x if isinstance(x, str) else None

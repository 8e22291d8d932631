"""Runs a kernel and its formula side by side, and leaves no trace in the caller's computation."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import torch
from filelock import FileLock
from torch import Tensor, nn

from gdldsl.kernels import cache, paths
from gdldsl.kernels.gate.agreement import disagreement
from gdldsl.tensor_cores import float32_arithmetic
from gdldsl.torch_internals import has_gradient_hooks, has_hooks, tree_leaves, tree_map_only

# A smaller gain could be noise.
_LEAST_GAIN = 1.05
_TIMINGS = 3


@dataclass(eq=False)
class Verdict:
    """On one formula's kernel for one class of sizes, tried with derivatives up to `order`."""

    refusal: str = ""
    order: int = 0
    gain: float | None = None  # the formula's time over the kernel's
    # What its launches have shown since.
    wanted_order: int = 0
    failure: str = ""
    # While it is on trial: each launch's program and rows.
    launches: list[Any] | None = field(default=None, repr=False)

    @property
    def stands(self) -> bool:
        return bool(self.refusal) or not (self.failure or self.wanted_order > self.order)

    @property
    def merit(self) -> str:
        return f"it agreed with the formula, and {_speed(self.gain)}" if self.gain else ""


def _speed(gain: float) -> str:
    return f"was {gain:.2f} times as fast"


class _Declined(Exception):
    """The kernel has reasons of its own to call the formula."""


class Contest(NamedTuple):
    kernel: Callable[..., Any]
    formula: Callable[..., Any]
    arguments: Sequence[Any]
    options: dict[str, Any]

    def hindrance(self, modules: list[nn.Module], device: torch.device) -> str:
        """Why no trial can be held just now, or else nothing."""
        # Those of a method's own module are called around it.
        inner = (each for x in modules for each in x.modules() if each is not self.arguments[0])
        if any(map(has_hooks, inner)):
            return "a trial of the kernel would call hooks"
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return "the kernel was not tried before the capture of a CUDA graph"
        return ""

    def judged(
        self,
        modules: list[nn.Module],
        device: torch.device,
        order: int,
        sizes: Hashable,
        under: Callable[[Verdict], contextlib.AbstractContextManager[None]],
    ) -> Verdict:
        """`under` tells the gate which verdict a launch belongs to."""
        verdict = Verdict(order=order, launches=[])

        @functools.wraps(self.formula)
        def decline(*_: Any, **__: Any) -> None:
            raise _Declined

        def by_kernel(*arguments: Any, **options: Any) -> Any:
            with under(verdict):
                return self.kernel(decline, *arguments, **options)

        with paths.apart() as taken, _same_draws(device), _undisturbed(modules):
            trial = _Trial(self, modules, device, verdict, by_kernel)
            try:
                verdict.refusal = trial.disagreement() or trial.slowness(sizes)
            except _Declined:
                verdict.refusal = (taken and taken[-1].reason) or "no kernel takes these arguments"
            except Exception as failure:  # whatever is the caller's fault, the formula raises again
                verdict.refusal = f"its trial failed: {brief(failure)}"
        verdict.launches = None
        return verdict


def brief(failure: Exception) -> str:
    """Triton's errors begin with the kernel's text, and end with the cause."""
    return [type(failure).__name__, *str(failure).strip().splitlines()][-1][:200]


@contextlib.contextmanager
def _undisturbed(modules: list[nn.Module]) -> Iterator[None]:
    """Hides what is saved for gradients from any checkpoint, and restores running statistics."""
    buffers = [(x, x.clone()) for module in modules for x in module.buffers()]
    try:
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x):
            yield
    finally:
        for buffer, before in buffers:
            if not torch.equal(buffer, before):
                buffer.data.copy_(before)


def _same_draws(device: torch.device) -> contextlib.AbstractContextManager[None]:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def clock(device: torch.device) -> float:
    """The time at which the device has done all its work."""
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter()


class _Trial:
    """Both ways get new leaves for the tensors, so no gradient enters the caller's graph."""

    def __init__(
        self,
        contest: Contest,
        modules: list[nn.Module],
        device: torch.device,
        verdict: Verdict,
        by_kernel: Callable[..., Any],
    ) -> None:
        self.formula, self.by_kernel = contest.formula, by_kernel
        self.device, self.verdict = device, verdict
        self.generator = torch.Generator(device).manual_seed(0)
        self.seeds: dict[tuple[int, int], Tensor] = {}
        self.inputs: list[Tensor] = []
        given = contest.arguments, contest.options
        self.arguments, self.options = tree_map_only(Tensor, self._leaf, given)
        weights = dict.fromkeys(x for module in modules for x in module.parameters())
        self.weights = [x for x in weights if x.requires_grad and not has_gradient_hooks(x)]

    def _leaf(self, x: Tensor) -> Tensor:
        if not x.requires_grad:
            return x
        self.inputs.append(x.detach().requires_grad_())
        return self.inputs[-1]

    def _seed(self, order: int, position: int, like: Tensor) -> Tensor:
        """The same for both ways. In a real loss, those of the first gradients vary too."""
        if (key := (order, position)) not in self.seeds:
            seed = torch.empty_like(like).normal_(generator=self.generator)
            self.seeds[key] = seed.requires_grad_(order < self.verdict.order)
        return self.seeds[key]

    def _derivatives(self, way: Callable[..., Any]) -> list[Sequence[Any]]:
        """The results, and each order's gradients. As for forces, only the last are by weights."""
        returned = tree_leaves(way(*self.arguments, **self.options))
        results = [x for x in returned if isinstance(x, Tensor) and x.is_floating_point()]
        found: list[Sequence[Any]] = [results]
        for order in range(1, self.verdict.order + 1):
            is_last, leaves = order == self.verdict.order, self.inputs or self.weights
            if is_last:
                seeds = [self._seed(1, k, x) for k, x in enumerate(results) if order > 1]
                leaves = self.inputs + self.weights + seeds
            ends = {k: x for k, x in enumerate(found[-1]) if x is not None and x.requires_grad}
            if not (leaves and ends):
                found.append([None] * len(leaves))
                continue
            seeds = [self._seed(order, k, x) for k, x in ends.items()]
            options = {"create_graph": not is_last, "allow_unused": True}
            found.append(torch.autograd.grad(list(ends.values()), leaves, seeds, **options))
        return found

    def disagreement(self) -> str:
        with float32_arithmetic():
            with _same_draws(self.device):
                found = self._derivatives(self.by_kernel)
            if self.verdict.failure:
                return self.verdict.failure
            expected = self._derivatives(self.formula)
        dtype = expected[0][0].dtype
        for order, sides in enumerate(zip(found, expected, strict=True)):
            pairs = [pair for pair in zip(*sides, strict=True) if any(x is not None for x in pair)]
            ours = [torch.zeros_like(y) if x is None else x for x, y in pairs]
            theirs = [torch.zeros_like(x) if y is None else y for x, y in pairs]
            if reason := disagreement(ours, theirs, dtype, order):
                return f"the kernel disagrees with the formula: {reason}"
        return ""

    def slowness(self, sizes: Hashable) -> str:
        """The gain is kept, so that a machine's processes and later runs all go one way."""
        programs = {program.digest for program, _ in self.verdict.launches or ()}
        work = self.formula.__qualname__, sizes, self.verdict.order, sorted(programs)
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # without a place to write, each measures its own
                cache.make_folder()
                stack.enter_context(_lock(str(cache.folder() / "trials.lock")))
            gain = float(cache.kept((work, _setting(self.device)), lambda: b"%r" % self._gain()))
        self.verdict.gain = gain
        return self.verdict.failure or ("" if gain >= _LEAST_GAIN else f"the kernel {_speed(gain)}")

    def _gain(self) -> float:
        best = dict.fromkeys((self.formula, self.by_kernel), math.inf)
        for way in list(best) * _TIMINGS:
            # A new batch would bring new rows, so their sorting counts.
            for _, rows in self.verdict.launches or ():
                rows.prepared.clear()
            start = clock(self.device)
            self._derivatives(way)
            best[way] = min(best[way], clock(self.device) - start)
        return best[self.formula] / best[self.by_kernel]


# One object for each file, since a trial may hold another within it.
_lock = functools.cache(FileLock)


def _setting(device: torch.device) -> Hashable:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    precision = torch.backends.cuda.matmul.fp32_precision
    return name, precision, torch.__version__, import_module("triton").__version__

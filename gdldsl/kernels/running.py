"""Runs a program on tensors, as the one autograd function behind all generated kernels."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import is_plain_memory
from gdldsl.kernels.gate import calls
from gdldsl.kernels.gate.launches import guarded
from gdldsl.kernels.paths import note
from gdldsl.kernels.programs.derivatives import pullback
from gdldsl.kernels.programs.program import Program
from gdldsl.kernels.programs.reference import evaluate
from gdldsl.kernels.programs.rows import Rows
from gdldsl.torch_internals import in_forward_mode, wanted_gradients

_BACK_ENDS = {"cpu": "gdldsl.kernels.cpu.launch", "cuda": "gdldsl.kernels.cuda.launch"}


class BackEnd(Protocol):
    def launch(self, program: Program, operands: Sequence[Tensor], rows: Rows) -> list[Tensor]:
        """The results, for contiguous operands that fit the program and the rows."""


@functools.cache
def _back_end(device: str) -> BackEnd | str:
    """The back end for that type of device, or why there is none."""
    if device not in _BACK_ENDS:
        return f"no kernels are generated for {device}"
    try:
        found = importlib.import_module(_BACK_ENDS[device])
        if device == "cpu":  # on other devices, the gate tries each kernel
            found.probe()
        return cast(BackEnd, found)
    except (ImportError, OSError, RuntimeError, ValueError, AttributeError) as failure:
        return f"the code generator does not load: {failure}"


def obstacle(*operands: Tensor) -> str:
    """Why no generated kernel can take these tensors here and now, or else nothing."""
    if not is_plain_memory(*operands) or in_forward_mode():
        return "the call is traced, watched or transformed"
    first = operands[0]
    if first.dtype not in (torch.float32, torch.float64):
        return f"kernels are for float32 and float64, not {first.dtype}"
    if len({(x.dtype, x.device) for x in operands}) > 1:
        return "the operands differ in their dtype or device"
    found = _back_end(device := first.device.type)
    if isinstance(found, str):
        return found
    if torch.is_autocast_enabled(device):
        return "autocast is on"
    return calls.objection(first.device) if device in calls.DEVICES else ""


def is_generated(work: str, reason: str) -> bool:
    """Whether there is no `reason` against a generated kernel for `work`. It notes the path."""
    if not torch.compiler.is_compiling():
        verdict = calls.current()
        note(work, "plain" if reason else "generated", reason or (verdict.merit if verdict else ""))
    return not reason


def run(program: Program, operands: Sequence[Tensor], rows: Rows) -> Sequence[Tensor]:
    """The results of `program`, with derivatives of any order. There must be no `obstacle`."""
    if torch.is_grad_enabled() and any(x.requires_grad for x in operands):
        return _Run.apply(program, rows, *operands)
    return _launched(program, operands, rows)


def _launched(program: Program, operands: Sequence[Tensor], rows: Rows) -> list[Tensor]:
    rows.check(program, operands)
    return launch(program, list(map(Tensor.contiguous, operands)), rows)


def launch(program: Program, operands: Sequence[Tensor], rows: Rows) -> list[Tensor]:
    """`run` without derivatives or checks, for contiguous operands that are known to fit."""
    back_end = _back_end(device := operands[0].device.type)
    assert not isinstance(back_end, str), back_end
    if device in calls.DEVICES:
        return guarded(back_end.launch, program, operands, rows)
    return back_end.launch(program, operands, rows)


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: Program, rows: Rows, *operands: Tensor) -> tuple[Tensor, ...]:
        results = _launched(program, operands, rows)
        ctx.program, ctx.rows, ctx.verdict = program, rows, calls.current()
        ctx.save_for_backward(*operands, *(results if program.surrogate else ()))
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        if ctx.verdict is None:
            return _Run.gradients(ctx, seeds)
        if torch.is_grad_enabled():
            ctx.verdict.wanted_order = 2
        with calls.under(ctx.verdict):
            return _Run.gradients(ctx, seeds)

    @staticmethod
    def gradients(ctx: Any, seeds: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
        saved, wanted = ctx.saved_tensors, wanted_gradients(ctx)
        given = [seed for seed in seeds if seed is not None]
        program, of = pullback(
            ctx.program.surrogate or ctx.program,
            tuple([seed is not None for seed in seeds]),
            wanted + (False,) * (len(saved) - len(wanted)),
        )
        gradients: dict[int, Tensor] = {}
        if of:
            way = evaluate if obstacle(*given) else run
            gradients.update(zip(of, way(program, (*saved, *given), ctx.rows), strict=True))
        return None, None, *map(gradients.get, range(len(wanted)))

"""The sum and the maximum of a body over the rows of each owner."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from gdldsl.kernels.graph.bodies import Body
from gdldsl.kernels.programs.builder import Builder
from gdldsl.kernels.programs.program import Place, Program
from gdldsl.kernels.programs.rows import TARGET, Rows
from gdldsl.kernels.running import run


@cache
def _sum(body: Body, into: int, is_scaled: bool) -> Program:
    builder = Builder()
    x = body.value(builder)
    if is_scaled:
        x *= builder.read(1, into)
    builder.write(x, into)
    return builder.finish()


def summed(
    body: Body,
    operands: Sequence[Tensor],
    rows: Rows,
    into: int = TARGET,
    scale: Tensor | None = None,
) -> Tensor:
    """[owners, width] for the index `into`, times each owner's `scale` [owners, 1]."""
    if scale is None:
        return run(_sum(body, into, False), operands, rows)[0]
    return run(_sum(body, into, True), [*operands, scale], rows)[0]


@cache
def _maximum(body: Body, into: int) -> Program:
    builder = Builder()
    x = body.value(builder)
    best = builder.current(Place(builder.result([x.width], into)), x.width)
    has_begun = builder.current(Place(builder.result([1], into)), 1)
    # Where neither is less they are equal, or one is a NaN, which their mean keeps.
    larger = builder.if_less(x, best, best, builder.if_less(best, x, x, x * 0.5 + best * 0.5))
    builder.set(best, builder.if_less(0, has_begun, larger, x))
    builder.set(has_begun, builder.constant(1))
    return builder.finish()


@cache
def _ties(body: Body, into: int, rounding: float) -> Program:
    """As `_near_largest`, summed: zeros that have the gradient of the ties, and their count."""
    builder = Builder()
    x = body.value(builder)
    fixed, best = x.apply("detach"), builder.read(x.width, into)
    reach = (builder.if_less(best, 0, -best, best) + 1) * rounding
    for term in (x - fixed, 1):
        builder.write(builder.if_less(best - fixed, reach, term, 0), into)
    return builder.finish()


def largest(body: Body, operands: Sequence[Tensor], rows: Rows, into: int = TARGET) -> Tensor:
    """[owners, width], and 0 for an owner without rows. Rows that tie share the gradient."""
    with torch.no_grad():
        best = run(_maximum(body, into), operands, rows)[0]
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in operands)):
        return best
    zeros, ties = run(_ties(body, into, 32 * torch.finfo(best.dtype).eps), [*operands, best], rows)
    return best.addcdiv(zeros, ties.detach().clamp(min=1))

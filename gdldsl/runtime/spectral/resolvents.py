"""Solves (L + s) x = b for a Laplacian L and shifts s > 0, by sparse products alone."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.segments import gather, segment_max, segment_mean, segment_sum
from gdldsl.runtime.spectral.laplacian import Laplacian, _laplacian_entries
from gdldsl.runtime.spectral.sparse import _Sparse

# Asking whether all solves are done waits for the device, so it happens once in so many steps.
_STEPS_AT_ONCE = 4
# Rounding L errs by epsilon times the stiffness, its diagonal over the shift.
_FLOAT32_STIFFNESS = 4096
_MOST_SOLVE_ERROR = 1e-3


def _shifted(laplacian: Laplacian, shifts: Tensor, x: Tensor) -> Tensor:
    """(L + s_k) x_k, for `shifts` [K] and `x` [N, K, W]."""
    return laplacian.matrix.times(x.flatten(1)).view_as(x).addcmul(shifts[:, None], x)


def _conjugate_gradients(laplacian: Laplacian, shifts: Tensor, b: Tensor, goal: float) -> Tensor:
    """Solves to the relative residual `goal`, in float32 where that is enough."""
    if b.is_meta or not b.numel():
        return torch.zeros_like(b)
    stiffness = laplacian.diagonal / shifts.min()
    if goal >= torch.finfo(torch.float32).eps and stiffness.max() <= _FLOAT32_STIFFNESS:
        matrix = type(laplacian.matrix)(laplacian.matrix.graph, laplacian.matrix.values.float())
        narrow = laplacian._replace(matrix=matrix, mass=laplacian.mass.float())
        return _iterated(narrow, shifts.float(), b.float(), goal).to(b.dtype)
    # The error averages over a sample, so a few slivers of a mesh do no harm.
    mean = segment_mean(stiffness.clamp(min=1).log(), laplacian.samples).max().exp()
    if mean * torch.finfo(b.dtype).eps > _MOST_SOLVE_ERROR:
        raise ValueError(
            f"a Laplacian's diagonal is {mean:.1e} times a pole of its rational filter, which"
            f" {b.dtype} cannot resolve; give the `spectrum` a `bound` of the diagonal's size, or"
            " give the weights and masses in other units"
        )
    return _iterated(laplacian, shifts, b, goal)


def _iterated(laplacian: Laplacian, shifts: Tensor, b: Tensor, goal: float) -> Tensor:
    """Until the residual is `goal` times the first, with Jacobi's preconditioner.

    Each sample and shift has its own step lengths and stops by itself, as if it were alone.
    """
    samples, finfo = laplacian.samples, torch.finfo(b.dtype)
    jacobi = (1 / (laplacian.diagonal[:, None] + shifts)).unsqueeze(-1)
    # At unit size, no squared residual underflows.
    size = gather(segment_max(b.abs().amax(-1), samples), samples).clamp(min=finfo.tiny)[..., None]
    weight = laplacian.mass[:, None] * (laplacian.diagonal[:, None] + shifts)
    weight = laplacian.mass[:, None] / gather(segment_max(weight, samples), samples)

    def inner(u: Tensor, v: Tensor) -> Tensor:
        return segment_sum(torch.linalg.vecdot(u, v) * weight, samples)

    def on_nodes(top: Tensor, bottom: Tensor, active: Tensor) -> Tensor:
        return gather(torch.where(active, top / bottom, 0), samples).unsqueeze(-1)

    r = b / size
    p = jacobi * r
    left = inner(r, p)
    x, least = torch.zeros_like(b), left * goal**2
    # Exact arithmetic would need N steps at most.
    for step in range(10 * b.shape[0] + 1000):
        active = left > least
        if step % _STEPS_AT_ONCE == 0 and not active.any():
            return x * size
        q = _shifted(laplacian, shifts, p)
        length = on_nodes(left, inner(p, q), active)
        x, r = x.addcmul(length, p), r.addcmul(length, q, value=-1)
        z, before = jacobi * r, left
        left = inner(r, z)
        p = z.addcmul(on_nodes(left, before, active), p)
    raise ValueError(
        f"a rational filter did not converge in {b.dtype}; use float64, or check that the"
        " edges are undirected and that the weights and masses have a sensible range"
    )


class _Solve(torch.autograd.Function):
    """Its gradient is one more solve, so no step is kept: dx = (L + s)^-1 (db - (dL + ds) x)."""

    @staticmethod
    def forward(
        ctx: Any, b: Tensor, shifts: Tensor, values: Tensor, laplacian: Laplacian, solver: Any
    ) -> Tensor:
        x: Tensor = solver(laplacian, shifts, b)
        ctx.laplacian, ctx.solver = laplacian, solver
        ctx.save_for_backward(x, shifts, values)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, shifts, values), (matrix, mass, *_) = ctx.saved_tensors, ctx.laplacian
        graph, d_values = matrix.graph, None
        turned = ctx.laplacian._replace(
            matrix=type(matrix)(graph.reversed(), values), mass=1 / mass
        )
        u = _Solve.apply(grad, shifts, values, turned, ctx.solver)
        if ctx.needs_input_grad[2]:
            d_values = -matrix.sampled(u.flatten(1), x.flatten(1))
        return u, -(u * x).sum((0, 2)), d_values, None, None


@tuned
def _solve_shifted(laplacian: Laplacian, shifts: Tensor, b: Tensor, goal: float) -> Tensor:
    solver = partial(_conjugate_gradients, goal=goal)
    return _Solve.apply(b, shifts, laplacian.matrix.values, laplacian, solver)


@tuned
def _float64_matrix(laplacian: Laplacian) -> _Sparse:
    """A row must sum to 0. In float32 it leaves 1e-7 of the diagonal, which may dwarf a pole."""
    looped, weights, mass = laplacian.matrix.graph, laplacian.weights, laplacian.mass
    entries = _laplacian_entries(looped, weights.double(), mass.double(), laplacian.normalized)
    return _Sparse(looped, entries)


def _chebyshev_iteration(laplacian: Laplacian, shifts: Tensor, b: Tensor, steps: int) -> Tensor:
    """A fixed number of steps, whose lengths depend on no data, so that it is linear in `b`.

    With Jacobi's preconditioner the eigenvalues lie in (0, 2]. The error shrinks for all of them,
    and to 2 exp(-1.2 sqrt(steps)) for those above 0.72 / steps.
    """
    jacobi, lowest = (1 / (laplacian.diagonal[:, None] + shifts)).unsqueeze(-1), 0.72 / steps
    centre, radius = 1 + lowest / 2, 1 - lowest / 2
    x = change = jacobi * b / centre
    ratio = radius / centre
    for _ in range(steps - 1):
        before, ratio = ratio, 1 / (2 * centre / radius - ratio)
        residual = b - _shifted(laplacian, shifts, x)
        change = (ratio * before * change).addcmul(jacobi, residual, value=2 * ratio / radius)
        x = x + change
    return x


def resolvents(laplacian: Laplacian, shifts: Tensor, x: Tensor, iterations: int | None) -> Tensor:
    """s_k (L + s_k)^-1 x for `shifts` [K]: [N, ...] -> [N, K, ...]."""
    goal = torch.finfo(laplacian.matrix.values.dtype).eps
    if not iterations and laplacian.mass.dtype != torch.float64 and x.device.type != "mps":
        wide = _float64_matrix(laplacian)
        laplacian = laplacian._replace(matrix=wide, mass=laplacian.mass.double())
    values, shape = laplacian.matrix.values, x.shape[1:]
    shifts = shifts.to(values.dtype)
    b = x.reshape(x.shape[0], 1, math.prod(shape)).to(values.dtype) * shifts[:, None]
    with torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):
        if iterations:
            solved = _chebyshev_iteration(laplacian, shifts, b, iterations)
        else:
            solved = _solve_shifted(laplacian, shifts, b, goal)
    return solved.to(x.dtype).unflatten(-1, shape)

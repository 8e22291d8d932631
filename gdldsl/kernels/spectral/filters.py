"""A polynomial filter with dense maps, sum_k T_k(X) x W_k^T, which keeps none of its terms."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_bare
from gdldsl.kernels.programs.builder import Builder, total_of
from gdldsl.kernels.programs.derivatives import pullback
from gdldsl.kernels.programs.program import SHARED, Matrix, Program
from gdldsl.kernels.programs.reference import evaluate
from gdldsl.kernels.programs.rows import Rows
from gdldsl.kernels.running import is_generated, obstacle, run
from gdldsl.kernels.spectral.sparse import obstacle_to, product
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.spectral.sparse import _Sparse
from gdldsl.torch_internals import wanted_gradients


def _terms(twice: _Sparse, x: Tensor, count: int, transposed: bool) -> list[Tensor]:
    """x, and then 2 T_k(X) x by the three-term recurrence, for `twice` = 2 X.

    The last of the `count` terms lacks its subtraction. That and the 2 are left to the weights,
    where they cost no pass over the rows.
    """
    terms = [x]
    for k in range(1, count):
        if obstacle(x):  # as for a batch of gradients
            after = _Sparse(Graph.reversed(twice.graph), twice.values).times(terms[-1])
        else:
            after = product(twice, terms[-1], transposed)
        terms.append(after.sub_(terms[-2], alpha=1 + (k == 2)) if 1 < k < count - 1 else after)
    return terms


@cache
@torch.inference_mode(False)
def _mixing(
    count: int, prior: tuple[float, ...], width: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The weights of `_terms` are offset + matrix @ the maps' weights, each as one flat row."""
    matrix = torch.eye(count, dtype=dtype, device=device) / 2
    matrix[0, 0] = 1
    if count > 2:
        matrix[-3, -1] = -1 if count == 3 else -0.5
    if not prior:
        return matrix.new_zeros(()), matrix
    unit = torch.eye(width, dtype=dtype, device=device).flatten()
    return (matrix * matrix.new_tensor(prior)).sum(1, keepdim=True) * unit, matrix / count


@cache
def _maps(count: int, outputs: int, inputs: int, gathers: bool) -> Program:
    """If it `gathers`, sum_k x_k W_k^T of the weights and each x_k; else each x W_k^T of one x."""
    builder = Builder()
    weights = builder.operand([count, outputs, inputs], SHARED)
    xs = [builder.read(inputs) for _ in range(count if gathers else 1)]
    ys = [
        builder.dense(xs[k * gathers], Matrix(weights, k * outputs * inputs, 1, inputs), outputs)
        for k in range(count)
    ]
    for y in [total_of(ys)] if gathers else ys:
        builder.write(y)
    return builder.finish()


class _Filtered(torch.autograd.Function):
    """T_k(X) commutes with W_k. So the backward pass may take the maps as coming first."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, x: Tensor, twice: _Sparse) -> Tensor:
        ctx.twice = twice
        ctx.save_for_backward(x, weights)
        terms = _terms(twice, x, len(weights), transposed=False)
        return run(_maps(*weights.shape, True), [weights, *terms], Rows(len(x)))[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        terms = _terms(ctx.twice, grad, len(weights), transposed=True)
        way = evaluate if obstacle(grad) else run
        given, wanted = (True,) * len(terms), wanted_gradients(ctx)
        program, of = pullback(_maps(*weights.shape, False), given, wanted)
        found = dict(zip(of, way(program, [weights, x, *terms], Rows(len(x))), strict=True))
        return found.get(0), found.get(1), None


def chebyshev_sum(formula: Formula[Tensor], spectral: Any, x: Tensor, twice: _Sparse) -> Tensor:
    """Elsewhere the formula runs, and its sparse products are kernels by themselves."""
    maps, prior = spectral.maps, spectral.prior
    if x.dim() != 2 or not all(is_bare(each) and each.bias is None for each in maps):
        return formula(spectral, x, twice)
    if twice.values.requires_grad and torch.is_grad_enabled():
        return formula(spectral, x, twice)
    matrices = [each.weight for each in maps]
    if not is_generated("the Chebyshev filter", obstacle_to(twice, x, twice.values, *matrices)):
        return formula(spectral, x, twice)
    weights = torch.stack(matrices)
    mixing = _mixing(len(maps), tuple(prior), x.shape[1], x.dtype, x.device)
    return _Filtered.apply(torch.addmm(*mixing, weights.flatten(1)).view_as(weights), x, twice)

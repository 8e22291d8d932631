"""A polynomial filter with dense maps, which keeps none of its terms."""

from typing import Any

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_bare, needs_plain_gradients, plain_gradients
from gdldsl.kernels.spectral.sparse import is_tunable_product, times_without_gradient, transposed
from gdldsl.runtime.spectral.filters import _clenshaw
from gdldsl.runtime.spectral.sparse import _Sparse


class _DenseClenshaw(torch.autograd.Function):
    """`_clenshaw` of x times each of `weights` [K, outputs, inputs]. It keeps nothing but x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, twice: _Sparse) -> Tensor:
        ctx.twice = twice
        ctx.save_for_backward(x, weights)
        later, latest = x @ weights[-1].T, None
        for k in reversed(range(len(weights) - 1)):
            total = times_without_gradient(twice, later)
            total.addmm_(x, weights[k].T, beta=1 if k else 0.5)
            later, latest = total if latest is None else total.sub_(latest), later
        return later

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        if needs_plain_gradients(grad):

            def plain(x: Tensor, weights: Tensor) -> Tensor:
                return _clenshaw([x @ each.T for each in weights.unbind()], ctx.twice)

            return *plain_gradients(plain, (x, weights), grad), None
        # The gradient of term k is T_k(X^T) grad, by the three-term recurrence.
        twice, earlier, term = transposed(ctx.twice), None, grad.contiguous()
        d_x, d_weights = term @ weights[0] if ctx.needs_input_grad[0] else None, [term.T @ x]
        for weight in weights[1:]:
            after = times_without_gradient(twice, term)
            earlier, term = term, after.mul_(0.5) if earlier is None else after.sub_(earlier)
            d_weights.append(term.T @ x)
            if d_x is not None:
                d_x.addmm_(term, weight)
        return d_x, torch.stack(d_weights), None


def chebyshev_sum(formula: Formula[Tensor], spectral: Any, x: Tensor, twice: _Sparse) -> Tensor:
    maps, prior = spectral.maps, spectral.prior
    is_tunable = x.dim() == 2 and is_tunable_product(twice, x)
    if not (is_tunable and all(is_bare(each) and each.bias is None for each in maps)):
        return formula(spectral, x, twice)
    weights = torch.stack([each.weight for each in maps])
    if prior:
        weights = x.new_tensor(prior)[:, None].expand(-1, x.shape[1]).diag_embed() + weights / len(
            maps
        )
    return _DenseClenshaw.apply(x, weights, twice)

"""What a layer of message passing does at each node, fused over cache-sized blocks of nodes."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.kernels.dispatch import (
    Formula,
    is_bare,
    is_tunable,
    needs_plain_gradients,
    plain_gradients,
)
from gdldsl.kernels.graph.activations import Activation, times_slope_, value_and_slope_
from gdldsl.runtime.layers import Dense, soft_layer_norm
from gdldsl.torch_internals import aten

# The numbers in one block's states. A state of a single block gains nothing from fusing.
_BLOCK_NUMBERS = 1 << 18


def _update_plainly(
    activation: Activation, kept: float, bias: Tensor, out: Any, out_bias: Any, *terms: Tensor
) -> Tensor:
    """`terms` are an input and its weight in turn, and the first input is the state."""
    total = sum(map(F.linear, terms[::2], terms[1::2]), bias)
    change = activation(soft_layer_norm(total))
    return (change if out is None else F.linear(change, out, out_bias)) + kept * terms[0]


class _BlockedUpdate(torch.autograd.Function):
    """`_update_plainly`. Between its inputs and its result, it keeps the norm alone."""

    @staticmethod
    def forward(ctx: Any, activation: Activation, kept: float, rows: int, *inputs: Any) -> Tensor:
        bias, out, out_bias, *terms = inputs
        result, norms = terms[0].new_empty(terms[0].shape), []
        doubled = torch.full_like(bias, 2.0)
        for block, *xs in zip(*(x.split(rows) for x in (result, *terms[::2])), strict=True):
            total = bias.expand_as(block).clone()
            for x, weight in zip(xs, terms[1::2], strict=True):
                total.addmm_(x, weight.T)
            normed, _, scale = torch.native_layer_norm(total, bias.shape, doubled, None, 4.0)
            norms += [normed, scale] if any(ctx.needs_input_grad) else []
            if out is None:
                torch.add(activation(normed), xs[0], alpha=kept, out=block)
            else:
                torch.add(out_bias, xs[0], alpha=kept, out=block).addmm_(activation(normed), out.T)
        ctx.options = activation, kept, rows, len(inputs)
        ctx.save_for_backward(*inputs, *norms)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (activation, kept, rows, count), saved = ctx.options, ctx.saved_tensors
        inputs, norms = saved[:count], saved[count:]
        if needs_plain_gradients(grad):
            formula = functools.partial(_update_plainly, activation, kept)
            return None, None, None, *plain_gradients(formula, inputs, grad)
        bias, out, _, *terms = inputs
        found: list[Any] = [x if x is None else x.new_empty(x.shape) for x in inputs]
        d_bias, d_out, d_out_bias, *d_terms = found
        for total in (*found[:3], *d_terms[1::2]):
            if total is not None:
                total.zero_()
        for start, normed, scale in zip(
            range(0, len(grad), rows), norms[::2], norms[1::2], strict=True
        ):
            at = slice(start, start + rows)
            d_result = grad[at].contiguous()
            if out is None:
                d_normed = times_slope_(activation, normed.clone(), d_result)
            else:
                active, slope = value_and_slope_(activation, normed.clone())
                d_out.addmm_(d_result.T, active)
                d_out_bias += d_result.sum(0)
                d_normed = slope.mul_(d_result @ out)
            # The norm's own gradient, as if its input had been `normed`, then scaled back.
            mean, half = torch.zeros_like(scale), torch.full_like(scale, 0.5)
            d_total = aten.native_layer_norm_backward(
                d_normed, normed, bias.shape, mean, half, None, None, (True, False, False)
            )[0].mul_(4 * scale)
            d_bias += d_total.sum(0)
            torch.addmm(d_result, d_total, terms[1], beta=kept, out=d_terms[0][at])
            for d_x, weight in zip(d_terms[2::2], terms[3::2], strict=True):
                torch.mm(d_total, weight, out=d_x[at])
            for d_weight, x in zip(d_terms[1::2], terms[::2], strict=True):
                d_weight.addmm_(d_total.T, x[at])
        return None, None, None, *found


def residual_update(
    formula: Formula[Tensor],
    terms: Sequence[tuple[Dense, Tensor]],
    activation: Activation,
    out: Dense | None = None,
    kept: float = 1.0,
) -> Tensor:
    (own, state), *others = terms
    layers = [layer for layer, _ in terms] + ([] if out is None else [out])
    if not (is_tunable(state) and state.dim() == 2 and all(map(is_bare, layers))):
        return formula(terms, activation, out, kept)
    if state.numel() > _BLOCK_NUMBERS:
        last = (None, None) if out is None else (out.weight, out.bias)
        inputs = [each for layer, x in terms for each in (x, layer.weight)]
        rows = max(1, _BLOCK_NUMBERS // state.shape[1])
        return _BlockedUpdate.apply(activation, kept, rows, own.bias, *last, *inputs)
    total = own(state)
    for layer, x in others:
        total.addmm_(x, layer.weight.T)
    change = activation(soft_layer_norm(total))
    return torch.add(change if out is None else out(change), state, alpha=kept)


def plus_mapped(formula: Formula[Tensor], total: Tensor, layer: Dense, x: Tensor) -> Tensor:
    """Adds within the matrix product."""
    if is_tunable(x) and is_bare(layer) and layer.bias is None and x.dim() == total.dim() == 2:
        return total.addmm(x, layer.weight.T)
    return formula(total, layer, x)

"""Nonlinear messages along edges.

The linear maps before and after the activation commute with gathering and summing, so the caller
applies them to the nodes. Only what cannot move off the edges happens here.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.chunks import _reduce_edges, _Reduction
from gdldsl.runtime.graph import Graph
from gdldsl.runtime.neighbours import _divide_by_degree
from gdldsl.runtime.segments import segment_max, segment_softmax, segment_sum, spread

# A function of each number alone, with no parameters and no randomness.
Activation = Callable[[Tensor], Tensor]


def _activation_gradient(activation: Activation, x: Tensor, grad: Tensor) -> Tensor:
    """grad * activation'(x), with `grad` broadcast to the shape of `x`. May overwrite `x`."""
    if activation is F.silu:
        return torch.ops.aten.silu_backward(grad, x, grad_input=x)
    if activation is F.gelu:
        return torch.ops.aten.gelu_backward(grad.expand_as(x), x)
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(activation(x), x, grad.expand_as(x))[0]


def max_neighbours(x: Tensor, graph: Graph) -> Tensor:
    """out_i = max of x_j over the edges j -> i, or 0: [num_sources, ...] -> [num_targets, ...]."""
    reduction = _Reduction(
        plain=lambda heard, *_: segment_max(heard, graph.target),
        dense=lambda heard, *_: heard.amax(0),
    )
    return _reduce_edges(reduction, graph, x, x.new_empty(graph.target.total, 0))


def mlp_messages(
    source: Tensor,
    target: Tensor,
    graph: Graph,
    activation: Activation,
    aggregate: str = "sum",
    edge: Tensor | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """out_i = the sum, mean or max over the edges j -> i of activation(source_j + target_i + t_e).

    `source` is [num_sources, ..., W]; `target` and the result are [num_targets, ..., W]. t_e is
    `edge` [E, F] times the transpose of `edge_weight` [W, F], or `edge` [E, ..., W] itself, or 0.
    """
    if aggregate not in ("sum", "mean", "max"):
        raise ValueError(f"aggregate: expected 'sum', 'mean' or 'max', got {aggregate!r}")

    def plain(heard: Tensor, own: Tensor, _: None) -> Tensor:
        messages = activation(heard + spread(own, graph.target))
        return (segment_max if aggregate == "max" else segment_sum)(messages, graph.target)

    def dense_max(heard: Tensor, own: Tensor, _: None) -> Tensor:
        return activation(heard + own).amax(0)

    def dense_sum(heard: Tensor, own: Tensor, _: None) -> Tensor:
        heard += own
        return (F.silu(heard, inplace=True) if activation is F.silu else activation(heard)).sum(0)

    def pull_sum(heard: Tensor, own: Tensor, _: None, grad: Tensor) -> tuple[Tensor, Tensor]:
        d_heard = _activation_gradient(activation, heard.add_(own), grad)
        return d_heard, d_heard.sum(0)

    if aggregate == "max":
        reduction = _Reduction(plain, dense_max)
    else:
        reduction = _Reduction(plain, dense_sum, pull_sum)
    result = _reduce_edges(reduction, graph, source, target, edge, edge_weight)
    return _divide_by_degree(result, graph) if aggregate == "mean" else result


def _head_members(heads: int, like: Tensor) -> Tensor:
    """Which of the W last numbers of `like` belong to each head, as 0 or 1: [heads, W].

    A product with it sums or broadcasts over a head much faster than a loop over so short an axis.
    """
    unit = torch.eye(heads, dtype=like.dtype, device=like.device)
    return unit.repeat_interleave(like.shape[-1] // heads, 1)


def attention_messages(
    source: Tensor,
    target: Tensor,
    graph: Graph,
    activation: Activation,
    score: Tensor,
    heads: int,
    edge: Tensor | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """GATv2: out_i = sum over the edges j -> i of softmax_j(s_e) (source_j + t_e), for each head.

    The last axis splits into `heads` contiguous groups, and s_e is the sum over one group of
    score * activation(source_j + target_i + t_e). `score` is [..., W], and middle axes are further
    heads. The other shapes and t_e are those of `mlp_messages`.
    """

    def plain(heard: Tensor, own: Tensor, weight: Tensor) -> Tensor:
        terms = activation(heard + spread(own, graph.target)) * weight
        shares = segment_softmax(terms.unflatten(-1, (heads, -1)).sum(-1), graph.target)
        weighed = heard.unflatten(-1, (heads, -1)) * shares.unsqueeze(-1)
        return segment_sum(weighed.flatten(-2), graph.target)

    def shares_of(active: Tensor, scores: Tensor) -> Tensor:
        return torch.einsum("dn...w,...hw->dn...h", active, scores).softmax(0)

    def dense(heard: Tensor, own: Tensor, weight: Tensor) -> Tensor:
        members = _head_members(heads, heard)
        shares = shares_of(activation(heard + own), members * weight.unsqueeze(-2))
        return heard.mul_(shares @ members).sum(0)

    def pullback(heard: Tensor, own: Tensor, weight: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
        members, total = _head_members(heads, heard), heard + own
        active, scores = activation(total), members * weight.unsqueeze(-2)
        shares = shares_of(active, scores)
        pulls = F.linear(heard.mul_(grad), members).mul_(shares)
        d_logits = pulls - shares * pulls.sum(0)
        d_scores = torch.einsum("dn...h,dn...w->...hw", d_logits, active)
        d_weight = (d_scores * members).sum(-2).sum_to_size(weight.shape)
        d_active = torch.einsum("dn...h,...hw->dn...w", d_logits, scores)
        d_total = _activation_gradient(activation, total, d_active)
        d_own = d_total.sum(0)
        return d_total.addcmul_(shares @ members, grad), d_own, d_weight

    reduction = _Reduction(plain, dense, pullback)
    return _reduce_edges(reduction, graph, source, target, edge, edge_weight, score)

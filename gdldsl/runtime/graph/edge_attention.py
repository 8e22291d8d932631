"""Attention over the edges into each node."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.activations import Activation, _activate_, _value_and_slope_
from gdldsl.runtime.graph.chunks import _Chunk, _reduce_edges, _Reduction
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments, gather, segment_softmax, segment_sum

# The exponentials of smaller logits, and their sums, are far from the limits of float32.
_SAFE_LOGIT = 40


class _Attention(_Reduction):
    """A chunk's note is the share of each edge in each head."""

    def __init__(self, activation: Activation, heads: int) -> None:
        self.activation, self.heads = activation, heads

    def by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1))

    def members(self, like: Tensor) -> Tensor:
        """Which numbers belong to each head, as 0 or 1: [heads, W].

        A product with it sums over a head faster than a loop over so short an axis.
        """
        unit = torch.eye(self.heads, dtype=like.dtype)[:, :, None]
        return unit.expand(-1, -1, like.shape[-1] // self.heads).flatten(1)

    def plain(self, heard: Tensor, own: Tensor, weight: Any, owners: Segments) -> Tensor:
        terms = self.activation(heard + gather(own, owners)) * weight
        shares = segment_softmax(self.by_head(terms).sum(-1), owners)
        return segment_sum((self.by_head(heard) * shares.unsqueeze(-1)).flatten(-2), owners)

    def on_chunk(
        self, chunk: _Chunk, heard: Tensor, own: Tensor, weight: Any, keeps: bool
    ) -> tuple[Tensor, Tensor | None]:
        active = _activate_(self.activation, chunk.on_edges(own).add_(heard))
        logits = F.linear(active, self.members(weight) * weight)
        if logits.abs().max() < _SAFE_LOGIT:
            shares = logits.exp_()
            shares /= chunk.on_edges(chunk.sum(shares))
        else:
            shares = segment_softmax(logits, Segments(chunk.owners, len(own)))
        self.by_head(heard).mul_(shares.unsqueeze(-1))
        return chunk.sum(heard), shares

    def pull_chunk(
        self, chunk: _Chunk, heard: Tensor, own: Tensor, weight: Any, note: Any, grad: Tensor
    ) -> list[Any]:
        members, shares, grad = self.members(weight), note, chunk.on_edges(grad)
        active, slope = _value_and_slope_(self.activation, chunk.on_edges(own).add_(heard))
        pulls = F.linear(heard.mul_(grad), members).mul_(shares)
        d_logits = pulls.addcmul_(shares, chunk.on_edges(chunk.sum(pulls)), value=-1).flatten(0, -2)
        d_weight = (d_logits.T @ active.flatten(0, -2)).mul_(members).sum(0)
        torch.mm(d_logits, members * weight, out=heard.flatten(0, -2))
        d_own = chunk.sum(heard.mul_(slope))
        self.by_head(heard).addcmul_(self.by_head(grad), shares.unsqueeze(-1))
        return [heard, d_own, d_weight]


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
    score * activation(source_j + target_i + t_e). `score` is [W], and middle axes are further
    heads. The other shapes and t_e are those of `mlp_messages`.
    """
    reduction = _Attention(activation, heads)
    return _reduce_edges(reduction, graph, source, target, score, edge, edge_weight)

"""Attention over the edges into each node, in chunks."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.kernels.dispatch import Formula
from gdldsl.kernels.graph.activations import Activation, activate_, value_and_slope_
from gdldsl.kernels.graph.chunks import Chunk, Reduction, reduce_edges, suits_chunks
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments, segment_softmax

# The exponentials of smaller logits, and their sums, are far from the limits of float32.
_SAFE_LOGIT = 40


class _Attention(Reduction):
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

    def on_chunk(
        self, chunk: Chunk, sent: Tensor, own: Tensor, weight: Any, keeps: bool
    ) -> tuple[Tensor, Tensor | None]:
        active = activate_(self.activation, chunk.on_edges(own).add_(sent))
        logits = F.linear(active, self.members(weight) * weight)
        if logits.abs().max() < _SAFE_LOGIT:
            shares = logits.exp_()
            shares /= chunk.on_edges(chunk.sum(shares))
        else:
            shares = segment_softmax(logits, Segments(chunk.owners, len(own)))
        self.by_head(sent).mul_(shares.unsqueeze(-1))
        return chunk.sum(sent), shares

    def pull_chunk(
        self, chunk: Chunk, sent: Tensor, own: Tensor, weight: Any, note: Any, grad: Tensor
    ) -> list[Any]:
        members, shares, grad = self.members(weight), note, chunk.on_edges(grad)
        active, slope = value_and_slope_(self.activation, chunk.on_edges(own).add_(sent))
        pulls = F.linear(sent.mul_(grad), members).mul_(shares)
        d_logits = pulls.addcmul_(shares, chunk.on_edges(chunk.sum(pulls)), value=-1).flatten(0, -2)
        d_weight = (d_logits.T @ active.flatten(0, -2)).mul_(members).sum(0)
        torch.mm(d_logits, members * weight, out=sent.flatten(0, -2))
        d_own = chunk.sum(sent.mul_(slope))
        self.by_head(sent).addcmul_(self.by_head(grad), shares.unsqueeze(-1))
        return [sent, d_own, d_weight]


def attention_messages(
    formula: Formula[Tensor],
    source: Tensor,
    target: Tensor,
    graph: Graph,
    activation: Activation,
    score: Tensor,
    heads: int,
    edge: Tensor | None = None,
    edge_map: Callable[..., Tensor] | None = None,
) -> Tensor:
    def plain(source: Tensor, target: Tensor, score: Tensor, *edge: Any) -> Tensor:
        return formula(source, target, graph, activation, score, heads, *edge)

    inputs = source, target, score, edge, edge_map
    if not suits_chunks(source, graph):
        return plain(*inputs)
    return reduce_edges(_Attention(activation, heads), plain, graph, *inputs)

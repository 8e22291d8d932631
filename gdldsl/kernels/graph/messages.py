"""The sum, mean or maximum of messages along edges, in chunks."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.kernels.dispatch import Formula
from gdldsl.kernels.graph.activations import Activation, activate_, times_slope_, value_and_slope_
from gdldsl.kernels.graph.chunks import (
    Chunk,
    Reduction,
    Sender,
    chunks_of,
    reduce_edges,
    suits_chunks,
)
from gdldsl.kernels.graph.edges import reversed_graph, sum_rows
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import (
    Segments,
    _per_row,
    _segment_sizes,
    gather,
    segment_max,
    segment_sum,
)


class _Largest(Reduction):
    """Of what is sent to a node; or of the `activation` of that plus its own features."""

    def __init__(self, activation: Activation | None = None) -> None:
        self.activation = activation

    def on_chunk(
        self, chunk: Chunk, sent: Tensor, own: Tensor, weight: Any, keeps: bool
    ) -> tuple[Tensor, None]:
        owners = Segments(chunk.owners, len(own))
        if self.activation is not None:
            sent = self.activation(sent + gather(own, owners))
        return segment_max(sent, owners), None


def _sum_by_source(graph: Graph, whole: Chunk, x: Tensor) -> Tensor:
    """[E, ...] in the order of the graph's only chunk -> [num_sources, ...]"""
    if "by source" not in graph.incoming:
        offsets = F.pad(_segment_sizes(graph.source).cumsum(0), (1, 0))
        graph.incoming["by source"] = whole.sources.int().argsort(stable=True), offsets
    return sum_rows(x.flatten(1), *graph.incoming["by source"]).view(-1, *x.shape[1:])


class _ActivatedSum(Reduction):
    """Both ends' gradients are sums over edges, and neither is scattered.

    A target's is its result's gradient times the sum of its edges' slopes, which the forward pass
    notes. So the backward pass is free to take the edges by source. A graph of one chunk has room
    to note each edge's slopes instead, and then nothing is computed twice.
    """

    def __init__(self, activation: Activation) -> None:
        self.activation = activation

    def on_chunk(
        self, chunk: Chunk, sent: Tensor, own: Tensor, weight: Any, keeps: bool
    ) -> tuple[Tensor, Tensor | None]:
        sent += chunk.on_edges(own)
        if not keeps:
            return chunk.sum(activate_(self.activation, sent)), None
        messages, slopes = value_and_slope_(self.activation, sent)
        return chunk.sum(messages), slopes if chunk.is_whole else chunk.sum(slopes)

    def pull_back(
        self, graph: Graph, send: Sender, inputs: Any, notes: Any, grad: Tensor
    ) -> list[Tensor | None]:
        source, target, _ = inputs
        chunks = chunks_of(graph, source[0].numel())
        if (whole := chunks[0]).is_whole:
            d_total = whole.on_edges(grad).mul_(notes[0])
            send.pull_back(whole, d_total)
            return [_sum_by_source(graph, whole, d_total), whole.sum(d_total), None]
        d_source, d_target = torch.empty_like(source), torch.empty_like(target)
        for chunk, slopes in zip(chunks, notes, strict=True):
            torch.mul(grad[chunk.nodes], slopes, out=d_target[chunk.nodes])
        for chunk in chunks_of(reversed_graph(graph), source[0].numel()):
            total = send(chunk, target).add_(chunk.on_edges(source[chunk.nodes]))
            d_total = times_slope_(self.activation, total, chunk.rows(grad, chunk.sources))
            send.pull_back(chunk, d_total)
            d_source[chunk.nodes] = chunk.sum(d_total)
        return [d_source, d_target, None]


def max_neighbours(formula: Formula[Tensor], x: Tensor, graph: Graph) -> Tensor:
    if not suits_chunks(x, graph):
        return formula(x, graph)
    nothing = x.new_empty(graph.target.total, 0)
    return reduce_edges(_Largest(), lambda x, *_: formula(x, graph), graph, x, nothing)


def mlp_messages(
    formula: Formula[Tensor],
    source: Tensor,
    target: Tensor,
    graph: Graph,
    activation: Activation,
    aggregate: Callable[[Tensor, Segments], Tensor] = segment_sum,
    edge: Tensor | None = None,
    edge_map: Callable[..., Tensor] | None = None,
) -> Tensor:
    kind = aggregate.__name__.lstrip("_").removeprefix("segment_")
    if not (suits_chunks(source, graph) and kind in ("sum", "mean", "max")):
        return formula(source, target, graph, activation, aggregate, edge, edge_map)
    reduction = _Largest(activation) if kind == "max" else _ActivatedSum(activation)

    def plain(source: Tensor, target: Tensor, _: None, *edge: Any) -> Tensor:
        reduce = segment_max if kind == "max" else segment_sum
        return formula(source, target, graph, activation, reduce, *edge)

    result = reduce_edges(reduction, plain, graph, source, target, None, edge, edge_map)
    if kind == "mean":
        return result / _per_row(_segment_sizes(graph.target).clamp(min=1), result)
    return result

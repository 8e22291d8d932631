"""Nonlinear messages along edges.

The linear maps before and after the activation commute with gathering and summing, so the caller
applies them to the nodes. Only what cannot move off the edges happens here.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.activations import Activation, _activate_, _times_slope_, _value_and_slope_
from gdldsl.runtime.graph.chunks import _Chunk, _chunks_of, _Hearing, _reduce_edges, _Reduction
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.graph.neighbours import _divide_by_degree, _sum_rows
from gdldsl.runtime.segments import Segments, _segment_sizes, gather, segment_max, segment_sum


class _Largest(_Reduction):
    """Of what a node hears; or of the `activation` of that plus its own features."""

    def __init__(self, activation: Activation | None = None) -> None:
        self.activation = activation

    def plain(self, heard: Tensor, own: Tensor, weight: Any, owners: Segments) -> Tensor:
        if self.activation is not None:
            heard = self.activation(heard + gather(own, owners))
        return segment_max(heard, owners)


def _sum_by_source(graph: Graph, whole: _Chunk, x: Tensor) -> Tensor:
    """[E, ...] in the order of the graph's only chunk -> [num_sources, ...]"""
    if "by source" not in graph.incoming:
        offsets = F.pad(_segment_sizes(graph.source).cumsum(0), (1, 0))
        graph.incoming["by source"] = whole.sources.int().argsort(stable=True), offsets
    return _sum_rows(x.flatten(1), *graph.incoming["by source"]).view(-1, *x.shape[1:])


class _ActivatedSum(_Reduction):
    """Both ends' gradients are sums over edges, and neither is scattered.

    A target's is its result's gradient times the sum of its edges' slopes, which the forward pass
    notes. So the backward pass is free to take the edges by source. A graph of one chunk has room
    to note each edge's slopes instead, and then nothing is computed twice.
    """

    def __init__(self, activation: Activation) -> None:
        self.activation = activation

    def plain(self, heard: Tensor, own: Tensor, weight: Any, owners: Segments) -> Tensor:
        return segment_sum(self.activation(heard + gather(own, owners)), owners)

    def on_chunk(
        self, chunk: _Chunk, heard: Tensor, own: Tensor, weight: Any, keeps: bool
    ) -> tuple[Tensor, Tensor | None]:
        heard += chunk.on_edges(own)
        if not keeps:
            return chunk.sum(_activate_(self.activation, heard)), None
        messages, slopes = _value_and_slope_(self.activation, heard)
        return chunk.sum(messages), slopes if chunk.is_whole else chunk.sum(slopes)

    def pull_back(
        self, graph: Graph, hear: _Hearing, inputs: Any, notes: Any, grad: Tensor
    ) -> list[Tensor | None]:
        source, target, _ = inputs
        chunks = _chunks_of(graph, source[0].numel())
        if (whole := chunks[0]).is_whole:
            d_total = whole.on_edges(grad).mul_(notes[0])
            hear.pull_back(whole, d_total)
            return [_sum_by_source(graph, whole, d_total), whole.sum(d_total), None]
        d_source, d_target = torch.empty_like(source), torch.empty_like(target)
        for chunk, slopes in zip(chunks, notes, strict=True):
            torch.mul(grad[chunk.nodes], slopes, out=d_target[chunk.nodes])
        for chunk in _chunks_of(graph.reversed(), source[0].numel()):
            total = hear(chunk, target).add_(chunk.on_edges(source[chunk.nodes]))
            d_total = _times_slope_(self.activation, total, chunk.rows(grad, chunk.sources))
            hear.pull_back(chunk, d_total)
            d_source[chunk.nodes] = chunk.sum(d_total)
        return [d_source, d_target, None]


def max_neighbours(x: Tensor, graph: Graph) -> Tensor:
    """out_i = max of x_j over the edges j -> i, or 0: [num_sources, ...] -> [num_targets, ...]."""
    return _reduce_edges(_Largest(), graph, x, x.new_empty(graph.target.total, 0))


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
    reduction = _Largest(activation) if aggregate == "max" else _ActivatedSum(activation)
    result = _reduce_edges(reduction, graph, source, target, None, edge, edge_weight)
    return _divide_by_degree(result, graph) if aggregate == "mean" else result

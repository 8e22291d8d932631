"""Messages computed a cache-sized chunk at a time, and again in the backward pass.

A chunk holds nodes of one degree, so its messages form a dense [degree, nodes, ...] tensor, and
any reduction over a node's edges is an ordinary one over axis 0. Nothing is kept for each edge.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.dispatch import _is_tunable, _needs_plain_gradients, _plain_gradients
from gdldsl.runtime.graph import Graph
from gdldsl.runtime.neighbours import _sorted_edges, _sum_rows
from gdldsl.runtime.segments import spread

# The numbers in one chunk's messages: enough to hide Python's overhead, few enough for the cache.
_CHUNK_NUMBERS = 1 << 19

# With fewer numbers on the edges than this, preparing chunks costs more than it saves.
_CHUNKS_FROM = 1 << 20


class _Chunk(NamedTuple):
    """`nodes` [n] of one degree d, and the `edges` into them and their `sources`, [d * n]."""

    nodes: Tensor
    edges: Tensor
    sources: Tensor


def _chunks_of(graph: Graph, width: int) -> list[_Chunk]:
    """Cover the nodes that have incoming edges, for messages of `width` numbers."""
    limit = _CHUNK_NUMBERS // width
    if ("chunks", limit) not in graph.incoming:
        order, sources, offsets = _sorted_edges(graph)
        degrees, by_degree = offsets.diff().sort(stable=True)
        degrees, counts = degrees.unique_consecutive(return_counts=True)
        chunks = []
        for degree, group in zip(degrees.tolist(), by_degree.split(counts.tolist()), strict=True):
            for nodes in group.split(max(1, limit // degree)) if degree else ():
                at = (offsets.index_select(0, nodes) + torch.arange(degree)[:, None]).flatten()
                chunks.append(_Chunk(nodes, order.index_select(0, at), sources.index_select(0, at)))
        graph.incoming["chunks", limit] = chunks
    return graph.incoming["chunks", limit]


def _edge_term(edge: Tensor, edge_weight: Tensor | None, dims: int) -> Tensor:
    """What the edges' own features add to their messages, with `dims` axes: [E, ..., W]."""
    term = edge if edge_weight is None else F.linear(edge, edge_weight)
    return term.view(term.shape[0], *[1] * (dims - term.dim()), *term.shape[1:])


class _Reduction(NamedTuple):
    """One way to reduce what a node hears, heard_e = source_j + t_e, given its own features.

    `plain(heard [E, ...], target, weight)` is the definition, on the whole graph.
    `dense(heard [d, n, ...], own [n, ...], weight)` is the same on a chunk.
    `pullback(heard, own, weight, grad)`, if given, is a faster gradient of `dense` for these three.
    The last two may overwrite `heard` where no gradient is recorded.
    """

    plain: Callable[..., Tensor]
    dense: Callable[..., Tensor]
    pullback: Callable[..., Sequence[Tensor | None]] | None = None


def _reduce_plainly(
    reduction: _Reduction,
    graph: Graph,
    source: Tensor,
    target: Tensor,
    edge: Tensor | None,
    edge_weight: Tensor | None,
    weight: Tensor | None,
) -> Tensor:
    heard = spread(source, graph.source)
    if edge is not None:
        heard = heard + _edge_term(edge, edge_weight, heard.dim())
    return reduction.plain(heard, target, weight)


def _hear_chunk(
    chunk: _Chunk, source: Tensor, edge: Tensor | None, edge_weight: Tensor | None
) -> Tensor:
    """source_j + t_e for the edges of a chunk: [d, n, ...]."""
    # Bags of one row: unlike index_select, this kernel prefetches the rows that come next.
    singles = torch.arange(len(chunk.sources) + 1, dtype=chunk.sources.dtype)
    heard = _sum_rows(source.view(len(source), -1), chunk.sources, singles)
    heard = heard.view(-1, *source.shape[1:])
    if edge is not None:
        heard += _edge_term(edge.index_select(0, chunk.edges), edge_weight, heard.dim())
    return heard.unflatten(0, (-1, len(chunk.nodes)))


class _ChunkedReduction(torch.autograd.Function):
    """`_reduce_plainly`, chunk by chunk."""

    @staticmethod
    def forward(ctx: Any, reduction: _Reduction, graph: Graph, *inputs: Any) -> Tensor:
        ctx.reduction, ctx.graph = reduction, graph
        ctx.save_for_backward(*inputs)
        source, target, edge, edge_weight, weight = inputs
        result = source.new_zeros(graph.target.total, *source.shape[1:])
        for chunk in _chunks_of(graph, source[0].numel()):
            heard = _hear_chunk(chunk, source, edge, edge_weight)
            own = target.index_select(0, chunk.nodes)
            result.index_copy_(0, chunk.nodes, reduction.dense(heard, own, weight))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        reduction, graph, inputs = ctx.reduction, ctx.graph, ctx.saved_tensors
        if _needs_plain_gradients(grad):
            plain = _plain_gradients(lambda *x: _reduce_plainly(reduction, graph, *x), inputs, grad)
            return None, None, *plain
        source, target, edge, edge_weight, weight = inputs
        d_source, d_target, d_edge, d_edge_weight, d_weight = totals = [
            x.new_zeros(x.shape) if needed else None
            for x, needed in zip(inputs, ctx.needs_input_grad[2:], strict=True)
        ]
        for chunk in _chunks_of(graph, source[0].numel()):
            heard = _hear_chunk(chunk, source, edge, edge_weight)
            own, d_result = target.index_select(0, chunk.nodes), grad.index_select(0, chunk.nodes)
            if reduction.pullback is not None:
                found = reduction.pullback(heard, own, weight, d_result)
            else:
                leaves = heard.requires_grad_(), own.requires_grad_(d_target is not None), weight
                found = _plain_gradients(reduction.dense, leaves, d_result)
            d_heard = found[0].flatten(0, 1)
            if d_source is not None:
                d_source.index_add_(0, chunk.sources.long(), d_heard)
            if d_target is not None:
                d_target.index_copy_(0, chunk.nodes, found[1])
            if d_weight is not None:
                d_weight += found[2]
            if d_edge is not None or d_edge_weight is not None:
                rows = edge.index_select(0, chunk.edges).requires_grad_(d_edge is not None)
                d_rows, d_map = _plain_gradients(
                    lambda x, w: _edge_term(x, w, source.dim()).expand(-1, *source.shape[1:]),
                    (rows, edge_weight),
                    d_heard,
                )
                if d_edge is not None:
                    d_edge.index_copy_(0, chunk.edges, d_rows)
                if d_edge_weight is not None:
                    d_edge_weight += d_map
        return None, None, *totals


def _reduce_edges(
    reduction: _Reduction,
    graph: Graph,
    source: Tensor,
    target: Tensor,
    edge: Tensor | None = None,
    edge_weight: Tensor | None = None,
    weight: Tensor | None = None,
) -> Tensor:
    """Reduce the edges into each node, in chunks where that is faster: [num_targets, ...]."""
    others = target, edge, edge_weight, weight
    if _is_tunable(source) and len(graph.source.index) * source[0].numel() >= _CHUNKS_FROM:
        return _ChunkedReduction.apply(reduction, graph, source.contiguous(), *others)
    return _reduce_plainly(reduction, graph, source, *others)

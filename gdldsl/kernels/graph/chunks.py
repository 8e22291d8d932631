"""Messages computed a cache-sized chunk of edges at a time, and again in the backward pass.

A chunk holds all edges into a run of nodes, so it gives their results whole. A large graph's
messages are never kept.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gdldsl.kernels.dispatch import is_bare, is_tunable, needs_plain_gradients, plain_gradients
from gdldsl.kernels.graph.edges import sorted_edges, sum_rows
from gdldsl.runtime.graph.edges import Graph

# About the numbers in a chunk's messages: enough to hide Python's overhead, few for the cache.
_CHUNK_NUMBERS = 1 << 19

# With fewer numbers on the edges than this, preparing chunks costs more than it saves.
_CHUNKS_FROM = 1 << 18


class Chunk(NamedTuple):
    """The `edges` [e] into n `nodes`, sorted by their `owners`, which count from the first node.

    Node i has those from `offsets[i]` on. `steps` is 0, 1, ..., e. A small graph has one chunk,
    which `is_whole`.
    """

    nodes: slice
    edges: Tensor
    sources: Tensor
    owners: Tensor
    offsets: Tensor
    steps: Tensor
    is_whole: bool

    def rows(self, table: Tensor, index: Tensor) -> Tensor:
        """table[index], as bags of one row: unlike index_select, that kernel prefetches."""
        found = sum_rows(table.reshape(len(table), -1), index, self.steps)
        return found.view(-1, *table.shape[1:])

    def on_edges(self, x: Tensor) -> Tensor:
        """[n, ...] -> [e, ...]"""
        return self.rows(x, self.owners)

    def sum(self, x: Tensor) -> Tensor:
        """[e, ...] -> [n, ...]"""
        return sum_rows(x.flatten(1), self.steps[:-1], self.offsets).view(-1, *x.shape[1:])


# Chunks that were made in inference mode could not take part in later training.
@torch.inference_mode(False)
def chunks_of(graph: Graph, width: int) -> list[Chunk]:
    """Covers all nodes, for messages of `width` numbers. No chunk is without edges."""
    count = max(1, len(graph.target.index) * width // _CHUNK_NUMBERS)
    if ("chunks", count) not in graph.incoming:
        order, sources, offsets = sorted_edges(graph)
        sources, offsets, owners = (
            sources.long(),
            offsets.long(),
            graph.target.index.index_select(0, order),
        )
        firsts = owners[torch.arange(count) * len(owners) // count].unique().tolist()
        nodes = [0, *firsts[1:], graph.target.total]
        starts = offsets[nodes]
        steps, chunks = torch.arange(int(starts.diff().max()) + 1), []
        for (a, b), (i, j) in zip(*map(itertools.pairwise, (nodes, starts.tolist())), strict=True):
            ends = sources[i:j], owners[i:j] - a, offsets[a : b + 1] - i
            chunks.append(Chunk(slice(a, b), order[i:j], *ends, steps[: j - i + 1], count == 1))
        graph.incoming["chunks", count] = chunks
    return graph.incoming["chunks", count]


def _edge_term(edge: Tensor, edge_weight: Tensor | None, dims: int) -> Tensor:
    """What the edges' own features add to their messages, with `dims` axes: [E, ..., W]."""
    term = edge if edge_weight is None else F.linear(edge, edge_weight)
    return term.view(term.shape[0], *[1] * (dims - term.dim()), *term.shape[1:])


class Sender:
    """Adds the edges' terms t_e to what they carry, and collects their `needed` gradients."""

    def __init__(
        self, edge: Tensor | None, weight: Tensor | None, needed: tuple[bool, ...] = (False, False)
    ) -> None:
        self.edge, self.weight = edge, weight
        self.gradients = [
            x.new_zeros(x.shape) if x is not None and is_needed else None
            for x, is_needed in zip((edge, weight), needed, strict=True)
        ]

    def __call__(self, chunk: Chunk, source: Tensor) -> Tensor:
        """source_j + t_e: [e, ..., W]."""
        sent = chunk.rows(source, chunk.sources)
        if self.edge is not None:
            sent += _edge_term(self.edge.index_select(0, chunk.edges), self.weight, sent.dim())
        return sent

    def pull_back(self, chunk: Chunk, d_sent: Tensor) -> None:
        d_edge, d_weight = self.gradients
        if self.edge is None or (d_edge is None and d_weight is None):
            return
        rows = self.edge.index_select(0, chunk.edges).requires_grad_(d_edge is not None)
        found: list[Any] = plain_gradients(
            lambda x, w: _edge_term(x, w, d_sent.dim()).expand_as(d_sent),
            (rows, self.weight),
            d_sent,
        )
        if d_edge is not None:
            d_edge[chunk.edges] = found[0]
        if d_weight is not None:
            d_weight += found[1]


class Reduction:
    """Reduces what is sent to each node, source_j + t_e, given its own features and a `weight`."""

    def on_chunk(
        self, chunk: Chunk, sent: Tensor, own: Tensor, weight: Any, keeps: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and if it `keeps` one, a note for the backward pass. May change `sent`."""
        raise NotImplementedError

    def pull_chunk(
        self, chunk: Chunk, sent: Tensor, own: Tensor, weight: Any, note: Any, grad: Tensor
    ) -> list[Any]:
        """The gradients for `sent`, `own` and `weight`. May change `sent`."""
        leaves = sent.requires_grad_(), own.detach().requires_grad_(own.numel() > 0), weight
        return plain_gradients(
            lambda x, y, w: self.on_chunk(chunk, x, y, w, False)[0], leaves, grad
        )

    def pull_back(
        self, graph: Graph, send: Sender, inputs: Any, notes: Any, grad: Tensor
    ) -> list[Tensor | None]:
        """The gradients for the `inputs`: source, target and weight."""
        source, target, weight = inputs
        d_source, d_target = torch.zeros_like(source), torch.zeros_like(target)
        d_weight = None if weight is None else torch.zeros_like(weight)
        for chunk, note in zip(chunks_of(graph, source[0].numel()), notes, strict=True):
            d_sent, d_own, d_part = self.pull_chunk(
                chunk, send(chunk, source), target[chunk.nodes], weight, note, grad[chunk.nodes]
            )
            send.pull_back(chunk, d_sent)
            d_source.index_add_(0, chunk.sources, d_sent)
            if d_own is not None:
                d_target[chunk.nodes] = d_own
            if d_weight is not None and d_part is not None:
                d_weight += d_part
        return [d_source, d_target, d_weight]


class _ChunkedReduction(torch.autograd.Function):
    """`plain` of the `inputs`, chunk by chunk: source, target, weight, edge and edge's weight."""

    @staticmethod
    def forward(
        ctx: Any, reduction: Reduction, plain: Any, graph: Graph, keeps: bool, *inputs: Any
    ) -> Tensor:
        ctx.reduction, ctx.plain, ctx.graph, notes = reduction, plain, graph, []
        (source, target, weight), send = inputs[:3], Sender(*inputs[3:])
        result = source.new_empty(graph.target.total, *source.shape[1:])
        for chunk in chunks_of(graph, source[0].numel()):
            sent, own = send(chunk, source), target[chunk.nodes]
            result[chunk.nodes], note = reduction.on_chunk(chunk, sent, own, weight, keeps)
            notes.append(note if keeps else None)
        ctx.save_for_backward(*inputs, *notes)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        if needs_plain_gradients(grad):
            return None, None, None, None, *plain_gradients(ctx.plain, saved[:5], grad)
        send = Sender(saved[3], saved[4], ctx.needs_input_grad[-2:])
        found = ctx.reduction.pull_back(ctx.graph, send, saved[:3], saved[5:], grad.contiguous())
        return None, None, None, None, *found, *send.gradients


def suits_chunks(source: Tensor, graph: Graph) -> bool:
    return is_tunable(source) and len(graph.source.index) * source[0].numel() >= _CHUNKS_FROM


def reduce_edges(
    reduction: Reduction,
    formula: Callable[..., Tensor],
    graph: Graph,
    source: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    edge: Tensor | None = None,
    edge_map: Any = None,
) -> Tensor:
    """`formula(source, target, weight, edge, edge_map)`, as a `reduction`: [num_targets, ...]."""
    edge_weight = None
    if isinstance(edge_map, nn.Module) and is_bare(edge_map) and edge_map.bias is None:
        edge_weight = edge_map.weight
    elif edge_map is not None:
        edge = edge_map(edge)

    def plain(*inputs: Any) -> Tensor:
        *others, matrix = inputs
        return formula(*others, None if matrix is None else partial(F.linear, weight=matrix))

    inputs = source.contiguous(), target.contiguous(), weight, edge, edge_weight
    return _ChunkedReduction.apply(reduction, plain, graph, torch.is_grad_enabled(), *inputs)

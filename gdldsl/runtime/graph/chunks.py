"""Messages computed a cache-sized chunk of edges at a time, and again in the backward pass.

A chunk holds all edges into a run of nodes, so it gives their results whole. A large graph's
messages are never kept.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.dispatch import _is_tunable, _needs_plain_gradients, _plain_gradients
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.graph.neighbours import _sorted_edges, _sum_rows
from gdldsl.runtime.layers import Dense, _is_bare
from gdldsl.runtime.segments import Segments, gather

# About the numbers in a chunk's messages: enough to hide Python's overhead, few for the cache.
_CHUNK_NUMBERS = 1 << 19

# With fewer numbers on the edges than this, preparing chunks costs more than it saves.
_CHUNKS_FROM = 1 << 18


class _Chunk(NamedTuple):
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
        found = _sum_rows(table.reshape(len(table), -1), index, self.steps)
        return found.view(-1, *table.shape[1:])

    def on_edges(self, x: Tensor) -> Tensor:
        """[n, ...] -> [e, ...]"""
        return self.rows(x, self.owners)

    def sum(self, x: Tensor) -> Tensor:
        """[e, ...] -> [n, ...]"""
        return _sum_rows(x.flatten(1), self.steps[:-1], self.offsets).view(-1, *x.shape[1:])


# Chunks that were made in inference mode could not take part in later training.
@torch.inference_mode(False)
def _chunks_of(graph: Graph, width: int) -> list[_Chunk]:
    """Covers all nodes, for messages of `width` numbers. No chunk is without edges."""
    count = max(1, len(graph.target.index) * width // _CHUNK_NUMBERS)
    if ("chunks", count) not in graph.incoming:
        order, sources, offsets = _sorted_edges(graph)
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
            chunks.append(_Chunk(slice(a, b), order[i:j], *ends, steps[: j - i + 1], count == 1))
        graph.incoming["chunks", count] = chunks
    return graph.incoming["chunks", count]


class _EdgeArguments(TypedDict):
    edge: Tensor
    edge_weight: Tensor | None


def mapped_edges(layer: Dense, x: Tensor) -> _EdgeArguments:
    """layer(x) for a kernel, which applies a bare layer itself, a chunk of edges at a time."""
    if _is_tunable(x) and _is_bare(layer) and layer.bias is None:
        return {"edge": x, "edge_weight": layer.weight}
    return {"edge": layer(x), "edge_weight": None}


def _edge_term(edge: Tensor, edge_weight: Tensor | None, dims: int) -> Tensor:
    """What the edges' own features add to their messages, with `dims` axes: [E, ..., W]."""
    term = edge if edge_weight is None else F.linear(edge, edge_weight)
    return term.view(term.shape[0], *[1] * (dims - term.dim()), *term.shape[1:])


class _Hearing:
    """Adds the edges' terms t_e to what they carry, and collects their `needed` gradients."""

    def __init__(
        self, edge: Tensor | None, weight: Tensor | None, needed: tuple[bool, ...] = (False, False)
    ) -> None:
        self.edge, self.weight = edge, weight
        self.gradients = [
            x.new_zeros(x.shape) if x is not None and is_needed else None
            for x, is_needed in zip((edge, weight), needed, strict=True)
        ]

    def __call__(self, chunk: _Chunk, source: Tensor) -> Tensor:
        """source_j + t_e: [e, ..., W]."""
        heard = chunk.rows(source, chunk.sources)
        if self.edge is not None:
            heard += _edge_term(self.edge.index_select(0, chunk.edges), self.weight, heard.dim())
        return heard

    def pull_back(self, chunk: _Chunk, d_heard: Tensor) -> None:
        d_edge, d_weight = self.gradients
        if self.edge is None or (d_edge is None and d_weight is None):
            return
        rows = self.edge.index_select(0, chunk.edges).requires_grad_(d_edge is not None)
        found: list[Any] = _plain_gradients(
            lambda x, w: _edge_term(x, w, d_heard.dim()).expand_as(d_heard),
            (rows, self.weight),
            d_heard,
        )
        if d_edge is not None:
            d_edge[chunk.edges] = found[0]
        if d_weight is not None:
            d_weight += found[1]


class _Reduction:
    """Reduces what each node hears, source_j + t_e, given its own features and a `weight`.

    `plain` is the definition. The other methods apply it to chunks, and may be made faster.
    """

    def plain(self, heard: Tensor, own: Tensor, weight: Any, owners: Segments) -> Tensor:
        raise NotImplementedError

    def on_chunk(
        self, chunk: _Chunk, heard: Tensor, own: Tensor, weight: Any, keeps: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and if it `keeps` one, a note for the backward pass. May change `heard`."""
        return self.plain(heard, own, weight, Segments(chunk.owners, len(own))), None

    def pull_chunk(
        self, chunk: _Chunk, heard: Tensor, own: Tensor, weight: Any, note: Any, grad: Tensor
    ) -> list[Any]:
        """The gradients for `heard`, `own` and `weight`. May change `heard`."""
        formula = functools.partial(self.plain, owners=Segments(chunk.owners, len(own)))
        leaves = heard.requires_grad_(), own.detach().requires_grad_(own.numel() > 0), weight
        return _plain_gradients(formula, leaves, grad)

    def pull_back(
        self, graph: Graph, hear: _Hearing, inputs: Any, notes: Any, grad: Tensor
    ) -> list[Tensor | None]:
        """The gradients for the `inputs`: source, target and weight."""
        source, target, weight = inputs
        d_source, d_target = torch.zeros_like(source), torch.zeros_like(target)
        d_weight = None if weight is None else torch.zeros_like(weight)
        for chunk, note in zip(_chunks_of(graph, source[0].numel()), notes, strict=True):
            d_heard, d_own, d_part = self.pull_chunk(
                chunk, hear(chunk, source), target[chunk.nodes], weight, note, grad[chunk.nodes]
            )
            hear.pull_back(chunk, d_heard)
            d_source.index_add_(0, chunk.sources, d_heard)
            if d_own is not None:
                d_target[chunk.nodes] = d_own
            if d_weight is not None and d_part is not None:
                d_weight += d_part
        return [d_source, d_target, d_weight]


def _reduce_plainly(
    reduction: _Reduction,
    graph: Graph,
    source: Tensor,
    target: Tensor,
    weight: Tensor | None,
    edge: Tensor | None,
    edge_weight: Tensor | None,
) -> Tensor:
    heard = gather(source, graph.source)
    if edge is not None:
        heard = heard + _edge_term(edge, edge_weight, heard.dim())
    return reduction.plain(heard, target, weight, graph.target)


class _ChunkedReduction(torch.autograd.Function):
    """`_reduce_plainly`, chunk by chunk."""

    @staticmethod
    def forward(ctx: Any, reduction: _Reduction, graph: Graph, keeps: bool, *inputs: Any) -> Tensor:
        ctx.reduction, ctx.graph, notes = reduction, graph, []
        (source, target, weight), hear = inputs[:3], _Hearing(*inputs[3:])
        result = source.new_empty(graph.target.total, *source.shape[1:])
        for chunk in _chunks_of(graph, source[0].numel()):
            heard, own = hear(chunk, source), target[chunk.nodes]
            result[chunk.nodes], note = reduction.on_chunk(chunk, heard, own, weight, keeps)
            notes.append(note if keeps else None)
        ctx.save_for_backward(*inputs, *notes)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        reduction, graph, saved = ctx.reduction, ctx.graph, ctx.saved_tensors
        if _needs_plain_gradients(grad):
            formula: Callable[..., Tensor] = functools.partial(_reduce_plainly, reduction, graph)
            return None, None, None, *_plain_gradients(formula, saved[:5], grad)
        hear = _Hearing(saved[3], saved[4], ctx.needs_input_grad[-2:])
        found = reduction.pull_back(graph, hear, saved[:3], saved[5:], grad.contiguous())
        return None, None, None, *found, *hear.gradients


def _reduce_edges(
    reduction: _Reduction,
    graph: Graph,
    source: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    edge: Tensor | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """Reduce the edges into each node, in chunks where that is faster: [num_targets, ...]."""
    if _is_tunable(source) and len(graph.source.index) * source[0].numel() >= _CHUNKS_FROM:
        inputs = source.contiguous(), target.contiguous(), weight, edge, edge_weight
        return _ChunkedReduction.apply(reduction, graph, torch.is_grad_enabled(), *inputs)
    return _reduce_plainly(reduction, graph, source, target, weight, edge, edge_weight)

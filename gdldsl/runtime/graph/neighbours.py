"""The sum and the mean over each node's neighbours, as a sparse product."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.dispatch import _is_tunable
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import _per_row, _segment_sizes, gather, segment_sum

# With fewer numbers on the edges than this, sorting them costs more than it saves.
_SPARSE_PRODUCT_FROM = 1 << 16


class _SortedEdges(NamedTuple):
    """Edges by target: node i hears `sources[offsets[i]:offsets[i + 1]]`. `order` sorts them."""

    order: Tensor
    sources: Tensor
    offsets: Tensor


def _sorted_edges(graph: Graph) -> _SortedEdges:
    """Sort the edges by target, the first time that they are needed."""
    if "sorted" not in graph.incoming:
        source, target = graph.source, graph.target
        # Narrow indices sort twice as fast.
        fits = max(source.total, target.total, len(target.index)) < 2**31
        dtype = torch.int32 if fits else torch.int64
        order = target.index.to(dtype).argsort(stable=True)
        sources = source.index.to(dtype).index_select(0, order)
        offsets = F.pad(_segment_sizes(target).cumsum(0, dtype=dtype), (1, 0))
        graph.incoming["sorted"] = _SortedEdges(order, sources, offsets)
    return graph.incoming["sorted"]


def _sum_rows(table: Tensor, rows: Tensor, offsets: Tensor) -> Tensor:
    """out_i = sum of table[rows[offsets[i]:offsets[i + 1]]], for a table [N, W]; no gradient."""
    table = table.detach().contiguous()
    return F.embedding_bag(rows, table, offsets, mode="sum", include_last_offset=True)


class _SparseProduct(torch.autograd.Function):
    """A x, for x [num_sources, W]. Its gradient is the same product on the reversed graph."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, graph: Graph) -> Tensor:
        ctx.graph = graph
        _, sources, offsets = _sorted_edges(graph)
        return _sum_rows(x, sources, offsets)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return sum_neighbours(grad, ctx.graph.reversed()), None


def sum_neighbours(x: Tensor, graph: Graph) -> Tensor:
    """out_i = sum of x_j over the edges j -> i: [num_sources, ...] -> [num_targets, ...]."""
    if _is_tunable(x) and len(graph.source.index) * x[0].numel() >= _SPARSE_PRODUCT_FROM:
        return _SparseProduct.apply(x.reshape(len(x), -1), graph).view(-1, *x.shape[1:])
    return segment_sum(gather(x, graph.source), graph.target)


def _divide_by_degree(x: Tensor, graph: Graph) -> Tensor:
    """Turn sums over incoming edges, [num_targets, ...], into means."""
    return x / _per_row(_segment_sizes(graph.target).clamp(min=1), x)


def mean_neighbours(x: Tensor, graph: Graph) -> Tensor:
    """out_i = mean of x_j over the edges j -> i, or 0: [num_sources, ...] -> [num_targets, ...]."""
    return _divide_by_degree(sum_neighbours(x, graph), graph)

"""The structure that kernels prepare from a graph's edges, and its reuse between calls."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_eager_cpu
from gdldsl.runtime.graph.edges import Graph, GraphCache
from gdldsl.runtime.segments import _segment_sizes

# Outside the caches themselves, so that a copy or a pickle of a model holds no graph.
_LAST_GRAPHS = WeakKeyDictionary[GraphCache, Graph]()


def snapshot(
    formula: Formula[None], graph: Graph, edges: Tensor, num_sources: int, num_targets: int
) -> None:
    """A copy made in inference mode could not take part in later training."""
    if not (is_eager_cpu(edges) and torch.is_inference_mode_enabled()):
        return formula(graph, edges, num_sources, num_targets)
    with torch.inference_mode(False):
        return formula(graph, edges, num_sources, num_targets)


def cached_graph(
    formula: Formula[Graph],
    cache: GraphCache,
    edges: Tensor | Graph,
    num_sources: int,
    num_targets: int,
) -> Graph:
    """The last graph, with all that is prepared for it, if it has the content of `edges`."""
    if not (isinstance(edges, Tensor) and is_eager_cpu(edges)):
        return formula(cache, edges, num_sources, num_targets)
    graph = _LAST_GRAPHS.get(cache)
    if (
        graph is None
        or (edges.layout, edges.dtype, edges.shape[:-1]) != (torch.strided, torch.int64, (2,))
        or (graph.source.total, graph.target.total) != (num_sources, num_targets)
        or not torch.equal(graph.source.index, edges[0])
        or not torch.equal(graph.target.index, edges[1])
    ):
        graph = _LAST_GRAPHS[cache] = formula(cache, edges, num_sources, num_targets)
    return graph


def reversed_graph(graph: Graph) -> Graph:
    """A module's own `Graph` has this method only if its model calls it."""
    return Graph.reversed(graph)


class SortedEdges(NamedTuple):
    """Edges by target: those into node i come from `sources[offsets[i]:offsets[i + 1]]`."""

    order: Tensor
    sources: Tensor
    offsets: Tensor


def sorted_edges(graph: Graph) -> SortedEdges:
    """Sort the edges by target, the first time that they are needed."""
    if "sorted" not in graph.incoming:
        source, target = graph.source, graph.target
        # Narrow indices sort twice as fast.
        fits = max(source.total, target.total, len(target.index)) < 2**31
        dtype = torch.int32 if fits else torch.int64
        order = target.index.to(dtype).argsort(stable=True)
        sources = source.index.to(dtype).index_select(0, order)
        offsets = F.pad(_segment_sizes(target).cumsum(0, dtype=dtype), (1, 0))
        graph.incoming["sorted"] = SortedEdges(order, sources, offsets)
    return graph.incoming["sorted"]


def sum_rows(table: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
    """out_i = sum of table[rows[offsets[i]:offsets[i + 1]]], for a table [N, W]; no gradient."""
    table = table.detach().contiguous()
    return F.embedding_bag(
        rows, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )

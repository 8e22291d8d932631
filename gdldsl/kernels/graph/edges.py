"""The structure that kernels prepare from a graph's edges, and its reuse between calls."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, Result, is_eager_cpu, is_plain_memory
from gdldsl.kernels.running import obstacle
from gdldsl.runtime.graph.edges import Graph, GraphCache
from gdldsl.runtime.segments import Segments, _segment_sizes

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


def obstacle_by(indices: Sequence[Segments], *operands: Tensor) -> str:
    """The `obstacle` to a kernel that finds rows by these `indices`."""
    if reason := obstacle(*operands):
        return reason
    device = operands[0].device
    if not all(
        is_plain_memory(x) and x.dtype == torch.int64 and x.device == device for x, _ in indices
    ):
        return "the indices are not plain int64 on the features' device"
    return "the rows hold no numbers" if 0 in operands[0].shape[1:] else ""


def kept(graph: Graph, key: object, make: Callable[[], Result]) -> Result:
    """What `make` gives, once in the life of `graph`. It can take part in later training."""
    if key not in graph.incoming:
        with torch.inference_mode(False):
            graph.incoming[key] = make()
    return graph.incoming[key]


def _degrees(graph: Graph) -> Tensor:
    return kept(graph, "degrees", lambda: _segment_sizes(graph.target))


def degree_bound(graph: Graph) -> int:
    """No node has more incoming edges. To read the least such number would wait for a device."""
    if not graph.target.index.is_cpu:
        return len(graph.target.index)
    return kept(graph, "largest", lambda: int(_degrees(graph).max()) if graph.target.total else 0)


def mean_factors(graph: Graph, dtype: torch.dtype) -> Tensor:
    """1 over the number of edges into each node: [num_targets, 1]."""
    return kept(graph, dtype, lambda: 1 / _degrees(graph).clamp(min=1).to(dtype)[:, None])


def repeated(graph: Graph, copies: int) -> Graph:
    """Copy c of the node or edge i has the number i * copies + c."""

    def make() -> Graph:
        ends = torch.stack([graph.source.index, graph.target.index])[:, :, None]
        ends = (ends * copies + torch.arange(copies, device=ends.device)).flatten(1)
        return Graph(ends, graph.source.total * copies, graph.target.total * copies)

    return graph if copies == 1 else kept(graph, ("copies", copies), make)

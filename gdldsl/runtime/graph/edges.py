"""Edges, the structure that the kernels prepare from them, and its reuse between calls."""

from typing import Any

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import _is_eager_cpu
from gdldsl.runtime.segments import Segments


class Graph:
    """A snapshot of `edges`, int64 [2, E] with sources in row 0.

    `source` and `target` give the ends of each edge, in the order of `edges`. The kernels keep
    what they prepare for the edges into each node in `incoming`, and out of it in `outgoing`.
    """

    def __init__(self, edges: Tensor, num_sources: int, num_targets: int) -> None:
        if _is_eager_cpu(edges):
            # A copy made in inference mode could not take part in later training.
            with torch.inference_mode(False):
                ends = edges.clone(memory_format=torch.contiguous_format).unbind()
        else:
            # A compiled loop takes no two views of one tensor.
            ends = edges[0].clone(), edges[1].clone()
        self.source = Segments(ends[0], num_sources)
        self.target = Segments(ends[1], num_targets)
        self.incoming: dict[object, Any] = {}
        self.outgoing: dict[object, Any] = {}

    def reversed(self) -> "Graph":
        """The same edges pointing the other way. The two graphs share all that is prepared."""
        graph = Graph(self.source.index.new_empty(2, 0), 0, 0)
        graph.source, graph.target = self.target, self.source
        graph.incoming, graph.outgoing = self.outgoing, self.incoming
        return graph

    def coarsened(self, sources: Segments, targets: Segments) -> "Graph":
        """The same edges, each end replaced by its owner."""
        ends = sources.index[self.source.index], targets.index[self.target.index]
        return Graph(torch.stack(ends), sources.total, targets.total)


class GraphCache:
    """Checks the edges given for `field`, and reuses the last graph while their content stays."""

    def __init__(self, field: str) -> None:
        self.field = field
        self._last: Graph | None = None

    def __getstate__(self) -> dict[str, object]:
        return {"field": self.field, "_last": None}

    def __call__(self, edges: Tensor | Graph, num_sources: int, num_targets: int) -> Graph:
        if isinstance(edges, Graph):
            if edges.source.total != num_sources or edges.target.total != num_targets:
                raise ValueError(
                    f"{self.field}: expected a graph from {num_sources} to {num_targets} elements,"
                    f" got one from {edges.source.total} to {edges.target.total}"
                )
            return self._in_range(edges)
        if not isinstance(edges, Tensor):
            raise ValueError(f"{self.field}: expected int64 [2, E], got {type(edges).__name__}")
        if edges.layout != torch.strided:
            raise ValueError(f"{self.field}: expected int64 [2, E], got a sparse tensor")
        if edges.dtype != torch.int64 or edges.dim() != 2 or edges.shape[0] != 2:
            raise ValueError(
                f"{self.field}: expected int64 [2, E], got {edges.dtype} {list(edges.shape)}"
            )
        if not _is_eager_cpu(edges):
            return Graph(edges, num_sources, num_targets)
        graph = self._last
        if (
            graph is None
            or (graph.source.total, graph.target.total) != (num_sources, num_targets)
            or not torch.equal(graph.source.index, edges[0])
            or not torch.equal(graph.target.index, edges[1])
        ):
            graph = self._last = self._in_range(Graph(edges, num_sources, num_targets))
        return graph

    def _in_range(self, graph: Graph) -> Graph:
        for end, (index, total) in (("source", graph.source), ("target", graph.target)):
            if _is_eager_cpu(index) and index.numel() > 0:
                for value in map(int, index.aminmax()):
                    if not 0 <= value < total:
                        raise ValueError(
                            f"{self.field}: {end} index {value} is out of range"
                            f" for {total} elements"
                        )
        return graph

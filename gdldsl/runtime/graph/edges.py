"""Edges, and the check of those that a model is given."""

from typing import Any

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import _index_outside, tuned
from gdldsl.runtime.segments import Segments


class Graph:
    """A snapshot of `edges`, int64 [2, E] with sources in row 0."""

    @tuned
    def __init__(self, edges: Tensor, num_sources: int, num_targets: int) -> None:
        self.source = Segments(edges[0].clone(), num_sources)
        self.target = Segments(edges[1].clone(), num_targets)
        # What kernels prepare for the edges into each node, and out of it.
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
    """Checks the edges given for `field`. Its kernel reuses the last graph while they stay."""

    def __init__(self, field: str) -> None:
        self.field = field

    @tuned
    def __call__(self, edges: Tensor | Graph, num_sources: int, num_targets: int) -> Graph:
        if not isinstance(edges, Graph):
            expected = f"{self.field}: expected int64 [2, E]"
            if not isinstance(edges, Tensor):
                raise ValueError(f"{expected}, got {type(edges).__name__}")
            if edges.layout != torch.strided:
                raise ValueError(f"{expected}, got a sparse tensor")
            if edges.dtype != torch.int64 or edges.shape[:-1] != (2,):
                raise ValueError(f"{expected}, got {edges.dtype} {list(edges.shape)}")
            edges = Graph(edges, num_sources, num_targets)
        elif edges.source.total != num_sources or edges.target.total != num_targets:
            raise ValueError(
                f"{self.field}: expected a graph from {num_sources} to {num_targets} elements,"
                f" got one from {edges.source.total} to {edges.target.total}"
            )
        for end, (index, total) in (("source", edges.source), ("target", edges.target)):
            if (value := _index_outside(index, total)) is not None:
                fault = f"is out of range for {total} elements"
                raise ValueError(f"{self.field}: {end} index {value} {fault}")
        return edges

"""Sparse matrices on a graph's edges."""

from torch import Tensor

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import gather, segment_sum


class _Sparse:
    """The matrix that has `values[e]` at (target, source) of each edge e. Duplicates add up."""

    def __init__(self, graph: Graph, values: Tensor) -> None:
        self.graph, self.values = graph, values

    @tuned
    def times(self, x: Tensor) -> Tensor:
        """[sources, W] -> [targets, W]"""
        return segment_sum(gather(x, self.graph.source) * self.values[:, None], self.graph.target)

    @tuned
    def sampled(self, u: Tensor, x: Tensor) -> Tensor:
        """u x^T at each entry's place: [targets, W] and [sources, W] -> [E]."""
        return (gather(u, self.graph.target) * gather(x, self.graph.source)).sum(1)

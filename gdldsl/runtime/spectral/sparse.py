"""Sparse matrices on a graph's edges, and their products with features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.dispatch import _is_traced, _is_tunable
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.graph.neighbours import _sorted_edges
from gdldsl.runtime.segments import gather, segment_sum


class _Sparse:
    """The matrix that has `values[e]` at (target, source) of each edge e. Duplicates add up."""

    def __init__(self, graph: Graph, values: Tensor) -> None:
        self.graph, self.values = graph, values
        self._sorted: Tensor | None = None
        self._transposed: _Sparse | None = None

    def transposed(self) -> "_Sparse":
        if _is_traced():  # a compiled backward pass may store nothing
            return _Sparse(self.graph.reversed(), self.values)
        if self._transposed is None:
            self._transposed = _Sparse(self.graph.reversed(), self.values)
        return self._transposed

    def is_tuned_for(self, x: Tensor) -> bool:
        varies = self.values.requires_grad and torch.is_grad_enabled()
        return _is_tunable(x) and _is_tunable(self.values) and not varies

    def times(self, x: Tensor) -> Tensor:
        """[sources, W] -> [targets, W]"""
        if self.is_tuned_for(x):
            return _SparseMatrixProduct.apply(x, self)
        terms = gather(x, self.graph.source) * self.values[:, None]
        return segment_sum(terms, self.graph.target)

    def times_without_gradient(self, x: Tensor) -> Tensor:
        order, sources, offsets = _sorted_edges(self.graph)
        if self._sorted is None:
            self._sorted = self.values.detach().index_select(0, order)
        return F.embedding_bag(
            sources,
            x.detach().contiguous(),
            offsets,
            mode="sum",
            per_sample_weights=self._sorted,
            include_last_offset=True,
        )


class _SparseMatrixProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: "_Sparse") -> Tensor:
        ctx.matrix = matrix
        return matrix.times_without_gradient(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.transposed().times(grad), None

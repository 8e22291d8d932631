"""The sum over each node's neighbours, as a sparse product."""

from typing import Any

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_tunable
from gdldsl.kernels.graph.edges import reversed_graph, sorted_edges, sum_rows
from gdldsl.runtime.graph.edges import Graph

# With fewer numbers on the edges than this, sorting them costs more than it saves.
_SPARSE_PRODUCT_FROM = 1 << 16


class _SparseProduct(torch.autograd.Function):
    """A x, for x [num_sources, W]. Its gradient is the same product on the reversed graph."""

    @staticmethod
    def forward(ctx: Any, formula: Formula[Tensor], x: Tensor, graph: Graph) -> Tensor:
        ctx.formula, ctx.graph = formula, graph
        _, sources, offsets = sorted_edges(graph)
        return sum_rows(x, sources, offsets)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, sum_neighbours(ctx.formula, grad, reversed_graph(ctx.graph)), None


def sum_neighbours(formula: Formula[Tensor], x: Tensor, graph: Graph) -> Tensor:
    if is_tunable(x) and len(graph.source.index) * x[0].numel() >= _SPARSE_PRODUCT_FROM:
        return _SparseProduct.apply(formula, x.reshape(len(x), -1), graph).view(-1, *x.shape[1:])
    return formula(x, graph)

"""Products of a sparse matrix with features, over edges that are sorted once."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_tunable
from gdldsl.kernels.graph.edges import reversed_graph, sorted_edges, sum_rows
from gdldsl.runtime.spectral.sparse import _Sparse

Value = TypeVar("Value")


class TunedSparse(_Sparse):
    """The runtime's matrix with its kernel, as a module has it."""

    def times(self, x: Tensor) -> Tensor:
        return times(_Sparse.times, self, x)


def prepared(matrix: _Sparse, key: object, make: Callable[[], Value]) -> Value:
    """What `make` gives, once for each `key` in the life of `matrix`."""
    found: dict[object, Value] = vars(matrix).setdefault("prepared", {})
    if key not in found:
        found[key] = make()
    return found[key]


def transposed(matrix: _Sparse) -> _Sparse:
    def make() -> _Sparse:
        return TunedSparse(reversed_graph(matrix.graph), matrix.values)

    return prepared(matrix, "transposed", make)


def is_tunable_product(matrix: _Sparse, x: Tensor) -> bool:
    varies = matrix.values.requires_grad and torch.is_grad_enabled()
    return is_tunable(x) and is_tunable(matrix.values) and not varies


def times_without_gradient(matrix: _Sparse, x: Tensor) -> Tensor:
    order, sources, offsets = sorted_edges(matrix.graph)
    values = prepared(matrix, "sorted", lambda: matrix.values.detach().index_select(0, order))
    return sum_rows(x, sources, offsets, values)


class _SparseMatrixProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: _Sparse) -> Tensor:
        ctx.matrix = matrix
        return times_without_gradient(matrix, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return transposed(ctx.matrix).times(grad), None


def times(formula: Formula[Tensor], matrix: _Sparse, x: Tensor) -> Tensor:
    if not is_tunable_product(matrix, x):
        return formula(matrix, x)
    if not torch.is_grad_enabled():  # as in each step of a solve, where `apply` would show
        return times_without_gradient(matrix, x)
    return _SparseMatrixProduct.apply(x, matrix)

"""Keeps a solve within one graph of a tracer, although the values decide on its steps."""

from typing import Any

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula
from gdldsl.kernels.opaque import opaque
from gdldsl.kernels.spectral.sparse import TunedSparse
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments
from gdldsl.runtime.spectral.laplacian import Laplacian
from gdldsl.runtime.spectral.resolvents import _conjugate_gradients, _Solve
from gdldsl.torch_internals import is_traced, past_dynamo


def _parts(laplacian: Laplacian) -> tuple[Tensor, Tensor, Tensor, Tensor, int]:
    """As tensors and numbers, which are all that an operation of a trace can take."""
    graph = laplacian.matrix.graph
    edges = torch.stack([graph.source.index, graph.target.index])
    return edges, laplacian.matrix.values, laplacian.mass, *laplacian.samples


def _from_parts(
    edges: Tensor, values: Tensor, mass: Tensor, samples: Tensor, total: int
) -> Laplacian:
    matrix = TunedSparse(Graph(edges, mass.shape[0], mass.shape[0]), values)
    return Laplacian(matrix, mass, Segments(samples, total), values[:0])


@opaque(lambda b, *_: b.new_empty(b.shape))
def _converged(
    b: Tensor,
    shifts: Tensor,
    goal: float,
    edges: Tensor,
    values: Tensor,
    mass: Tensor,
    samples: Tensor,
    total: int,
) -> Tensor:
    laplacian = _from_parts(edges, values, mass, samples, total)
    return _conjugate_gradients(laplacian, shifts, b, goal).contiguous()


def _traced_solve(b: Tensor, shifts: Tensor, goal: float, *parts: Any) -> Any:
    def solver(laplacian: Laplacian, shifts: Tensor, b: Tensor) -> Any:
        return _converged(b, shifts, goal, *_parts(laplacian))

    laplacian = _from_parts(*parts)
    return _Solve.apply(b, shifts, laplacian.matrix.values, laplacian, solver)


def solve_shifted(
    formula: Formula[Tensor], laplacian: Laplacian, shifts: Tensor, b: Tensor, goal: float
) -> Tensor:
    if not is_traced():
        return formula(laplacian, shifts, b, goal)
    # Dynamo would make `_Solve` differentiable only once, and forces need it twice.
    return past_dynamo(_traced_solve, b, shifts, goal, *_parts(laplacian))

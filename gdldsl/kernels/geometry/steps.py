"""The steps and fades of pairs within a radius, as one program on the edges."""

import functools

from torch import Tensor

from gdldsl.kernels.programs.builder import Builder, total_of
from gdldsl.kernels.programs.program import SHARED, Program
from gdldsl.kernels.programs.rows import SOURCE, TARGET, edges_of
from gdldsl.kernels.running import run
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.graph.edges import Graph


def faded_neighbourhood(pairs: Tensor, points: Tensor, r: float, *lattice: Tensor) -> Neighbourhood:
    """For `pairs` [2, E] without padding.

    A `lattice` is the multiples [E, d] to add to each step, and each point's vectors [N, d * d].
    """
    count, dims = points.shape
    graph = Graph(pairs, count, count)
    operands = points.new_full((1,), 1 / r), points, points, *lattice
    steps, fade = run(_program(dims, bool(lattice)), operands, edges_of(graph))
    return Neighbourhood(graph, steps, fade, 1)


@functools.cache
def _program(dims: int, is_periodic: bool) -> Program:
    """The radius is an operand, so that all models share the kernels."""
    builder = Builder()

    inverse, step = builder.read(1, SHARED), builder.read(dims, SOURCE) - builder.read(dims, TARGET)
    if is_periodic:
        multiples, cell = builder.read(dims), builder.read(dims * dims, TARGET)
        step += total_of(multiples.part(i, 1) * cell.part(i * dims, dims) for i in range(dims))
    scaled = step * inverse
    square = (scaled * scaled).total()
    rest = builder.if_less(square, 1, 1 - square * square * square, 0)
    builder.write(step)
    builder.write(rest * rest * rest)
    return builder.finish()

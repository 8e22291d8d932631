"""Products with a sparse matrix, as generated loops over its entries."""

from collections.abc import Callable
from functools import cache

from torch import Tensor

from gdldsl.kernels.dispatch import Formula, Result
from gdldsl.kernels.graph.bodies import Copy
from gdldsl.kernels.graph.edges import obstacle_by
from gdldsl.kernels.graph.reductions import summed
from gdldsl.kernels.programs.builder import Builder
from gdldsl.kernels.programs.program import OWN, Place, Program
from gdldsl.kernels.programs.rows import SOURCE, TARGET, edges_of
from gdldsl.kernels.running import is_generated, run
from gdldsl.runtime.spectral.sparse import _Sparse


class TunedSparse(_Sparse):
    """The runtime's matrix with its kernel, as a module has it."""

    def times(self, x: Tensor) -> Tensor:
        return times(_Sparse.times, self, x)


def prepared(matrix: _Sparse, key: object, make: Callable[[], Result]) -> Result:
    """What `make` gives, once for each `key` in the life of `matrix`."""
    found: dict[object, Result] = vars(matrix).setdefault("prepared", {})
    if key not in found:
        found[key] = make()
    return found[key]


def obstacle_to(matrix: _Sparse, *operands: Tensor) -> str:
    return obstacle_by((matrix.graph.source, matrix.graph.target), *operands)


def product(matrix: _Sparse, x: Tensor, transposed: bool = False) -> Tensor:
    start, end = (TARGET, SOURCE) if transposed else (SOURCE, TARGET)
    operands = x, matrix.values[:, None]
    return summed(Copy(x.shape[1], start, OWN), operands, edges_of(matrix.graph), end)


def times(formula: Formula[Tensor], matrix: _Sparse, x: Tensor) -> Tensor:
    if is_generated("products with the Laplacian", obstacle_to(matrix, x, matrix.values)):
        return product(matrix, x)
    return formula(matrix, x)


@cache
def _inner_products(width: int) -> Program:
    builder = Builder()
    u, x = builder.read(width, TARGET), builder.read(width, SOURCE)
    builder.add_to(Place(builder.result([])), (u * x).total())
    return builder.finish()


def sampled(formula: Formula[Tensor], matrix: _Sparse, u: Tensor, x: Tensor) -> Tensor:
    if is_generated("the gradient by a Laplacian's entries", obstacle_to(matrix, u, x)):
        return run(_inner_products(x.shape[1]), (u, x), edges_of(matrix.graph))[0]
    return formula(matrix, u, x)

"""Random graphs from a graphon W: nodes draw x in [0, 1] and link with probability W(x, y).

Both graphons have a constant degree, so their Laplacians of either kind have known eigenfunctions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.studies.transfer.demand import FEWEST_NODES, LEVELS, Demand
from gdldsl.studies.transfer.graphs import Continuum, Family, Sampled, orthonormal

NODES, MOST_NODES = 2048, 4096
DRAWS = 4  # the sizes of communities vary much from one to the next
DEGREE = 0.25
BAND = 5
COSINES = 32


class Graphon(NamedTuple):
    """W(x, y) = DEGREE sum_k strengths[k] f_k(x) f_k(y), for orthonormal `functions` [n, k]."""

    title: str
    strengths: tuple[float, ...]
    functions: Callable[[Array], Array]

    def __call__(self, x: Array) -> Array:
        values = self.functions(x)
        return DEGREE * (values * self.strengths) @ values.T


def _blocks(x: Array) -> Array:
    late = np.where(x < 0.5, 0, np.where(x < 0.75, 1, -1))
    return np.column_stack([np.ones_like(x), np.where(x < 0.5, 1, -1), np.sqrt(2) * late])


def _cosines(x: Array, count: int = 4) -> Array:
    return np.cos(np.pi * np.outer(x, range(count))) * np.sqrt([1] + [2] * (count - 1))


GRAPHONS = {
    "blocks": Graphon("a block model with three communities", (1, 0.6, 0.4), _blocks),
    "smooth": Graphon("a smooth kernel", (1, 0.6, 0.3, 0.1), _cosines),
}


def graphon_family(
    name: str, demand: Demand, nodes: int | None, rng: np.random.Generator
) -> Family:
    """The node with the i-th smallest x stands for the i-th of equal intervals."""
    graphon, coarsest = GRAPHONS[name], 4 ** (LEVELS - 1)
    largest = max(min(nodes or NODES, MOST_NODES) // coarsest, 1) * coarsest
    points = np.arange(0.5, 2 * largest) / (2 * largest)
    measure, rank = np.full(len(points), 1 / len(points)), len(graphon.strengths)
    # Whatever is orthogonal to the graphon's own functions has the eigenvalue `scale`.
    functions = np.hstack([graphon.functions(points), _cosines(points, COSINES)[:, rank:]])
    eigenvalues = demand.scale * (1 - np.pad(graphon.strengths, (0, COSINES - rank)))
    space = Continuum(measure, orthonormal(functions, measure), eigenvalues, demand.scale, BAND)

    def draw(size: int) -> Sampled:
        is_linked = rng.random((size, size)) < graphon(np.sort(rng.random(size)))
        graph = demand.graph(np.stack(np.triu(is_linked, 1).nonzero()), size, DEGREE)
        return Sampled(graph, (points * size).astype(np.int64), measure)

    sizes = [largest // 4**level for level in reversed(range(LEVELS))]
    draws = [[draw(size) for size in sizes if size >= FEWEST_NODES] for _ in range(DRAWS)]
    return Family(f"Random graphs of {graphon.title}, mean of {DRAWS}", space, draws)

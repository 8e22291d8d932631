"""A space with a Laplacian, the graphs that stand for it, and the maps between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import eigsh

from gdldsl.data.arrays import Array

DENSE_NODES = 400  # up to which eigenvectors come from a dense matrix
FACTORED_NODES = 5_000  # up to which any sparse graph is cheap to factor
RESTARTS = 500


def norm(values: Array, measure: Array) -> float:
    """Of a function [points, ...], in the L2 of `measure` [points]."""
    return float(np.sqrt(measure @ np.square(values.reshape(len(measure), -1)).sum(1)))


@dataclass(frozen=True)
class SampledGraph:
    """`edges` [2, E] has both directions. `weights` [E] and `mass` [N] are as a model gets them."""

    edges: Array
    weights: Array
    mass: Array
    normalized: bool = False

    def __len__(self) -> int:
        return len(self.mass)

    @cached_property
    def laplacian(self) -> sparse.csr_array:
        """Built here and not taken from the model, so that a fault in either breaks the bound."""
        adjacency = sparse.csr_array((self.weights, tuple(self.edges)), (len(self), len(self)))
        degrees = adjacency.sum(1)
        difference = sparse.diags_array(degrees) - adjacency
        if not self.normalized:
            return (sparse.diags_array(1 / self.mass) @ difference).tocsr()
        roots = sparse.diags_array(np.where(degrees > 0, degrees, 1) ** -0.5)
        return (roots @ difference @ roots).tocsr()

    @property
    def highest(self) -> float:
        """No eigenvalue is larger."""
        return 2.0 if self.normalized else 2 * float(self.laplacian.diagonal().max(initial=0))

    def lowest_modes(self, count: int, measure: Array) -> tuple[Array, Array]:
        """Up to `count` eigenvalues of the largest connected part, and their eigenvectors.

        These are [N, count], and orthonormal in `measure`, a multiple of the mass. Raises
        ArpackNoConvergence for some large graphs.
        """
        _, parts = connected_components(self.laplacian, directed=False)
        nodes = np.flatnonzero(parts == np.bincount(parts).argmax())
        roots = np.sqrt(measure[nodes])
        own = self.laplacian[nodes][:, nodes]
        matrix = sparse.diags_array(roots) @ own @ sparse.diags_array(1 / roots)
        start = np.random.default_rng(0).normal(size=len(nodes))
        if len(nodes) <= DENSE_NODES:
            values, vectors = linalg.eigh(matrix.toarray())
        elif _fills_in(matrix.tocsr()):
            values, vectors = eigsh(
                matrix, count, which="SA", v0=start, ncv=80, maxiter=RESTARTS, tol=1e-8
            )
        else:
            shift = -np.median(matrix.diagonal()) / len(nodes)
            values, vectors = eigsh(matrix.tocsc(), count, sigma=shift, v0=start)
        order = np.argsort(values)[:count]
        modes = np.zeros((len(self), len(order)))
        modes[nodes] = vectors[:, order] / roots[:, None]
        return values[order].clip(0), modes


def _fills_in(matrix: sparse.csr_array) -> bool:
    """Whether its factors would be nearly dense. A mesh has a narrow band, and so sparse ones."""
    size = matrix.shape[0]
    if size <= FACTORED_NODES:
        return bool(matrix.nnz > 16 * size)
    places = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    return bool(np.ptp(places[np.stack(matrix.nonzero())], axis=0).max() > 10 * np.sqrt(size))


@dataclass(frozen=True)
class Continuum:
    """A space as points with a `measure` [P] of total 1, and eigenfunctions of its Laplacian.

    `modes` [P, K] are orthonormal, with `eigenvalues` [K]. The first `band` of them span the
    band-limited signals. What the modes leave out of a function counts as of eigenvalue `rest`.
    """

    measure: Array
    modes: Array
    eigenvalues: Array
    rest: float
    band: int

    def coefficients(self, values: Array) -> Array:
        """[P, ...] -> [K, ...]"""
        flat = values.reshape(len(values), -1) * self.measure[:, None]
        return (self.modes.T @ flat).reshape(-1, *values.shape[1:])

    def function(self, coefficients: Array) -> Array:
        """[k, ...] -> [P, ...], for the first k modes."""
        return np.tensordot(self.modes[:, : len(coefficients)], coefficients, 1)


def orthonormal(functions: Array, measure: Array) -> Array:
    """Gram-Schmidt on the columns of [P, K], in their order."""
    functions = functions / np.sqrt(measure @ functions**2)
    factor = linalg.cholesky(functions.T @ (functions * measure[:, None]), lower=True)
    return linalg.solve_triangular(factor, functions.T, lower=True).T


@dataclass(frozen=True)
class Sampled:
    """A graph whose nodes are cells of a space. `cell_of` [P] is each point's node, or -1.

    Sampling S takes the mean over each cell, and interpolation R is constant on it. So R is the
    adjoint of S, keeps norms, and commutes with every pointwise map.
    """

    graph: SampledGraph
    cell_of: Array
    space_measure: Array

    @cached_property
    def _cells(self) -> sparse.csr_array:
        points = np.flatnonzero(self.cell_of >= 0)
        entries = np.ones(len(points)), (points, self.cell_of[points])
        return sparse.csr_array(entries, (len(self.cell_of), len(self.graph)))

    @cached_property
    def measure(self) -> Array:
        return self._cells.T @ self.space_measure

    def sample(self, values: Array) -> Array:
        """S: [P, ...] -> [N, ...]"""
        sums = self._cells.T @ (values.reshape(len(values), -1) * self.space_measure[:, None])
        return (sums / self.measure[:, None]).reshape(-1, *values.shape[1:])

    def interpolate(self, values: Array) -> Array:
        """R: [N, ...] -> [P, ...]"""
        return (self._cells @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def distance(self, on_space: Array, on_graph: Array) -> float:
        return norm(on_space - self.interpolate(on_graph), self.space_measure)


@dataclass(frozen=True)
class Family:
    """One space, which `title` describes. Each of the `draws` has ever larger graphs of it."""

    title: str
    space: Continuum
    draws: list[list[Sampled]]

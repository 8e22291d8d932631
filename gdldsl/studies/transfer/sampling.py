"""Ever finer graphs of a space: meshes of uneven cells, or random points linked within a radius."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gdldsl.data.arrays import Array
from gdldsl.studies.transfer.demand import FEWEST_NODES, LEVELS, Demand
from gdldsl.studies.transfer.graphs import Continuum, Family, Sampled, SampledGraph, orthonormal
from gdldsl.studies.transfer.spaces import LINKED_SHARE, SPACES, Torus

GRADING = 0.3  # by which the cells of a mesh are larger or smaller than the mean
GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)


class Axis(NamedTuple):
    """Two Gauss points in each of the finest cells. `angle` maps [0, 1] to the axis."""

    angle: Callable[[Array], Array]
    places: Array  # in [0, 1]
    weights: Array

    def cell_of(self, cells: int) -> Array:
        return (self.places * cells).astype(np.int64)

    def cells(self, cells: int) -> tuple[Array, Array, Array]:
        """The angles of their borders [cells + 1], their centres of mass, and their masses."""
        masses = np.bincount(self.cell_of(cells), self.weights)
        centres = np.bincount(self.cell_of(cells), self.weights * self.angle(self.places)) / masses
        return self.angle(np.linspace(0, 1, cells + 1)), centres, masses


def space_family(name: str, demand: Demand, nodes: int | None, rng: np.random.Generator) -> Family:
    space = SPACES[name]
    shapes = _shapes(space, nodes or space.nodes)
    first, second = axes = _axes(space, shapes[-1], demand.takes_meshes)
    measure = np.outer(first.weights, second.weights).ravel()
    measure /= measure.sum()
    top = min(space.frequencies, shapes[-1][0] // 3)
    found = space.modes(first.angle(first.places), second.angle(second.places), top)
    modes = sorted(found, key=lambda mode: mode.eigenvalue)
    functions = np.column_stack([np.outer(mode.first, mode.second).ravel() for mode in modes])
    own = np.array([mode.eigenvalue for mode in modes], dtype=np.float64)
    if demand.takes_meshes:
        radius = float(np.sqrt(space.band / demand.knee))
        title = f"Meshes of a {name} of radius {radius:.3g}"
        eigenvalues, rest = own / radius**2, own[-1] / radius**2
        graphs = [_mesh(space, axes, shape, radius) for shape in shapes]
    else:
        title = f"Random points of a {name}, each linked to the {LINKED_SHARE:.0%} around it"
        eigenvalues, rest = demand.scale * (1 - space.averaging(own)), demand.scale
        graphs = [_scattered(space, axes, shape, demand, rng) for shape in shapes]
    band = int((own <= space.band).sum())
    cells = [np.add.outer(first.cell_of(a) * b, second.cell_of(b)).ravel() for a, b in shapes]
    return Family(
        title,
        Continuum(measure, orthonormal(functions, measure), eigenvalues, rest, band),
        [[Sampled(graph, own, measure) for graph, own in zip(graphs, cells, strict=True)]],
    )


def _shapes(space: Torus, nodes: int) -> list[tuple[int, int]]:
    """The cells along each angle, from the coarsest graph to one of about `nodes`."""
    step = 4 // space.dimensions
    unit = step ** (LEVELS - 1)
    side = max(round((nodes / space.aspect) ** (1 / space.dimensions) / unit), 1) * unit
    sides = (side // step**level for level in reversed(range(LEVELS)))
    shapes = [(a, a * space.aspect if space.dimensions > 1 else 1) for a in sides]
    return [(a, b) for a, b in shapes if a * b >= FEWEST_NODES]


def _axes(space: Torus, finest: tuple[int, int], is_mesh: bool) -> tuple[Axis, Axis]:
    """Random points need cells of equal area, since their graphs may have no masses."""

    def graded(extent: float) -> Callable[[Array], Array]:
        return lambda t: extent * (t + GRADING * is_mesh * np.sin(2 * np.pi * t) / (2 * np.pi))

    first, second = (np.add.outer(range(n), GAUSS if n > 1 else 0.5).ravel() / n for n in finest)
    stretches = [1 + GRADING * is_mesh * np.cos(2 * np.pi * t) for t in (first, second)]
    around = Axis(graded(2 * np.pi), second, 2 * np.pi * stretches[1] / stretches[1].sum())
    if not is_mesh:
        return Axis(space.evenly, first, stretches[0]), around
    angle = graded(space.extent)
    weights = space.extent * stretches[0] / len(first) * space.girth(angle(first))
    return Axis(angle, first, weights), around


def _mesh(
    space: Torus, axes: tuple[Axis, Axis], shape: tuple[int, int], radius: float
) -> SampledGraph:
    """Finite volumes: a weight is the length of a border over the distance of two centres."""
    (borders, rows, row_masses), (_, columns, widths) = map(Axis.cells, axes, shape)

    def ring(centres: Array, extent: float, lengths: Array) -> sparse.csr_array:
        cells = np.arange(len(centres))
        weights = lengths / np.diff(centres, append=centres[0] + extent)
        return sparse.csr_array((weights, (cells, np.roll(cells, -1))))

    # The border that would join the sphere's poles has no length.
    down = ring(rows, space.extent, space.girth(borders[1:]).round(12))
    forward = sparse.kron(down, sparse.diags_array(widths))
    if space.dimensions > 1:
        around = ring(columns, 2 * np.pi, np.ones(len(columns)))
        forward += sparse.kron(sparse.diags_array(np.diff(borders) / space.girth(rows)), around)
    both = sparse.coo_array(forward + forward.T)
    both.eliminate_zeros()
    size = radius**space.dimensions / (2 * np.pi) ** (2 - space.dimensions)
    edges = np.stack([both.row, both.col]).astype(np.int64)
    return SampledGraph(
        edges, both.data * size / radius**2, np.outer(row_masses, widths).ravel() * size
    )


def _scattered(
    space: Torus,
    axes: tuple[Axis, Axis],
    shape: tuple[int, int],
    demand: Demand,
    rng: np.random.Generator,
) -> SampledGraph:
    """A node at a random place in each cell."""
    places = (np.indices(shape) + rng.random((2, *shape))).reshape(2, -1) / np.array(shape)[:, None]
    tree = space.tree(*(axis.angle(own) for axis, own in zip(axes, places, strict=True)))
    pairs = tree.query_pairs(space.radius, output_type="ndarray")
    return demand.graph(pairs.T.astype(np.int64), places.shape[1], LINKED_SHARE)

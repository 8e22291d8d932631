"""Remedies for negative cotangent weights, by the eigenvalues that they give."""

import argparse
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.spatial import ConvexHull

from benchmarks.report import print_table
from gdldsl.data.arrays import Array
from gdldsl.data.formats.meshes.cotangents import cotangents
from gdldsl.data.formats.meshes.polygons import triangles
from gdldsl.data.formats.meshes.reader import read_mesh
from gdldsl.studies.transfer.graphs import SampledGraph

EIGENVALUES = 36


def clamped(positions: Array, corners: Array) -> SampledGraph:
    """The mesh's own edges, with negative weights set to 0 and a third of each triangle's area."""
    points, size = positions[corners], len(positions)
    ahead, behind = (np.roll(points, step, axis=1) - points for step in (-1, 1))
    twice_areas = np.linalg.norm(np.cross(ahead, behind), axis=2)
    halves = ((ahead * behind).sum(2) / twice_areas / 2).ravel()
    ends = tuple(np.roll(corners, step, axis=1).ravel() for step in (-1, 1))
    forward = sparse.csr_array((halves, ends), (size, size))
    both = (forward + forward.T).maximum(0).tocoo()
    areas = np.bincount(corners.ravel(), twice_areas.ravel() / 6, size)
    return SampledGraph(np.stack([both.row, both.col]), both.data, np.where(areas > 0, areas, 1))


def flipped(positions: Array, corners: Array) -> SampledGraph:
    return SampledGraph(*cotangents(positions, corners))


def eigenvalues(graph: SampledGraph) -> Array:
    return graph.lowest_modes(EIGENVALUES, graph.mass)[0][1:]


def mean_error(found: Array, wanted: Array) -> str:
    return f"{np.abs(found / wanted - 1).mean():.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=Path, nargs=2, help="two meshes of the same surface")
    meshes = [read_mesh(path) for path in parser.parse_args().meshes]
    points = np.random.default_rng(0).normal(size=(4000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    # Delaunay for a stretched sphere, so that many triangles of the sphere itself are obtuse.
    stretched = points * [1, 1, 2]
    corners = ConvexHull(stretched / np.linalg.norm(stretched, axis=1, keepdims=True)).simplices
    degrees = np.sqrt(np.arange(1, EIGENVALUES)).astype(int)
    rows = []
    for remedy in (flipped, clamped):
        first, second = (eigenvalues(remedy(mesh.positions, triangles(mesh))) for mesh in meshes)
        on_sphere = mean_error(eigenvalues(remedy(points, corners)), degrees * (degrees + 1))
        rows.append([remedy.__name__, on_sphere, mean_error(first, second)])
    print_table(["Remedy", "Sphere, against the exact", "First mesh, against the second"], rows)


if __name__ == "__main__":
    main()

"""The triangles, sides and normals of a mesh of any polygons."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.formats.meshes.mesh_files import Mesh


def triangles(mesh: Mesh) -> Array:
    """int64 [triangles, 3], each of three different vertices. A convex face becomes a fan."""
    found = [np.zeros((0, 3), dtype=np.int64)]
    for faces in map(_distinct, _by_size(mesh)):
        first = np.broadcast_to(faces[:, :1], faces[:, 2:].shape)
        fans = np.stack([first, faces[:, 1:-1], faces[:, 2:]], axis=-1)
        areas = _vector_areas(mesh.positions[fans])
        normals = areas.sum(1)
        folds = (np.einsum("ftx,fx->ft", areas, normals) < 0).any(1)
        found.append(fans[~folds].reshape(-1, 3))
        pairs = zip(faces[folds], normals[folds], strict=True)
        found += [_ears(mesh.positions, face, normal) for face, normal in pairs]
    corners = np.concatenate(found)
    return corners[(corners != np.roll(corners, 1, axis=1)).all(1)]


def sides(mesh: Mesh) -> Array:
    """int64 [2, E]: each side of a face, once in each direction."""
    ends = [np.stack([f.ravel(), np.roll(f, 1, axis=1).ravel()]) for f in _by_size(mesh)]
    pairs = np.hstack([*ends, *(each[::-1] for each in ends)])
    return np.unique(pairs[:, pairs[0] != pairs[1]], axis=1)


def vertex_normals(positions: Array, corners: Array) -> Array:
    """[vertices, 3]: the direction of the vector area around each vertex, or zero."""
    sums = np.zeros_like(positions)
    np.add.at(sums, corners, _vector_areas(positions[corners])[:, None])
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    return sums / np.where(lengths > 0, lengths, 1)


def _by_size(mesh: Mesh) -> Iterator[Array]:
    groups = defaultdict(list)
    for face in mesh.faces:
        groups[len(face)].append(face)
    return (np.array(faces, dtype=np.int64) for size, faces in groups.items() if size > 2)


def _distinct(faces: Array) -> Array:
    """Exporters repeat a face backwards to show both its sides."""
    _, first = np.unique(np.sort(faces), axis=0, return_index=True)
    return faces[np.sort(first)]


def _vector_areas(points: Array) -> Array:
    """[..., 3] from triangles [..., 3, 3]."""
    return (
        np.cross(points[..., 1, :] - points[..., 0, :], points[..., 2, :] - points[..., 0, :]) / 2
    )


def _ears(positions: Array, face: Array, normal: Array) -> Array:
    """Triangles for a face that is not convex: cuts off corners that hold no other vertex."""
    rest, found, failures = list(face), [], 0
    while len(rest) > 3:
        ear, others = positions[rest[:3]], positions[rest[3:]]
        steps = np.roll(ear, -1, axis=0) - ear
        is_inside = (np.cross(steps, others[:, None] - ear) @ normal >= 0).all(1)
        # A face that crosses itself may have no ear.
        if (_vector_areas(ear) @ normal > 0 and not is_inside.any()) or failures > len(rest):
            found.append(rest[:3])
            del rest[1]
            failures = 0
        else:
            failures += 1
        rest.append(rest.pop(0))
    return np.array([*found, rest])

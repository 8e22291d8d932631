"""Small matrices as tuples, so that they hash and a plain spec never imports numpy."""

import math
from collections.abc import Sequence

from gdldsl import limits

Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]

TOLERANCE = 1e-12  # well below what the checker accepts


def identity(size: int) -> Matrix:
    return tuple(tuple(float(i == j) for j in range(size)) for i in range(size))


def with_entries(size: int, entries: dict[tuple[int, int], float]) -> Matrix:
    """The identity, but for `entries`."""
    span = range(size)
    return tuple(tuple(entries.get((i, j), float(i == j)) for j in span) for i in span)


def diagonal(entries: Sequence[float]) -> Matrix:
    return with_entries(len(entries), {(i, i): float(x) for i, x in enumerate(entries)})


def turn(size: int, plane: tuple[int, int], order: int) -> Matrix:
    """The rotation by `2 pi / order` from the plane's first axis towards its second."""
    i, j = plane
    cos, sin = (_snapped(f(2 * math.pi / order)) for f in (math.cos, math.sin))
    return with_entries(size, {(i, i): cos, (i, j): 0.0 - sin, (j, i): sin, (j, j): cos})


def _snapped(value: float) -> float:
    half = round(2 * value) / 2
    return half if abs(value - half) < 1e-15 else value


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def apply(matrix: Matrix, vector: Sequence[float]) -> Vector:
    return tuple(sum(a * b for a, b in zip(row, vector, strict=True)) for row in matrix)


def multiply(left: Matrix, right: Matrix) -> Matrix:
    columns = transposed(right)
    return tuple(apply(columns, row) for row in left)


def close(left: Matrix, right: Matrix) -> bool:
    return all(math.dist(a, b) < TOLERANCE for a, b in zip(left, right, strict=True))


def is_signed_permutation(matrix: Matrix) -> bool:
    return all(sorted(map(abs, row)) == [0] * (len(row) - 1) + [1] for row in matrix)


def orientation(matrix: Matrix) -> int:
    """The determinant of a matrix of finite order: 1 or -1."""
    import numpy

    return round(float(numpy.linalg.det(matrix)))


def orbit(
    seeds: Sequence[Vector], matrices: Sequence[Matrix]
) -> tuple[list[Vector], list[tuple[int, ...]]] | None:
    """The images of `seeds`, these first, and how each matrix permutes them; None if endless."""
    import numpy

    most = limits.MATRIX_GROUP_POINTS
    points = numpy.empty((most, len(seeds[0])))
    count = len(seeds)
    points[:count] = seeds
    smallest = float(numpy.abs(points[:count]).max(1).min())
    arrays = [numpy.array(matrix, dtype=float) for matrix in matrices]
    images: list[list[int]] = [[] for _ in matrices]
    done = 0
    while done < count:
        for array, found in zip(arrays, images, strict=True):
            image = array @ points[done]
            size = float(numpy.abs(image).max())
            distances = numpy.abs(points[:count] - image).max(1)
            nearest = int(distances.argmin())
            if distances[nearest] > TOLERANCE * size:
                if count == most or not 1e-6 < size / smallest < 1e9:
                    return None
                nearest, points[count] = count, image
                count += 1
            found.append(nearest)
        done += 1
    if any(len(set(found)) < count for found in images):
        return None
    return list(map(tuple, points[:count].tolist())), list(map(tuple, images))

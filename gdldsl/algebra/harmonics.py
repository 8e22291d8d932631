"""The irreducible features of rotations in 3-D: real solid harmonics of each degree."""

import math
from typing import Any

from gdldsl.algebra.lie import tidy
from gdldsl.runtime.layouts import Index


def _solid_harmonics(degree: int, points: Any) -> Any:
    """[2 degree + 1, n] at `points` [3, n], orthogonal and of equal norm on the sphere.

    They are the real and imaginary parts of (x + iy)^m, times Legendre's polynomials in z and r^2.
    """
    import numpy as np

    (x, y, z), rows = points, []
    cos, sin = np.ones_like(x), np.zeros_like(x)
    for m in range(degree + 1):
        before, legendre = 0, math.prod(range(1, 2 * m, 2))
        for n in range(m + 1, degree + 1):
            higher = (2 * n - 1) * z * legendre - (n + m - 1) * (x * x + y * y + z * z) * before
            before, legendre = legendre, higher / (n - m)
        scale = math.sqrt((1 + (m > 0)) * math.factorial(degree - m) / math.factorial(degree + m))
        rows += [scale * legendre * wave for wave in (cos, sin)[: 1 + (m > 0)]]
        cos, sin = cos * x - sin * y, cos * y + sin * x
    return np.array(rows)


def irreducible(name: str, degree: int, vectors: Index) -> Index:
    """How the moves and flows of `vectors` act on the harmonics of one degree."""
    import numpy as np

    points = np.random.default_rng(0).normal(size=(3, 40 * degree))
    points /= np.linalg.norm(points, axis=0)
    inverse, step = np.linalg.pinv(_solid_harmonics(degree, points)), 1e-30
    turned = (_solid_harmonics(degree, np.array(turn) @ points) for turn in vectors.matrices)
    # An imaginary step gives a polynomial's derivative without a difference, so without its error.
    flowed = (points + 1j * step * np.array(flow) @ points for flow in vectors.flows)
    rates = (_solid_harmonics(degree, each).imag / step for each in flowed)
    matrices, flows = (tuple(tidy(each @ inverse) for each in found) for found in (turned, rates))
    return Index(name, 2 * degree + 1, matrices=matrices, flows=flows)

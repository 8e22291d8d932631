"""The circle, the flat torus and the sphere, each in two angles, with its eigenfunctions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from gdldsl.data.arrays import Array

LINKED_SHARE = 0.08  # of the space, within the radius that links two nodes


class Mode(NamedTuple):
    """An eigenfunction of the Laplace-Beltrami operator, as a factor for each angle."""

    eigenvalue: float
    first: Array
    second: Array


def _waves(frequency: int, angles: Array) -> list[Array]:
    return [np.cos(frequency * angles), np.sin(frequency * angles)][: 1 + bool(frequency)]


class Torus:
    dimensions = 2
    nodes = 4096  # of the largest graph, by default
    band = 2.0  # the largest eigenvalue of a band-limited signal
    frequencies = 10  # of the exact network
    extent = 2 * np.pi  # of the first angle; the second always goes round
    aspect = 1  # cells along the second angle, for each along the first

    def girth(self, first: Array) -> Array:
        """The length of a unit step in the second angle."""
        return np.ones_like(first)

    def evenly(self, shares: Array) -> Array:
        """The first angle below which these `shares` of the area lie."""
        return self.extent * shares

    def modes(self, first: Array, second: Array, top: int) -> Iterator[Mode]:
        for a in range(top + 1):
            for b in range(int(np.sqrt(top**2 - a**2)) + 1 if self.dimensions > 1 else 1):
                waves = ((u, v) for u in _waves(a, first) for v in _waves(b, second))
                yield from (Mode(a**2 + b**2, u, v) for u, v in waves)

    @property
    def radius(self) -> float:
        return float(2 * np.sqrt(np.pi * LINKED_SHARE))

    def averaging(self, eigenvalues: Array) -> Array:
        """The factors by which the mean within `radius` multiplies modes of these eigenvalues."""
        x = (np.sqrt(eigenvalues) * self.radius).clip(1e-9)
        return 2 * special.j1(x) / x

    def tree(self, first: Array, second: Array) -> KDTree:
        return KDTree(np.column_stack([first, second][: self.dimensions]), boxsize=2 * np.pi)


class Circle(Torus):
    """Its second angle has one cell, and plays no part."""

    dimensions, nodes, band, frequencies = 1, 1024, 4.0, 64
    radius = np.pi * LINKED_SHARE

    def averaging(self, eigenvalues: Array) -> Array:
        return np.sinc(np.sqrt(eigenvalues) * LINKED_SHARE)


class Sphere(Torus):
    """The first angle runs from pole to pole."""

    nodes, band, frequencies, extent, aspect = 4608, 6.0, 16, np.pi, 2
    radius = 2 * np.sqrt(LINKED_SHARE)  # as a chord

    def girth(self, first: Array) -> Array:
        return np.sin(first)

    def evenly(self, shares: Array) -> Array:
        return np.arccos(1 - 2 * shares)

    def modes(self, first: Array, second: Array, top: int) -> Iterator[Mode]:
        for degree in range(top + 1):
            for order in range(degree + 1):
                legendre = special.lpmv(order, degree, np.cos(first))
                yield from (Mode(degree * (degree + 1), legendre, v) for v in _waves(order, second))

    def averaging(self, eigenvalues: Array) -> Array:
        degrees, height = np.sqrt(eigenvalues).astype(np.int64), 1 - 2 * LINKED_SHARE
        below, above = (special.eval_legendre(degrees + step, height) for step in (-1, 1))
        return (below - above) / ((2 * degrees + 1) * (1 - height))

    def tree(self, first: Array, second: Array) -> KDTree:
        ring = np.sin(first)
        return KDTree(
            np.column_stack([ring * np.cos(second), ring * np.sin(second), np.cos(first)])
        )


SPACES = {"circle": Circle(), "sphere": Sphere(), "torus": Torus()}

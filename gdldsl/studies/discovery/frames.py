"""The single moves of grids and spaces that are tried: all that permute and reverse the axes."""

import itertools
from collections.abc import Iterator

import numpy as np

from gdldsl.blueprint.domains import Grid, Space, Sphere
from gdldsl.blueprint.moves import Matrix, Mirror, Move, Rotate, Transpose
from gdldsl.studies.discovery.pool import Pool

ORDERS = (12, 10, 9, 8, 7, 6, 5, 4, 3)  # of a turn in a plane
ALL_MATRICES, ALL_SIGNS = 3, 5  # the most dimensions for all signed permutations, and all signs

Frame = tuple[Move, ...]


def mirrors(name: str, size: int) -> list[Move]:
    return [Mirror(domain=name), *(Mirror(domain=name, axis=axis) for axis in range(size - 1))]


def _reversals(name: str, size: int, most: int) -> Iterator[Frame]:
    """Of two axes or more."""
    for count in dict.fromkeys([*range(2, min(most, size) + 1), *[size] * (size > 1)]):
        for axes in itertools.combinations(range(size), count):
            yield tuple(Mirror(domain=name, axis=axis) for axis in axes)


def alike_axes(pool: Pool, name: str) -> list[tuple[int, int]]:
    """The planes of a grid in which a quarter turn keeps each sample's shape."""
    grid = pool.opened.domains.grid(name)
    sides = pool.dataset.shapes.get(name, np.array([grid.shape]))
    return [
        (i, j)
        for i, j in itertools.combinations(range(grid.dimensions), 2)
        if (sides[:, i] == sides[:, j]).all() and grid.wraps[i] == grid.wraps[j]
        if not isinstance(grid, Sphere)
    ]


def of_grid(pool: Pool, name: str) -> list[Frame]:
    """The simplest first. The language has no one move for some, such as the other diagonal's."""
    size, planes = pool.opened.domains.dimensions(name), alike_axes(pool, name)
    turns: list[Move] = [Rotate(domain=name, plane=own if size > 2 else None) for own in planes]
    swaps: list[Move] = [Transpose(domain=name)] if (size - 2, size - 1) in planes else []
    frames: list[Frame] = [(move,) for move in (*turns, *mirrors(name, size), *swaps)]
    frames += _reversals(name, size, size)
    if swaps:
        frames.append((*swaps, *(Mirror(domain=name, axis=axis) for axis in (size - 2, size - 1))))
    if size == 3:
        for turn, (i, j) in zip(turns, planes, strict=True):
            frames += [(turn, Mirror(domain=name, axis=axis)) for axis in (3 - i - j, i, j)]
        frames += itertools.combinations(turns, 2)
    return frames


def of_space(name: str, space: Space, turned: set[tuple[int, int]]) -> list[Frame]:
    """Without turns in the planes that are `turned` by any angle."""
    size, frames = space.dimensions, list[Frame]()
    pairs = itertools.combinations(range(size), 2)
    planes = [(i, j) for i, j in pairs if space.signs[i] == space.signs[j] and (i, j) not in turned]
    for order, plane in itertools.product(ORDERS if size <= ALL_SIGNS else (4,), planes):
        frames.append((Rotate(domain=name, plane=plane if size > 2 else None, order=order),))
    frames += [(mirror,) for mirror in mirrors(name, size)]
    frames += _reversals(name, size, size if size <= ALL_SIGNS else 0)
    same = tuple(range(size))
    swaps = [tuple({i: j, j: i}.get(axis, axis) for axis in same) for i, j in planes]
    orders = list(itertools.permutations(same))[1:] if size <= ALL_MATRICES else swaps
    every = itertools.product((1.0, -1.0), repeat=size) if size <= ALL_MATRICES else [(1.0,) * size]
    for signs, images in itertools.product(every, orders):
        rows = tuple(
            tuple(s * (i == j) + 0.0 for j in same) for i, s in zip(images, signs, strict=True)
        )
        frames.append((Matrix(domain=name, rows=rows),))
    return frames


def of_domain(pool: Pool, name: str, turned: set[tuple[int, int]]) -> list[Frame]:
    domain = pool.opened.blueprint.domains[name]
    if isinstance(domain, Grid):
        return of_grid(pool, name)
    assert isinstance(domain, Space)
    return of_space(name, domain, turned)

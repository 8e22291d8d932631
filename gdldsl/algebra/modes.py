"""The Fourier modes that a filter on a grid has weights for."""

from collections.abc import Sequence

from gdldsl.algebra import generators, matrices
from gdldsl.algebra.grids import ConvolvedGrid
from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.domains import Grid
from gdldsl.runtime.layouts import Index

GENERIC_SIDE = 7  # a box so wide holds a mode that no turn or mirror keeps


def offset_counts(grid: ConvolvedGrid, scale: Scale) -> tuple[int, ...]:
    """How many different steps lie between two cells, along each axis of a fixed grid."""
    sides = zip(grid.shape(scale), grid.grid.wraps, strict=False)
    return tuple(side if wrap else 2 * side - 1 for side, wrap in sides)


def mode_counts(grid: ConvolvedGrid, scale: Scale, modes: Sequence[int]) -> tuple[int, ...]:
    """For each axis, the frequencies between -k and k; on a fixed grid, those that it can tell."""
    counts = tuple(max(2 * k - 1, 1) for k in modes)
    return tuple(map(min, counts, offset_counts(grid, scale))) or counts


def mode_orbits(counts: Sequence[int], turns: Sequence[matrices.Matrix]) -> Index:
    """A small box of modes that has every kind of orbit that `counts` has."""
    box = Grid(shape=tuple(min(count | 1, GENERIC_SIDE) for count in counts))
    return Index("_modes", box.size, tuple(generators.cells(box, turn) for turn in turns))

"""Points and cells at the scale of a spec's neighbour searches, and their awkward arrangements."""

import math
from typing import Literal

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Point, Vector
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint, Input
from gdldsl.blueprint.moves import Translate
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import cell_inputs

Arrangement = Literal["cloud", "crowd", "sparse", "lattice", "line", "pairs"]

CROWDING = 0.4  # nearly all of a crowd are within one radius of each other
POINTS_A_CELL = 6  # in a cell whose sides are about the radius


def spread_in(blueprint: Blueprint, space: str) -> float:
    """The standard deviation of a coordinate of the points in `space`."""
    if radii := _radii(blueprint, space):
        # Two points are then about a radius apart.
        return math.sqrt(min(radii) * max(radii) / (2 * blueprint.lookup.dimensions(space)))
    # Half the shortest period: points then cover a cell, and tied ones lie on its faces.
    periods = (m.by for m in blueprint.moves if isinstance(m, Translate) and m.domain == space)
    return min((math.hypot(*by) / 2 for by in periods if by and any(by)), default=1.0)


def placed(batch: Batch, field: Input, values: Tensor, arrangement: Arrangement) -> Tensor:
    """Arranges and scales points or vectors whose entries are of order 1."""
    blueprint, kind = batch.blueprint, field.typed.type
    assert isinstance(kind, Point | Vector)
    is_searched = any(search.points == field.name for search in blueprint.searches)
    if not blueprint.lookup.grid_of(field.site):
        values = _arranged(batch, field.site.rows, values, arrangement, is_searched)
    if not (is_searched or isinstance(kind, Point)):
        return values
    # No two points of a lattice are then exactly a radius apart, where rounding would decide.
    irregular = 0.97 if _radii(blueprint, kind.space) else 1.0
    return values * spread_in(blueprint, kind.space) * irregular


def lattice_vectors(batch: Batch, field: Input, square: bool) -> Tensor:
    """A cell for each sample, `[samples, n, n]`.

    Half are left-handed, a third much skewed, and a quarter have some or all of their axes open.
    """
    blueprint, kind, samples = batch.blueprint, field.typed.type, batch.count(None)
    assert isinstance(kind, Vector)
    n = blueprint.lookup.dimensions(kind.space)

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(samples, *shape, dtype=torch.float64).uniform_(low, high)

    # At a constant density, a point has about as many images near it in every sample.
    owners = batch.sample_of(blueprint.input(cell_inputs(blueprint)[field.name]).site.rows)
    counts = torch.bincount(owners, minlength=samples).clamp(min=1).double()
    sides = (counts / POINTS_A_CELL).pow(1 / n).clamp(min=0.5)[:, None, None]
    sides = sides * max(_radii(blueprint, kind.space), default=2.0)
    vectors = torch.eye(n, dtype=torch.float64)
    if square:
        return vectors * sides * uniform(0.9, 1.3, 1, 1)
    shear = torch.where(uniform(0, 3, 1, 1) < 1, 2.5 / n, 0.2)
    vectors = (vectors + (shear * uniform(-1, 1, n, n)).tril(-1)) * uniform(0.9, 1.3, 1, n)
    frames = torch.linalg.qr(torch.randn(samples, n, n, dtype=torch.float64)).Q
    is_open = (uniform(0, 4, 1, 1) < 1) & (uniform(0, 2, n, 1) < 1)
    return (vectors * uniform(-1, 1, n, 1).sign() * sides @ frames).masked_fill(is_open, 0.0)


def _radii(blueprint: Blueprint, space: str) -> list[float]:
    radii = (search for search in blueprint.searches if isinstance(search, Radius))
    kinds = ((blueprint.input(radius.points).typed.type, radius.r) for radius in radii)
    return [r for kind, r in kinds if isinstance(kind, Point | Vector) and kind.space == space]


def _arranged(
    batch: Batch, domain: str | None, values: Tensor, arrangement: Arrangement, searched: bool
) -> Tensor:
    """`values` has its components last, and the rows of `domain`."""
    n, rows = values.shape[-1], torch.arange(len(values))
    owners, places = batch.sample_of(domain), batch.places(domain)
    between = (1,) * (values.ndim - 2)
    if arrangement == "crowd" and searched:
        return values * CROWDING
    if arrangement == "sparse" and searched:  # as dense as a cloud of ten
        return values * max(len(values) / 10, 1) ** (1 / n)
    if arrangement == "line":
        return values * (torch.arange(n) == (owners % n)[:, None]).reshape(len(values), *between, n)
    if arrangement == "pairs":
        return values[rows - places % 2]
    if arrangement == "lattice":
        digits = places[:, None] // 3 ** torch.arange(n)
        digits[:, :-1] %= 3
        return (digits - 1.0).double().reshape(len(values), *between, n).expand(values.shape)
    return values

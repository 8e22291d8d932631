"""Where a sphere's cells lie, and how to integrate over them. Row 0 is the southmost."""

import math

import torch
from torch import Tensor

from gdldsl.runtime.grid.cells import Shape


def _latitudes(rows: int, spacing: str) -> Tensor:
    """float64 [rows], in radians."""
    if spacing == "gauss":
        # The roots of a Legendre polynomial are the eigenvalues of its recurrence.
        n = torch.arange(1, rows, dtype=torch.float64)
        roots = torch.linalg.eigvalsh((n / (4 * n * n - 1).sqrt()).diag(-1))
        return ((roots - roots.flip(0)) / 2).asin()
    if spacing == "poles" and rows < 2:
        raise ValueError('a sphere with `latitudes="poles"` needs a row for each pole')
    halves = torch.arange(1 - rows, rows, 2, dtype=torch.float64)
    return halves * math.pi / (2 * (rows - (spacing == "poles")))


def _quadratures(rows: int, spacing: str) -> Tensor:
    """[2, rows, rows]: f Q g is the mean of f g over the sphere, for profiles f, g of latitude.

    In the angle t from a pole, a harmonic's profile is a series of cos(k t), or else of sin(k t).
    The rows determine such a series, whose products have known integrals against sin(t) dt / 2.
    Unlike one weight a row, that is exact for as many degrees as there are rows, at any spacing.
    """
    angles, found = _latitudes(rows, spacing)[:, None] + math.pi / 2, []
    sines = rows - 2 * (spacing == "poles")
    for wave, sign, first, count in ((torch.cos, 1, 0, rows), (torch.sin, -1, 1, sines)):
        k = torch.arange(first, first + count, dtype=torch.float64)
        both = torch.stack([k[:, None] - k, k[:, None] + k])
        means = torch.where(both % 2 == 0, 1 / (1 - both * both), 0)  # of cos(k t)
        series = torch.linalg.pinv(wave(k * angles))
        found.append(series.T @ (means[0] + sign * means[1]) @ series / 2)
    return torch.stack(found)


def sphere_areas(shape: Shape, spacing: str) -> tuple[Tensor]:
    """[1, cells, 1]: each cell's weight in the mean of a band-limited field, 1 on average."""
    weights = _quadratures(shape[0], spacing)[0].sum(1) * shape[0]
    return (((weights + weights.flip(0)) / 2).repeat_interleave(shape[1]).view(1, -1, 1),)


def sphere_places(shape: Shape, spacing: str, count: int, is_mirrored: bool) -> tuple[Tensor]:
    """[1, cells, count]: the first of sin(lat), cos(lat), cos(lat) cos(lon), cos(lat) sin(lon).

    If the columns are mirrored, longitude counts from the plane of that mirror.
    """
    columns = torch.arange(shape[1], dtype=torch.float64) + is_mirrored / 2
    north, east = torch.meshgrid(
        _latitudes(shape[0], spacing), columns * math.tau / shape[1], indexing="ij"
    )
    places = north.sin(), north.cos(), north.cos() * east.cos(), north.cos() * east.sin()
    return (torch.stack(places[:count], -1).view(1, -1, count),)

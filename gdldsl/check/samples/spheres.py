"""Fields on a sphere that can be rotated at will: polynomials of position, and interpolants.

Values have the language's layout, with a vector's (north, east) just before the rows and columns.
"""

import math

import torch
from torch import Tensor

from gdldsl.blueprint.domains import Sphere
from gdldsl.blueprint.field_types import Category, frame_of
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import mask_inputs

HIGHEST_DEGREE = 8
TERMS = 12


def latitudes(sphere: Sphere) -> Tensor:
    """[rows], in radians."""
    from scipy.special import roots_legendre

    rows = sphere.shape[0]
    if sphere.latitudes == "gauss":
        return torch.from_numpy(roots_legendre(rows)[0]).asin()
    end = math.pi / 2 * (1 if sphere.latitudes == "poles" else 1 - 1 / rows)
    return torch.linspace(-end, end, rows, dtype=torch.float64)


def frames(sphere: Sphere) -> Tensor:
    """[3, cells, 3]: the directions up, north and east at each cell."""
    columns = torch.arange(sphere.shape[1], dtype=torch.float64) * math.tau / sphere.shape[1]
    lat, lon = torch.cartesian_prod(latitudes(sphere), columns).T
    up = torch.stack([lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()], 1)
    east = torch.stack([-lon.sin(), lon.cos(), 0 * lon], 1)
    return torch.stack([up, torch.linalg.cross(up, east), east])


def random_rotation() -> Tensor:
    matrix = torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q
    return matrix * matrix.det().sign()


def with_polynomials(batch: Batch, name: str, rotation: Tensor, seed: int) -> Batch:
    """`batch` with smooth fields on the sphere `name`, rotated. One `seed` gives the same ones.

    Their degree is a quarter of the highest that the cells resolve, or less.
    """
    blueprint, generator = batch.blueprint, torch.Generator().manual_seed(seed)
    sphere = blueprint.lookup.sphere(name)
    assert sphere
    up, *tangents = frames(sphere) @ rotation
    degree = min(max(min(sphere.shape[0], sphere.shape[1] // 2) // 4, 1), HIGHEST_DEGREE)

    def polynomials(*entries: int) -> Tensor:
        """[*entries, cells]"""
        axes, heights = (
            torch.randn(entries[0], *shape, dtype=torch.float64, generator=generator)
            for shape in ((TERMS, 3), (math.prod(entries[1:]), TERMS))
        )
        cosines = axes / axes.norm(dim=2, keepdim=True) @ up.T
        powers = degree - torch.arange(TERMS)[:, None] % 2
        return (heights @ cosines**powers).view(*entries, -1)

    fields = {}
    for field in (each for each in blueprint.inputs if name in each.site.axes):
        given, kind = batch.fields[field.name], field.typed.type
        entries = given.shape[:-2]
        if not given.numel() or (field.name in mask_inputs(blueprint) and blueprint.inputs[1:]):
            values = torch.ones_like(given)
        elif isinstance(kind, Category):
            values = polynomials(*entries, *blueprint.lookup.components(kind)).argmax(-2)
        elif frame_of(kind) == name:
            arrows = polynomials(*entries[:-1], 3)
            values = torch.einsum("...xc,tcx->...tc", arrows, torch.stack(tangents))
        else:
            values = polynomials(*entries)
        fields[field.name] = values.reshape(given.shape)
    return batch.with_fields(fields)


def rotated(
    sphere: Sphere, values: Tensor, rotation: Tensor, cells: Tensor, arrows: bool
) -> Tensor:
    """[..., len(cells)]: the rotated field at these cells. It holds vectors if `arrows`."""
    own = frames(sphere)
    origins = own[:, cells] @ rotation
    if not arrows:
        return _interpolated(sphere, values, origins[0])
    in_space = torch.einsum("...tc,tcx->...xc", values.flatten(-2), own[1:])
    found = _interpolated(sphere, in_space.unflatten(-1, sphere.shape), origins[0])
    return torch.einsum("...xc,tcx->...tc", found, origins[1:])


def _interpolated(sphere: Sphere, values: Tensor, points: Tensor) -> Tensor:
    """By a Fourier series in both angles, since a meridian goes on over the poles as a circle."""
    (rows, columns), own = sphere.shape, latitudes(sphere)
    orders = torch.fft.fftfreq(columns, 1 / columns, dtype=torch.float64).round()
    near = torch.fft.fft(values, norm="forward")
    circle = torch.cat([near, near * (1 - 2 * (orders % 2))], -2)
    highest = rows - 1 - (sphere.latitudes == "poles")
    waves = 1j * torch.arange(-highest, highest + 1, dtype=torch.float64)
    series = torch.linalg.pinv((torch.cat([own, math.pi - own])[:, None] * waves).exp()) @ circle
    x, y, z = points.T[..., None]
    by_order = (z.atan2(x.hypot(y)) * waves).exp() @ series
    return (by_order * (1j * y.atan2(x) * orders).exp()).sum(-1).real

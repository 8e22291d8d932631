"""Spherical harmonics of scalars and of tangent vectors, each with a mean square of 1.

That of degree l and order m is Y = P_lm(lat) w(m lon), where w is a cosine or a sine. A vector,
(north, east), is the gradient of one potential plus that of another, turned by a quarter. So its
harmonics come in pairs: grad Y / sqrt(l (l + 1)), and that turned from north to east.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.grid.cells import Shape
from gdldsl.runtime.sphere.latitudes import _latitudes, _quadratures

# The waves [2 * orders, columns], and the profiles [kinds, orders, degrees, rows] that analyse and
# that synthesize. A scalar has one kind, and a vector two.
Harmonics = tuple[Tensor, ...]


def _legendre(latitudes: Tensor, modes: int) -> Tensor:
    """[orders, degrees, rows]: P_lm, divided by cos(lat) where m > 0, which is finite at a pole."""
    table = latitudes.new_zeros(modes + 1, modes, len(latitudes))
    table[0, 0] = 1
    for n in range(1, modes):
        m = torch.arange(n, dtype=torch.float64)[:, None]
        before = (((n - 1) ** 2 - m * m) / (4 * (n - 1) ** 2 - 1)).sqrt() * table[:n, n - 2]
        rising = latitudes.sin() * table[:n, n - 1] - before
        table[:n, n] = ((4 * n * n - 1) / (n * n - m * m)).sqrt() * rising
        table[n, n] = math.sqrt(1 + 0.5 / n) * table[n - 1, n - 1] * latitudes.cos() ** (n > 1)
    return table


def _profiles(latitudes: Tensor, modes: int, is_vector: bool) -> Tensor:
    """P_lm; or from degree 1, dP_lm / dlat and m P_lm / cos(lat), over sqrt(l (l + 1))."""
    divided = _legendre(latitudes, modes)
    table = torch.cat([divided[:1], divided[1:] * latitudes.cos()])
    if not is_vector:
        return table[None, :-1]
    n = torch.arange(modes, dtype=torch.float64)[:, None]
    m = n[..., None]
    higher, lower = (((n - s * m) * (n + s * m + 1)).clamp(min=0).sqrt() for s in (1, -1))
    slopes = (higher * table[1:] - lower * torch.cat([-table[1:2], table[:-2]])) / 2
    return (torch.stack([slopes, m * divided[:-1]]) / (n * (n + 1)).sqrt())[:, :, 1:]


def sphere_harmonics(shape: Shape, spacing: str, modes: int, is_vector: bool) -> Harmonics:
    """Degrees that the cells cannot tell apart get zeros."""
    (rows, columns), orders = shape, torch.arange(modes)
    turns = (orders[:, None] * torch.arange(columns) % columns).double() / columns
    waves = torch.stack([(math.tau * turns).cos(), (math.tau * turns).sin()], 1)
    waves[1:] *= math.sqrt(2)
    profiles = _profiles(_latitudes(rows, spacing), modes, is_vector)
    profiles[:, :, min(rows - (spacing == "poles"), (columns + 1) // 2) - is_vector :] = 0
    weighted = profiles @ _quadratures(rows, spacing)[(orders + is_vector) % 2] / columns
    # Near the poles high orders underflow, and subnormal numbers slow a product down.
    return waves.flatten(0, 1), F.hardshrink(weighted, 1e-20), F.hardshrink(profiles, 1e-20)


def _by_profiles(profiles: Tensor, x: Tensor) -> Tensor:
    """[kinds, orders, a, b] times [N, orders, 2, b, F] -> [N, orders, 2, a, F]

    The second kind acts on the derivative by longitude of each vector, turned by a quarter.
    """
    y = torch.einsum("mab,nmwbf->nmwaf", profiles[0], x)
    if len(profiles) == 1:
        return y
    (a, b), (c, d) = [wave.unflatten(-1, (-1, 2)).unbind(-1) for wave in x.unbind(2)]
    turned = torch.stack([torch.stack([-d, c], -1), torch.stack([b, -a], -1)], 2).flatten(-2)
    return y + torch.einsum("mab,nmwbf->nmwaf", profiles[1], turned)


def to_harmonics(x: Tensor, harmonics: Harmonics) -> Tensor:
    """[..., cells, F] -> [..., 2 * orders, degrees, F]. Components become potentials."""
    waves, profiles, _ = harmonics
    by_row = x.flatten(0, -3).unflatten(1, (profiles.shape[-1], waves.shape[-1]))
    by_order = (waves @ by_row).transpose(1, 2).unflatten(1, (-1, 2))
    y = _by_profiles(profiles, by_order).flatten(1, 2)
    return y.reshape(*x.shape[:-2], *y.shape[1:])


def from_harmonics(x: Tensor, harmonics: Harmonics) -> Tensor:
    """[..., 2 * orders, degrees, F] -> [..., cells, F]. The degrees may lack the lowest."""
    waves, _, profiles = harmonics
    profiles = profiles[:, :, -x.shape[-2] :].transpose(2, 3)
    by_order = _by_profiles(profiles, x.flatten(0, -4).unflatten(1, (-1, 2))).flatten(1, 2)
    y = (waves.T @ by_order.transpose(1, 2)).flatten(1, 2)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def without_mean(x: Tensor) -> Tensor:
    """[..., degrees, F] from degree 1 on: a constant has no gradient."""
    return x[..., 1:, :]


def dot_and_cross(x: Tensor) -> Tensor:
    """Of each vector in the first half with its partner: [..., 2 * n * 2] -> [..., n * 2]."""
    (a, b), (c, d) = [half.unflatten(-1, (-1, 2)).unbind(-1) for half in x.chunk(2, -1)]
    return torch.stack([a * c + b * d, a * d - b * c], -1).flatten(-2)

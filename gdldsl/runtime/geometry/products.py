"""Products of features that a continuous group moves.

Such features are [rows, components, ..., fibre * channels]. A map of the channels treats the
components as a batch, and the group mixes nothing else.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.layers import Exact


class Coupling(NamedTuple):
    """An equivariant product: c a[i] b[j] is added to the result's k for each term (i, j, k, c).

    `sizes` are those of a, b and the result. An `odd` one holds only up to a determinant.
    """

    sizes: tuple[int, int, int]
    terms: tuple[tuple[int, int, int, float], ...]
    odd: bool = False

    def dense(self) -> Tensor:
        table = torch.zeros(self.sizes, dtype=torch.float64, device="cpu")
        for i, j, k, c in self.terms:
            table[i, j, k] = c
        return table


Route = tuple[int, int, int, Coupling]  # which left operand, right operand and result it joins


def by_component(x: Tensor, channels: int, size: int) -> Tensor:
    """[rows, ..., channels * fibre * size] -> [rows, size, ..., fibre * channels]."""
    return x.unflatten(-1, (channels, -1, size)).movedim(-1, 1).mT.flatten(-2)


def by_channel(x: Tensor, channels: int) -> Tensor:
    """Undoes `by_component`."""
    return x.unflatten(-1, (-1, channels)).mT.movedim(1, -1).flatten(-3)


def soft_length_norm(x: Tensor) -> Tensor:
    """Divides by sqrt(1 + mean square / 4), over the components and the features."""
    return x * (x.square().mean((1, -1), keepdim=True) / 4 + 1).rsqrt()


def unit_length_norm(x: Tensor) -> Tensor:
    """Divides by sqrt(1 + mean square). That stays under 1, so no product of such factors grows."""
    return x * (x.square().mean((1, -1), keepdim=True) + 1).rsqrt()


def damped(x: Tensor, invariants: Tensor) -> Tensor:
    """Takes a product back to the size of its factors, where the group keeps no length."""
    return x * (1 + invariants.square().mean(-1, keepdim=True))[:, None] ** -0.25


class Contraction(nn.Module):
    """Adds up the terms of all `routes` in one matrix product.

    For each of `pairs`, it takes all b[j] w[route] a[i], as [rows, j * routes * i, numbers].
    `signs` has the determinant at each place of the fibre, which makes an odd coupling exact.
    """

    def __init__(self, routes: Sequence[Route], channels: int, signs: Sequence[int]) -> None:
        super().__init__()
        counts, results = Counter(route[:2] for route in routes), Counter(r[2] for r in routes)
        self.pairs, self.channels = [(*pair, count) for pair, count in counts.items()], channels
        self.routes = [route for pair in counts for route in routes if route[:2] == pair]
        self.sizes = [size for _, size in sorted({(r[2], r[3].sizes[2]) for r in routes})]
        self.signs = tuple(signs)
        self.shares = [results[i] ** -0.5 for i in range(len(results))]
        tables, rows = defaultdict(list), (1 + bool(signs)) * sum(self.sizes)
        for a, b, result, coupling in self.routes:
            before = coupling.odd * sum(self.sizes) + sum(self.sizes[:result])
            padding = before, rows - before - self.sizes[result]
            tables[a, b].append(F.pad(self.shares[result] * coupling.dense(), padding))
        blocks = [torch.stack(each).permute(3, 2, 0, 1).flatten(1) for each in tables.values()]
        self.matrix = Exact(torch.cat(blocks, 1))
        by_feature = torch.tensor(signs, dtype=torch.int8).repeat_interleave(channels)
        self.fibre_signs = nn.Buffer(by_feature, persistent=False) if signs else None

    def forward(self, products: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        """Returns all results side by side: [rows, components, *shape]."""
        joined = torch.cat(list(products), 1)
        total = self.matrix(joined).expand(joined.shape[0], -1, -1).bmm(joined).unflatten(2, shape)
        if self.fibre_signs is None:
            return total
        even, odd = total.chunk(2, 1)
        return even + odd * self.fibre_signs


def _weighted(x: Tensor, weights: Tensor) -> Tensor:
    """[rows, i, ...] times [rows or 1, routes, channels]: [rows, routes * i, numbers]."""
    numbers, channels = math.prod(x.shape[2:]), weights.shape[-1]
    x = x.reshape(x.shape[0], 1, x.shape[1] * numbers // channels, channels)
    rows = weights.shape[1] * x.shape[2] * channels // numbers
    return (weights[:, :, None] * x).reshape(x.shape[0], rows, numbers)


class Product(nn.Module):
    """For each result, the sum of its routes' products, channel by channel, each with a weight."""

    def __init__(self, routes: Sequence[Route], channels: int, signs: Sequence[int] = ()) -> None:
        super().__init__()
        self.contract = Contraction(routes, channels, signs)
        self.weight = nn.Parameter(torch.randn(1, len(routes), channels))

    @tuned
    def forward(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> tuple[Tensor, ...]:
        pairs, products = self.contract.pairs, []
        weights = self.weight.split([count for _, _, count in pairs], 1)
        for (a, b, _), weight in zip(pairs, weights, strict=True):
            product = right[b].flatten(2)[:, :, None] * _weighted(left[a], weight)[:, None]
            products.append(product.flatten(1, 2))
        return tuple(self.contract(products, left[0].shape[2:]).split(self.contract.sizes, 1))

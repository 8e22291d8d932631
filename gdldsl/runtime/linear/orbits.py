"""The solver's first step: the orbits of a tensor's entries, found from the generators alone.

Where the group only permutes entries and flips their signs, the orbits are the basis. Each basis is
a module with the arguments, the attributes and the shapes of `OrbitBasis`.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.layouts import Index, Layout


def _orbit_roots(images: Tensor) -> Tensor:
    """The least point in the orbit of each point, under the permutations `images` [count, P]."""
    root, before = torch.arange(images.shape[1], device="cpu"), None
    inverses = torch.empty_like(images).scatter_(1, images, root.expand_as(images))
    while before is None or not torch.equal(root, before):
        before = root
        for move in (*inverses, *images):
            root = root.minimum(root.index_select(0, move))
        root = root.index_select(0, root)
    return root


@functools.lru_cache(maxsize=16)
def signed_orbits(*indices: Index) -> tuple[Tensor, Tensor]:
    """`root` and `sign` [P], with v[p] = sign[p] v[root[p]] in each tensor that the group keeps."""
    # With signs, the points 2p and 2p + 1 stand for v[p] and -v[p]. An orbit that has both is zero.
    is_signed = any(index.signs for index in indices)
    images = torch.arange(1 + is_signed, device="cpu")[None]
    for index in reversed(indices):
        own = images.new_tensor(index.images or [range(index.size)])[:, :, None]
        flips = images.new_tensor(index.signs or [[1]])[:, :, None] < 0
        images = (own * images.shape[1] + (images[:, None] ^ flips)).flatten(1)
    root = _orbit_roots(images)
    return (root[::2] // 2, root[1::2] - root[::2]) if is_signed else (root, torch.ones_like(root))


class OrbitBasis(nn.Module):
    """One basis vector for each orbit of the `allowed` entries [*groups, *source, *target].

    For a and b channels, it takes coordinates [terms, dimension, a, b] to [terms, entries, a, b].
    """

    def __init__(self, groups: Sequence[Index], source: Layout, target: Layout, allowed: Any = 1):
        super().__init__()
        indices = *groups, *source.axes, *source.fibre, *target.axes, *target.fibre
        root, sign = signed_orbits(*indices)
        sign = sign * allowed
        is_first = (root == torch.arange(len(root), device="cpu")) & (sign != 0)
        self.dimension, self.squares = int(is_first.sum()), int(sign.count_nonzero())
        self.is_signed = bool(sign.min() < 1)
        places = (is_first.cumsum(0).index_select(0, root) * sign - 1) % (2 * self.dimension + 1)
        self.places = nn.Buffer(places.to(torch.get_default_device()), persistent=False)

    def forward(self, table: Tensor) -> Tensor:
        if self.is_signed:  # an entry is a coordinate, its negative or zero
            table = F.pad(torch.cat([table, -table.flip(1)], 1), (0, 0, 0, 0, 0, 1))
        return _selected(table, 1, self.places)


class UnitBasis(nn.Identity):
    """Where no generator moves an index, each entry is a coordinate."""

    def __init__(self, groups: Sequence[Index], source: Layout, target: Layout) -> None:
        super().__init__()
        indices = *groups, *source.axes, *source.fibre, *target.axes, *target.fibre
        self.dimension = self.squares = math.prod(index.size for index in indices)

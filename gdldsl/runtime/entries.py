"""The orbits of a field's entries: the numbers of one channel that the group mixes or exchanges."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.runtime.layouts import Index, Layout


def _mixed_blocks(index: Index) -> tuple[list[int], list[bool]]:
    """The block of components that each one is mixed within, and whether it stays as it is."""
    unit = torch.eye(index.size, dtype=torch.float64, device="cpu")
    changes = [unit.new_tensor(matrix) - unit for matrix in index.matrices]
    linked = torch.stack([*changes, *map(unit.new_tensor, index.flows)]).ne(0).any(0)
    reach = (unit + linked + linked.T).matrix_power(index.size) > 0
    blocks = reach.int().argmax(1).unique(return_inverse=True)[1]
    return blocks.tolist(), (~(linked | linked.T).any(1)).tolist()


def _entry_moves(indices: Sequence[Index]) -> Iterator[tuple[list[int], list[int]]]:
    """Where each generator takes each entry, in row-major order, and with what sign."""
    count = max(len(index.images or index.signs) for index in indices)
    tables: list[list[tuple[Sequence[int], Sequence[int]]]] = [
        [(i.images[g] if i.images else (), i.signs[g] if i.signs else ()) for i in indices]
        for g in range(count)
    ]
    for free in {index for index in indices if index.free}:
        for images in ([1, 0, *range(2, free.size)], [*range(1, free.size), 0]):
            tables.append([(images if index == free else (), ()) for index in indices])
    for table in tables:
        places, signs = [0], [1]
        for index, (own_places, own_signs) in zip(indices, table, strict=True):
            places = [p * index.size + i for p in places for i in own_places or range(index.size)]
            signs = [sign * own for sign in signs for own in own_signs or [1] * index.size]
        yield places, signs


def _signed_orbits(indices: Sequence[Index]) -> Tensor:
    """The orbit and the sign of each entry, [2, *sizes], under a group that permutes with signs."""
    moves, size = list(_entry_moves(indices)), math.prod(index.size for index in indices)
    orbits, signs = [-1] * size, [1] * size
    for count, first in enumerate(entry for entry in range(size) if orbits[entry] < 0):
        members, orbits[first], is_kept = [first], count, True
        for entry in members:
            for places, factors in moves:
                image, sign = places[entry], signs[entry] * factors[entry]
                if orbits[image] < 0:
                    orbits[image], signs[image] = count, sign
                    members.append(image)
                is_kept &= signs[image] == sign
        for entry in members:
            signs[entry] *= is_kept
    return torch.tensor([orbits, signs], device="cpu").view(2, *(i.size for i in indices))


def entry_orbits(layout: Layout) -> tuple[Tensor, Tensor]:
    """For one channel: each entry's orbit from 0, and its sign in a constant that the group keeps.

    Both are int64 [*axes, components]. The sign is 0 where only 0 is such a constant. The
    components of a symmetric tensor count as mixed.
    """
    indices, merged = [*layout.axes, *layout.fibre], {}
    for axis, index in enumerate(indices):
        if axis >= len(indices) - layout.symmetric:
            merged[axis] = [0] * index.size, [False] * index.size
        elif index.matrices or index.flows:
            merged[axis] = _mixed_blocks(index)
    for axis, (blocks, _) in merged.items():
        indices[axis] = Index("", max(blocks) + 1)
    orbit, sign = _signed_orbits(indices)
    for axis, (blocks, is_kept) in merged.items():
        orbit, sign = (each.movedim(axis, -1)[..., blocks] for each in (orbit, sign))
        orbit, sign = orbit.movedim(-1, axis), (sign * sign.new_tensor(is_kept)).movedim(-1, axis)
    shape = *(axis.size for axis in layout.axes), -1
    return orbit.reshape(shape), sign.reshape(shape)


class Orbits(nn.Module):
    """Lets a scaling have a column for each orbit of `entries`, and with `centre` a shift too."""

    def __init__(self, entries: Layout, centre: bool = False) -> None:
        super().__init__()
        self.entries, self.centre = entries, centre
        self.register_buffer("orbit", None, persistent=False)
        self.register_buffer("sign", None, persistent=False)

    def make_room(self, scaling: Any, scale: Tensor, has_shift: bool) -> None:
        """Gives `scaling` the buffers that a stored `scale` calls for."""
        is_shifted, columns = scaling.centre or (self.centre and has_shift), 1
        self.orbit = self.sign = None
        if scale.shape[1:] != (1,) or is_shifted != scaling.centre:
            self.orbit, self.sign = (x.to(scaling.scale.device) for x in entry_orbits(self.entries))
            columns = int(self.orbit.max()) + 1
        if scaling.scale.shape[1] != columns or is_shifted != (scaling.shift is not None):
            scaling.scale = scaling.scale.new_ones(len(scaling.scale), columns)
            scaling.shift = torch.zeros_like(scaling.scale) if is_shifted else None

    def forward(self, values: Tensor, is_signed: bool = False) -> Tensor:
        """[channels, orbits] -> [*axes, channels, components]"""
        if self.orbit is None or self.sign is None:
            return values
        values = values[:, self.orbit].movedim(0, -2)
        return values * self.sign.unsqueeze(-2) if is_signed else values

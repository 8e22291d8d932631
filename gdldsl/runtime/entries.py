"""The orbits of a field's entries: the numbers of one channel that the group mixes or exchanges."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.orbits import signed_orbits


def _mixed_blocks(index: Index) -> tuple[list[int], list[bool]]:
    """The block of components that each one is mixed within, and whether it stays as it is."""
    unit = torch.eye(index.size, dtype=torch.float64, device="cpu")
    changes = [unit.new_tensor(matrix) - unit for matrix in index.matrices]
    linked = torch.stack([*changes, *map(unit.new_tensor, index.flows)]).ne(0).any(0)
    reach = (unit + linked + linked.T).matrix_power(index.size) > 0
    blocks = reach.int().argmax(1).unique(return_inverse=True)[1]
    return blocks.tolist(), (~(linked | linked.T).any(1)).tolist()


def _listed(indices: Sequence[Index]) -> list[Index]:
    """The same action without `free` indices: a swap and a cycle of each are further generators."""
    count = max(len(index.images or index.signs) for index in indices)
    moves = [
        (index, move)
        for index in dict.fromkeys(index for index in indices if index.free)
        for move in ((1, 0, *range(2, index.size)), (*range(1, index.size), 0))
    ]
    listed = []
    for index in indices:
        still = tuple(range(index.size))
        images = *(index.images or [still] * count), *(m if i == index else still for i, m in moves)
        signs = index.signs + ((1,) * index.size,) * len(moves) if index.signs else ()
        listed.append(Index("", index.size, images, signs))
    return listed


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
    root, sign = (each.view([i.size for i in indices]) for each in signed_orbits(*_listed(indices)))
    orbit = root.unique(return_inverse=True)[1]
    for axis, (blocks, is_kept) in merged.items():
        orbit, sign = (each.movedim(axis, -1)[..., blocks] for each in (orbit, sign))
        orbit, sign = orbit.movedim(-1, axis), (sign * sign.new_tensor(is_kept)).movedim(-1, axis)
    shape = *(axis.size for axis in layout.axes), -1
    return orbit.reshape(shape), sign.reshape(shape).clone()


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

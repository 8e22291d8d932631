"""The weight matrices of an equivariant map, expanded from one number for each dimension."""

import functools
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.dispatch import _is_tunable
from gdldsl.runtime.layers import Exact
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.flows import _joint_flows, flowing_basis
from gdldsl.runtime.linear.solver import (
    Basis,
    _generators,
    _joint_matrices,
    _joint_permutation,
    _kron,
    _symmetrizer,
    invariant_basis,
)
from gdldsl.runtime.sharing import Sharing

# The pairs of positions that a fixed, undirected graph joins.
Pairs = tuple[tuple[int, int], ...]


def _adjacency(size: int, pairs: Pairs) -> Tensor:
    """Whether two labels are the same or joined: bool [size, size]."""
    near = torch.eye(size, dtype=torch.bool)
    ends = torch.tensor(pairs, dtype=torch.int64).view(-1, 2)
    near[ends[:, 0], ends[:, 1]] = True
    return near | near.T


def _allowed(sizes: Sequence[int], near: Sequence[tuple[int, tuple[int, ...], Pairs]]) -> Tensor:
    """The entries whose index `read` is near one of the indices `written`, for each of `near`."""
    labels = torch.meshgrid(*map(torch.arange, sizes), indexing="ij")
    allowed = torch.ones(sizes, dtype=torch.bool)
    for read, written, pairs in near:
        adjacency = _adjacency(sizes[read], pairs)
        allowed &= torch.stack([adjacency[labels[read], labels[i]] for i in written]).any(0)
    return allowed.flatten()


@functools.lru_cache(maxsize=16)
def _solve(
    permuted: tuple[Index, ...],
    harmonics: tuple[Index, ...],
    dense: tuple[tuple[tuple[Index, ...], int], ...],
    near: tuple[tuple[int, tuple[int, ...], Pairs], ...],
) -> Basis:
    """The maps W = R_target W R_source^-1. `dense` has the last indices of both sides."""
    source, target = dense
    count = _generators([*permuted, *harmonics, *source[0], *target[0]])
    read, flows = (
        [*harmonics, *source[0]],
        max(len(i.flows) for i in (Index("", 1), *source[0], *target[0])),
    )
    with torch.device("cpu"):
        moves = _joint_permutation(permuted, count)
        turns = _joint_matrices(read, count).inverse().mT, _joint_matrices(target[0], count)
        within = _kron(_symmetrizer(harmonics, 0), _symmetrizer(*source)), _symmetrizer(*target)
        allowed = _allowed([index.size for index in permuted], near) if near else None
        if flows:
            rates = -_joint_flows(read, flows).mT, _joint_flows(target[0], flows)
            return flowing_basis(*moves, rates, turns, within, allowed)
        return invariant_basis(*moves, _kron(*turns), _kron(*within), allowed)


def _split(layout: Layout, mixed: Sequence[int]) -> tuple[list[int], list[int]]:
    """The `mixed` indices that are permuted, and the dense ones. The channels are in neither."""
    first = len(layout.indices) - layout.dense
    permuted = [i for i in mixed if i < first and i != layout.channel_position]
    return permuted, [i for i in mixed if i >= first]


class Tying(nn.Module):
    """Coordinates [patterns, dimension, inputs, outputs] to [patterns * taps * own * in, out].

    `inputs` and `outputs` count channels; `in` and `out` run over all mixed indices. A kernel has
    matrices for each of its `taps`, which the group moves too. `fan_in` is the sum of the squared
    entries that reach one output from one channel, at coordinates of 1.
    """

    positions: Tensor | None
    rows: Tensor | None

    def __init__(self, sharing: Sharing, graphs: Mapping[str, Pairs], taps: Index | None) -> None:
        super().__init__()
        taps = taps or Index("", 1)
        layouts, sides = (sharing.source, sharing.target), (sharing.reads, sharing.writes)
        permuted, dense = zip(*map(_split, layouts, [side.mixed for side in sides]), strict=True)
        # Each index is known by (0 for the source, 1 for the target or 2 for neither, position).
        neither = [taps, *sharing.own_indices()]
        lists = (*[layout.indices for layout in layouts], neither)
        table = [(2, i) for i in range(bool(taps.matrices), len(neither))]
        table += [(side, i) for side in (0, 1) for i in permuted[side]]
        indices = tuple(lists[side][i] for side, i in table)
        near = []
        for read, (side, i) in enumerate(table):
            name = indices[read].name
            if side == 0 and i < len(sharing.source.axes) and name in graphs:
                axes = [(1, j) for j, axis in enumerate(sharing.target.axes) if axis.name == name]
                near += [(read, tuple(map(table.index, axes)), graphs[name])] if axes else []
        harmonics = (taps,) if taps.matrices else ()
        tails = [(tuple(lists[s][i] for i in dense[s]), layouts[s].symmetric) for s in (0, 1)]
        basis = _solve(indices, harmonics, tuple(tails), tuple(near))

        table += [(2, 0)] * len(harmonics) + [(side, i) for side in (0, 1) for i in dense[side]]
        table += [(side, layouts[side].channel_position) for side in (0, 1)]
        self.sizes = [lists[side][i].size for side, i in table]
        wanted = [(2, i) for i in range(len(neither))]
        wanted += [(side, i) for side in (0, 1) for i in sides[side].mixed]
        self.order = [0, *(1 + table.index(index) for index in wanted)]
        self.taps, self.own = taps.size, math.prod(index.size for index in neither[1:])
        self.matrix = [math.prod(lists[s][i].size for i in sides[s].mixed) for s in (0, 1)]
        self.dimension = basis.dimension
        squares = len(basis.positions) if basis.values is None else basis.values.square().sum()
        self.fan_in = float(squares) * sharing.target.channels / (self.own * self.matrix[1])
        self.values = None if basis.values is None else Exact(basis.values)
        positions, rows = basis.positions.to(torch.get_default_device(), copy=True), None
        if basis.values is None and self.order[-1] == len(self.sizes):
            # The output channels come last, so whole rows of coordinates can go straight to place.
            inputs, patterns = sharing.source.channels, len(sharing.patterns())
            rows = torch.arange(patterns * self.dimension * inputs).view(patterns, -1, inputs)
            rows = rows[:, positions].view(patterns, *self.sizes[:-1])
            rows = rows.permute(self.order[:-1]).flatten()
        self.register_buffer("positions", positions if rows is None else None, persistent=False)
        untied = rows is not None and len(basis.positions) == 1
        self.register_buffer("rows", None if untied else rows, persistent=False)
        self.expands = not untied
        self._kept: tuple[object, Tensor, Tensor] | None = None

    def forward(self, coordinates: Tensor) -> Tensor:
        """In evaluation, the result is kept for as long as the coordinates have the same content.

        A tensor's version would miss a change through `.data`. Comparing would wait for a GPU.
        """
        is_fixed = not (self.training or (torch.is_grad_enabled() and coordinates.requires_grad))
        if not (self.expands and is_fixed and _is_tunable(coordinates)):
            return self._expanded(coordinates)
        kind, kept = (coordinates.dtype, torch.is_inference_mode_enabled()), self._kept
        if kept is None or kept[0] != kind or not torch.equal(kept[1], coordinates):
            kept = self._kept = kind, coordinates.clone(), self._expanded(coordinates)
        return kept[2]

    def _expanded(self, coordinates: Tensor) -> Tensor:
        if self.positions is None:
            table = coordinates.flatten(0, -2)
            table = table if self.rows is None else _selected(table, 0, self.rows)
            return table.view(-1, self.matrix[1])
        table = _selected(coordinates, 1, self.positions.flatten())
        if self.values is not None:
            table = table.unflatten(1, self.positions.shape)
            table = torch.einsum("pdk,tpkio->tpdio", self.values(table), table)
        table = table.reshape(coordinates.shape[0], *self.sizes).permute(self.order)
        return table.reshape(-1, self.matrix[1]).contiguous()

"""All linear maps between two layouts that commute with a finite group."""

import math
import string
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.tying import Pairs, Tying
from gdldsl.runtime.sharing import Sharing, _Block


class _Pattern(NamedTuple):
    """One partition of the free indices, as an average, a broadcast and some diagonals."""

    equation: str  # takes the source's diagonals, and orders them as the target has them
    averaged: tuple[int, ...]  # the axes after that which the target does not hold
    shape: tuple[int, ...]  # of the result among the target's free indices
    diagonals: tuple[tuple[int, int], ...]  # the target's free indices that must be equal


def _pattern(blocks: list[_Block], sizes: list[int]) -> _Pattern:
    """`sizes` are those of the target's free indices."""
    letters = {i: string.ascii_uppercase[n] for n, (ins, _) in enumerate(blocks) for i in ins}
    kept = {min(outs): letters[ins[0]] for ins, outs in blocks if ins and outs}
    before, in_order = ("".join(found[i] for i in sorted(found)) for found in (letters, kept))
    following = iter(in_order)
    after = "".join(next(following) if c in in_order else c for c in dict.fromkeys(before))
    return _Pattern(
        f"z{before}i->z{after}i" if before != after else "",
        tuple(axis for axis, letter in enumerate(after, 1) if letter not in in_order),
        tuple(size if i in kept else 1 for i, size in enumerate(sizes)),
        tuple((min(outs), i) for _, outs in blocks for i in outs if i != min(outs)),
    )


def _reordered(x: Tensor, sizes: list[int], order: list[int]) -> Tensor:
    """Views `x` as [-1, *sizes] and permutes it, unless that would change nothing."""
    return x if order == sorted(order) else x.reshape(-1, *sizes).permute(order)


class _EquivariantMap(nn.Module):
    """Applies the map with the given coordinates: [..., *source] -> [..., *target]."""

    def __init__(
        self, sharing: Sharing, graphs: Mapping[str, Pairs], taps: Index | None = None
    ) -> None:
        super().__init__()
        self.source, self.target = sharing.source, sharing.target
        self.tying = Tying(sharing, graphs, taps)
        self.read_sizes = [index.size for index in self.source.indices]
        self.shared_elements = math.prod(self.read_sizes[i] for i in sharing.reads.shared)
        self.read_order = [0, *(1 + i for role in sharing.reads for i in role)]
        self.read_free = [self.read_sizes[i] for i in sharing.reads.free]
        written = [i for role in sharing.writes for i in role]
        self.write_sizes = [self.target.indices[i].size for i in written]
        self.write_order = [0, *(1 + written.index(i) for i in range(len(written)))]
        self.write_free = [self.target.indices[i].size for i in sharing.writes.free]
        self.patterns = [_pattern(p, self.write_free) for p in sharing.patterns()]
        self.is_one_matrix = not (
            self.source.axes or self.target.axes or self.read_free or self.write_free
        )

    def coordinates(self, gain: float) -> nn.Parameter:
        """Random coordinates with which the map scales its input by about `gain`."""
        inputs, outputs = self.source.channels, self.target.channels
        terms = len(self.patterns) * inputs * self.tying.fan_in
        values = torch.randn(len(self.patterns), self.tying.dimension, inputs, outputs)
        return nn.Parameter(values * gain / math.sqrt(terms or 1))

    def _product(self, z: Tensor, matrix: Tensor) -> Tensor:
        own, (inputs, outputs) = self.tying.own, self.tying.matrix
        if own == 1:
            return z @ matrix
        z = z.reshape(-1, own, inputs).transpose(0, 1)
        return (z @ matrix.view(own, inputs, outputs)).transpose(0, 1)

    def forward(
        self,
        x: Tensor | None,
        coordinates: Tensor,
        product: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> Tensor:
        """None stands for the number 1, which a bias is a map of."""
        own, (inputs, outputs) = self.tying.own, self.tying.matrix
        weights = self.tying(coordinates)
        if self.is_one_matrix and x is None:
            return weights.view(-1)
        leading: tuple[int, ...] = ()
        if x is not None:
            leading = x.shape[: x.dim() - len(self.source.axes) - 1]
            x = _reordered(x, self.read_sizes, self.read_order)
            x = x.reshape(-1, *self.read_free, own * inputs)
        terms = []
        matrices = weights.chunk(len(self.patterns)) if len(self.patterns) > 1 else (weights,)
        for pattern, y in zip(self.patterns, matrices, strict=True):
            if x is not None:
                z = torch.einsum(pattern.equation, x) if pattern.equation else x
                z = z.mean(pattern.averaged) if pattern.averaged else z
                y = (product or self._product)(z, y)
            y = y.reshape(-1, *pattern.shape, own * outputs)
            for pair in pattern.diagonals:
                shape = [size if i in pair else 1 for i, size in enumerate(self.write_free)]
                y = y * torch.eye(shape[pair[0]], dtype=y.dtype, device=y.device).view(*shape, 1)
            terms.append(y)
        # The patterns that pool most come last, and are added while they are still small.
        total = sum(reversed(terms[:-1]), terms[-1]).expand(-1, *self.write_free, -1)
        total = _reordered(total, self.write_sizes, self.write_order)
        return total.reshape(*leading, *[a.size for a in self.target.axes], self.target.features)


def _bias(sharing: Sharing, gain: float) -> tuple[_EquivariantMap, nn.Parameter]:
    """A map from the number 1 to the target, and its coordinates."""
    target, same = sharing.target, sharing.writes.shared
    axes = tuple(Index("", 1) if i in same else axis for i, axis in enumerate(target.axes))
    constant = _EquivariantMap(Sharing(Layout((), 1), target._replace(axes=axes), (), False), {})
    return constant, constant.coordinates(0.1 * gain)


class EquivariantLinear(nn.Module):
    """An affine map [..., *source] -> [..., *target], with one parameter for each dimension.

    On an axis that both layouts have, an element reads itself alone: with weights that depend on
    its position, unless `shared`. On an axis named in `across` it reads all elements, and on one
    in `graphs` itself and its neighbours. An axis that the target lacks is read whole.
    """

    constant: _EquivariantMap | None
    bias: nn.Parameter | None

    def __init__(
        self,
        source: Layout,
        target: Layout,
        across: Collection[str] = (),
        graphs: Mapping[str, Pairs] | None = None,
        shared: bool = False,
        bias: bool = True,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        sharing = Sharing(source, target, {*across, *(graphs or ())}, shared)
        self.linear = _EquivariantMap(sharing, graphs or {})
        self.weight = self.linear.coordinates(gain)
        self.constant, self.bias = _bias(sharing, gain) if bias else (None, None)

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.constant is None else self.constant(None, self.bias)
        if self.linear.is_one_matrix:
            return F.linear(x, self.linear.tying(self.weight).T, bias)
        y: Tensor = self.linear(x, self.weight)
        return y if bias is None else y + bias

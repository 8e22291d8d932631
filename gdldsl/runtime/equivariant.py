"""All linear maps between two layouts that commute with a finite group."""

import math
import string
from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.sharing import Sharing, _Block
from gdldsl.runtime.tying import Pairs, Tying


class _Pattern(NamedTuple):
    """One partition of the free indices, as an average, a broadcast and some diagonals."""

    equation: str  # takes diagonals of the source, and sums what the target does not hold
    count: int  # type: ignore[assignment]  # of the terms in each sum
    shape: tuple[int, ...]  # of the result among the target's free indices
    diagonals: tuple[tuple[int, int], ...]  # the target's free indices that must be equal


def _pattern(blocks: list[_Block], reads: list[int], writes: list[int]) -> _Pattern:
    """`reads` and `writes` are the sizes of the source's and the target's free indices."""
    letters = {i: string.ascii_uppercase[n] for n, (ins, _) in enumerate(blocks) for i in ins}
    kept = {min(outs): letters[ins[0]] for ins, outs in blocks if ins and outs}
    before, after = ("".join(found[i] for i in sorted(found)) for found in (letters, kept))
    return _Pattern(
        f"z{before}ai->z{after}ai" if before != after else "",
        math.prod(reads[ins[0]] for ins, outs in blocks if not outs),
        tuple(size if i in kept else 1 for i, size in enumerate(writes)),
        tuple((min(outs), i) for _, outs in blocks for i in outs if i != min(outs)),
    )


class _EquivariantMap(nn.Module):
    """Applies the map with the given coordinates: [..., *source] -> [..., *target]."""

    def __init__(self, sharing: Sharing, graphs: Mapping[str, Pairs]) -> None:
        super().__init__()
        self.source, self.target = sharing.source, sharing.target
        self.tying = Tying(sharing, graphs)
        self.read_sizes = [index.size for index in self.source.indices]
        self.read_order = [0, *(1 + i for role in sharing.reads for i in role)]
        self.read_free = [self.read_sizes[i] for i in sharing.reads.free]
        written = [i for role in sharing.writes for i in role]
        self.write_sizes = [self.target.indices[i].size for i in written]
        self.write_order = [0, *(1 + written.index(i) for i in range(len(written)))]
        self.write_free = [self.target.indices[i].size for i in sharing.writes.free]
        self.patterns = [_pattern(p, self.read_free, self.write_free) for p in sharing.patterns()]

    def coordinates(self, gain: float) -> nn.Parameter:
        """Random coordinates with which the map scales its input by about `gain`."""
        inputs, outputs = self.source.channels, self.target.channels
        terms = len(self.patterns) * inputs * self.tying.fan_in
        values = torch.randn(len(self.patterns), self.tying.dimension, inputs, outputs)
        return nn.Parameter(values * gain / math.sqrt(terms or 1))

    def forward(self, x: Tensor, coordinates: Tensor) -> Tensor:
        leading = x.shape[: x.dim() - len(self.source.axes) - 1]
        weights = self.tying(coordinates)
        own, inputs, outputs = weights.shape[1:]
        x = x.reshape(-1, *self.read_sizes).permute(self.read_order)
        x = x.reshape(-1, *self.read_free, own, inputs)
        terms = []
        for pattern, weight in zip(self.patterns, weights.unbind(), strict=True):
            y = torch.einsum(pattern.equation, x) if pattern.equation else x
            weight = weight / pattern.count if pattern.count > 1 else weight
            y = y @ weight[0] if own == 1 else torch.einsum("...ai,aio->...ao", y, weight)
            y = y.reshape(-1, *pattern.shape, own, outputs)
            for pair in pattern.diagonals:
                shape = [size if i in pair else 1 for i, size in enumerate(self.write_free)]
                y = y * torch.eye(shape[pair[0]], dtype=y.dtype, device=y.device).view(*shape, 1, 1)
            terms.append(y)
        # The patterns that pool most come last, and are added while they are still small.
        total = sum(reversed(terms[:-1]), terms[-1]).expand(-1, *self.write_free, own, outputs)
        total = total.reshape(-1, *self.write_sizes).permute(self.write_order)
        return total.reshape(*leading, *[a.size for a in self.target.axes], self.target.features)


class EquivariantLinear(nn.Module):
    """An affine map [..., *source] -> [..., *target], with one parameter for each dimension.

    On an axis that both layouts have, an element reads itself alone: with weights that depend on
    its position, unless `shared`. On an axis named in `across` it reads all elements, and on one
    in `graphs` itself and its neighbours. An axis that the target lacks is read whole.
    """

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
        self.constant, self.bias = None, None
        if bias:
            same = sharing.writes.shared
            axes = tuple(Index("", 1) if i in same else a for i, a in enumerate(target.axes))
            from_one = Sharing(Layout((), 1), target._replace(axes=axes), (), False)
            self.constant = _EquivariantMap(from_one, {})
            self.bias = self.constant.coordinates(0.1 * gain)

    def forward(self, x: Tensor) -> Tensor:
        y = self.linear(x, self.weight)
        if self.constant is None or self.bias is None:
            return y
        return y + self.constant(self.bias.new_ones(1), self.bias)

"""Maps that commute with every permutation of some labels, in closed form."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gdldsl.runtime.linear.axes import AxisTying, _AxisLayer
from gdldsl.runtime.linear.orbits import UnitBasis
from gdldsl.runtime.sharing import equality_patterns


class _Pattern:
    """The map [..., *reads, F] -> [..., *writes, F], for a letter at each free index.

    A letter that is only read is averaged, and one that is only written broadcast. One that is
    repeated is a diagonal. `sizes` are those of `writes`.
    """

    def __init__(self, reads: str, writes: str, sizes: list[int]) -> None:
        self.reads, kept = reads, [letter for letter in dict.fromkeys(writes) if letter in reads]
        order = "".join(dict.fromkeys([*kept, *reads]))
        self.equation = f"...{reads}z->...{order}z" if reads != order else ""
        self.averaged, self.kept = list(range(len(kept) - len(order) - 1, -1)), len(kept)
        firsts = [writes.index(letter) for letter in writes]
        self.diagonals, self.sizes = [(i, j) for j, i in enumerate(firsts) if i != j], sizes
        self.shape = [size if i in map(writes.index, kept) else 1 for i, size in enumerate(sizes)]
        # On four indices, thousands of patterns have some dozens of ways to pool and to place.
        self.pooling = self.equation, len(self.averaged)
        self.placing = tuple(firsts), tuple(map(writes.index, kept))

    def pooled(self, x: Tensor) -> Tensor:
        x = torch.einsum(self.equation, x) if self.equation else x
        return x.mean(self.averaged) if self.averaged else x

    def placed(self, y: Tensor) -> Tensor:
        y = y.reshape(*y.shape[: -1 - self.kept], *self.shape, y.shape[-1])
        for pair in self.diagonals:
            shape = [size if i in pair else 1 for i, size in enumerate(self.sizes)]
            y = y * torch.eye(shape[pair[0]], dtype=y.dtype, device=y.device).view(*shape, 1)
        return y


class FreeTying(AxisTying):
    """A sum of one tied map for each way in which the freely permuted indices can be equal."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.free = [self.sharing.writes.sizes[i] for i in self.sharing.writes.free]
        self.patterns = [_Pattern(*each, self.free) for each in equality_patterns(self.sharing)]
        self.terms = len(self.patterns)

    def _summed(self, terms: list[Tensor]) -> Tensor:
        alike: dict[object, tuple[_Pattern, Tensor]] = {}
        for p, y in zip(self.patterns, terms, strict=True):
            alike[p.placing] = p, y + alike[p.placing][1] if p.placing in alike else y
        # The patterns that pool most come last, and are added while they are still small.
        *others, last = [p.placed(y) for p, y in alike.values()]
        total = sum(reversed(others), last)
        return total.expand(*total.shape[: -1 - len(self.free)], *self.free, -1)

    def mapped(self, x: Tensor, matrix: Tensor, product: Callable[..., Tensor]) -> Tensor:
        def summed(z: Tensor, matrices: Tensor) -> Tensor:
            pairs = zip(self.patterns, matrices.chunk(self.terms), strict=True)
            ways = {pattern.pooling: pattern for pattern in self.patterns}
            pooled = {way: pattern.pooled(z) for way, pattern in ways.items()}
            return self._summed([product(pooled[p.pooling], each) for p, each in pairs])

        return super().mapped(x, matrix, summed)

    def as_bias(self, matrix: Tensor) -> Tensor:
        return self._written(self._summed(list(matrix.unbind())))


class FreeLinear(_AxisLayer):
    tie, solve = FreeTying, UnitBasis

"""Linear maps of large categories, which read a row of their matrix for each position.

Each has the weights of the layer that it stands for, and equals that layer on the indicators. It
takes `parts` [..., n] that would stand side by side: the positions among `classes[i]` values, or
numbers where that is 0. Gradients are dense, so any optimizer takes them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.layers import Dense
from gdldsl.runtime.layouts import Layout
from gdldsl.runtime.linear.axes import AxisTying, _AxisLayer
from gdldsl.runtime.linear.orbits import OrbitBasis, UnitBasis
from gdldsl.runtime.linear.partitions import FreeTying


def _rows_at(matrix: Tensor, positions: Tensor, classes: int, first: int = 0) -> Tensor:
    """Row first + i * classes + positions[..., i] for each i: [..., n] -> [..., n, outputs]."""
    steps = torch.arange(positions.shape[-1], device=positions.device)
    return F.embedding(positions + (first + classes * steps), matrix)


def _parts_times(parts: Sequence[Tensor], classes: Sequence[int], matrix: Tensor) -> Tensor:
    terms, first = [], 0
    for x, count in zip(parts, classes, strict=True):
        end = first + x.shape[-1] * (count or 1)
        terms.append(_rows_at(matrix, x, count, first).sum(-2) if count else x @ matrix[first:end])
        first = end
    return sum(terms[1:], terms[0])


class DenseLookup(Dense):
    def __init__(self, inputs: int, outputs: int, classes: Sequence[int], **options: Any) -> None:
        super().__init__(inputs, outputs, **options)
        self.classes = classes

    def forward(self, *parts: Tensor) -> Tensor:
        y = _parts_times(parts, self.classes, self.weight.T)
        return y if self.bias is None else y + self.bias


class TiedLookup(_AxisLayer):
    """[..., *source axes, n] -> [..., *target]. Only a source without axes has several parts."""

    tie = AxisTying
    solve: Any = OrbitBasis

    def __init__(
        self, source: Layout, target: Layout, classes: Sequence[int], **options: Any
    ) -> None:
        super().__init__(source, target, **options)
        self.classes = classes

    def forward(self, *parts: Tensor) -> Tensor:
        if len(parts) > 1:
            return self._mapped(lambda matrix: _parts_times(parts, self.classes, matrix))
        positions = self._in_order(*parts)
        return self._mapped(
            lambda matrix: self._by_element(_rows_at(matrix, positions, *self.classes))
        )

    def _in_order(self, positions: Tensor) -> Tensor:
        """[..., *shared, *free, own * mixed * n], as the rows of the matrix have them."""
        reads, count = self.tying.sharing.reads, len(self.source.axes)
        axes = [i for i in reads.shared + reads.free + reads.own + reads.mixed if i < count]
        order = [i - count - 1 for i in axes] + [-1]
        apart = len(set(axes) & {*reads.shared, *reads.free})
        return positions.movedim(order, sorted(order)).flatten(apart - count - 1)

    def _by_element(self, rows: Tensor) -> Tensor:
        """[..., own * mixed * n, outputs] -> [..., own * outputs]."""
        return rows.unflatten(-2, (self.tying.own, -1)).sum(-2).flatten(-2)

    def _mapped(self, product: Callable[[Tensor], Tensor]) -> Tensor:
        return self.with_bias(self.tying._written(product(self.tying(self.weight))))


class FreeLookup(TiedLookup):
    """Each pattern pools what was looked up, where `FreeLinear` pools before its product."""

    tie, solve = FreeTying, UnitBasis
    tying: FreeTying

    def _mapped(self, product: Callable[[Tensor], Tensor]) -> Tensor:
        def summed(matrices: Tensor) -> Tensor:
            pairs = zip(self.tying.patterns, matrices.chunk(self.tying.terms), strict=True)
            return self.tying._summed([pattern.pooled(product(each)) for pattern, each in pairs])

        return super()._mapped(summed)

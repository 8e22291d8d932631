"""Tied maps between layouts that have axes, of labels or cells."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.orbits import OrbitBasis
from gdldsl.runtime.linear.tying import Tying, _TiedLayer
from gdldsl.runtime.sharing import Sharing, _with_both_signs


class AxisTying(Tying):
    """On an axis of both layouts, an element reads itself alone, or all if that is `across`.

    Its weights depend on its position, unless `shared`. An axis of the source alone is read whole.
    """

    def __init__(
        self, source: Layout, target: Layout, groups: Sequence[Index], solve: Any, **options: Any
    ) -> None:
        sharing = Sharing(source, target, **options)
        reads, writes, partners = sharing.reads, sharing.writes, dict(sharing.pairs)
        own = [_with_both_signs(source.axes[i], target.axes[partners[i]]) for i in reads.own]
        super().__init__(reads.matrix, writes.matrix, (*groups, *own), solve)
        self.sharing, self.own = sharing, math.prod(axis.size for axis in own)
        self.fan_in /= self.own
        axes = (Index("", 1) if i in writes.shared else a for i, a in enumerate(target.axes))
        self.bias_to = target._replace(axes=tuple(axes))

    def product(self, x: Tensor, matrix: Tensor) -> Tensor:
        """[..., own * inputs] -> [..., own * outputs], by a matrix for each of `own`."""
        if self.own == 1:
            return x @ matrix
        rows = x.reshape(-1, self.own, self.inputs).transpose(0, 1)
        y = (rows @ matrix.unflatten(0, (self.own, -1))).transpose(0, 1)
        return y.reshape(*x.shape[:-1], self.own * self.outputs)

    def mapped(self, x: Tensor, matrix: Tensor, product: Callable[..., Tensor]) -> Tensor:
        """[..., *source] -> [..., *target], by a `product` of [..., *shared, *free, features]."""
        reads = self.sharing.reads
        x = x.unflatten(-1, reads.sizes[len(reads.layout.axes) :])
        x = x.movedim(reads.order, sorted(reads.order)).flatten(-len(reads.own + reads.mixed))
        return self._written(product(x.contiguous(), matrix))

    @tuned
    def _written(self, y: Tensor) -> Tensor:
        writes = self.sharing.writes
        y = y.unflatten(-1, [writes.sizes[i] for i in writes.own + writes.mixed])
        return y.movedim(sorted(writes.order), writes.order).flatten(-1 - len(writes.layout.fibre))

    def as_bias(self, matrix: Tensor) -> Tensor:
        return matrix.view(*[axis.size for axis in self.bias_to.axes], -1)


class _AxisLayer(_TiedLayer):
    tying: AxisTying
    of_one: AxisTying | None

    def with_bias(self, y: Tensor) -> Tensor:
        return y if self.of_one is None else y + self.of_one.as_bias(self.of_one(self.bias))

    def forward(self, x: Tensor) -> Tensor:
        return self.with_bias(self.tying.mapped(x, self.tying(self.weight), self.tying.product))


class AxisLinear(_AxisLayer):
    tie, solve = AxisTying, OrbitBasis

"""Equivariant linear maps with a matrix for each mode of a transform of a grid's cells."""

import math
from typing import Any

from torch import Tensor, nn

from gdldsl.runtime.grid.cells import Shape
from gdldsl.runtime.layouts import Layout
from gdldsl.runtime.linear.axes import AxisTying
from gdldsl.runtime.linear.orbits import OrbitBasis, UnitBasis
from gdldsl.runtime.linear.partitions import FreeTying
from gdldsl.runtime.linear.tying import Tying, _TiedLayer


class ModeFilter(_TiedLayer):
    """[..., cells, source] -> [..., cells, target]. It scales each mode by about `gain` at first.

    The matrices solve K(g m) = g_target K(m) g_source^-1 at the modes m of `transform.modes`.
    """

    tie = Tying
    solve: Any = OrbitBasis

    def __init__(
        self, source: Layout, target: Layout, transform: Any, gain: float = 1.0, **options: Any
    ) -> None:
        modes = transform.modes
        gain *= math.sqrt(modes.size)
        super().__init__(source, target, False, gain, taps=[modes], **options)
        self.transform = transform
        self.kernel_shape = modes.size, -1, self.tying.inputs, self.tying.outputs

    def forward(self, x: Tensor, shape: Shape) -> Tensor:
        y: Tensor = self.transform(x, shape, self.tying(self.weight).view(self.kernel_shape))
        return y


class AxisModeFilter(ModeFilter):
    """[..., cells, *source] -> [..., cells, *target], which treats axes as `AxisLinear` does."""

    tie = AxisTying
    tying: AxisTying

    def forward(self, x: Tensor, shape: Shape) -> Tensor:
        axis = x.dim() - len(self.source.axes) - 2

        def product(z: Tensor, matrix: Tensor) -> Tensor:
            y: Tensor = self.transform(z.movedim(axis, -2), shape, matrix.view(self.kernel_shape))
            return y.movedim(-2, axis)

        return self.tying.mapped(x, self.tying(self.weight), product)


class FreeModeFilter(AxisModeFilter):
    tie, solve = FreeTying, UnitBasis


class AtEachMoment(nn.Module):
    """A `transform` of a grid without the axes `times`, along which each slice is by itself."""

    def __init__(self, transform: Any, times: tuple[int, ...]) -> None:
        super().__init__()
        self.transform, self.times, self.modes = transform, times, transform.modes

    def forward(self, x: Tensor, shape: Shape, kernel: Tensor) -> Tensor:
        others = tuple([side for axis, side in enumerate(shape) if axis not in self.times])
        first = -1 - len(shape)
        times, front = [first + a for a in self.times], list(range(first, -1 - len(others)))
        slices = x.unflatten(-2, shape).movedim(times, front).flatten(-1 - len(others), -2)
        y = self.transform(slices, others, kernel).unflatten(-2, others)
        return y.movedim(front, times).flatten(first, -2)

    def responses(self, kernel: Tensor) -> Tensor:
        return self.transform.responses(kernel)

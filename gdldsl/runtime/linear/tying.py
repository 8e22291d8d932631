"""Equivariant maps, whose matrices are expanded from one number for each dimension."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.orbits import OrbitBasis


class Tying(nn.Module):
    """The matrices W with (g x) W = g (x W) for all g, in the basis that `solve` finds.

    Coordinates [terms, dimension, *channels] give [terms * groups * inputs, outputs]. The group
    moves the indices `groups` too, such as the taps of a kernel.
    """

    def __init__(self, source: Layout, target: Layout, groups: Sequence[Index], solve: Any) -> None:
        super().__init__()
        self.basis, self.terms, self.bias_to = solve(groups, source, target), 1, target
        self.sizes = *source.around, *target.around, source.channels, target.channels
        self.inputs, self.outputs = (math.prod(s.around) * s.channels for s in (source, target))
        self.fan_in = source.channels * self.basis.squares / math.prod(target.around)

    def coordinates(self, gain: float) -> nn.Parameter:
        """Random ones, with which the map scales its input by about `gain`."""
        values = torch.randn(self.terms, self.basis.dimension, *self.sizes[-2:])
        return nn.Parameter(values * gain / math.sqrt(self.terms * self.fan_in or 1))

    @tuned
    def forward(self, coordinates: Tensor) -> Tensor:
        table: Tensor = self.basis(coordinates).reshape(-1, *self.sizes)
        return table.permute(0, 1, 5, 2, 3, 6, 4).reshape(-1, self.outputs).contiguous()


class _TiedLayer(nn.Module):
    """An affine map [..., *source] -> [..., *target], with one parameter for each dimension."""

    tie: type[Tying]
    solve: Any

    def __init__(
        self, source: Layout, target: Layout, bias: bool = True, gain: float = 1.0, **options: Any
    ) -> None:
        super().__init__()
        self.source, self.target, options = source, target, {"solve": self.solve} | options
        self.tying = self.tie(source, target, options.pop("taps", ()), **options)
        self.weight = self.tying.coordinates(gain)
        # A bias is a map of the number 1.
        self.of_one = self.tie(Layout((), 1), self.tying.bias_to, (), **options) if bias else None
        self.bias = None if self.of_one is None else self.of_one.coordinates(0.1 * gain)


class EquivariantLinear(_TiedLayer):
    tie, solve = Tying, OrbitBasis

    def offset(self) -> Tensor | None:
        return None if self.of_one is None else self.of_one(self.bias).view(-1)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.tying(self.weight).T, self.offset())

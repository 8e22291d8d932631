"""Arithmetic, activations and linear maps on whole tensors."""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import Literal

from gdldsl.ir.costs import FREE, Cost
from gdldsl.ir.sizes import Size, product, total
from gdldsl.ir.terms import Term
from gdldsl.ir.types import IllTyped, TensorType, Type, real, require, sizes_of, tensor
from gdldsl.ir.values import Applied, LinearMap, Member, Op, RowwiseOp, Value
from gdldsl.runtime.layouts import Layout

Activation = Literal["silu", "relu", "leaky_relu", "gelu", "tanh"]


def broadcast(*shapes: tuple[Size, ...]) -> tuple[Size, ...]:
    result = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        if len(long := set(sizes) - {1}) > 1:
            shown = " and ".join(str(TensorType(shape)) for shape in shapes)
            raise IllTyped(f"the shapes of {shown} do not agree")
        result.append(long.pop() if long else 1)
    return tuple(result[::-1])


def features(layout: Layout) -> Layout:
    return layout._replace(axes=())


@dataclass(frozen=True)
class Add(RowwiseOp):
    """a + b, or a - b."""

    subtracts: bool = False

    def type(self, *operands: Type) -> Type:
        a, b = map(real, operands)
        layouts = {a.layout, b.layout} - {None}
        require(len(layouts) < 2, f"the group acts differently on {a} and {b}")
        return TensorType(broadcast(a.shape, b.shape), a.layout or b.layout)


@dataclass(frozen=True)
class Multiply(RowwiseOp):
    def type(self, *operands: Type) -> Type:
        return TensorType(broadcast(*(real(operand).shape for operand in operands)))


@dataclass(frozen=True)
class Scale(RowwiseOp):
    factor: float

    def type(self, *operands: Type) -> Type:
        (x,) = operands
        return real(x)


@dataclass(frozen=True)
class Activate(RowwiseOp):
    """A function of each number, which commutes with a group that only permutes them."""

    function: Activation

    def type(self, *operands: Type) -> Type:
        (x,) = map(real, operands)
        fibre = x.layout.fibre if x.layout else ()
        is_permuted = not any(index.signs or index.matrices or index.flows for index in fibre)
        require(is_permuted, f"an activation would break the symmetry of {x}")
        return x


@dataclass(frozen=True)
class Pointwise(RowwiseOp):
    """The tensor's own method of this name, which keeps its shape."""

    method: str

    def type(self, *operands: Type) -> Type:
        (x,) = operands
        return TensorType(real(x).shape)


@dataclass(frozen=True)
class Norm(RowwiseOp):
    """x / sqrt(1 + mean square / 4) over the features, which `centres` first."""

    centres: bool

    def type(self, *operands: Type) -> Type:
        (x,) = operands
        return real(x)

    def cost(self, result: Type, *operands: Type) -> Cost:
        return Cost(other=(3 + 2 * self.centres) * tensor(result).numbers)


@dataclass(frozen=True)
class Linear(RowwiseOp):
    """The affine map that `member` holds: [..., *source] -> [..., *target]."""

    member: Member

    @property
    def map(self) -> LinearMap:
        assert self.member.map
        return self.member.map

    @property
    def is_linear(self) -> bool:
        return not self.map.bias

    def leading(self, x: TensorType) -> tuple[Size, ...]:
        source = self.map.source
        own = (*(axis.size for axis in source.axes), source.features)
        if x.shape[-len(own) :] != own or x.layout not in (None, features(source)):
            raise IllTyped(f"`{self.member.name}` reads {TensorType(own, source)}, not {x}")
        return x.shape[: -len(own)]

    def on(self, x: Type) -> Applied:
        return Applied(self.member, self.leading(tensor(x)))

    def type(self, *operands: Type) -> Type:
        target = self.map.target
        own = (*(axis.size for axis in target.axes), target.features)
        return TensorType((*self.leading(real(operands[0])), *own), features(target))

    def maps(self, result: Type, *operands: Type) -> list[Applied]:
        return [self.on(operands[0])]


@dataclass(frozen=True)
class Convolve(Linear):
    """A `Linear` over a window: [..., cells, *source] and the grid's shape.

    With `frames`, each copy along axis 1 is on the grid as that element of the group turns it.
    """

    frames: Term = None

    def type(self, *operands: Type) -> Type:
        x, shape = operands
        cells = product(sizes_of(shape, "Shape"))
        require(self.leading(real(x))[-1:] == (cells,), f"{x} is not on the cells of {shape}")
        return super().type(x)


@dataclass(frozen=True)
class FilterModes(Convolve):
    """A convolution as a transform of the cells, a map of each mode, and the transform back.

    Each transform takes `transform` multiply-adds for one feature. Between them lie so many
    products with one mode's matrix as `matrices` says.
    """

    transform: Size = 0
    matrices: Size = 0

    def cost(self, result: Type, *operands: Type) -> Cost:
        sides = self.map.source, self.map.target
        numbers = sum(math.prod(index.size for index in side.indices) for side in sides)
        each = self.transform * numbers + self.matrices * (self.map.products // self.map.taps)
        return Cost(product(self.leading(tensor(operands[0]))[:-1]) * each)


@dataclass(frozen=True)
class Embed(RowwiseOp):
    """What `Linear` or `Convolve` gives for parts side by side, with no indicators made.

    Part i has positions among `classes[i]` values, or numbers if that is 0. A shape may follow.
    """

    member: Member
    classes: tuple[int, ...]
    frames: Term = None

    @property
    def map(self) -> LinearMap:
        return Linear(self.member).map

    def _parts(self, operands: tuple[Type, ...]) -> list[tuple[TensorType, int]]:
        return [(tensor(x), n) for x, n in zip(operands, self.classes, strict=False)]

    def read(self, *operands: Type) -> TensorType:
        """The type of the numbers that the parts stand for."""
        parts = self._parts(operands)
        require(all(x.is_index == bool(n) for x, n in parts), "only positions have classes")
        numbers = (TensorType((*x.shape[:-1], x.shape[-1] * (n or 1))) for x, n in parts)
        return tensor(Concatenate().type(*numbers))

    def type(self, *operands: Type) -> Type:
        return Linear(self.member).type(self.read(*operands))

    def maps(self, result: Type, *operands: Type) -> list[Applied]:
        return [Linear(self.member).on(self.read(*operands))]

    def cost(self, result: Type, *operands: Type) -> Cost:
        """Each number takes its share of the products, and each position adds as many."""
        times = self.maps(result, *operands)[0].times * (
            self.map.products // self.map.source.features
        )
        parts = self._parts(operands)
        numbers, positions = (total(x.shape[-1] for x, n in parts if bool(n) == i) for i in (0, 1))
        return Cost(times * numbers, other=times * positions + tensor(result).numbers)


@dataclass(frozen=True)
class Standardize(RowwiseOp):
    """A fixed scale and shift for each channel, which `member` holds."""

    member: Member

    def type(self, *operands: Type) -> Type:
        (x,) = operands
        return real(x)


@dataclass(frozen=True)
class Concatenate(RowwiseOp):
    """The features side by side."""

    def type(self, *operands: Type) -> Type:
        shapes = [real(operand).shape for operand in operands]
        require(len({shape[:-1] for shape in shapes}) == 1, "only the features may differ in size")
        return TensorType((*shapes[0][:-1], total(shape[-1] for shape in shapes)))

    def cost(self, result: Type, *operands: Type) -> Cost:
        return FREE


@dataclass(frozen=True)
class Reduce(RowwiseOp):
    """Over `axes`, which are not the rows. `"tied_max"` shares its gradient among near ties."""

    by: Literal["sum", "mean", "max", "tied_max"]
    axes: tuple[int, ...]
    keepdim: bool = False

    @property
    def is_linear(self) -> bool:
        return self.by in ("sum", "mean")

    def type(self, *operands: Type) -> Type:
        (x,) = map(real, operands)
        rank = len(x.shape)
        require(all(0 < abs(axis) < rank for axis in self.axes), f"{x} has no axes {self.axes}")
        gone = {axis % rank for axis in self.axes}
        sizes = [
            1 if i in gone else n for i, n in enumerate(x.shape) if self.keepdim or i not in gone
        ]
        return replace(x, shape=tuple(sizes), layout=None if rank - 1 in gone else x.layout)

    def cost(self, result: Type, *operands: Type) -> Cost:
        return Cost(other=tensor(operands[0]).numbers)


@dataclass(frozen=True)
class Shrink(Op):
    """min(1, cap / a bound on the slope of the other operands by the stage's real inputs).

    Its first operand is the cap. The pass `cap` works the bound out.
    """

    def type(self, *operands: Type) -> Type:
        require(not real(operands[0]).shape, "a cap is one number")
        return TensorType(())


def add(*terms: Value) -> Value:
    return functools.reduce(Add(), terms)


def subtract(a: Value, b: Value) -> Value:
    return Add(subtracts=True)(a, b)


def multiply(*factors: Value) -> Value:
    return functools.reduce(Multiply(), factors)


def scale(factor: float, x: Value) -> Value:
    return x if factor == 1 else Scale(factor)(x)


def joined(parts: list[Value]) -> Value:
    return parts[0] if len(parts) == 1 else Concatenate()(*parts)


def mean(x: Value, *axes: int, keepdim: bool = False) -> Value:
    return Reduce("mean", axes, keepdim)(x)

"""Operations that only rearrange or repeat the numbers within each row."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import EllipsisType

from gdldsl.ir.costs import FREE, Cost
from gdldsl.ir.sizes import Size, product, quotient
from gdldsl.ir.types import IllTyped, TensorType, Type, require, sizes_of, tensor
from gdldsl.ir.values import RowwiseOp, Value

Shape = tuple[Size, ...]


class View(RowwiseOp):
    @abstractmethod
    def shape(self, shape: Shape, *others: Type) -> Shape: ...

    def keeps_features(self, rank: int) -> bool:
        return False

    @property
    def is_linear(self) -> bool:
        return True

    def type(self, *operands: Type) -> Type:
        x = tensor(operands[0])
        shape = self.shape(x.shape, *operands[1:])
        require(shape[:1] == x.shape[:1], f"a view of {x} must keep its rows")
        return replace(
            x, shape=shape, layout=x.layout if self.keeps_features(len(x.shape)) else None
        )

    def cost(self, result: Type, *operands: Type) -> Cost:
        return FREE


@dataclass(frozen=True)
class MoveAxes(View):
    sources: tuple[int, ...]
    destinations: tuple[int, ...]

    def shape(self, shape: Shape, *others: Type) -> Shape:
        rank, named = len(shape), (*self.sources, *self.destinations)
        require(all(0 < abs(axis) < rank for axis in named), f"{TensorType(shape)} lacks an axis")
        placed = {
            to % rank: at % rank for at, to in zip(self.sources, self.destinations, strict=True)
        }
        rest = (axis for axis in range(rank) if axis not in placed.values())
        return tuple(shape[placed[to] if to in placed else next(rest)] for to in range(rank))

    def keeps_features(self, rank: int) -> bool:
        return all(axis % rank != rank - 1 for axis in (*self.sources, *self.destinations))


@dataclass(frozen=True)
class Permute(View):
    """The axes after the rows, counted from 0, in this `order`."""

    order: tuple[int, ...]

    def shape(self, shape: Shape, *others: Type) -> Shape:
        require(sorted(self.order) == list(range(len(shape) - 1)), "this is no order of the axes")
        return (shape[0], *(shape[1 + axis] for axis in self.order))


@dataclass(frozen=True)
class Unflatten(View):
    """The features as two axes, one of whose `sizes` is -1."""

    sizes: tuple[int, int]

    def shape(self, shape: Shape, *others: Type) -> Shape:
        if (rest := quotient(shape[-1], max(self.sizes))) is None:
            raise IllTyped(f"{shape[-1]} features do not divide by {max(self.sizes)}")
        return (*shape[:-1], *(rest if size == -1 else size for size in self.sizes))


@dataclass(frozen=True)
class Flatten(View):
    """The last two axes as one."""

    def shape(self, shape: Shape, *others: Type) -> Shape:
        return (*shape[:-2], product(shape[-2:]))


@dataclass(frozen=True)
class Slice(View):
    """The features from `start` to `stop`, as Python counts."""

    start: int | None
    stop: int | None

    def shape(self, shape: Shape, *others: Type) -> Shape:
        first, end = (
            default if at is None else shape[-1] + at if at < 0 else at
            for at, default in ((self.start, 0), (self.stop, shape[-1]))
        )
        return (*shape[:-1], end + -1 * first)


@dataclass(frozen=True)
class Subscript(View):
    """`x[key]`: `...`, `None` for a new axis, `0` for an axis's first entry, `":"` to keep it."""

    key: tuple[EllipsisType | int | str | None, ...]

    def shape(self, shape: Shape, *others: Type) -> Shape:
        rest, sizes = list(shape), list[Size]()
        skipped = len(shape) - sum(entry not in (None, ...) for entry in self.key)
        require(skipped >= 0, f"{TensorType(shape)} has too few axes")
        for entry in self.key:
            count = skipped if entry is ... else int(entry is not None)
            taken, rest = rest[:count], rest[count:]
            sizes += [1] if entry is None else [] if entry == 0 else taken
        return (*sizes, *rest)

    def keeps_features(self, rank: int) -> bool:
        return ... not in self.key and sum(entry is not None for entry in self.key) < rank


@dataclass(frozen=True)
class Resized(View):
    """`sizes` are those after the rows. Each that is None is the next of the further operands."""

    sizes: tuple[int | None, ...]

    def wanted(self, others: Sequence[Type]) -> Shape:
        given = (sizes_of(other, "int")[0] for other in others)
        return tuple(next(given) if size is None else size for size in self.sizes)


@dataclass(frozen=True)
class Reshape(Resized):
    def shape(self, shape: Shape, *others: Type) -> Shape:
        wanted = self.wanted(others)
        require(product(wanted) == product(shape[1:]), f"{TensorType(shape)} has another size")
        return (shape[0], *wanted)


@dataclass(frozen=True)
class Expand(Resized):
    """Repeats the axes of length 1 whose size is not -1."""

    def shape(self, shape: Shape, *others: Type) -> Shape:
        pairs = list(zip(shape[1:], self.wanted(others), strict=True))
        require(all(1 in (old, -1 * new) for old, new in pairs), "only an axis of 1 is repeated")
        return (shape[0], *(old if new == -1 else new for old, new in pairs))

    def keeps_features(self, rank: int) -> bool:
        return self.sizes[-1] == -1


@dataclass(frozen=True)
class OverCells(View):
    """The same value on every cell of a grid, whose shape is an operand, along a new `axis`."""

    axis: int  # from the end

    def shape(self, shape: Shape, *others: Type) -> Shape:
        at = len(shape) + 1 + self.axis
        return (*shape[:at], product(sizes_of(others[0], "Shape")), *shape[at:])

    def keeps_features(self, rank: int) -> bool:
        return True


def moved(x: Value, source: int, destination: int) -> Value:
    rank = len(x.shape)
    return x if source % rank == destination % rank else MoveAxes((source,), (destination,))(x)


def unflatten(x: Value, first: int, second: int) -> Value:
    return Unflatten((first, second))(x)


def flatten(x: Value) -> Value:
    return Flatten()(x)


def unsqueeze(x: Value, axis: int) -> Value:
    if axis < 0:
        return Subscript((..., None, *[":"] * (-1 - axis)))(x)
    return Subscript((*[":"] * axis, None))(x)


def first_of(x: Value, axis: int) -> Value:
    return Subscript((..., 0) if axis == -1 else (*[":"] * axis, 0))(x)


def resized(kind: type[Resized], x: Value, sizes: Sequence[int | Value]) -> Value:
    fixed = tuple(size if isinstance(size, int) else None for size in sizes)
    return kind(fixed)(x, *(size for size in sizes if isinstance(size, Value)))

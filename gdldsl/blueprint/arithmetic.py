"""Products, lengths, channels and functions of fields, typed so that each keeps the symmetry."""

from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gdldsl.blueprint import signs
from gdldsl.blueprint.base import Name, Takes
from gdldsl.blueprint.elementwise import Elementwise
from gdldsl.blueprint.field_types import Category, Pseudoscalar, Scalar
from gdldsl.blueprint.operation import Context
from gdldsl.blueprint.parts import Contents, Hidden, Part, Typed, as_linear, contents_in_words
from gdldsl.diagnostics import Code, Refusal

Operand = Annotated[Name, Takes(("field",))]


class Arithmetic(Elementwise):
    """It works in the data's units."""

    x: Operand

    @property
    def operands(self) -> tuple[str, ...]:
        return (self.x,)


class Bilinear(Arithmetic):
    verb: ClassVar[str] = "multiply"
    y: Operand

    @property
    def operands(self) -> tuple[str, ...]:
        return self.x, self.y


def _without_origins(context: Context, parts: Iterable[Part], what: str) -> list[Contents]:
    """The parts' contents, of which none may be a point that a translation moves."""
    found = []
    for part, parameter in zip(parts, "xy", strict=False):
        if any(map(context.is_affine, part.contents)):
            message = f"{what} of a point would change under `translate`"
            remedy = "subtract another point from it, as `target(p, E) - source(p, E)` does"
            raise Refusal(Code.BROKEN_SYMMETRY, message, remedy, parameter)
        found.append(tuple(map(as_linear, part.contents)))
    return found


def scales(factor: Contents, other: Contents) -> bool:
    """Whether `factor` is a scalar with one channel, or with as many as `other`."""
    scalar, *beside = factor
    if beside or not isinstance(scalar, Typed) or not signs.is_scalar(scalar):
        return False
    counts = [each.channels if isinstance(each, Typed) else None for each in other]
    return (scalar.channels or 1) == 1 or counts == [scalar.channels]


class Product(Bilinear):
    """`x * y`. A scalar commutes with a linear action, and the signs of the factors multiply.

    Learned features of one layout are permuted alike, and so multiply number by number.
    """

    call: Literal["product"] = "product"

    def contents(self, context: Context, parts: list[Part]) -> Contents:
        left, right = _without_origins(context, parts, "a multiple")
        if all(isinstance(content, Hidden) for content in (*left, *right)):
            return left
        for factor, other in ((right, left), (left, right)):
            if scales(factor, other):
                return tuple(self._multiple(factor[0], content) for content in other)
        raise Refusal(
            Code.MISMATCH,
            f"cannot multiply {contents_in_words(left)} and {contents_in_words(right)}: one factor "
            "must be a scalar, with one channel or as many as the other",
            "`dot(a, b)` sums their products, and `local(a, b)` can learn any other",
        )

    def _multiple(self, scalar: Typed | Hidden, other: Typed | Hidden) -> Typed | Hidden:
        assert isinstance(scalar, Typed)
        if isinstance(other, Hidden) and signs.is_invariant(scalar):
            return other
        if isinstance(other, Typed) and (found := signs.times(scalar, other)):
            return found
        message = f"no type holds {other} times a number whose sign a symmetry changes"
        raise Refusal(Code.MISMATCH, message, "give both to `local`")


class Dot(Bilinear):
    """The sum of `x` times `y` over channels and components, in the space's metric.

    The group keeps that metric, and permutes learned features of one layout alike. So the sum is
    one number, whose sign is the product of theirs.
    """

    positional: ClassVar[int] = 2
    call: Literal["dot"] = "dot"

    def contents(self, context: Context, parts: list[Part]) -> Contents:
        left, right = _without_origins(context, parts, "`dot`")
        found = set(map(_paired, left, right))
        if len(left) == len(right) and len(found) == 1 and (number := found.pop()):
            return (number,)
        x, y = map(contents_in_words, (left, right))
        raise Refusal(
            Code.MISMATCH,
            f"cannot take the `dot` of {x} and {y}"
            + (": their terms have different signs" if x == y else ""),
            "both need the same channels and components; `linear` can map one to the other",
        )


def _paired(a: Typed | Hidden, b: Typed | Hidden) -> Typed | None:
    """The type of the sum of their products. Lowering compares the layouts of learned features."""
    if isinstance(a, Hidden) or isinstance(b, Hidden):
        return signs.NUMBER if type(a) is type(b) else None
    shapes = {
        (each.channels or 1, kind if isinstance(kind, Category) else signs.indices(kind))
        for each, kind in ((a, a.type), (b, b.type))
    }
    odd = signs.mirrored_by(a.type) ^ signs.mirrored_by(b.type)
    if len(shapes) > 1 or len(odd) > 1:
        return None
    kind = Pseudoscalar(space=odd.pop()) if odd else Scalar()
    return Typed(type=kind, flips=signs.flips_of_product(a, b))


class Norm(Arithmetic):
    """The length of `x` over channels and components: the root of `dot(x, x)`, which is invariant.

    At zero, its derivatives are zero.
    """

    call: Literal["norm"] = "norm"

    def contents(self, context: Context, parts: list[Part]) -> Contents:
        _without_origins(context, parts, "`norm`")
        return (signs.NUMBER,)


class Channels(Arithmetic):
    """The channels of `x` at these `positions`, counted from 0. A group moves each by itself."""

    positional: ClassVar[int] = 2
    call: Literal["channels"] = "channels"
    positions: int | Annotated[tuple[int, ...], Field(min_length=1)]

    @property
    def chosen(self) -> tuple[int, ...]:
        return (self.positions,) if isinstance(self.positions, int) else self.positions

    def contents(self, context: Context, parts: list[Part]) -> Contents:
        typed, *beside = parts[0].contents
        if beside or isinstance(typed, Hidden):
            given = contents_in_words(parts[0].contents)
            message = f"`channels` needs one declared type, and this is {given}"
            remedy = "declare an output with channels, and take those; or use two stages"
            raise Refusal(Code.MISMATCH, message, remedy, "x")
        count = typed.channels or 1
        if wrong := [position for position in self.chosen if not 0 <= position < count]:
            remedy = f"count from 0 to {count - 1}"
            if signs.indices(typed.type):
                remedy += "; components are no channels, and `dot` with a direction gives one"
            message = f"{typed} has no channel {wrong[0]}"
            raise Refusal(Code.BAD_VALUE, message, remedy, "positions")
        channels = len(self.chosen) if len(self.chosen) > 1 else None
        return (typed.model_copy(update={"channels": channels}),)


class Function(Arithmetic):
    """A function of each number. One that `is_odd` also commutes with a change of sign."""

    is_odd: ClassVar[bool] = False
    call: str

    def contents(self, context: Context, parts: list[Part]) -> Contents:
        content, *beside = contents = parts[0].contents
        if beside or not signs.is_scalar(content):
            message = f"`{self.call}` takes scalars, and this is {contents_in_words(contents)}"
            remedy = f"make a scalar of it, as in `{self.call}(norm(v)) * v`"
            raise Refusal(Code.MISMATCH, message, remedy, "x")
        if not (self.is_odd or signs.is_invariant(content)):
            message = f"a symmetry changes the sign of this, which `{self.call}` would not follow"
            remedy = "use `tanh`, or remove the sign with `norm`"
            raise Refusal(Code.BROKEN_SYMMETRY, message, remedy, "x")
        return contents


class Exp(Function):
    """e to the power of each number of an invariant scalar."""

    call: Literal["exp"] = "exp"


class Log(Function):
    """The natural logarithm of each number of an invariant scalar, or of 1e-30 if that is more."""

    call: Literal["log"] = "log"


class Softplus(Function):
    """log(1 + exp(x)) for each number of an invariant scalar: positive, and near a large x."""

    call: Literal["softplus"] = "softplus"


class Sigmoid(Function):
    """1 / (1 + exp(-x)) for each number of an invariant scalar: between 0 and 1."""

    call: Literal["sigmoid"] = "sigmoid"


class Tanh(Function):
    """The hyperbolic tangent of each number of a scalar. It is odd, so it keeps any sign."""

    is_odd: ClassVar[bool] = True
    call: Literal["tanh"] = "tanh"


class Logits(Arithmetic):
    """The logits (0, x) of a category with two values: `x` is the log-odds of the second."""

    call: Literal["logits"] = "logits"
    of: Typed

    def contents(self, context: Context, parts: list[Part]) -> Contents:
        return (self.of,)

"""Moves: the generators of a model's group."""

from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gdldsl import limits
from gdldsl.blueprint.base import Construct, Label, Name, Node, Takes, Variadic
from gdldsl.blueprint.domains import Domain, Space


class Permute(Construct):
    """Every permutation of a set or of labels."""

    call: Literal["permute"] = "permute"
    domain: Annotated[Name, Takes(("set", "labels"))]


class Cycle(Construct):
    """One permutation of labels in cycle notation: `[a, b, c]` is `a -> b -> c -> a`."""

    positional: ClassVar[int] = 2
    call: Literal["cycle"] = "cycle"
    domain: Annotated[Name, Takes(("labels",))]
    cycles: Annotated[tuple[tuple[Label, ...], ...], Field(min_length=1), Variadic()]


class Shift(Construct):
    """`i -> i + by` on labels, or along each axis of a grid; with `axis`, along that one alone.

    It is cyclic on labels, and along an axis that wraps.
    """

    call: Literal["shift"] = "shift"
    domain: Annotated[Name, Takes(("labels", "grid"))]
    by: Annotated[int, Field(ge=1)] = 1
    axis: int | None = None

    def axes(self, dimensions: int) -> tuple[int, ...]:
        return tuple(range(dimensions)) if self.axis is None else (self.axis % dimensions,)


class Rotate(Construct):
    """On a grid, quarter turns. On a space, all rotations, or those in one `plane`.

    On a sphere, `approx(rotate(G))` is all rotations.
    With `order`, it is the one turn by `2 pi / order` from the plane's first axis to its second.
    """

    call: Literal["rotate"] = "rotate"
    domain: Annotated[Name, Takes(("grid", "space"))]
    plane: tuple[int, int] | None = None
    order: Annotated[int, Field(ge=1, le=limits.TURN_ORDER)] | None = None


class Mirror(Construct):
    """Reverses one axis of a grid or space."""

    call: Literal["mirror"] = "mirror"
    domain: Annotated[Name, Takes(("grid", "space"))]
    axis: int = -1


class Transpose(Construct):
    """Swaps the last two axes of a grid."""

    call: Literal["transpose"] = "transpose"
    domain: Annotated[Name, Takes(("grid",))]


class Translate(Construct):
    """Adds any vector to all points of a space, or any whole multiple of the vector `by`."""

    call: Literal["translate"] = "translate"
    domain: Annotated[Name, Takes(("space",))]
    by: tuple[float, ...] | None = None


class Matrix(Construct):
    """One linear map of finite order on a space, given row by row."""

    positional: ClassVar[int] = 2
    call: Literal["matrix"] = "matrix"
    domain: Annotated[Name, Takes(("space",))]
    rows: tuple[tuple[float, ...], ...]


class Boost(Construct):
    """All Lorentz boosts, which mix an axis of either sign of the metric."""

    call: Literal["boost"] = "boost"
    domain: Annotated[Name, Takes(("space",))]


class Flow(Construct):
    """The linear maps `exp(tA)` of a space for all `t`. `A` is given row by row."""

    positional: ClassVar[int] = 2
    call: Literal["flow"] = "flow"
    domain: Annotated[Name, Takes(("space",))]
    rows: tuple[tuple[float, ...], ...]


class Negate(Construct):
    """Changes the sign of fields; with `at`, only at those labels, before the other moves."""

    call: Literal["negate"] = "negate"
    fields: Annotated[
        tuple[Name, ...], Field(min_length=1), Takes(("declared field",), many=True), Variadic()
    ]
    at: tuple[Label, ...] | None = None


ExactMove = (
    Permute
    | Cycle
    | Shift
    | Rotate
    | Mirror
    | Transpose
    | Translate
    | Matrix
    | Boost
    | Flow
    | Negate
)


class Approx(Construct):
    """A move that may hold only roughly. Those of its powers that can be exact are.

    Analysis unwraps any move that can be exact at no cost. That leaves a turn of a 2-D grid by
    `2 pi / order`, all rotations of a sphere, and a grid's `shift`, which then permits any
    subsampling.
    """

    call: Literal["approx"] = "approx"
    move: Annotated[ExactMove, Field(discriminator="call"), Takes(("move",))]

    @property
    def domain(self) -> str:
        assert not isinstance(self.move, Negate)
        return self.move.domain


Move = Annotated[ExactMove | Approx, Field(discriminator="call")]


class Symmetry(Node):
    """One `symmetry` line: single moves that happen together, or one family of moves.

    Moves on the same domain commute.
    """

    moves: tuple[Move, ...]


def unwrapped(move: Move) -> ExactMove:
    """The move itself, or the one within `approx`."""
    return move.move if isinstance(move, Approx) else move


def is_continuous(move: Move, domains: Mapping[str, Domain]) -> bool:
    """Whether it is a continuous family of linear maps."""
    if isinstance(move, Rotate):
        return move.order is None and isinstance(domains[move.domain], Space)
    return isinstance(move, Boost | Flow)


def rotated_sphere(move: Move) -> str | None:
    """The sphere of `approx(rotate(G))`. Analysis leaves no other such turn without an order."""
    is_all = isinstance(move, Approx) and move.move == Rotate(domain=move.domain)
    return move.domain if isinstance(move, Approx) and is_all else None


def translated_spaces(symmetries: Iterable[Symmetry]) -> frozenset[str]:
    """The spaces in which a point is not a vector."""
    moves = (move for symmetry in symmetries for move in symmetry.moves)
    return frozenset(move.domain for move in moves if isinstance(move, Translate))

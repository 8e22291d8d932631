"""Domains: what fields live on."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from gdldsl import limits
from gdldsl.blueprint.axes import per_axis
from gdldsl.blueprint.base import Construct, Label, Name, Takes, Variadic

Count = Annotated[int, Field(ge=1, le=limits.CHANNELS)]

Spacing = Literal["centres", "poles", "gauss"]


class Set(Construct):
    """Any number of unordered elements; with `within`, each belongs to one element of that set."""

    call: Literal["set"] = "set"
    within: Annotated[Name | None, Takes(("set",))] = None


class Edges(Construct):
    """A relation that comes with the data, from `source` to `target` (default: itself).

    With `undirected=true`, reversing an edge changes nothing. The model takes both directions, and
    an output on them is the mean over both orders of the ends.
    """

    positional: ClassVar[int] = 2
    call: Literal["edges"] = "edges"
    source: Annotated[Name, Takes(("set",))]
    target: Annotated[Name | None, Takes(("set",))] = None
    undirected: bool = False

    @property
    def ends(self) -> tuple[str, str]:
        return self.source, self.target or self.source


class Queries(Construct):
    """The pairs that we ask about, with the ends of `edges`. They carry no messages.

    Training holds rows of `edges` out, and the model never gets an edge that it is asked about.
    """

    call: Literal["queries"] = "queries"
    edges: Annotated[Name, Takes(("edges",))]


class Labels(Construct):
    """A fixed finite set: `0..n-1`, or the listed strings or integers."""

    call: Literal["labels"] = "labels"
    values: Count | tuple[Label, ...]

    @property
    def labels(self) -> tuple[Label, ...]:
        return tuple(range(self.values)) if isinstance(self.values, int) else self.values

    @property
    def size(self) -> int:
        return self.values if isinstance(self.values, int) else len(self.values)


class Grid(Construct):
    """A lattice of 1 to 3 axes: of the given `shape`, or of any size with `dims` axes.

    `wrap=true` makes it a torus, and a list such as `[false, true]` says which axes wrap.
    """

    call: Literal["grid"] = "grid"
    shape: Annotated[tuple[Count, ...], Field(max_length=3), Variadic()] = ()
    dims: Annotated[int, Field(ge=1, le=3)] | None = None
    wrap: bool | tuple[bool, ...] = False

    @property
    def wraps(self) -> tuple[bool, ...]:
        return per_axis(self.wrap, self.dimensions)

    @property
    def cyclic_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, wraps in enumerate(self.wraps) if wraps)

    def sized(self, shape: Sequence[int]) -> Self:
        return self.model_copy(update={"shape": tuple(shape), "dims": None})

    @property
    def extent(self) -> tuple[int, ...]:
        """The shape; for a grid of any size, the smallest that it can have."""
        return self.shape or (1,) * self.dimensions

    @property
    def size(self) -> int:
        return math.prod(self.extent)

    @property
    def dimensions(self) -> int:
        return self.dims or len(self.shape)

    @property
    def labels(self) -> tuple[Label, ...]:
        """The cells, numbered in row-major order."""
        return tuple(range(self.size))


class Sphere(Grid):
    """A grid of latitudes and longitudes: `sphere(rows, columns)`, or `sphere()` of any size.

    Row 0 is the southmost. The rows lie at the `"centres"` of equal bands, evenly from one of the
    `"poles"` to the other, or at the points of `"gauss"`. A `vector` is tangent: north, then east.
    Means, losses and metrics weigh each cell by its area.
    """

    dims: ClassVar[int] = 2  # type: ignore[misc]
    wrap: ClassVar[tuple[bool, ...]] = (False, True)  # type: ignore[misc]
    call: Literal["sphere"] = "sphere"  # type: ignore[assignment]
    shape: Annotated[tuple[Count, ...], Field(max_length=2), Variadic()] = ()
    latitudes: Spacing = "centres"

    def sized(self, shape: Sequence[int]) -> Self:
        return self.model_copy(update={"shape": tuple(shape)})

    def resolved(self, modes: int) -> int:
        """How many of the lowest `modes` degrees its cells tell apart; at any size, all."""
        if not self.shape:
            return modes
        rows, columns = self.shape
        return min(modes, rows - (self.latitudes == "poles"), (columns + 1) // 2)


class Space(Construct):
    """Where points and vectors live. Its metric has `plus` plus signs, then `minus` minus signs."""

    positional: ClassVar[int] = 2
    call: Literal["space"] = "space"
    plus: Annotated[int, Field(ge=1, le=limits.SPACE_DIMENSIONS)]
    minus: Annotated[int, Field(ge=0, le=limits.SPACE_DIMENSIONS)] = 0

    @property
    def dimensions(self) -> int:
        return self.plus + self.minus

    @property
    def signs(self) -> tuple[int, ...]:
        return (1,) * self.plus + (-1,) * self.minus


Domain = Annotated[
    Set | Edges | Queries | Labels | Grid | Sphere | Space, Field(discriminator="call")
]


def domain_kind(call: str) -> str:
    """What `Takes` calls a domain: a sphere serves wherever a grid does."""
    return "grid" if call == "sphere" else call


def metric_signs(spaces: Iterable[Space]) -> list[int]:
    """The sign of each component's square, for a tensor with an index in each of `spaces`."""
    return list(map(math.prod, itertools.product(*(space.signs for space in spaces))))

"""Field types: what a value is, and so how a symmetry acts on it."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gdldsl import limits
from gdldsl.blueprint.base import Construct, Label, Name, Takes
from gdldsl.blueprint.domains import Count

Frame = Annotated[Name, Takes(("space", "grid"))]


class Scalar(Construct):
    """A number. Unchanged by a symmetry, unless its field is named in `negate`.

    An input with `missing=true` may be absent, as NaN, and the model is told.
    """

    positional: ClassVar[int] = 0
    call: Literal["scalar"] = "scalar"
    missing: bool = False


class Category(Construct):
    """One of finitely many values: `0..n-1`, those listed, or the elements of a domain.

    With a domain, the value moves as the domain does. An output may add `extra` classes, which
    come last and stay put, and a `mask` input, whose zeros get the lowest logit.
    An input with `missing=true` may be absent, as the position -1, and the model is told.
    With `other=true`, the classes are the commonest values of the training data, and a last one
    for all the rest.
    """

    call: Literal["category"] = "category"
    classes: Annotated[Count | tuple[Label, ...] | Name, Takes(("labels", "grid"), literal=True)]
    extra: tuple[Label, ...] = ()
    mask: Annotated[Name | None, Takes(("declared field",))] = None
    missing: bool = False
    other: bool = False

    @property
    def domain(self) -> str | None:
        return self.classes if isinstance(self.classes, str) else None


class Point(Construct):
    """A position: `x -> Rx + t`."""

    call: Literal["point"] = "point"
    space: Annotated[Name, Takes(("space",))]


class Vector(Construct):
    """A direction and length: `v -> Rv`."""

    call: Literal["vector"] = "vector"
    space: Frame


class Pseudovector(Construct):
    """An axial vector, such as a spin: `v -> det(R) Rv`."""

    call: Literal["pseudovector"] = "pseudovector"
    space: Frame


class Pseudoscalar(Construct):
    """A number that a mirror negates: `s -> det(R) s`."""

    call: Literal["pseudoscalar"] = "pseudoscalar"
    space: Frame


class Tensor(Construct):
    """`R` acts on each of `rank` indices. A symmetric one is unchanged by reordering them."""

    positional: ClassVar[int] = 2
    call: Literal["tensor"] = "tensor"
    space: Frame
    rank: Annotated[int, Field(ge=1, le=limits.TENSOR_RANK)]
    symmetric: bool = False


FieldType = Annotated[
    Scalar | Category | Point | Vector | Pseudovector | Pseudoscalar | Tensor,
    Field(discriminator="call"),
]


def frame_of(kind: FieldType) -> str | None:
    """The space or grid whose directions are its components."""
    return kind.space if isinstance(kind, Vector | Pseudovector | Tensor) else None


def may_be_absent(kind: FieldType) -> bool:
    return isinstance(kind, Scalar | Category) and kind.missing

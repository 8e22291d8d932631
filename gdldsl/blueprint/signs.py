"""How the types of two factors combine: signs multiply, and so do the determinants of mirrors."""

from gdldsl.blueprint.field_types import (
    Category,
    FieldType,
    Pseudoscalar,
    Pseudovector,
    Scalar,
    Tensor,
    Vector,
)
from gdldsl.blueprint.parts import Flip, Hidden, Typed

NUMBER = Typed(type=Scalar())
"""One invariant scalar."""


def is_scalar(content: Typed | Hidden) -> bool:
    """Whether the group does no more to each number than change its sign."""
    return isinstance(content, Typed) and isinstance(content.type, Scalar | Pseudoscalar)


def is_invariant(content: Typed | Hidden) -> bool:
    return isinstance(content, Typed) and content.type == Scalar() and not content.flips


def mirrored_by(kind: FieldType) -> set[str]:
    """The spaces whose mirrors give it a further sign."""
    return {kind.space} if isinstance(kind, Pseudoscalar | Pseudovector) else set()


def indices(kind: FieldType) -> tuple[str, ...]:
    """The space of each index of its components."""
    if isinstance(kind, Scalar | Pseudoscalar | Category):
        return ()
    return (kind.space,) * (kind.rank if isinstance(kind, Tensor) else 1)


def flips_of_product(*factors: Typed) -> tuple[Flip, ...]:
    odd: dict[tuple[int, str | None], set[int]] = {}
    for flip in (flip for factor in factors for flip in factor.flips):
        odd.setdefault((flip.line, flip.axis), set()).symmetric_difference_update(flip.at or [0])
    flips = (
        Flip(line=line, axis=axis, at=tuple(sorted(at)) if axis else ())
        for (line, axis), at in odd.items()
        if at
    )
    return tuple(sorted(flips, key=lambda flip: (flip.line, flip.axis or "")))


def times(scalar: Typed, other: Typed) -> Typed | None:
    """The type of `other` times a scalar, or None if the language has no such type."""
    kind, flips = other.type, flips_of_product(scalar, other)
    if isinstance(kind, Category):
        return other if is_invariant(scalar) else None
    if isinstance(scalar.type, Pseudoscalar):
        space = scalar.type.space
        pairs: list[tuple[FieldType, FieldType]] = [
            (Scalar(), Pseudoscalar(space=space)),
            (Vector(space=space), Pseudovector(space=space)),
        ]
        opposites = {a: b for pair in pairs for a, b in (pair, pair[::-1])}
        if kind not in opposites:
            return None
        kind = opposites[kind]
    return Typed(type=kind, channels=other.channels, flips=flips)

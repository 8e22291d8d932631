"""Sums and multiples of fields."""

import math
from typing import ClassVar, Literal

from gdldsl.blueprint.base import Name, Node
from gdldsl.blueprint.elementwise import Elementwise
from gdldsl.blueprint.field_types import Point, Vector
from gdldsl.blueprint.operation import Context
from gdldsl.blueprint.parts import Contents, Part, Typed, as_linear, contents_in_words
from gdldsl.blueprint.signs import is_invariant
from gdldsl.diagnostics import Code, Refusal


class Term(Node):
    coefficient: float
    field: Name


class Combination(Elementwise):
    """`-x`, `x + y` and `c * x`. A group acts linearly, so it commutes with these.

    Only an invariant scalar can have a `constant` added to it.
    """

    verb: ClassVar[str] = "add"
    call: Literal["combination"] = "combination"
    terms: tuple[Term, ...]
    constant: float = 0.0

    @property
    def operands(self) -> tuple[str, ...]:
        return tuple(term.field for term in self.terms)

    @property
    def is_multiple(self) -> bool:
        return len(self.terms) == 1 and not self.constant

    def pairs_features(self, context: Context) -> bool:
        return True

    def contents(self, context: Context, parts: list[Part]) -> Contents:
        first, *others = (tuple(map(as_linear, part.contents)) for part in parts)
        for other in others:
            if other != first:
                left, right = map(contents_in_words, (first, other))
                raise Refusal(
                    Code.MISMATCH,
                    f"cannot add {left} and {right}"
                    + (": a symmetry acts differently on them" if left == right else ""),
                    "terms need the same type and width; `linear` can map one to the other",
                )
        if self.constant and not all(map(is_invariant, first)):
            raise Refusal(
                Code.MISMATCH,
                f"cannot add a number to {contents_in_words(first)}: only to a scalar whose "
                "sign no symmetry changes",
                "remove the number, or give the field as an input",
            )
        contents = []
        for position, content in enumerate(first):
            weight = sum(
                term.coefficient
                for term, part in zip(self.terms, parts, strict=True)
                if context.is_affine(part.contents[position])
            )
            if math.isclose(weight, 1):
                assert isinstance(content, Typed) and isinstance(content.type, Vector)
                content = content.model_copy(update={"type": Point(space=content.type.space)})
            elif abs(weight) > 1e-12:
                raise Refusal(
                    Code.BROKEN_SYMMETRY,
                    f"the points in this sum have the total weight {weight:g}, so a translation "
                    "moves it neither as a point nor as a vector",
                    "make the weights of the points add up to 1, or to 0",
                )
            contents.append(content)
        return tuple(contents)

"""Derivatives. That of an invariant moves as the dual of its variable does."""

from collections.abc import Collection
from typing import Annotated, ClassVar, Literal

from gdldsl.blueprint.base import Name, Takes
from gdldsl.blueprint.field_types import Category, Scalar, Tensor
from gdldsl.blueprint.inputs import check_cell, input_of
from gdldsl.blueprint.inputs import points_of as points_of
from gdldsl.blueprint.operation import Context, Operation, Port
from gdldsl.blueprint.parts import Part, Site, Typed, as_linear
from gdldsl.diagnostics import Code, Refusal


def _scalar(context: Context, name: str, about: str) -> tuple[Site, Typed]:
    part, *others = context.parts[name]
    remedy = "name an output of the type `scalar` first, then an input"
    content, *beside = part.contents
    if others or beside or not isinstance(content, Typed) or content.type != Scalar():
        raise Refusal(Code.MISMATCH, "only a `scalar` can be differentiated", remedy, about)
    if (content.channels or 1) > 1 or any(flip.axis for flip in content.flips):
        message = "only one number that changes sign as a whole, if at all, can be differentiated"
        raise Refusal(Code.MISMATCH, message, "declare a `scalar` without channels", about)
    if context.domains.is_queries(part.site.rows):
        message = "a derivative sums over the sample, so it would depend on which pairs are asked"
        raise Refusal(Code.BAD_DOMAINS, message, "differentiate a scalar on edges or a set", about)
    return part.site, content


class Derivative(Operation):
    def reads(self, context: Context, wanted: Collection[Part]) -> list[Port]:
        return context.ports(self.operands)


class Gradient(Derivative):
    """The derivative of a scalar, summed over its sample, by an input.

    In a space with minus signs its indices are raised, so that it has the input's own type.
    """

    positional: ClassVar[int] = 2
    call: Literal["gradient"] = "gradient"
    output: Annotated[Name, Takes(("field",))]
    input: Annotated[Name, Takes(("field",))]

    @property
    def operands(self) -> tuple[str, ...]:
        return self.output, self.input

    def parts(self, context: Context) -> tuple[Part, ...]:
        _, scalar = _scalar(context, self.output, "output")
        site, typed = input_of(context, self.input, "input")
        if isinstance(typed.type, Category):
            message = f"nothing has a derivative by the category `{self.input}`"
            raise Refusal(Code.MISMATCH, message, "name an input of numbers", "input")
        flips = sorted(set(typed.flips) ^ set(scalar.flips), key=lambda flip: flip.line)
        content = as_linear(typed.model_copy(update={"flips": tuple(flips)}))
        return (Part(site=site, contents=(content,)),)


class Stress(Derivative):
    """The derivative of an energy by a strain of the points and their cell, over its volume."""

    positional: ClassVar[int] = 3
    call: Literal["stress"] = "stress"
    energy: Annotated[Name, Takes(("field",))]
    points: Annotated[Name, Takes(("field",))]
    cell: Annotated[Name, Takes(("field",))]

    @property
    def operands(self) -> tuple[str, ...]:
        return self.energy, self.points, self.cell

    def parts(self, context: Context) -> tuple[Part, ...]:
        _, scalar = _scalar(context, self.energy, "energy")
        _, space = points_of(context, self.points)
        check_cell(context, self.cell, self.points)
        kind = Tensor(space=space, rank=2, symmetric=True)
        return (Part(site=Site(), contents=(Typed(type=kind, flips=scalar.flips),)),)

"""Localities: who an element's neighbours are."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gdldsl.blueprint.base import Construct, Label, Name, Takes, Variadic


class Everywhere(Construct):
    """All elements of the domains in the same sample, or in the same element of `within`."""

    call: Literal["everywhere"] = "everywhere"
    domains: Annotated[
        tuple[Name, ...],
        Field(min_length=1),
        Takes(("set", "labels", "grid"), many=True),
        Variadic(),
    ]
    within: Annotated[Name | None, Takes(("set",))] = None


class Along(Construct):
    """The sources of an element's incoming edges; between two sets, both ways.

    `along(L, [[a, b], ...])` is a fixed, undirected graph on labels.
    """

    trailing: ClassVar[str | None] = "pairs"
    call: Literal["along"] = "along"
    domains: Annotated[
        tuple[Name, ...], Field(min_length=1), Takes(("edges", "labels"), many=True), Variadic()
    ]
    pairs: tuple[tuple[Label, Label], ...] | None = None


Locality = Annotated[Everywhere | Along, Field(discriminator="call")]

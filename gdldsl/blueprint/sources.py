"""The sources of a spec's `data` block: where each field, set and edges domain is in the data."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from gdldsl.blueprint.base import Construct, Label
from gdldsl.blueprint.field_types import Tensor
from gdldsl.blueprint.parts import Domains, Site, Typed
from gdldsl.diagnostics import Code, Refusal


class Declared(NamedTuple):
    """What a source is checked against: the spec's domains, inputs, outputs and other sources."""

    domains: Domains
    fields: Mapping[str, tuple[Site, Typed]]
    sources: Mapping[str, "DataSource"]


class SourceCall(Construct):
    """A source that is written as a call."""

    chooses_reader: ClassVar[bool] = True
    """Whether it says which format the data has. A spec has one kind of such calls."""

    @property
    def names(self) -> tuple[Label, ...]:
        """The columns, properties or files that it reads."""
        raise NotImplementedError

    def check(self, name: str, declared: Declared) -> None:
        """Raises Refusal unless it can be the source of `name`. `about` may name a parameter."""
        raise NotImplementedError


class Virial(SourceCall):
    """For a stress: minus the property `key` of each XYZ frame, over its volume."""

    chooses_reader: ClassVar[bool] = False
    call: Literal["virial"] = "virial"
    key: str

    @property
    def names(self) -> tuple[Label, ...]:
        return (self.key,)

    def check(self, name: str, declared: Declared) -> None:
        site, typed = declared.fields.get(name, (Site(), None))
        if site.domains or not (typed and isinstance(typed.type, Tensor)):
            message = f"`virial` gives a stress, and `{name}` is no `tensor` of the whole sample"
            raise Refusal(Code.MISMATCH, message, "write the name of its source alone, in quotes")


AnySourceCall = Annotated[Virial, Field(discriminator="call")]

DataSource = Label | tuple[Label, ...] | AnySourceCall
"""A name, a column number, several of these in the field's row-major order, or a call."""

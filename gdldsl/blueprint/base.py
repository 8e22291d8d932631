"""What every node of the blueprint has in common."""

import unicodedata
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def is_name(text: str) -> bool:
    """Whether Python reads `text` as an identifier, and as no other one."""
    return text.isidentifier() and unicodedata.is_normalized("NFKC", text)


def _checked_name(text: str) -> str:
    if not is_name(text):
        raise ValueError("must be a name, of letters, digits and `_`")
    return text


# Names become identifiers in generated code, so a blueprint from any source holds nothing else.
Name = Annotated[str, AfterValidator(_checked_name)]
Label = int | str
Column = Annotated[int, Field(ge=0)] | str  # of a table: its number, or its name


class Node(BaseModel):
    # Schemas are built on first use: a compile touches few of them, and start-up time counts.
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )


class Construct(Node):
    """Something that a spec writes as a call. Its fields are the call's parameters, in order.

    The field `call` holds its name, and tells the members of a union apart in JSON.
    """

    positional: ClassVar[int] = 1
    """How many parameters may be given without their keyword."""

    leading: ClassVar[tuple[str, ...]] = ()
    """Parameters that come before the inherited ones."""

    trailing: ClassVar[str | None] = None
    """A parameter for a constant that follows the variadic arguments."""


@dataclass(frozen=True)
class Takes:
    """Marks a parameter that refers to declarations, where others take constants."""

    kinds: tuple[str, ...]  # kinds of domain, or "field", "declared field" or "locality"
    many: bool = False  # one, or a list of them
    literal: bool = False  # a constant may stand in its place
    uniform: bool = False  # so may one value for all elements, which is held as `(value,)`


@dataclass(frozen=True)
class Variadic:
    """Marks the parameter that collects all further positional arguments."""

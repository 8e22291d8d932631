"""What every operation declares: its operands, its typing rule, and what each part reads."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gdldsl.blueprint.base import Construct
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.parts import Domains, Hidden, Part, Site, Typed


class Port(NamedTuple):
    """One part of the input or stage called `name`."""

    name: str
    part: Part

    @property
    def site(self) -> Site:
        return self.part.site


@dataclass(frozen=True)
class Context:
    domains: Domains
    parts: Mapping[str, tuple[Part, ...]]  # of each input and stage
    translated: frozenset[str]  # spaces with a `translate`

    def ports(self, names: Iterable[str]) -> list[Port]:
        return [Port(name, part) for name in dict.fromkeys(names) for part in self.parts[name]]

    def is_affine(self, content: Typed | Hidden) -> bool:
        """Whether `content` is a point that a translation moves."""
        return (
            isinstance(content, Typed)
            and isinstance(content.type, Point)
            and content.type.space in self.translated
        )


class Operation(Construct):
    @property
    @abstractmethod
    def operands(self) -> tuple[str, ...]:
        """The names of the inputs and stages that it takes."""

    @abstractmethod
    def parts(self, context: Context) -> tuple[Part, ...]:
        """The typing rule. Raises Refusal."""

    @abstractmethod
    def reads(self, context: Context, wanted: Collection[Part]) -> list[Port]:
        """The operands' parts on which the `wanted` parts depend."""

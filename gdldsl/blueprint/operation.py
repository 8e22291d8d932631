"""What every operation declares: its operands, its typing rule, and what each part reads."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from gdldsl.blueprint.axes import Scale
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
    inputs: Collection[str]

    def ports(self, names: Iterable[str]) -> list[Port]:
        return [Port(name, part) for name in dict.fromkeys(names) for part in self.parts[name]]

    def scales(self, names: Iterable[str]) -> dict[str, Scale]:
        """For each grid that these fields are on, the finest scale that they all came from."""
        found: dict[str, Scale] = {}
        for port in self.ports(names):
            if grid := self.domains.grid_of(port.site):
                pairs = zip(found.get(grid, port.part.scale), port.part.scale, strict=False)
                found[grid] = tuple(a for a, _ in takewhile(lambda pair: eq(*pair), pairs))
        return found

    def scale(self, names: Iterable[str], site: Site) -> Scale:
        """The scale at which a stage of these fields works on `site`."""
        return self.scales(names).get(self.domains.grid_of(site) or "", ())

    def is_learned(self, name: str) -> bool:
        """Whether the field holds learned features."""
        return any(isinstance(c, Hidden) for part in self.parts[name] for c in part.contents)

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

    def mixes(self, part: Part) -> tuple[str, ...]:
        """The domains of `part` over which each element reads all others of its sample."""
        return ()

"""Sums and multiples of fields."""

import math
from collections.abc import Collection
from typing import Literal

from gdldsl.blueprint.base import Name, Node
from gdldsl.blueprint.field_types import Point, Vector
from gdldsl.blueprint.operation import Context, Operation, Port
from gdldsl.blueprint.parts import Part, Site, Typed, as_linear
from gdldsl.diagnostics import Code, Refusal


class Term(Node):
    coefficient: float
    field: Name


class Combination(Operation):
    """`-x`, `x + y` and `c * x`. A group acts linearly, so it commutes with these."""

    call: Literal["combination"] = "combination"
    terms: tuple[Term, ...]

    @property
    def operands(self) -> tuple[str, ...]:
        return tuple(term.field for term in self.terms)

    def summands(self, context: Context, site: Site) -> list[Port] | None:
        """Each term's part on `site`, or its only part if that can be repeated there."""
        found = []
        for name in self.operands:
            ports = context.ports([name])
            if len(ports) > 1 or not context.domains.repeats(ports[0].site, site):
                ports = [port for port in ports if port.site == site]
            if not ports:
                return None
            found += ports
        return found

    def reads(self, context: Context, wanted: Collection[Part]) -> list[Port]:
        read = {port for part in wanted for port in self.summands(context, part.site) or ()}
        return [port for port in context.ports(self.operands) if port in read]

    def parts(self, context: Context) -> tuple[Part, ...]:
        sites = list(dict.fromkeys(port.site for port in context.ports(self.operands)))
        found = {site: ports for site in sites if (ports := self.summands(context, site))}
        shared = [site for site, ports in found.items() if all(p.site == site for p in ports)]
        if not found:
            raise Refusal(
                Code.MISMATCH,
                f"cannot add fields on {' and on '.join(map(str, sites))}",
                "bring them to the same domains with `pool` or `refine`, or give both to `local`",
            )
        return tuple(self._sum(context, site, found[site]) for site in shared or found)

    def _sum(self, context: Context, site: Site, ports: list[Port]) -> Part:
        parts = [port.part for port in ports]
        first, *others = (tuple(map(as_linear, part.contents)) for part in parts)
        for other in others:
            if other != first:
                left, right = (" with ".join(map(str, contents)) for contents in (first, other))
                raise Refusal(
                    Code.MISMATCH,
                    f"cannot add {left} and {right}"
                    + (": a symmetry acts differently on them" if left == right else ""),
                    "terms need the same type and width; `linear` can map one to the other",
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
        from_ends = all(part.from_ends for part in parts)
        changed = {"contents": tuple(contents), "from_ends": from_ends, "by_element": False}
        return next(part for part in parts if part.site == site).model_copy(update=changed)

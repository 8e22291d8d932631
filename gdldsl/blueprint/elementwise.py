"""Operations without weights in which each element reads only its own values."""

from abc import abstractmethod
from collections.abc import Collection
from typing import ClassVar

from gdldsl.blueprint.operation import Context, Operation, Port
from gdldsl.blueprint.parts import Contents, Part, Site, sites_in_words
from gdldsl.diagnostics import Code, Refusal


class Elementwise(Operation):
    """An operand on fewer domains than the others is repeated."""

    verb: ClassVar[str] = "combine"

    @abstractmethod
    def contents(self, context: Context, parts: list[Part]) -> Contents:
        """The typing rule on one site, given each operand's part. Raises Refusal."""

    def pairs_features(self, context: Context) -> bool:
        """Whether learned features meet number by number, and so need one layout."""
        return sum(context.is_learned(name) for name in self.operands) > 1

    def aligned(self, context: Context, site: Site) -> list[Port] | None:
        """Each operand's part on `site`, or its only part if that can be repeated there."""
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
        read = {port for part in wanted for port in self.aligned(context, part.site) or ()}
        return [port for port in context.ports(self.operands) if port in read]

    def parts(self, context: Context) -> tuple[Part, ...]:
        sites = list(dict.fromkeys(port.site for port in context.ports(self.operands)))
        found = {site: ports for site in sites if (ports := self.aligned(context, site))}
        shared = [site for site, ports in found.items() if all(p.site == site for p in ports)]
        if not found:
            has_edges = any(context.domains.edges(site.rows) for site in sites)
            ways = "`source`, `target` or `pool`" if has_edges else "`pool` or `refine`"
            raise Refusal(
                Code.MISMATCH,
                f"cannot {self.verb} fields on {sites_in_words(sites)}",
                f"bring them to the same domains with {ways}, or give both to `local`",
            )
        return tuple(self._part(context, site, found[site]) for site in shared or found)

    def _part(self, context: Context, site: Site, ports: list[Port]) -> Part:
        parts = [port.part for port in ports]
        changed = {
            "contents": self.contents(context, parts),
            "from_ends": all(part.from_ends for part in parts),
            "by_element": False,
        }
        return next(part for part in parts if part.site == site).model_copy(update=changed)

"""The operations that carry a field of a set to the edges that touch it."""

from typing import Annotated, ClassVar, Literal

from gdldsl.blueprint.base import Name, Takes
from gdldsl.blueprint.operation import Context
from gdldsl.blueprint.parts import Part, Site, sites_in_words
from gdldsl.blueprint.scales import Transport
from gdldsl.diagnostics import Code, Refusal


class AtEnd(Transport):
    """Keeps the parts of `x` that are on the set at one end of `edges`."""

    positional: ClassVar[int] = 2
    end: ClassVar[int]  # its row in the list of edges
    call: str
    edges: Annotated[Name, Takes(("edges", "queries"))]

    def rows(self, context: Context) -> str:
        edges = context.domains.edges(self.edges)
        assert edges is not None
        return edges.ends[self.end]

    def destination(self, context: Context, part: Part) -> tuple[Site, tuple[str, ...]] | None:
        if part.site.rows != self.rows(context):
            return None
        return Site(rows=self.edges, axes=part.site.axes), ()

    def parts(self, context: Context) -> tuple[Part, ...]:
        if parts := super().parts(context):
            return parts
        rows, sites = self.rows(context), [part.site for part in context.parts[self.x]]
        remedy = f"give it a field on `{rows}`"
        if any(site.rows in context.domains.lineage(rows) for site in sites):
            remedy = f"give it to the elements first, with `refine(..., to={rows})`"
        raise Refusal(
            Code.NO_PART,
            f"the {('sources', 'targets')[self.end]} of `{self.edges}` are in `{rows}`, and this "
            f"field is on {sites_in_words(sites)}",
            remedy,
            about="x",
        )


class Source(AtEnd):
    """For each of the `edges`, the value of `x` at the element where it starts."""

    end: ClassVar[int] = 0
    call: Literal["source"] = "source"


class Target(AtEnd):
    """For each of the `edges`, the value of `x` at the element where it ends."""

    end: ClassVar[int] = 1
    call: Literal["target"] = "target"

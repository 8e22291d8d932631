"""Which sites send messages to which, within one `local` or `linear` stage."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gdldsl.blueprint.localities import (
    Along,
    Everywhere,
    Locality,
    Search,
    Spectrum,
)
from gdldsl.blueprint.operation import Context, Port
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.stencils import attended_axes, filtered_modes, stencils


@dataclass(frozen=True)
class Relation:
    """Edges that carry messages from the set `sender` to the set `receiver`.

    They are a domain's, or else those that a `search` finds.
    """

    edges: str
    sender: str
    receiver: str
    backwards: bool
    search: Search | None = None


@dataclass(frozen=True)
class Filter:
    """A spectrum on the set `rows`: that of its edges, or one that it was coarsened to."""

    spectrum: Spectrum
    rows: str


@dataclass(frozen=True)
class Broadcast:
    """All of the set `sender` sends to all that shares its `owner` (None: its sample)."""

    sender: str
    owner: str | None


class Wiring:
    """The sites of a stage and the links between them.

    Sites on sets, labels and the sample hold a state that layers update. Fields on edges colour
    the messages, and a site on edges reads the final states at its two ends.
    """

    def __init__(
        self,
        context: Context,
        fields: Sequence[str],
        within: Sequence[Locality],
        also: Collection[Site] = (),
    ) -> None:
        self.domains = context.domains
        self.ports = context.ports(fields)
        self.everywhere = [where for where in within if isinstance(where, Everywhere)]
        alongs = [where for where in within if isinstance(where, Along)]
        self.label_graphs = [where for where in alongs if where.pairs is not None]
        self.on_elements: list[Everywhere | Along] = [*self.everywhere, *self.label_graphs]
        self.windows, self.attended = stencils(within, self.domains), attended_axes(within)
        self.modes = filtered_modes(within, self.domains)
        directions = dict.fromkeys(d for where in within for d in where.directions(self.domains))
        self.relations = [self._relation(*direction) for direction in directions]

        sites = [port.site for port in self.ports]
        touched = [name for r in self.relations for name in (r.sender, r.receiver, r.edges)]
        self.searches = list(dict.fromkeys(where for where in within if isinstance(where, Search)))
        for number, search in enumerate(self.searches, 1):
            rows = context.parts[search.points][0].site.rows
            assert rows is not None
            name = f"{search.points}_{search.call}" + (f"_{number}" if number > 1 else "")
            self.relations.append(Relation(name, rows, rows, False, search))
            touched.append(rows)
        spectra = dict.fromkeys(where for where in within if isinstance(where, Spectrum))
        self.filters = [Filter(s, self._relation(s.edges).sender) for s in spectra]
        touched += [name for each in self.filters for name in (each.rows, each.spectrum.edges)]
        for where in self.on_elements:
            touched += [self.at_scale(name) for name in where.domains]
        for name in (*touched, *self.convolved):
            if not any(name in site.domains for site in sites):
                sites.append(Site(axes=(name,)) if self.domains.is_axis(name) else Site(rows=name))
        self.sites = list(dict.fromkeys([*sites, *also]))

    def at_scale(self, name: str) -> str:
        """The set that stands for `name` here: itself, or the one its fields were coarsened to."""
        if all(port.site.rows != name for port in self.ports):
            for port in self.ports:
                if port.site.rows and name in port.part.finer:
                    return port.site.rows
        return name

    def _relation(self, name: str, backwards: bool = False) -> Relation:
        edges = self.domains.edges(name)
        assert edges is not None
        sender, receiver = map(self.at_scale, reversed(edges.ends) if backwards else edges.ends)
        return Relation(name, sender, receiver, backwards)

    def feeds(self, site: Site) -> list[Port]:
        """The operands that an element of `site` starts from: its own, and those broadcast."""
        ports = [port for port in self.ports if self.domains.broadcasts(port.site, site)]
        return [port for port in ports if not (port.part.from_ends and self.ends(site))]

    def on_rows(self, rows: str) -> list[Site]:
        """The sites that send for `rows`: those that are not broadcast to another one on it."""
        sites = [site for site in self.sites if site.rows == rows]
        return [
            a for a in sites if not any(a != b and self.domains.broadcasts(a, b) for b in sites)
        ]

    def ends(self, site: Site) -> list[tuple[int, Site]]:
        """For a site on edges, the sites at their sources (0) and targets (1)."""
        edges = self.domains.edges(site.rows)
        sets = map(self.at_scale, edges.ends) if edges else ()
        return [(end, other) for end, rows in enumerate(sets) for other in self.on_rows(rows)]

    def between_ends(self, site: Site) -> Relation:
        """For a site on edges, these edges from their sources to their targets."""
        assert site.rows is not None
        return self._relation(site.rows)

    def relations_into(self, site: Site) -> list[Relation]:
        return [relation for relation in self.relations if relation.receiver == site.rows]

    def filters_into(self, site: Site) -> list[Filter]:
        return [each for each in self.filters if each.rows == site.rows]

    def edge_fields(self, relation: Relation) -> list[Port]:
        on_edges = (p for p in self.ports if p.site.rows == relation.edges and not relation.search)
        return [port for port in on_edges if not port.part.from_ends]

    def broadcasts_into(self, site: Site) -> list[Broadcast]:
        links = []
        for where in self.everywhere:
            names = [self.at_scale(name) for name in where.domains]
            if set(names) & set(site.domains):
                for name in names:
                    if not self.domains.is_axis(name):
                        owner = where.within if where.within in self.domains.lineage(name) else None
                        links.append(Broadcast(name, None if owner == name else owner))
        return list(dict.fromkeys(links))

    def sending_sets(self, site: Site) -> list[str]:
        """The sets that send to `site`, along edges or as a whole."""
        along_edges = [relation.sender for relation in self.relations_into(site)]
        along_edges += [each.rows for each in self.filters_into(site)]
        return along_edges + [link.sender for link in self.broadcasts_into(site)]

    @property
    def convolved(self) -> list[str]:
        """The grids on which a cell reads others by their step from it."""
        return list(dict.fromkeys([*self.windows, *self.modes, *self.attended]))

    @property
    def whole_axes(self) -> frozenset[str]:
        """The labels and grids on which every element reads every other."""
        names = (name for where in self.everywhere for name in where.domains)
        return frozenset(filter(self.domains.is_axis, names))

    def across_axes(self, site: Site) -> list[Site]:
        """The sites, in its own row or above it, that `site` reads through a locality on axes."""
        found = []
        for other in self.sites:
            hidden_axes = set(Counter(other.axes) - Counter(site.axes)) - self.whole_axes
            linked = any(
                set(where.domains) & set(other.axes)
                and set(map(self.at_scale, where.domains)) & set(site.domains)
                for where in self.on_elements
            )
            if linked and not hidden_axes and other.rows in self.domains.lineage(site.rows):
                found.append(other)
        return found

    def senders(self, site: Site) -> list[Site]:
        """Every site whose state one layer brings to `site`."""
        by_rows = [other for rows in self.sending_sets(site) for other in self.on_rows(rows)]
        return by_rows + self.across_axes(site)

    def schedule(self, wanted: Collection[Site], depth: int) -> list[list[Site]]:
        """The states needed before the first layer and after each, to arrive at `wanted`."""
        needed = {site for site in wanted if not self.ends(site)}
        needed |= {end for site in wanted for _, end in self.ends(site)}
        steps = [needed]
        for _ in range(depth):
            steps.append(steps[-1] | {other for site in steps[-1] for other in self.senders(site)})
        return [[site for site in self.sites if site in step] for step in reversed(steps)]

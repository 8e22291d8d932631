"""Which elements of each stage may change when some elements of an input do, by the spec alone."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from gdldsl.blueprint.derivatives import Derivative, Gradient
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Radius, Search
from gdldsl.blueprint.model import Output, Stage
from gdldsl.blueprint.networks import Affine, Local, Wired, working_site
from gdldsl.blueprint.operation import Operation, Port
from gdldsl.blueprint.parts import Part, Site, Typed
from gdldsl.blueprint.scales import Combination, Pool
from gdldsl.blueprint.wiring import Wiring
from gdldsl.check.audit.composition import ancestors, type_inputs
from gdldsl.check.audit.locality.masks import Marked, Marks, Place, place_of
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import depth

TIE = 2e-4  # `nearest` takes in what is this much farther than the last neighbour, or half of it
ENDLESS = 10_000  # layers, of which only those run that still mark something new

Known = dict[tuple[str, Site], Marked]
"""The marks of each part of the inputs and stages."""


@dataclass(frozen=True)
class Reach:
    """`batches` are the input before and after the change.

    `depths` replaces those of some stages. `both_ways` lets messages run against their edges too.
    """

    marks: Marks
    batches: tuple[Batch, Batch]
    depths: Mapping[str, int] = field(default_factory=dict)
    both_ways: bool = False
    rewired: str | None = None  # the edges that differ between the batches

    def without_limit(self) -> "Reach":
        """What some number of layers could reach."""
        stages = self.marks.blueprint.stages
        return replace(self, depths={stage.name: ENDLESS for stage in stages}, both_ways=True)

    def through(self, known: Known) -> Known:
        """`known`, with every stage that it lacks."""
        known = dict(known)
        for stage in self.marks.blueprint.stages:
            if stage.built and (stage.name, stage.built[0]) not in known:
                known |= self.stage(stage, known)
        return known

    def stage(self, stage: Stage, known: Known) -> Known:
        operation, context = stage.operation, self.marks.context
        parts = stage.built_parts
        if isinstance(operation, Wired):
            found = self._wired(stage, operation, parts, known)
        elif isinstance(operation, Derivative):
            found = [self._derivative(operation, parts[0], known)]
        else:
            reads = ((part, operation.reads(context, [part])) for part in parts)
            found = [self._gathered(known, ports, place_of(part)) for part, ports in reads]
        return {
            (stage.name, part.site): self.marks.union(
                [marked, *self._typed(part, known)], marked.place
            )
            for part, marked in zip(parts, found, strict=True)
        }

    def output(self, output: Output, known: Known) -> Marked:
        marked = known[output.source, output.site.canonical]
        part = Part(site=output.site.canonical, contents=(output.typed,))
        place = marked.place._replace(scale=())
        return self.marks.union([marked, *self._typed(part, known)], place)

    def _typed(self, part: Part, known: Known) -> list[Marked]:
        """The marks of the inputs that the types in `part` bring in."""
        names = type_inputs(self.marks.blueprint, part.contents)
        return [marked for (name, _), marked in known.items() if name in names]

    def _gathered(self, known: Known, ports: Iterable[Port], place: Place) -> Marked:
        found = []
        for port in ports:
            if marked := known.get((port.name, port.site)):
                # A category that names an element may mark that one, wherever it stands itself.
                kinds = (c.type for c in port.part.contents if isinstance(c, Typed))
                named = {kind.domain for kind in kinds if isinstance(kind, Category)}
                found.append(self.marks.mixed(self.marks.carried(marked, place), named))
        return self.marks.union(found, place)

    def _derivative(self, operation: Derivative, part: Part, known: Known) -> Marked:
        """Of a sum, an element's derivative changes with the terms that it takes part in."""
        marks, place = self.marks, place_of(part)
        stages = {stage.name: stage for stage in marks.blueprint.stages}
        name = operation.operands[0]
        while name in stages and _is_sum(stages[name].operation):
            (name,) = stages[name].operation.operands
        terms = [marked for (source, _), marked in known.items() if source == name]
        networks = [stages[each] for each in ancestors(marks.blueprint)[name] if each in stages]
        networks += [stages[name]] if name in stages else []
        localities = {where for s in networks for where in getattr(s.operation, "within", ())}
        is_chain = all(isinstance(s.operation, Wired) and s.built == (part.site,) for s in networks)
        if not (isinstance(operation, Gradient) and networks and is_chain and len(localities) < 2):
            return marks.carried(marks.union(terms, Place(Site())), place)
        # Within one locality, a term hears as far as a change spreads.
        back = replace(self, both_ways=True)
        spread = marks.unmarked_inputs() | {(operation.input, part.site): terms[0]}
        for stage in (stage for stage in stages.values() if stage in networks):
            spread |= back.stage(stage, spread)
        return marks.union([terms[0], spread[name, part.site]], place)

    def _wired(
        self, stage: Stage, operation: Wired, parts: list[Part], known: Known
    ) -> list[Marked]:
        marks, context = self.marks, self.marks.context
        wiring = operation.wiring(context, parts)
        places = {site: Place(site, context.scale(operation.fields, site)) for site in wiring.sites}
        states = {}
        for site, place in places.items():
            lineage = context.domains.lineage(site.rows)
            own = [port for port in wiring.ports if port.site.rows in lineage]
            ports = own if isinstance(operation, Affine) else wiring.feeds(site)
            given = [self._gathered(known, ports, place), *self._rewired(wiring, site)]
            states[site] = marks.union(given, place)
        is_paired = isinstance(operation, Local) and operation.order > 1
        for _ in range(self.depths.get(stage.name, depth(operation))):
            if is_paired:
                searched = context.ports(n for search in wiring.searches for n in search.inputs)
                whole = self._gathered(known, [*wiring.ports, *searched], Place(Site()))
                whole = marks.union([whole, *states.values()], whole.place)
                states = {site: marks.carried(whole, place) for site, place in places.items()}
                break
            before, states = states, {s: self._layer(wiring, s, states, known) for s in states}
            if all(torch.equal(before[site].values, states[site].values) for site in states):
                break
        found = []
        for part in parts:
            site = working_site(part)
            found.append(
                marks.union([states[site], *self._ends(wiring, site, states)], places[site])
            )
        return found

    def _rewired(self, wiring: Wiring, site: Site) -> Iterator[Marked]:
        """The edges that moved, and their old and new ends, whose degrees changed."""
        name, marks = self.rewired, self.marks
        if name is None or all(other.rows != name for other in wiring.sites):
            return
        both = [batch.edges[name] for batch in self.batches]
        moved = (both[0] != both[1]).any(0)
        if site.rows == name:
            yield Marked(Place(Site(rows=name)), moved)
        for end, rows in enumerate(marks.blueprint.edges[name].ends):
            if site.rows == wiring.at_scale(rows):
                yield from (marks.sent(moved, edges[end], Place(Site(rows=rows))) for edges in both)

    def _ends(self, wiring: Wiring, site: Site, states: dict[Site, Marked]) -> list[Marked]:
        found = []
        for end, other in wiring.ends(site):
            assert site.rows is not None
            relation = wiring.between_ends(site)
            rows = self.marks.edges(site.rows, relation.sender, relation.receiver)[end]
            place = states[other].place.on(site.rows)
            found.append(Marked(place, states[other].values[rows]))
        return found

    def _layer(
        self, wiring: Wiring, site: Site, states: dict[Site, Marked], known: Known
    ) -> Marked:
        marks, place = self.marks, states[site].place
        above = (other for other in states if marks.domains.broadcasts(other, site))
        heard = [states[other] for other in (*above, *wiring.across_axes(site))]

        def on(rows: str) -> Marked:
            speaking = (marked for other, marked in states.items() if other.rows == rows)
            return marks.union(speaking, place.on(rows))

        def ports(names: Iterable[str], rows: str) -> Marked:
            return self._gathered(known, marks.context.ports(names), place.on(rows))

        for relation in wiring.relations_into(site):
            senders = on(relation.sender)
            if relation.search:
                edges = self._found(relation.search)
                moved = ports(relation.search.inputs, relation.sender)
                senders = marks.union([senders, moved], senders.place)
                heard.append(moved)
            else:
                ends = (relation.sender, relation.receiver)[:: -1 if relation.backwards else 1]
                edges = marks.edges(relation.edges, *ends)
                edges = edges.flip(0) if relation.backwards else edges
                fields = self._gathered(
                    known, wiring.edge_fields(relation), place.on(relation.edges)
                )
                heard.append(marks.sent(fields.values, edges[1], place))
                # A weight on an edge is often normalized by the degrees of its ends.
                if marks.is_lenient and relation.sender == relation.receiver:
                    ending = [marks.sent(fields.values, edges[0], senders.place), heard[-1]]
                    senders = marks.union([senders, *ending], senders.place)
                    heard += ending
            if self.both_ways and relation.sender == relation.receiver:
                edges = torch.cat([edges, edges.flip(0)], 1)
            heard.append(marks.sent(senders.values[edges[0]], edges[1], place))

        for each in wiring.filters_into(site):
            spectrum = each.spectrum
            edges = marks.edges(spectrum.edges, each.rows, each.rows)
            weights = ports(filter(None, [spectrum.weights]), spectrum.edges).values
            edges = torch.cat([edges, edges.flip(0)], 1)
            touched = marks.sent(torch.cat([weights, weights]), edges[1], place)
            masses = ports(filter(None, [spectrum.mass]), each.rows)
            state = marks.union([on(each.rows), touched, masses], place)
            for _ in range(
                spectrum.degree if spectrum.filter == "polynomial" else len(state.values)
            ):
                state = marks.union(
                    [state, marks.sent(state.values[edges[0]], edges[1], place)], place
                )
            heard.append(state)

        for link in wiring.broadcasts_into(site):
            heard.append(marks.carried(on(link.sender), place.on(link.owner)))
        state = marks.mixed(marks.union(heard, place), wiring.whole_axes)
        for graph in wiring.label_graphs:
            state = marks.along_labels(state, graph)
        for grid, size in wiring.windows.items():
            state = marks.widened(state, grid, size // 2)
        return state

    def _found(self, search: Search) -> Tensor:
        """The edges that `search` finds before or after the change, without periodic images."""
        rows = self.marks.context.parts[search.points][0].site.rows
        owners = self.batches[0].sample_of(rows)
        others = (owners[:, None] == owners) & ~torch.eye(len(owners), dtype=torch.bool)
        near = torch.zeros_like(others)
        for batch in self.batches:
            points = batch.fields[search.points].flatten(1)
            distances = (points[:, None] - points).norm(dim=2).where(others, torch.inf)
            if isinstance(search, Radius):
                farthest = distances.new_tensor(search.r)
            else:
                farthest = distances.sort(0).values[min(search.k, len(points)) - 1]
            near |= others & (distances <= farthest * (1 + TIE))
        return near.nonzero().T


def _is_sum(operation: Operation) -> bool:
    is_multiple = isinstance(operation, Combination) and len(operation.terms) == 1
    return is_multiple or (isinstance(operation, Pool) and operation.by in ("sum", "mean"))

"""Which elements of each stage may change when some elements of an input do, by the spec alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch

from gdldsl.blueprint.derivatives import Derivative, Gradient
from gdldsl.blueprint.ends import AtEnd
from gdldsl.blueprint.localities import Search
from gdldsl.blueprint.model import Output, Stage
from gdldsl.blueprint.networks import Affine, Local, Wired, working_site
from gdldsl.blueprint.operation import Operation
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.priors import Prior
from gdldsl.blueprint.scales import Combination, Pool
from gdldsl.check.audit.composition import ancestors, type_inputs
from gdldsl.check.audit.locality.masks import Known, Mask, Masks, ScaledSite, place_of
from gdldsl.check.audit.locality.neighbours import LayerReach, found_edges, touched
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import depth, rows_in_stage

ENDLESS = 10_000  # layers, of which only those run that still reach something new


@dataclass(frozen=True)
class DeclaredReach:
    """`batches` are the input before and after the change.

    `depths` replaces those of some stages. `both_ways` lets messages run against their edges too.
    """

    masks: Masks
    batches: tuple[Batch, Batch]
    depths: Mapping[str, int] = field(default_factory=dict)
    both_ways: bool = False
    rewired: str | None = None  # the edges that differ between the batches

    def without_limit(self) -> "DeclaredReach":
        """What some number of layers could reach."""
        stages = self.masks.blueprint.stages
        return replace(self, depths={stage.name: ENDLESS for stage in stages}, both_ways=True)

    def through(self, known: Known) -> Known:
        """`known`, with every stage that it lacks."""
        known = dict(known)
        for stage in self.masks.blueprint.stages:
            if stage.built and (stage.name, stage.built[0]) not in known:
                known |= self.stage(stage, known)
        return known

    def stage(self, stage: Stage, known: Known) -> Known:
        operation, parts = stage.operation, stage.built_parts
        if isinstance(operation, Wired):
            found = self._wired(stage, operation, parts, known)
        elif isinstance(operation, Derivative):
            found = [self._derivative(operation, parts[0], known)]
        elif isinstance(operation, Prior):
            found = [self._of_prior(operation, parts[0], known)]
        elif isinstance(operation, AtEnd):
            found = [self._at_end(operation, part, known) for part in parts]
        else:
            found = [self._declared(operation, part, known) for part in parts]
        return {
            (stage.name, part.site): self.masks.union([mask, *self._typed(part, known)], mask.place)
            for part, mask in zip(parts, found, strict=True)
        }

    def output(self, output: Output, known: Known) -> Mask:
        mask = known[output.source, output.site.canonical]
        part = Part(site=output.site.canonical, contents=(output.typed,))
        place = mask.place._replace(scale=())
        return self.masks.union([mask, *self._typed(part, known)], place)

    def _typed(self, part: Part, known: Known) -> list[Mask]:
        """The masks of the inputs that the types in `part` bring in."""
        names = type_inputs(self.masks.blueprint, part.contents)
        return [mask for (name, _), mask in known.items() if name in names]

    def _declared(self, operation: Operation, part: Part, known: Known) -> Mask:
        """An element reads those over or under it, and all that the operation `mixes`."""
        masks, place, whole = self.masks, place_of(part), operation.mixes(part)
        mask = masks.gathered(known, operation.reads(masks.context, [part]), place)
        if place.site.rows in whole:
            mask = masks.carried(masks.carried(mask, place.on(None)), place)
        return masks.mixed(mask, whole)

    def _of_prior(self, operation: Prior, part: Part, known: Known) -> Mask:
        """An atom reads the species and the points of itself and its neighbours."""
        own = self._declared(operation, part, known)
        sources, targets = found_edges(self.batches, operation.radius, part.site.rows)
        sent = self.masks.sent(own.values[sources], targets, own.place)
        return self.masks.union([own, sent], own.place)

    def _at_end(self, operation: AtEnd, part: Part, known: Known) -> Mask:
        """An edge reads one of its ends, and so also changes if that end is moved."""
        masks, name, place = self.masks, operation.edges, place_of(part)
        end = ("source", "target").index(operation.call)
        ports = operation.reads(masks.context, [part])
        on_set = masks.gathered(known, ports, place.on(masks.blueprint.edges[name].ends[end]))
        # An output on undirected edges is the mean over both orders.
        ends = [0, 1] if masks.blueprint.edges[name].undirected else [end]
        found = [Mask(place, on_set.values[index]) for index in masks.batch.edges[name][ends]]
        if self.rewired == name:
            before, after = (batch.edges[name][ends] for batch in self.batches)
            found.append(Mask(ScaledSite(Site(rows=name)), (before != after).any(0)))
        return masks.union(found, place)

    def _derivative(self, operation: Derivative, part: Part, known: Known) -> Mask:
        """Of a sum, an element's derivative changes with the terms that it takes part in."""
        masks, place = self.masks, place_of(part)
        stages = {stage.name: stage for stage in masks.blueprint.stages}
        name = operation.operands[0]
        while name in stages and _is_sum(stages[name].operation):
            (name,) = stages[name].operation.operands
        terms = [mask for (source, _), mask in known.items() if source == name]
        networks = [stages[each] for each in ancestors(masks.blueprint)[name] if each in stages]
        networks += [stages[name]] if name in stages else []
        localities = {where for s in networks for where in getattr(s.operation, "within", ())}
        links = Wired | Prior | Combination
        is_chain = all(isinstance(s.operation, links) and s.built == (part.site,) for s in networks)
        if not (isinstance(operation, Gradient) and networks and is_chain and len(localities) < 2):
            return masks.carried(masks.union(terms, ScaledSite(Site())), place)
        # Within one locality, a term reads as far as a change spreads.
        back = replace(self, both_ways=True)
        spread = masks.empty_inputs() | {(operation.input, part.site): terms[0]}
        for stage in (stage for stage in stages.values() if stage in networks):
            spread |= back.stage(stage, spread)
        return masks.union([terms[0], spread[name, part.site]], place)

    def _wired(self, stage: Stage, operation: Wired, parts: list[Part], known: Known) -> list[Mask]:
        masks, context = self.masks, self.masks.context
        ports = context.ports(operation.fields)
        sites = [port.site for port in ports]
        for name in touched(masks, operation):
            if not any(name in site.domains for site in sites):
                sites.append(Site(axes=(name,)) if masks.domains.is_axis(name) else Site(rows=name))
        sites += map(working_site, parts)

        states = {}
        for site in sites:
            place = ScaledSite(site, context.scale(operation.fields, site))
            if isinstance(operation, Affine):  # it reads all of an axis that its output lacks
                own = [p for p in ports if p.site.rows in masks.domains.lineage(site.rows)]
            else:
                own = [p for p in ports if masks.domains.broadcasts(p.site, site)]
            given = [masks.gathered(known, own, place)]
            if self.rewired and any(other.rows == self.rewired for other in sites):
                given += self._rewired(operation, self.rewired, site)
            states[site] = masks.union(given, place)

        layer = LayerReach(masks, operation, known, self.batches, self.both_ways)
        for _ in range(self.depths.get(stage.name, depth(operation))):
            if isinstance(operation, Local) and operation.order > 1:
                searches = (where for where in operation.within if isinstance(where, Search))
                searched = context.ports(name for search in searches for name in search.inputs)
                whole = masks.gathered(known, [*ports, *searched], ScaledSite(Site()))
                whole = masks.union([whole, *states.values()], whole.place)
                states = {site: masks.carried(whole, own.place) for site, own in states.items()}
                break
            before, states = states, layer(states)
            if all(torch.equal(before[site].values, states[site].values) for site in states):
                break
        return [self._with_ends(operation, working_site(part), states) for part in parts]

    def _rewired(self, operation: Wired, name: str, site: Site) -> Iterator[Mask]:
        """The edges that moved, and their old and new ends, whose degrees changed."""
        masks, both = self.masks, [batch.edges[name] for batch in self.batches]
        moved = (both[0] != both[1]).any(0)
        if site.rows == name:
            yield Mask(ScaledSite(Site(rows=name)), moved)
        for end, rows in enumerate(masks.blueprint.edges[name].ends):
            if site.rows == rows_in_stage(masks.context, operation, rows):
                yield from (
                    masks.sent(moved, edges[end], ScaledSite(Site(rows=rows))) for edges in both
                )

    def _with_ends(self, operation: Wired, site: Site, states: dict[Site, Mask]) -> Mask:
        """A result on edges reads their two ends too."""
        masks, found = self.masks, [states[site]]
        if site.rows and (edges := masks.domains.edges(site.rows)):
            ends = [rows_in_stage(masks.context, operation, rows) for rows in edges.ends]
            for rows, index in zip(ends, masks.edges(site.rows, *ends), strict=True):
                at_end = (state for other, state in states.items() if other.rows == rows)
                found += [Mask(place.on(site.rows), values[index]) for place, values in at_end]
        return masks.union(found, states[site].place)


def _is_sum(operation: Operation) -> bool:
    is_multiple = isinstance(operation, Combination) and len(operation.terms) == 1
    return is_multiple or (isinstance(operation, Pool) and operation.by in ("sum", "mean"))

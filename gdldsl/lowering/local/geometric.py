"""The recipe for a `local` that searches for neighbours, or reads what a continuous group moves."""

import itertools
from collections.abc import Mapping, Sequence

from gdldsl import ir
from gdldsl.algebra.couplings import SCALARS, Kind, fibre_signs
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import has_continuous_action
from gdldsl.blueprint.networks import working_site
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.wiring import Relation
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.links import receive
from gdldsl.lowering.local import heads, pairs, searches, streams
from gdldsl.lowering.local.canonical import CanonicalForms
from gdldsl.lowering.local.embedding import Embedding, Inputs
from gdldsl.lowering.local.geometric_update import GeometricUpdate
from gdldsl.lowering.local.orientation import Orientation
from gdldsl.lowering.local.plain import pair_edges
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.local.update import Update
from gdldsl.lowering.maps.linear import linear
from gdldsl.lowering.maps.modules import Reach
from gdldsl.lowering.network import Result
from gdldsl.lowering.operands import Piece
from gdldsl.runtime.layouts import Layout

Kept = Mapping[Site, list[Kind]]
"""The kinds that a layer leaves on each site, where these are not all."""


class GeometricRecipe:
    """`streams` has the values of each kind beside the scalars, on the sites that hold it."""

    def __init__(self, stage: LocalStage) -> None:
        self.stage, self.scope, self.wiring, self.group = (
            stage,
            stage.scope,
            stage.wiring,
            stage.group,
        )
        self.embedding, self.kinds = (
            Embedding(stage),
            streams.kinds_up_to(self.group, self._degrees()),
        )
        self.streams: dict[Kind, dict[Site, ir.Value]] = {kind: {} for kind in self.kinds}
        self.orientation = Orientation(stage, self.kinds)
        self.found: dict[Relation, searches.Found] = {}
        held = stage.program.module.states[stage.stage.name].layouts
        for site, layout in stage.layouts.items():
            held[site] += tuple(streams.packed(layout, kind) for kind in self.kinds)

    def lower(self) -> list[Result]:
        stage, embedding = self.stage, self.embedding
        for site in stage.schedule[0]:
            inputs = embedding.inputs(site)
            stage.hold(site, embedding.first_state(site, inputs))
            self._start_streams(site, inputs, {})
        canonical = CanonicalForms(stage)
        canonical.before_layers()
        for site in stage.schedule[1]:
            for relation in self.wiring.relations_into(site):
                self._edges(relation)
        pairs.through_pairs(stage, self._start_pairs)
        last = {site: self._last_kinds(site) for site in stage.sites}
        steps: list[tuple[list[Site], Kept]] = [(sites, {}) for sites in stage.schedule[1:-1]]
        steps.append((stage.schedule[-1], {} if stage.on_edges else last))
        for (sites, kept), run in itertools.groupby(steps):
            self._layers(sites, kept, len(list(run)), "layer", stage.reach)
        canonical.after_layers()
        for site in stage.on_edges:
            inputs = embedding.inputs(site)
            stage.hold(site, embedding.from_ends(site, inputs))
            self._start_streams(site, inputs, self._streams_from_ends(site))
            self._layers([site], last, 1, "edge_layer", stage.reach.without_grids())
        return [heads.result(stage, p) if stage.averaging else self._result(p) for p in stage.parts]

    def _degrees(self) -> dict[str, int]:
        """As asked, and never less than the declared types need."""
        stage, group, asked = self.stage, self.group, self.stage.local.degree
        fields = [port for port in stage.ports if port.name in stage.local.fields]
        needed = [c.layout for port in fields for c in stage.program.contents(port) if c.typed]
        if stage.stage.projects_to:
            needed += [head for part in stage.parts for head in stage.heads(part)]
        later = () if stage.stage.projects_to else group.output_layouts()
        least, usual = streams.degrees(group, needed), streams.degrees(group, [*stage.read, *later])

        def degree(space: str) -> int:
            if asked is not None:
                return asked
            return max(usual[space], 2 if self.wiring.searches or self._needs_pairs(space) else 1)

        return {s: max(degree(s), least.get(s, 0)) for s in streams.degrees(group, stage.read)}

    def _needs_pairs(self, space: str) -> bool:
        """In four dimensions, handedness is a product of two tensors of rank 2."""
        vectors, fibre = self.group.kind(space, 1), self.stage.generated_fibre
        is_handed = -1 not in vectors.orientations or bool(fibre_signs(fibre, vectors))
        return is_handed and vectors.components.size == 4

    def _hold(self, site: Site, kind: Kind, value: ir.Value) -> None:
        if kind == SCALARS:
            self.stage.hold(site, value)
        else:
            name = self.stage.prefix(site) + streams.label(self.group, kind)
            self.streams[kind][site] = self.scope.let(name, value)

    def _start_streams(
        self, site: Site, inputs: Inputs, further: dict[Kind, list[ir.Value]]
    ) -> None:
        moving = [piece for piece in inputs.pieces if has_continuous_action(piece.layout)]
        stem, layout = f"{self.stage.prefix(site)}embed_", self.stage.layouts[site]
        for kind in self.kinds:
            terms = streams.embedded(self.scope, stem, moving, layout, kind, site.rows)
            if terms := terms + further.get(kind, []):
                self._hold(site, kind, ir.add(*terms))

    def _streams_from_ends(self, site: Site) -> dict[Kind, list[ir.Value]]:
        graph, layouts = (
            self.scope.arguments.graph(self.wiring.between_ends(site)),
            self.stage.layouts,
        )
        terms: dict[Kind, list[ir.Value]] = {}
        for kind, (end, other) in itertools.product(self.kinds, self.wiring.ends(site)):
            if x := self.streams[kind].get(other):
                name = f"{streams.label(self.group, kind)}_from_{ir.SIDES[end]}"
                mapped = linear(self.scope, name, layouts[other], layouts[site], shared=True)
                terms.setdefault(kind, []).append(mapped(ir.at_end(x, graph, ir.SIDES[end])))
        return terms

    def _edges(self, relation: Relation) -> searches.Found | list[Piece]:
        if not relation.search:
            return self.embedding.on_edges(relation)
        if relation not in self.found:
            self.found[relation] = searches.embed_search(self.stage, relation, self.kinds)
        return self.found[relation]

    def _start_pairs(self, nodes: Update) -> None:
        def edges(relation: Relation) -> pairs.PairEdges:
            if isinstance(found := self._edges(relation), list):
                return pair_edges(self.embedding, relation, nodes)
            features = [piece for piece in found.features if has_maps(piece.layout, nodes.layout)]
            features = features or [searches.edge_piece(relation, found.embedding)]
            graph = searches.graph_of(found.embedding)
            return pairs.PairEdges(relation.edges, graph, features, found.embedding)

        pairs.start(nodes, [edges(each) for each in self.wiring.relations_into(nodes.site)])
        GeometricUpdate(nodes, self.streams, self._edges).compare_ends()

    def _last_kinds(self, site: Site) -> list[Kind]:
        """Those that leave the stage from `site`."""
        stage, degree = self.stage, self.stage.local.degree
        if not stage.stage.projects_to:
            return [kind for kind in self.kinds if degree is None or kind.degree <= degree]
        targets = [
            h for part in stage.parts if working_site(part) == site for h in stage.heads(part)
        ]
        layouts = {kind: streams.packed(stage.layouts[site], kind) for kind in self.kinds}
        return [k for k, layout in layouts.items() if any(has_maps(layout, h) for h in targets)]

    def _layers(
        self, sites: Sequence[Site], kept: Kept, count: int, name: str, reach: Reach
    ) -> None:
        """Once the kinds that are held stop growing, the remaining layers are one list."""
        layer, after = self.stage.new_layer(sites), dict[tuple[Site, Kind], ir.Value]()
        for site in sites:
            wanted = kept.get(site, self.kinds)
            # With two bodies, only a held kind can turn the sums of others into scalars.
            has_use = wanted or self.stage.local.bodies != 2 or any(self.streams.values())
            scalars = self.stage.update(layer.scope, site, sites)
            update = GeometricUpdate(scalars, self.streams if has_use else {}, self._edges)
            update.mix(reach)
            receive(update, self.wiring, site)
            made = update.finish(wanted, layer.dropout, self.orientation)
            after |= {(site, kind): value for kind, value in made.items()}
        held = {SCALARS: self.stage.states} | self.streams
        before = [held[kind].get(site) for site, kind in after]
        is_single = count == 1 or None in before
        member = (name, 0) if is_single else (f"{name}s", count)
        results = self.stage.run(layer, *member, before, list(after.values()))
        for site, kind in itertools.product(sites, self.kinds):
            self.streams[kind].pop(site, None)
        for (site, kind), value in zip(after, results, strict=True):
            self._hold(site, kind, value)
        if is_single and count > 1:
            self._layers(sites, kept, count - 1, name, reach)

    def _result(self, part: Part) -> Result:
        stage, site = self.stage, working_site(part)
        layout, found = (
            stage.layouts[site],
            {SCALARS: heads.before_head(stage, part, stage.states[site])},
        )
        for kind in self._last_kinds(site):
            if x := self.streams[kind].get(site):
                found[kind] = streams.by_channel(x, layout.channels)
        if stage.stage.projects_to:
            return stage.projected(
                part, [self._head(found, layout, to) for to in stage.heads(part)]
            )
        contents = tuple(ir.Content(streams.packed(layout, kind)) for kind in found)
        return Result(ir.joined(list(found.values())), contents)

    def _head(self, values: Mapping[Kind, ir.Value], state: Layout, target: Layout) -> ir.Value:
        terms = []
        for kind, x in values.items():
            if has_maps(source := streams.packed(state, kind), target):
                name, bias = f"head_{streams.label(self.group, kind)}", kind == SCALARS
                terms.append(
                    linear(self.scope, name, source, target, gain=heads.HEAD_GAIN, bias=bias)(x)
                )
        if not terms:
            output = self.stage.stage.projects_to
            message = f"the symmetry forces `{output}` to zero: nothing turns like it"
            remedy = (
                "give this stage a vector, or a locality with steps between points, or more `depth`"
            )
            raise Refusal(Code.FORCED_ZERO, message, remedy)
        return ir.add(*terms)

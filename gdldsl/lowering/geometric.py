"""Lowers a `local` that searches for neighbours, or reads what a continuous group moves."""

import itertools
from collections.abc import Sequence

from gdldsl.algebra.couplings import SCALARS, Kind, fibre_signs
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import is_flowing
from gdldsl.blueprint.field_types import Vector
from gdldsl.blueprint.inputs import points_of
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local, working_site
from gdldsl.blueprint.parts import Part, Site, Typed
from gdldsl.blueprint.wiring import Relation
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import maps, pairs, streams
from gdldsl.lowering.embedding import Offer
from gdldsl.lowering.geometric_layer import GeometricUpdate
from gdldsl.lowering.layer import Update
from gdldsl.lowering.local import HEAD_GAIN, LocalStage
from gdldsl.lowering.modules import Reach
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import Binding, as_tuple, call, joined
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.unit import Neighbours, SharedRays, Variable
from gdldsl.runtime.layouts import RADIAL_WAVES, Layout

NEAREST_SCALE = 4.0  # in standardized steps, about as far as a neighbour lies
TEMPER = {"sum": 0.0, "attention": 0.0, "mean": 1.0}

Step = tuple[list[Site], dict[Site, list[Kind]]]


def is_geometric(program: Program, stage: Stage, local: Local) -> bool:
    ports = local.reads(program.context, stage.built_parts)
    layouts = (content.layout for port in ports for content in program.value(port).contents)
    return bool(local.wiring(program.context).searches or streams.degrees(program.group, layouts))


class GeometricStage(LocalStage):
    def __init__(self, program: Program, stage: Stage, local: Local) -> None:
        if local.lipschitz:
            message = "no cap can be guaranteed: layers multiply the features of points and vectors"
            raise Refusal(Code.NO_CAP, message, "cap a later stage, which reads only invariants")
        super().__init__(program, stage, local)
        self.stacked = []
        self.kinds = streams.kinds_up_to(self.group, self._degrees())
        self.streams: dict[Kind, dict[Site, Variable]] = {kind: {} for kind in self.kinds}
        self.rays: dict[Relation, Variable] = {}

    def _degrees(self) -> dict[str, int]:
        """As asked, and never less than the declared types need."""
        group, fields = self.group, [port for port in self.ports if port.name in self.local.fields]
        contents = [content for port in fields for content in self.program.value(port).contents]
        needed = [content.layout for content in contents if content.typed]
        needed += [head for part in self.parts if self.stage.lands_in for head in self.heads(part)]
        outputs = group.output_layouts()
        least, read = streams.degrees(group, needed), streams.degrees(group, self.read)
        usual = streams.degrees(group, [*self.read, *(() if self.stage.lands_in else outputs)])
        default = {
            s: max(usual[s], 2 if self.wiring.searches or self._needs_pairs(s) else 1) for s in read
        }
        asked = default if self.local.degree is None else dict.fromkeys(read, self.local.degree)
        return {space: max(degree, least.get(space, 0)) for space, degree in asked.items()}

    def _needs_pairs(self, space: str) -> bool:
        """In four dimensions, handedness is a product of two tensors of rank 2."""
        vectors, fibre = self.group.kind(space, 1), self._generated_fibre
        is_handed = -1 not in vectors.orientations or bool(fibre_signs(fibre, vectors))
        return is_handed and vectors.components.size == 4

    def lower(self) -> list[tuple[str, Value]]:
        for site in self.schedule[0]:
            offer = self._offered(site)
            self._start(site, self._embed(site, offer))
            self._start_streams(site, offer, {})
        for site in self.schedule[1]:
            for relation in self.wiring.relations_into(site):
                self._colour(relation)
        self._through_pairs()
        last = {site: self._last_kinds(site) for site in self.sites}
        steps: list[Step] = [(sites, {}) for sites in self.schedule[1:-1]]
        final = {} if self.on_edges else last
        self._run([*steps, (self.schedule[-1], final)], "layers", self.reach)
        for site in self.on_edges:
            offer = self._offered(site)
            self._start(site, self._from_ends(site, offer))
            self._start_streams(site, offer, self._streams_from_ends(site))
            self._run([([site], last)], "edge_layers", self.reach._replace(windows={}))
        return [self._result(part) for part in self.parts]

    def _start_streams(self, site: Site, offer: Offer, further: dict[Kind, list[str]]) -> None:
        moving = [piece for piece in offer.pieces if is_flowing(piece.layout)]
        stem, layout = f"{self._prefix(site)}embed_", self.layouts[site]
        for kind in self.kinds:
            terms = streams.embedded(self.program, self.unit, stem, moving, layout, kind, site.rows)
            if terms := terms + further.get(kind, []):
                self._hold(site, kind, self.unit.let(self._name(site, kind), " + ".join(terms)))

    def _name(self, site: Site, kind: Kind) -> str:
        return self._prefix(site) + streams.label(self.group, kind)

    def _hold(self, site: Site, kind: Kind, variable: str) -> None:
        self.streams[kind][site] = self.unit.share(variable)

    def _streams_from_ends(self, site: Site) -> dict[Kind, list[str]]:
        graph, terms = self.unit.graph(self.wiring.between_ends(site)), dict[Kind, list[str]]()
        for kind, (end, other) in itertools.product(self.kinds, self.wiring.ends(site)):
            if other in self.streams[kind]:
                side, layouts = ("source", "target")[end], (self.layouts[other], self.layouts[site])
                name = f"{streams.label(self.group, kind)}_from_{side}"
                linear = maps.linear(self.program, self.unit, name, *layouts, shared=True)
                code = linear(self.unit.get(self.streams[kind][other]))
                terms.setdefault(kind, []).append(call("gather", code, f"{graph}.{side}"))
        return terms

    def _colour(self, relation: Relation) -> None:
        search, unit = relation.search, self.unit
        if search is None:
            super()._colour(relation)
        if search is None or relation in self.colours:
            return
        _, space = points_of(self.program.context, search.points)
        near, scale = unit.get(Neighbours(relation.edges, search)), NEAREST_SCALE
        if isinstance(search, Radius):
            scale = search.r
        else:
            standardize = unit.member("standardize_steps", "Standardize(1)")
            near = call(f"{near}._replace", steps=call(standardize, f"{near}.steps"))
        kinds = [kind for kind in self.kinds if kind.space == space]
        ladder = [
            streams.coupling_constants(self.program, lower, kinds[0], higher, False)[0]
            for lower, higher in itertools.pairwise(kinds)
        ]
        options = {
            "ladder": as_tuple(ladder) if ladder else None,
            "temper": TEMPER.get(self.local.aggregate or self.local.message),
        }
        module = unit.member("surroundings", call("EdgeEmbedder", scale, **options))
        rays = unit.let("rays", call(module, near))
        self.rays[relation], self.colours[relation] = unit.share(rays, SharedRays), []
        if space not in self.group.flowing:
            vectors = self.group.layout(Site(), Typed(type=Vector(space=space)))
            for name, layout in (("lengths", Layout((), RADIAL_WAVES)), ("directions", vectors)):
                piece = Piece(name, unit.let(name, f"{rays}.{name}"), relation.edges, layout)
                piece = self._seen(piece)
                self.colours[relation].append((unit.share(piece.code), piece))

    def _start_pairs(self, nodes: Update) -> str:
        state = super()._start_pairs(nodes)
        GeometricUpdate(nodes, self.streams).compare_ends()
        return state

    def _marks(self, relation: Relation, site: Site) -> pairs.Marks:
        marks = super()._marks(relation, site)
        if not relation.search:
            return marks
        rays = self.unit.get(self.rays[relation])
        lengths = Piece("lengths", f"{rays}.lengths", relation.edges, Layout((), RADIAL_WAVES))
        return pairs.Marks(marks.name, f"{rays}.graph", marks.colours or [lengths], rays)

    def _last_kinds(self, site: Site) -> list[Kind]:
        """Those that leave the stage from `site`."""
        parts, degree = [p for p in self.parts if working_site(p) == site], self.local.degree
        if not self.stage.lands_in:
            return [kind for kind in self.kinds if degree is None or kind.degree <= degree]
        heads = [head for part in parts for head in self.heads(part)]
        layouts = {kind: streams.packed(self.layouts[site], kind) for kind in self.kinds}
        return [k for k, layout in layouts.items() if any(has_maps(layout, h) for h in heads)]

    def _run(self, steps: Sequence[Step], hint: str, reach: Reach) -> None:
        """Each step has its sites, and the kinds that they keep if not all.

        Once the kinds that are held stop growing, equal steps are one loop.
        """
        for (sites, kept), run in itertools.groupby(steps):
            remaining = len(list(run))
            while remaining:
                remaining -= self._layer(sites, kept, remaining, hint, reach)

    def _layer(
        self, sites: list[Site], kept: dict[Site, list[Kind]], most: int, hint: str, reach: Reach
    ) -> int:
        before, (layer, dropout) = self.program.weights, self._new_layer()
        results: dict[tuple[Site, Kind], str] = {}
        for site in sites:
            layer.get(self.states[site])
            update = GeometricUpdate(
                self._update(layer, site, sites), self.streams, bool(self.averaging)
            )
            self._hear_all(update, reach)
            made = update.finish(kept.get(site, self.kinds), dropout)
            results |= {(site, kind): code for kind, code in made.items()}
        arguments = self.unit.arguments_for(layer)
        new = [(s, k) for s, k in results if k != SCALARS and s not in self.streams[k]]
        for site, kind in new:
            self._hold(site, kind, self.unit.variable(self._name(site, kind)))
        for site, kind in itertools.product(sites, self.kinds):
            if (site, kind) not in results:
                self.streams[kind].pop(site, None)
        count = 1 if new else most
        self.program.spend_again(before, count)
        name = self._layer_class(layer, sites, list(results.values()))
        states = ", ".join(self._state(site, kind) for site, kind in results)
        if count == 1:
            member = self.unit.member(hint.removesuffix("s"), call(name))
            self.unit.steps.append(Binding(states, call(member, *arguments)))
        else:
            self._loop(hint, name, count, states, arguments)
        return count

    def _state(self, site: Site, kind: Kind) -> str:
        return self.unit.get(self.states[site] if kind == SCALARS else self.streams[kind][site])

    def _hear_all(self, update: GeometricUpdate, reach: Reach) -> None:
        update.mix(reach)
        for relation in self.wiring.relations_into(update.site):
            colours = [p._replace(code=update.unit.get(need)) for need, p in self.colours[relation]]
            found = update.unit.get(self.rays[relation]) if relation.search else None
            for sender in self.wiring.on_rows(relation.sender):
                rays = found and update.ranked(sender, found)
                if rays and not colours:
                    update.around(relation, sender, rays)
                else:
                    update.along(relation, sender, colours, rays)
        for where in self.wiring.filters_into(update.site):
            for sender in self.wiring.on_rows(where.rows):
                update.filter(where, sender)
        for link in self.wiring.broadcasts_into(update.site):
            for sender in self.wiring.on_rows(link.sender):
                update.everywhere(link, sender)

    def _result(self, part: Part) -> tuple[str, Value]:
        if self.averaging:
            return super()._result(part)
        site = working_site(part)
        scalars, layout = self._before_head(part, self._state(site, SCALARS)), self.layouts[site]
        codes = {SCALARS: scalars} | {
            kind: call("by_channel", self._state(site, kind), layout.channels)
            for kind in self._last_kinds(site)
            if site in self.streams[kind]
        }
        if not self.stage.lands_in:
            code = joined(list(codes.values()))
            return code, Value(tuple(Content(streams.packed(layout, kind)) for kind in codes))
        return self.landed(part, [self._head(codes, layout, head) for head in self.heads(part)])

    def _head(self, codes: dict[Kind, str], state: Layout, target: Layout) -> str:
        terms = []
        for kind, code in codes.items():
            if has_maps(source := streams.packed(state, kind), target):
                name, bias = f"head_{streams.label(self.group, kind)}", kind == SCALARS
                linear = maps.linear(
                    self.program, self.unit, name, source, target, bias=bias, gain=HEAD_GAIN
                )
                terms.append(linear(code))
        if not terms:
            message = f"the symmetry forces `{self.stage.lands_in}` to zero: nothing turns like it"
            remedy = (
                "give this stage a vector, or a locality with steps between points, or more `depth`"
            )
            raise Refusal(Code.FORCED_ZERO, message, remedy)
        return " + ".join(terms)

"""Lowers `local`: embed the operands, run the layers, and land in the output's type."""

import itertools
from collections.abc import Sequence

from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import Cells, point_orbits, unmoved
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local, working_site
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.wiring import Relation
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import hidden, maps, messages, mixing, pairs, spectra, stack
from gdldsl.lowering.averaging import Averaging, unconstrained
from gdldsl.lowering.embedding import EmbeddingStage, Offer
from gdldsl.lowering.layer import Update, normalized
from gdldsl.lowering.modules import Reach, is_plain
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import Binding, call, joined
from gdldsl.lowering.program import Content, Program, Value, class_stem
from gdldsl.lowering.unit import Unit, Variable, site_name
from gdldsl.runtime.layouts import Layout

HEAD_GAIN = 0.5


class LocalStage(EmbeddingStage):
    def __init__(self, program: Program, stage: Stage, local: Local) -> None:
        super().__init__(program, stage, local)
        self.schedule = self.wiring.schedule(self.sites, local.depth)
        self.on_edges = [site for site in self.sites if self.wiring.ends(site)]
        self.sites, self.reach = [*self.schedule[0], *self.on_edges], Reach.of(self.wiring)
        self.layouts = {site: self._state_layout(site) for site in self.sites}
        self.states: dict[Site, Variable] = {}
        self.colours: dict[Relation, list[tuple[Variable, Piece]]] = {}
        if local.method == "average":
            self._average()
        self.stacked = stack.sites(local, self.wiring, self.schedule[0])

    def _state_layout(self, site: Site) -> Layout:
        hears_rows = bool(self.wiring.heard_sets(site) or self.wiring.ends(site))
        return self.hidden_layout(site, self.local.width, hears_rows)

    def _average(self) -> None:
        targets = [layout for part in self.parts for layout in self._targets(part)]
        read = [
            laid.layout
            for port in self.ports
            for site in [s for s in self.sites if port in self.wiring.feeds(s)] or [port.site]
            for piece in self.operands.pieces(port)
            for laid in self._laid(piece, site)
        ]
        read += [
            layout for layout in self.read if not any(isinstance(i, Cells) for i in layout.fibre)
        ]
        states = [Layout(layout.axes, 1) for layout in self.layouts.values()]
        alike = self.group.alike_cells(self.reach.windows)
        for name in (n for n in self.group.grids if any(n in site.axes for site in self.sites)):
            if self.group.grids[name].is_rough and name in self.reach.windows:
                message = f"an average cannot turn the windows of `{name}` by an approximate move"
                raise Refusal(Code.BROKEN_SYMMETRY, message, "use the default `method`")
            if name not in alike:
                states.append(Layout((), 1, (self.group.components(name), self.group.phases(name))))
        averaging = Averaging(self.program, self.unit, [*read, *states, *targets])
        if averaging.order > 1:
            self.averaging, width = averaging, hidden.channels(self.local.width, ())
            self.reach = self.reach._replace(frames=averaging.elements)
            self.layouts = {
                site: Layout(tuple(map(unmoved, layout.axes)), width)
                for site, layout in self.layouts.items()
            }

    def _targets(self, part: Part) -> list[Layout]:
        return self.heads(part) if self.stage.lands_in else [self._state_layout(part.site)]

    def lower(self) -> list[tuple[str, Value]]:
        for site in self.schedule[0]:
            if site in self.stacked:
                offer = self._offered(site, self.reach)
                total = " + ".join(self._embed(site, offer, self.reach, stack.FIRST_GAIN))
                self._start(site, [stack.first(self.unit, self.local, total, self.layouts[site])])
            else:
                self._start(site, self._embed(site, self._offered(site)))
        for site in self.schedule[1]:
            for relation in self.wiring.relations_into(site):
                self._colour(relation)
        self._through_pairs()
        for sites, run in itertools.groupby(self.schedule[1:]):
            others = [site for site in sites if site not in self.stacked]
            self._layers(others, len(list(run)), "layers", self.reach)
        self._layers(self.stacked, self.local.depth - 1, "layers", self.reach)
        for site in self.on_edges:
            self._start(site, self._from_ends(site, self._offered(site)))
            self._layers([site], 1, "edge_layers", self.reach._replace(windows={}))
        return [self._result(part) for part in self.parts]

    def _start(self, site: Site, terms: list[str]) -> None:
        hint = f"{self._prefix(site)}state"
        self.states[site] = self.unit.share(self.unit.let(hint, " + ".join(terms)))

    def _colour(self, relation: Relation) -> None:
        if relation not in self.colours:
            ports = self.wiring.edge_fields(relation)
            pieces = [piece for port in ports for piece in self.operands.pieces(port)]
            pieces = list(map(self._seen, [*pieces, *self.displacements.along(relation)]))
            if len(pieces) > 1 and all(is_plain(piece.layout) for piece in pieces):
                code = joined([piece.code for piece in pieces])
                layout = Layout((), sum(piece.layout.channels for piece in pieces))
                pieces = [Piece(relation.edges, code, relation.edges, layout)]
            named = map(self.operands.named, pieces)
            self.colours[relation] = [(self.unit.share(piece.code), piece) for piece in named]

    def _through_pairs(self) -> None:
        paired = self.local.paired_sets(self.program.context)
        for site in (site for site in self.schedule[0] if site.rows in paired):
            stem = f"{self._prefix(site)}pair_"
            nodes = self._update(self.unit, site, [site]).of(self.states, stem)
            state = self._start_pairs(nodes)
            before, (layer, dropout) = self.program.weights, self._new_layer()
            update = self._update(layer, site, [site]).of({site: self.unit.share(state)}, "")
            results = [pairs.layer(update, dropout)]
            self.program.spend_again(before, self.local.depth)
            summary = f"One layer of `{self.stage.name}`, on pairs of `{site.rows}`."
            kind = f"{class_stem(self.stage.name)}PairLayer"
            name = self.program.add_class(layer, kind, summary, results)
            arguments = self.unit.arguments_for(layer)
            self._loop(f"{stem}layers", name, self.local.depth, state, arguments)
            self.unit.steps.append(Binding(nodes.own, pairs.to_nodes(nodes, state)))

    def _start_pairs(self, nodes: Update) -> str:
        relations = self.wiring.relations_into(nodes.site)
        return pairs.start(nodes, [self._marks(each, nodes.site) for each in relations])

    def _marks(self, relation: Relation, site: Site) -> pairs.Marks:
        self._colour(relation)
        colours = [p for _, p in self.colours[relation] if has_maps(p.layout, self.layouts[site])]
        graph = "" if relation.search else self.unit.graph(relation)
        return pairs.Marks(relation.edges, graph, colours)

    def _from_ends(self, site: Site, offer: Offer) -> list[str]:
        """An edge starts from its own fields, its two ends, and their product."""
        relation, terms = self.wiring.between_ends(site), self._embed(site, offer)
        ends: dict[str, list[str]] = {"source": [], "target": []}
        for end, other in self.wiring.ends(site):
            name = list(ends)[end]
            layouts = self.layouts[other], self.layouts[site]
            member = maps.linear(self.program, self.unit, f"from_{name}", *layouts, shared=True)
            code = member(self.unit.get(self.states[other]))
            ends[name].append(call("gather", code, f"{self.unit.graph(relation)}.{name}"))
        found = [self.unit.let(name, " + ".join(codes)) for name, codes in ends.items() if codes]
        return [*terms, *found, *([" * ".join(found)] if len(found) == 2 else [])]

    def _layers(self, sites: list[Site], count: int, hint: str, reach: Reach) -> None:
        if not sites or not count:
            return
        before, (layer, dropout), results = self.program.weights, self._new_layer(), []
        for site in sites:
            layer.get(self.states[site])
        for site in sites:
            update = self._update(layer, site, sites)
            if site in self.stacked:
                results.append(stack.layer(update, reach, dropout))
            elif spectra.is_stack(self.wiring, site):
                results.append(spectra.stack_layer(update, dropout))
            else:
                self._hear(update, reach)
                results.append(update.finish(dropout))
        self._repeat(layer, sites, results, hint, count, before)

    def _repeat(
        self, layer: Unit, sites: list[Site], results: list[str], hint: str, count: int, before: int
    ) -> None:
        """Runs `count` of `layer`, whose weights are those spent since `before`."""
        self.program.spend_again(before, count)
        name = self._layer_class(layer, sites, results)
        states = ", ".join(self.unit.get(self.states[site]) for site in sites)
        self._loop(hint, name, count, states, self.unit.arguments_for(layer))

    def _new_layer(self) -> tuple[Unit, str | None]:
        """An empty layer, and its dropout if it has one."""
        layer, rate = self.program.unit(self.local.fields), self.local.dropout
        return layer, layer.member("dropout", call("nn.Dropout", rate)) if rate else None

    def _update(self, layer: Unit, site: Site, among: Sequence[Site]) -> Update:
        parts = self.local, self.wiring, self.layouts, self.states
        return Update(self.program, layer, *parts, site, f"{site_name(site)}_" * (len(among) > 1))

    def _layer_class(self, layer: Unit, sites: Sequence[Site], results: Sequence[str]) -> str:
        summary = f"One layer of `{self.stage.name}`, on {' and on '.join(map(str, sites))}."
        stem = f"{class_stem(self.stage.name)}Layer"
        return self.program.add_class(layer, stem, summary, results)

    def _loop(self, hint: str, name: str, count: int, states: str, arguments: list[str]) -> None:
        member = self.unit.member(hint, f"nn.ModuleList({name}() for _ in range({count}))")
        each = self.unit.variable("layer")
        self.unit.steps.append(Binding(states, call(each, *arguments), loop=f"{each} in {member}"))

    def _hear(self, update: Update, reach: Reach) -> None:
        mixing.mix(update, reach)
        for relation in self.wiring.relations_into(update.site):
            colours = [p._replace(code=update.unit.get(need)) for need, p in self.colours[relation]]
            for sender in self.wiring.on_rows(relation.sender):
                messages.along(update, relation, sender, colours)
        for where in self.wiring.filters_into(update.site):
            for sender in self.wiring.on_rows(where.rows):
                update.add(spectra.filtered(update, where, sender))
        for link in self.wiring.broadcasts_into(update.site):
            for sender in self.wiring.on_rows(link.sender):
                messages.everywhere(update, link, sender)

    def _before_head(self, part: Part, code: str) -> str:
        """Logits are read off a normalized state."""
        if not self.stage.lands_in or not isinstance(part.typed.type, Category):
            return code
        local, layout = self.local, self.layouts[working_site(part)]
        if local.norm != "none" and _has_one_invariant(layout) and not self.heads(part)[0].fibre:
            local = local.model_copy(update={"norm": "rms"})  # centring would remove just that
        return normalized(local, code, layout)

    def _result(self, part: Part) -> tuple[str, Value]:
        site = working_site(part)
        code, layout = self.unit.get(self.states[site]), self.layouts[site]
        if self.local.dropout and spectra.is_stack(self.wiring, site):
            code = call(self.unit.member("dropout", call("nn.Dropout", self.local.dropout)), code)
        if not self.stage.lands_in and not self.averaging:
            return code, Value((Content(layout),))
        if site not in self.stacked:
            code = self._before_head(part, code)
        heads = []
        for target in self._targets(part):
            written = unconstrained(target) if self.averaging else target
            member = maps.linear(
                self.program, self.unit, "head", layout, written, bias=True, gain=HEAD_GAIN
            )
            head = member(code)
            heads.append(self.averaging.mean(head, target) if self.averaging else head)
        if self.stage.lands_in:
            return self.landed(part, heads)
        return heads[0], Value((Content(self._state_layout(part.site)),))


def _has_one_invariant(layout: Layout) -> bool:
    """Whether the sum of an element's numbers is their only invariant linear function."""
    orbits = (len(point_orbits(index.images)) for index in layout.fibre if not index.free)
    is_tied = any(
        axis in layout.fibre or (axis.images and not isinstance(axis, Cells))
        for axis in layout.axes
    )
    is_transitive = len(set(layout.fibre)) == len(layout.fibre) and all(n == 1 for n in orbits)
    return layout.channels == 1 and is_transitive and not is_tied

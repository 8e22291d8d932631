"""Lowers `local`: embed the operands, run the layers, and land in the output's type."""

import itertools
import math
from collections.abc import Sequence

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local, working_site
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Site, Typed
from gdldsl.blueprint.wiring import Relation
from gdldsl.lowering import hidden, maps, messages, mixing
from gdldsl.lowering.displacements import Displacements
from gdldsl.lowering.layer import Update, normalized
from gdldsl.lowering.operands import Piece, broadcast, placements
from gdldsl.lowering.plan import Binding, call
from gdldsl.lowering.program import Content, Program, Value, class_stem
from gdldsl.lowering.stage import Averaging, NetworkStage, unconstrained, unmoved
from gdldsl.lowering.unit import Unit, Variable, site_name
from gdldsl.runtime.layouts import Layout

HEAD_GAIN = 0.5


class LocalStage(NetworkStage):
    def __init__(self, program: Program, stage: Stage, local: Local) -> None:
        super().__init__(program, stage)
        self.local, self.wiring = local, local.wiring(program.context, self.parts)
        self.schedule = self.wiring.schedule(self.sites, local.depth)
        self.on_edges = [site for site in self.sites if self.wiring.ends(site)]
        self.sites, self.whole = [*self.schedule[0], *self.on_edges], self.wiring.whole_axes
        self.displacements = Displacements(self.operands, self.wiring, self.ports)
        self.layouts = {site: self._state_layout(site) for site in self.sites}
        self.states: dict[Site, Variable] = {}
        self.colours: dict[Relation, list[tuple[Variable, Piece]]] = {}
        self.averaging: Averaging | None = None
        self._copied: dict[Piece, Piece] = {}
        if local.method == "average":
            self._average()

    def _state_layout(self, site: Site) -> Layout:
        hears_rows = bool(self.wiring.heard_sets(site) or self.wiring.ends(site))
        return self.hidden_layout(site, self.local.width, hears_rows)

    def _average(self) -> None:
        targets = [layout for part in self.parts for layout in self._targets(part)]
        waves = (piece.layout for port in self.ports for piece in self.operands.pieces(port))
        states = (Layout(layout.axes, 1) for layout in self.layouts.values())
        averaging = Averaging(self.program, self.unit, [*self.read, *waves, *states, *targets])
        if averaging.order > 1:
            self.averaging, width = averaging, hidden.channels(self.local.width, ())
            self.layouts = {
                site: Layout(tuple(map(unmoved, layout.axes)), width)
                for site, layout in self.layouts.items()
            }

    def _targets(self, part: Part) -> list[Layout]:
        return self.heads(part) if self.stage.lands_in else [self._state_layout(part.site)]

    def lower(self) -> list[tuple[str, Value]]:
        for site in self.schedule[0]:
            self._start(site, self._embed(site))
        for site in self.schedule[1]:
            for relation in self.wiring.relations_into(site):
                self._colour(relation)
        for sites, run in itertools.groupby(self.schedule[1:]):
            self._layers(sites, len(list(run)), "layers")
        for site in self.on_edges:
            self._start(site, self._from_ends(site))
            self._layers([site], 1, "edge_layers")
        return [self._result(part) for part in self.parts]

    def _prefix(self, site: Site) -> str:
        return f"{site_name(site)}_" if len(self.sites) > 1 else ""

    def _start(self, site: Site, terms: list[str]) -> None:
        hint = f"{self._prefix(site)}state"
        self.states[site] = self.unit.share(self.unit.let(hint, " + ".join(terms)))

    def _seen(self, piece: Piece) -> Piece:
        """The piece as the layers see it: when averaging, once for each group element."""
        if self.averaging is None:
            return piece
        if piece not in self._copied:
            code = self.averaging.copies(piece.name, piece.code, piece.layout)
            self._copied[piece] = piece._replace(code=code, layout=unconstrained(piece.layout))
        return self._copied[piece]

    def _lookup(self, port: Port, site: Site) -> str | None:
        """A category that needs no indicators: each value has its own row of weights."""
        value, layout = self.program.value(port), self.layouts[site]
        (content, *_), plain = value.contents, not layout.fibre and maps.is_uniform(layout)
        if not value.positions or self.averaging or not plain or port.site.axes != site.axes:
            return None
        if content.layout.fibre or not content.typed or content.typed.channels:
            return None
        self.program.spend(content.features * layout.channels)
        module = call("nn.Embedding", content.features, layout.channels)
        positions = self.unit.get(self.program.operand(port.name, port.site))
        code = call(self.unit.member(f"{self._prefix(site)}embed_{port.name}", module), positions)
        return self.unit.spread(code, port.site.rows, site.rows)

    def _embed(self, site: Site, further: Sequence[Piece] = ()) -> list[str]:
        """The terms of an element's first state. Their weights depend on its position."""
        terms, pieces = [], [*self.displacements.at(site), *further]
        for port in self.wiring.feeds(site):
            if code := self._lookup(port, site):
                terms.append(code)
            else:
                pieces += [laid for p in self.operands.pieces(port) for laid in self._laid(p, site)]
        bias = not terms and bool(pieces)
        if not terms and not pieces:
            pieces = [self.operands.ones(site)]
        for piece in map(self._seen, pieces):
            member = maps.linear(
                self.program,
                self.unit,
                f"{self._prefix(site)}embed_{piece.name}",
                piece.layout,
                self.layouts[site],
                bias=bias,
                gain=piece.gain / math.sqrt(len(pieces)),
            )
            terms.append(self.unit.spread(call(member, piece.code), piece.rows, site.rows))
            bias = False
        return terms

    def _laid(self, piece: Piece, site: Site) -> list[Piece]:
        """A pair of labels starts from the values at each of the two."""
        axes = self.group.axes(site)
        found = list(placements(piece.layout.axes, axes))
        return [piece] if len(found) == 1 else [broadcast(piece, axes, each) for each in found]

    def _colour(self, relation: Relation) -> None:
        if relation not in self.colours:
            ports = self.wiring.edge_fields(relation)
            pieces = [piece for port in ports for piece in self.operands.pieces(port)]
            pieces = list(map(self._seen, [*pieces, *self.displacements.along(relation)]))
            if len(pieces) > 1 and all(maps.is_plain(piece.layout) for piece in pieces):
                joined = f"torch.cat([{', '.join(piece.code for piece in pieces)}], -1)"
                layout = Layout((), sum(piece.layout.channels for piece in pieces))
                pieces = [Piece(relation.edges, joined, relation.edges, layout)]
            named = map(self.operands.named, pieces)
            self.colours[relation] = [(self.unit.share(piece.code), piece) for piece in named]

    def _from_ends(self, site: Site) -> list[str]:
        """An edge starts from its own fields, its two ends, and their product."""
        relation = self.wiring.between_ends(site)
        terms = self._embed(site, list(self.displacements.along(relation)))
        ends: dict[str, list[str]] = {"source": [], "target": []}
        for end, other in self.wiring.ends(site):
            name = list(ends)[end]
            layouts = self.layouts[other], self.layouts[site]
            member = maps.linear(self.program, self.unit, f"from_{name}", *layouts, shared=True)
            code = call(member, self.unit.get(self.states[other]))
            ends[name].append(call("spread", code, f"{self.unit.graph(relation)}.{name}"))
        found = [self.unit.let(name, " + ".join(codes)) for name, codes in ends.items() if codes]
        return [*terms, *found, *([" * ".join(found)] if len(found) == 2 else [])]

    def _layers(self, sites: list[Site], count: int, hint: str) -> None:
        layer, before, results = Unit(), self.program.weights, []
        for site in sites:
            layer.get(self.states[site])
        rate = self.local.dropout
        dropout = layer.member("dropout", call("nn.Dropout", rate)) if rate else None
        for site in sites:
            prefix = f"{site_name(site)}_" if len(sites) > 1 else ""
            parts = self.local, self.wiring, self.layouts, self.states
            update = Update(self.program, layer, *parts, site, prefix)
            self._hear(update)
            results.append(update.finish(dropout))
        self.program.spend((self.program.weights - before) * (count - 1))
        summary = f"One layer of `{self.stage.name}`, on {' and on '.join(map(str, sites))}."
        stem = f"{class_stem(self.stage.name)}Layer"
        name = self.program.add_class(layer, stem, summary, results)
        member = self.unit.member(hint, f"nn.ModuleList({name}() for _ in range({count}))")
        states = ", ".join(self.unit.get(self.states[site]) for site in sites)
        arguments, each = self.unit.arguments_for(layer), self.unit.variable("layer")
        self.unit.steps.append(Binding(states, call(each, *arguments), loop=f"{each} in {member}"))

    def _hear(self, update: Update) -> None:
        mixing.mix(update)
        for relation in self.wiring.relations_into(update.site):
            colours = [p._replace(code=update.unit.get(need)) for need, p in self.colours[relation]]
            for sender in self.wiring.on_rows(relation.sender):
                messages.along(update, relation, sender, colours)
        for link in self.wiring.broadcasts_into(update.site):
            for sender in self.wiring.on_rows(link.sender):
                messages.everywhere(update, link, sender)

    def _result(self, part: Part) -> tuple[str, Value]:
        site, (typed,) = working_site(part), part.contents
        code, layout = self.unit.get(self.states[site]), self.layouts[site]
        if not self.stage.lands_in and not self.averaging:
            return code, Value((Content(layout),))
        if isinstance(typed, Typed) and isinstance(typed.type, Category):
            code = normalized(self.local, code, layout)
        heads = []
        for target in self._targets(part):
            written = unconstrained(target) if self.averaging else target
            member = maps.linear(
                self.program, self.unit, "head", layout, written, bias=True, gain=HEAD_GAIN
            )
            head = call(member, code)
            heads.append(self.averaging.mean(head, target) if self.averaging else head)
        if self.stage.lands_in:
            return self.landed(part, heads)
        return heads[0], Value((Content(self._state_layout(part.site)),))

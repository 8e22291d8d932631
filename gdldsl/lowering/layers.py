"""One layer of `local`: each element adds to its state a function of itself and what it hears."""

import math
from collections.abc import Mapping, Sequence

from gdldsl import limits
from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Broadcast, Relation, Wiring
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import maps
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import as_tuple, call
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import Need, Unit, Variable, site_name
from gdldsl.runtime.layouts import Layout

ACTIVATIONS = {"silu": "F.silu", "relu": "F.relu", "gelu": "F.gelu", "tanh": "torch.tanh"}
MIXED_NUMBERS = 600  # a wider matrix across the axes goes through fewer channels
OUT_GAIN = 0.5


def normalized(local: Local, code: str, layout: Layout) -> str:
    if local.norm == "none":
        return code
    # Centring would take too much from a state of very few numbers.
    centred = local.norm == "layer" and layout.features >= 4
    return call("soft_layer_norm" if centred else "soft_rms_norm", code)


def _kept_share(depth: int) -> float:
    """How much of its state a node keeps in a layer of message passing.

    What all nodes have in common would otherwise pile up, and drown the small differences that
    several rounds of messages find. A deep stage keeps more, so that its input still arrives.
    """
    return max(1 - 3 / depth, 0.5)


def _heads(layout: Layout) -> int:
    return math.gcd(layout.channels, 4)


def _by_channel(code: str, layout: Layout) -> str:
    """Each place in the fibre attends by itself, as further heads that the group permutes."""
    return f"{code}.unflatten(-1, (-1, {layout.channels}))" if layout.fibre else code


class Layer:
    """`states` are the caller's variables, and `colours` its pieces on each relation's edges."""

    def __init__(
        self,
        program: Program,
        local: Local,
        wiring: Wiring,
        layouts: Mapping[Site, Layout],
        states: Mapping[Site, Need],
        colours: Mapping[Relation, Sequence[tuple[Variable, Piece]]],
    ) -> None:
        self.program, self.local, self.wiring = program, local, wiring
        self.layouts, self.states, self.colours = layouts, states, colours
        self.unit, self.reach = Unit(), maps.Reach.of(wiring)
        self.activation = ACTIVATIONS[local.activation]
        self.prefix = ""

    def state(self, site: Site) -> str:
        return self.unit.get(self.states[site])

    def map(
        self,
        name: str,
        code: str,
        source: Layout,
        target: Layout,
        bias: bool = False,
        gain: float = 1.0,
        reach: maps.Reach = maps.ITSELF,
        shared: bool = True,
    ) -> str:
        member = maps.linear(
            self.program, self.unit, self.prefix + name, source, target,
            reach=reach, shared=shared, bias=bias, gain=gain,
        )  # fmt: skip
        return call(member, code)

    def update(self, sites: Sequence[Site]) -> list[str]:
        """The new states of `sites`, all computed from the old ones."""
        for site in sites:
            self.state(site)
        dropout = self.local.dropout and self.unit.member(
            "dropout", call("nn.Dropout", self.local.dropout)
        )
        results = []
        for site in sites:
            self.prefix = f"{site_name(site)}_" if len(sites) > 1 else ""
            layout, terms = self.layouts[site], self._terms(site)
            total = self.unit.let(f"{self.prefix}total", " + ".join(terms))
            change = call(self.activation, normalized(self.local, total, layout))
            kept, on_edges = self.state(site), bool(self.wiring.relations_into(site))
            if self.local.message != "linear" or len(terms) == 1:
                gain = 1 if on_edges else OUT_GAIN
                change = self.map("out", change, layout, layout, bias=True, gain=gain)
                kept = f"{_kept_share(self.local.depth):.3g} * {kept}" if on_edges else kept
            code = f"{kept} + {call(dropout, change) if dropout else change}"
            results.append(self.unit.let(f"{self.prefix}updated", code))
        return results

    def _terms(self, site: Site) -> list[str]:
        layout, wiring = self.layouts[site], self.wiring
        across = [other for other in wiring.across_axes(site) if other in self.states]
        terms = [term for other in across for term in self._across(other, site)]
        if site not in across or self._narrowed(layout) != layout:
            terms.insert(0, self.map("own", self.state(site), layout, layout, bias=True))
        relations, broadcasts = wiring.relations_into(site), wiring.broadcasts_into(site)
        for relation in relations:
            stem = f"{relation.edges}{'_reversed' * relation.backwards}_" * (len(relations) > 1)
            for sender in wiring.on_rows(relation.sender):
                terms += self._along(relation, sender, site, stem)
        for link in broadcasts:
            terms += [
                self._everywhere(link, sender, site) for sender in wiring.on_rows(link.sender)
            ]
        return terms

    def _along(self, relation: Relation, sender: Site, site: Site, stem: str) -> list[str]:
        source, layout, local = self.layouts[sender], self.layouts[site], self.local
        graph, aggregate = self.unit.graph(relation), local.aggregate or "sum"
        colours = [
            piece._replace(code=self.unit.get(need)) for need, piece in self.colours[relation]
        ]
        if local.message == "linear" and (aggregate != "max" or not colours):
            heard = call(f"{aggregate}_neighbours", self.state(sender), graph)
            terms = [self.map(f"{stem}heard", heard, source, layout)]
            for piece in colours:
                heard = call(f"segment_{aggregate}", piece.code, f"{graph}.target")
                terms.append(self.map(stem + piece.name, heard, piece.layout, layout, shared=False))
            return terms
        speaking = self.map(f"{stem}source", self.state(sender), source, layout)
        if local.message == "linear":
            code = " + ".join(
                [
                    call("spread", speaking, f"{graph}.source"),
                    *self._on_edges(colours, layout, stem),
                ]
            )
            return [call("segment_max", code, f"{graph}.target")]
        listening = self.map(f"{stem}target", self.state(site), layout, layout, bias=True)
        edge: dict[str, str] = {}
        if (
            len(colours) == 1
            and _is_plain(colours[0].layout)
            and not layout.fibre
            and (not layout.axes or maps.is_uniform(layout))
        ):
            (piece,) = colours
            plain = layout._replace(axes=())
            member = maps.linear(
                self.program,
                self.unit,
                f"{self.prefix}{stem}edge",
                piece.layout,
                plain,
                gain=piece.gain,
            )
            edge = {"edge": piece.code, "edge_weight": f"{member}.weight"}
        elif colours:
            edge = {"edge": " + ".join(self._on_edges(colours, layout, stem))}
        messages = self._messages(speaking, listening, graph, layout, stem, edge)
        heard = self.unit.let(f"{self.prefix}{stem}messages", messages)
        return [self.map(f"{stem}heard", heard, layout, layout)]

    def _on_edges(self, colours: Sequence[Piece], layout: Layout, stem: str) -> list[str]:
        return [
            self.map(
                stem + piece.name, piece.code, piece.layout, layout, gain=piece.gain, shared=False
            )
            for piece in colours
        ]

    def _messages(
        self, source: str, target: str, graph: str, layout: Layout, stem: str, edge: dict[str, str]
    ) -> str:
        if self.local.message != "attention":
            aggregate = self.local.aggregate and f'"{self.local.aggregate}"'
            return call(
                "mlp_messages", source, target, graph, self.activation, aggregate=aggregate, **edge
            )
        heads = _heads(layout)
        self.program.spend(layout.channels)
        values = f"{math.sqrt(heads / layout.channels):.3g} * torch.randn({layout.channels})"
        score = self.unit.member(f"{self.prefix}{stem}score", call("nn.Parameter", values))
        if layout.fibre and edge:
            edge = {"edge": _by_channel(f"({edge['edge']})", layout)}
        ends = (_by_channel(code, layout) for code in (source, target))
        code = call("attention_messages", *ends, graph, self.activation, score, heads=heads, **edge)
        return code + ".flatten(-2)" * bool(layout.fibre)

    def _everywhere(self, link: Broadcast, sender: Site, site: Site) -> str:
        source, layout, stem = self.layouts[sender], self.layouts[site], f"all_{link.sender}_"
        owner = link.owner if link.owner in self.wiring.domains.lineage(site.rows) else None
        speaking, senders = self.state(sender), self.unit.owners(link.sender, owner)
        if self.local.message == "attention":
            query = self.map(f"{stem}query", self.state(site), layout, layout, bias=True)
            key, value = (
                self.map(stem + role, speaking, source, layout) for role in ("key", "value")
            )
            roles = (_by_channel(code, layout) for code in (query, key, value))
            receivers = self.unit.owners(site.rows, owner)
            heard = call("set_attention", *roles, receivers, senders, heads=_heads(layout))
            heard += ".flatten(-2)" * bool(layout.fibre)
            heard = self.unit.let(f"{self.prefix}{stem}messages", heard)
            return self.map(f"{stem}heard", heard, layout, layout)
        if self.local.message == "mlp":
            speaking = call(
                self.activation, self.map(f"{stem}source", speaking, source, layout, True)
            )
            source = layout
        heard = call(f"segment_{self.local.aggregate or 'tempered_sum'}", speaking, senders)
        heard = self.unit.let(f"{self.prefix}{stem}messages", heard)
        code = self.map(f"{stem}heard", heard, source, layout, gain=OUT_GAIN)
        return self.unit.spread(code, owner, site.rows)

    def _narrowed(self, layout: Layout) -> Layout:
        """`layout` with as many channels as a matrix across the axes can afford."""
        linked = {*self.reach.whole, *self.reach.graphs}
        mixed = [axis.size for axis in layout.axes if axis.name in linked and not axis.free]
        positions = math.prod([*mixed, *(index.size for index in layout.fibre if not index.free)])
        affordable = max(MIXED_NUMBERS // positions, 1) if mixed else layout.channels
        # The way in and out costs two more maps, which a small saving does not repay.
        return layout._replace(channels=affordable) if 2 * affordable <= layout.channels else layout

    def _across(self, sender: Site, site: Site) -> list[str]:
        source, layout = self.layouts[sender], self.layouts[site]
        narrow, written, code = self._narrowed(source), self._narrowed(layout), self.state(sender)
        if narrow != source:
            code = self.map("narrow", code, source, narrow)
        is_own = sender == site and written == layout
        code = self.map("across", code, narrow, written, bias=is_own, reach=self.reach)
        if written != layout:
            code = self.map("widen", code, written, layout)
        terms = [self.unit.spread(code, sender.rows, site.rows)]
        if sender == site and (self.local.message == "attention" or self.local.aggregate == "max"):
            terms.append(self._among_elements(site))
        return terms

    def _among_elements(self, site: Site) -> str:
        """Attention or a maximum along the axes, which no weight matrix can stand in for."""
        layout, (whole, graphs) = self.layouts[site], self.reach
        if math.prod(axis.size for axis in layout.axes) ** 2 > limits.TIED_ENTRIES:
            message = (
                f"attention and `max` compare at most {limits.TIED_ENTRIES:,} pairs of elements"
            )
            raise Refusal(Code.LIMIT, message, "use the default `message` and `aggregate`")
        pairs = [
            maps.pairs_constant(self.program, name, graphs[name]) if name in graphs
            else "None" if name in whole else "()"
            for name in site.axes
        ]  # fmt: skip
        sizes = as_tuple(tuple(axis.size for axis in layout.axes))
        near = self.unit.member(f"{self.prefix}near", call("AxisGraph", sizes, as_tuple(pairs)))
        ends = [
            call(
                f"{near}.to_nodes", self.map(f"near_{end}", self.state(site), layout, layout, bias)
            )
            for end, bias in (("source", False), ("target", True))
        ]
        messages = self._messages(ends[0], ends[1], f"{near}()", layout, "near_", {})
        heard = self.unit.let(f"{self.prefix}near_messages", messages)
        return self.map("near_heard", call(f"{near}.from_nodes", heard), layout, layout)


def _is_plain(layout: Layout) -> bool:
    return not layout.axes and not layout.fibre

"""One layer of `local` whose state has vectors or higher features, or whose neighbours fade.

The scalars take the usual layer. Every other kind is only mapped linearly, multiplied with another,
or scaled by an invariant gate, each of which commutes with the group.
"""

from collections.abc import Callable, Mapping, Sequence

from gdldsl import ir
from gdldsl.algebra.couplings import SCALARS, Kind
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import has_continuous_action
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Broadcast, Filter, Relation
from gdldsl.ir.terms import apply
from gdldsl.lowering.local import messages, mixing, pairs, past, searches, spectra, streams
from gdldsl.lowering.local.many_body import ManyBody
from gdldsl.lowering.local.orientation import Orientation
from gdldsl.lowering.local.routes import Routes
from gdldsl.lowering.local.update import OUT_GAIN, Update
from gdldsl.lowering.maps.modules import Reach
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.scope import Dropout
from gdldsl.runtime.layouts import Layout

Edges = Callable[[Relation], searches.Found | list[Piece]]
"""What a relation's search found, or the features of edges that are given."""


class GeometricUpdate:
    """`states` has the values of each kind that the layer may hold, on the sites that hold it."""

    def __init__(
        self, scalars: Update, states: Mapping[Kind, Mapping[Site, ir.Value]], edges: Edges
    ) -> None:
        self.scalars, self.scope, self.site, self.edges = (
            scalars,
            scalars.scope,
            scalars.site,
            edges,
        )
        self.wiring, self.kinds, group = scalars.wiring, list(states), self.scope.program.group
        self.updates = {
            kind: scalars.beside(each, f"{streams.label(group, kind)}_")
            for kind, each in states.items()
        }
        self.keeps_lengths = all(group.continuous[kind.space].keeps_lengths for kind in states)

    def mix(self, reach: Reach) -> None:
        for update in (self.scalars, *self.updates.values()):
            mixing.mix(update, reach)
        for update in self._held(self.site).values():
            past.attend(update, self.scalars, reach)

    def along(self, relation: Relation) -> None:
        found = self.edges(relation)
        for sender in self.wiring.on_rows(relation.sender):
            if isinstance(found, list):
                self._edge_network(relation, sender, found, None)
                continue
            embedding = self._ranked(relation, sender, found.embedding)
            if found.features:
                self._edge_network(relation, sender, found.features, embedding)
            else:
                self._interact(sender, embedding, found.space)

    def filtered(self, where: Filter) -> None:
        for sender in self.wiring.on_rows(where.rows):
            for update in (self.scalars, *self._held(sender).values()):
                spectra.add_filtered(update, where, sender)

    def everywhere(self, link: Broadcast) -> None:
        scalars, owner = self.scalars, messages.shared_owner(self.scalars, link)
        by: ir.Aggregate = "sum" if scalars.local.aggregate == "sum" else "mean"
        by = by if scalars.local.aggregate else "tempered_sum"
        for sender in self.wiring.on_rows(link.sender):
            messages.everywhere(scalars, link, sender)
            for update in self._held(sender).values():
                name, layout = f"all_{link.sender}", scalars.layouts[sender]
                gate = scalars.linear(f"{update.prefix}{name}_gate", layout, layout, bias=True)
                sent = streams.gated(gate(scalars.states[sender]), "sigmoid", update.states[sender])
                total = ir.segment(by, sent, self.scope.arguments.owners(link.sender, owner))
                update.add_mapped(name, self.scope.gather(total, owner, self.site.rows), layout)

    def compare_ends(self) -> None:
        """For a state on pairs: the invariant products of what the two ends hold."""
        held = self._held(self.site)
        if (routes := Routes(self.scalars, list(held), list(held), [SCALARS])).found:
            compare, sides = routes.comparison(), (("left_", routes.left), ("right_", routes.right))
            left, right = ([pairs.from_ends(held[k], stem) for k in kinds] for stem, kinds in sides)
            self.scalars.add(compare(left, right), "state")

    def finish(
        self, wanted: Sequence[Kind], dropout: Dropout, orientation: Orientation
    ) -> dict[Kind, ir.Value]:
        """The new scalars, and those of the `wanted` kinds that the layer can make."""
        scalars = self.scalars
        if bodies := scalars.local.bodies:
            products = ManyBody(scalars, self.updates, self.keeps_lengths).products(bodies, wanted)
        else:
            products = self._products(wanted)
        for kind, oriented in orientation.terms(scalars, self.updates, wanted).items():
            products[kind] = ir.add(*filter(None, [products.get(kind), *oriented]))
        if invariants := products.get(SCALARS):
            scalars.add(invariants)
        hidden = scalars.let("hidden", scalars.hidden())
        results = {SCALARS: scalars.finish(hidden, dropout, keeps_all=True)}
        for kind in wanted:
            update, terms = self.updates[kind], []
            if update.has_terms:
                gate = scalars.linear(f"{update.prefix}gate", bias=True)(hidden)
                terms.append(update.let("gated", streams.gated(gate, "sigmoid", update.total)))
            if x := products.get(kind):
                terms.append(x)
            if not terms:
                continue
            x = update.linear("out", gain=2 * OUT_GAIN)(ir.add(*terms))
            if dropout.member:
                # One mask for all components of a feature.
                mask = dropout(ir.like(hidden, apply("torch.ones_like", hidden)))
                x = ir.multiply(x, ir.unsqueeze(mask, 1))
            is_held = self.site in update.states
            results[kind] = update.let("updated", ir.add(update.own, x) if is_held else x)
        return results

    def _held(self, site: Site) -> dict[Kind, Update]:
        return {kind: update for kind, update in self.updates.items() if site in update.states}

    def _products(self, wanted: Sequence[Kind]) -> dict[Kind, ir.Value]:
        """Of the totals with maps of themselves."""
        totals = {kind: update for kind, update in self.updates.items() if update.has_terms}
        routes = Routes(self.scalars, list(totals), list(totals), [SCALARS, *wanted])
        if not routes.found:
            return {}
        right = [totals[kind].linear("other")(totals[kind].total) for kind in routes.right]
        if self.keeps_lengths and self.scalars.local.norm != "none":
            right = [ir.like(x, apply("soft_length_norm", x)) for x in right]
        right = [totals[kind].let("other", x) for kind, x in zip(routes.right, right, strict=True)]
        left = [totals[kind].total for kind in routes.left]
        products = routes.named("product_", routes.product("multiply")(left, right))
        if self.keeps_lengths or not (invariants := products.pop(SCALARS, None)):
            return products
        damped = {kind: streams.damped(x, invariants) for kind, x in products.items()}
        return {SCALARS: ir.Pointwise("asinh")(invariants)} | damped

    def _ends(self, stem: str, sender: Site, graph: ir.Value) -> ir.Value:
        """For each edge, a map of its source's scalars plus one of its target's."""
        scalars = self.scalars
        source = scalars.linear(f"{stem}source", scalars.layouts[sender])
        sent = source(ir.at_end(scalars.states[sender], graph, "source"))
        target = scalars.linear(f"{stem}target", bias=True)
        return ir.add(sent, target(ir.at_end(scalars.own, graph, "target")))

    def _ranked(self, relation: Relation, sender: Site, embedding: ir.Value) -> ir.Value:
        """The embedding under attention. A maximum comes on top of its sum."""
        scalars, local = self.scalars, self.scalars.local
        if local.message != "attention" and local.aggregate != "max":
            return embedding
        ends = self._ends("rank_", sender, searches.graph_of(embedding))
        lengths = searches.edge_piece(relation, embedding)
        has_copies = len(ends.shape) > len(scalars.layout.axes) + 2  # all of which share the edges
        x = ir.unsqueeze(lengths.value, 1) if has_copies else lengths.value
        x = scalars.let("pairs", ir.add(ends, scalars.linear("rank_length", lengths.layout)(x)))
        if local.aggregate == "max":
            scalars.add_mapped("largest", searches.faded("max", x, embedding))
            return embedding
        score = scalars.linear("score", target=Layout((), 1))(scalars.activation(x))
        term = apply("attended", embedding, ir.mean(score, 1) if has_copies else score)
        return scalars.let("attended", ir.runtime(term, embedding.type))

    def _interact(self, sender: Site, embedding: ir.Value, space: str) -> None:
        """Each neighbour's features, times the harmonics of its direction."""
        sending, layout = {SCALARS: self.scalars} | self._held(sender), self.scalars.layouts[sender]
        harmonics = [SCALARS, *(kind for kind in self.kinds if kind.space == space)]
        routes, sent = Routes(self.scalars, list(sending), harmonics, [SCALARS, *self.kinds]), []
        for kind in routes.left:
            x = sending[kind].linear("source", layout, bias=True)(sending[kind].states[sender])
            sent.append(ir.unsqueeze(x, 1) if kind == SCALARS else sending[kind].let("sent", x))
        for kind, x in routes.named("summed_", routes.interaction(sent, embedding)).items():
            self.updates.get(kind, self.scalars).add_mapped("heard", x)

    def _edge_network(
        self,
        relation: Relation,
        sender: Site,
        features: Sequence[Piece],
        embedding: ir.Value | None,
    ) -> None:
        """A network of the two ends' scalars and products, which also gates what is sent."""
        scalars, local = self.scalars, self.scalars.local
        plain = [piece for piece in features if has_maps(piece.layout, scalars.layout)]
        graph = searches.graph_of(embedding) if embedding else self.scope.arguments.graph(relation)
        sent = self._at_end(relation, sender, "source", features, graph)
        own = self._at_end(relation, self.site, "target", features, graph)
        if not embedding and (not sent or local.message == "attention"):
            messages.along(scalars, relation, sender, plain)
            if not sent:
                return
        terms = [self._ends("", sender, graph)]
        if plain:
            terms.append(messages.on_edges(scalars, plain, ""))
        if (routes := Routes(scalars, list(sent), list(own), [SCALARS])).found:
            factors = [sent[k] for k in routes.left], [own[k] for k in routes.right]
            terms.append(routes.comparison()(*factors))
        hidden = scalars.let("messages", scalars.activation(ir.add(*terms)))

        def total(x: ir.Value, by: ir.Aggregate) -> ir.Value:
            return (
                searches.faded("sum", x, embedding) if embedding else ir.into_targets(by, x, graph)
            )

        scalars.add_mapped("heard", total(hidden, local.aggregate or "sum"))
        for kind, x in sent.items():
            gate = scalars.linear(f"{self.updates[kind].prefix}edge_gate", bias=True)(hidden)
            by: ir.Aggregate = "sum" if local.aggregate in (None, "sum") else "mean"
            self.updates[kind].add_mapped("heard", total(streams.gated(gate, "tanh", x), by))

    def _at_end(
        self,
        relation: Relation,
        site: Site,
        side: ir.Side,
        features: Sequence[Piece],
        graph: ir.Value,
    ) -> dict[Kind, ir.Value]:
        """For each kind, a map of one end's features and of the edge's own."""
        found, stem = {}, f"{self.scalars.prefix}{side}_"
        moving = [piece for piece in features if has_continuous_action(piece.layout)]
        for kind, update in self.updates.items():
            terms = streams.embedded(self.scope, stem, moving, update.layout, kind, relation.edges)
            if site in update.states:
                x = ir.at_end(update.states[site], graph, side)
                terms.append(update.linear(side, update.layouts[site])(x))
            if terms:
                found[kind] = update.let(side, ir.add(*terms))
        return found

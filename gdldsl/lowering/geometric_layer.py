"""One layer of `local` whose state has vectors or higher features, or whose neighbours fade.

The scalars take the usual layer. Every other kind is only mapped linearly, multiplied with another,
or scaled by an invariant gate, each of which commutes with the group.
"""

from collections.abc import Mapping, Sequence

from gdldsl.algebra.couplings import SCALARS, Kind
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import is_flowing
from gdldsl.blueprint.inputs import points_of
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Broadcast, Filter, Relation
from gdldsl.lowering import messages, mixing, pairs, spectra, streams
from gdldsl.lowering.layer import OUT_GAIN, Update
from gdldsl.lowering.modules import Reach
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import call
from gdldsl.lowering.streams import Routes
from gdldsl.lowering.unit import Need
from gdldsl.runtime.layouts import RADIAL_WAVES, Layout


def _listed(codes: Sequence[str]) -> str:
    return f"[{', '.join(codes)}]"


class GeometricUpdate:
    """`states` has the caller's variables for each kind that the layer may hold."""

    def __init__(
        self, scalars: Update, states: Mapping[Kind, Mapping[Site, Need]], is_averaged: bool = False
    ) -> None:
        self.is_averaged = is_averaged
        self.scalars, self.program, self.unit = scalars, scalars.program, scalars.unit
        self.group, self.site, self.kinds = self.program.group, scalars.site, list(states)
        self.updates = {
            kind: scalars.beside(each, f"{streams.label(self.group, kind)}_")
            for kind, each in states.items()
        }
        self.keeps_lengths = all(self.group.flowing[kind.space].keeps_lengths for kind in states)

    def _held(self, site: Site) -> dict[Kind, Update]:
        return {kind: update for kind, update in self.updates.items() if site in update.states}

    def mix(self, reach: Reach) -> None:
        for update in (self.scalars, *self.updates.values()):
            mixing.mix(update, reach)

    def filter(self, where: Filter, sender: Site) -> None:
        for update in (self.scalars, *self._held(sender).values()):
            update.add(spectra.filtered(update, where, sender))

    def everywhere(self, link: Broadcast, sender: Site) -> None:
        scalars, source = self.scalars, self.scalars.layouts[sender]
        messages.everywhere(scalars, link, sender)
        owner = link.owner if link.owner in scalars.wiring.domains.lineage(self.site.rows) else None
        aggregate = {None: "tempered_sum", "sum": "sum"}.get(scalars.local.aggregate, "mean")
        for update in self._held(sender).values():
            stem = f"{update.prefix}all_{link.sender}_"
            gate = scalars.linear(f"{stem}gate", source, source, bias=True)(scalars.state(sender))
            gated = f"{gate}.sigmoid()[:, None] * {update.state(sender)}"
            code = call(f"segment_{aggregate}", gated, self.unit.owners(link.sender, owner))
            heard = update.linear(f"all_{link.sender}", source)(code)
            update.add(self.unit.spread(heard, owner, self.site.rows))

    def compare_ends(self) -> None:
        """For a state on pairs: the invariant products of what the two ends hold."""
        held, scalars = self._held(self.site), self.scalars
        routes = Routes(self.program, scalars.layout, list(held), list(held), [SCALARS])
        if routes.found:
            factors = (
                _listed([pairs.from_ends(held[kind], side) for kind in kinds])
                for side, kinds in (("left_", routes.left), ("right_", routes.right))
            )
            member = self.unit.member(f"{scalars.prefix}compare", routes.module("Product"))
            scalars.add(f"{call(member, *factors)}[0][:, 0].asinh()")

    def ranked(self, sender: Site, rays: str) -> str:
        """The rays under attention. A maximum comes on top of their sum."""
        scalars, local = self.scalars, self.scalars.local
        if local.message != "attention" and local.aggregate != "max":
            return rays
        source = scalars.linear("rank_source", scalars.layouts[sender])(scalars.state(sender))
        target = scalars.linear("rank_target", bias=True)(scalars.own)
        terms = [
            call("gather", source, f"{rays}.graph.source"),
            call("gather", target, f"{rays}.graph.target"),
            scalars.linear("rank_length", Layout((), RADIAL_WAVES))(
                f"{rays}.lengths" + "[:, None]" * self.is_averaged
            ),
        ]
        pairs = scalars.let("pairs", " + ".join(terms))
        if local.aggregate == "max":
            scalars.hear("largest", call("faded_max", pairs, rays))
            return rays
        score = scalars.linear("score", target=Layout((), 1))(call(scalars.activation, pairs))
        score += ".mean(1)" * self.is_averaged  # all copies share the rays
        return scalars.let("attended", call("attended", rays, score))

    def around(self, relation: Relation, sender: Site, rays: str) -> None:
        """Each neighbour's features, times the harmonics of its direction."""
        assert relation.search
        _, space = points_of(self.program.context, relation.search.points)
        source, speaking = (
            self.scalars.layouts[sender],
            {SCALARS: self.scalars} | self._held(sender),
        )
        harmonics = [SCALARS, *(kind for kind in self.kinds if kind.space == space)]
        layout, results = self.scalars.layout, [SCALARS, *self.kinds]
        routes = Routes(self.program, layout, list(speaking), harmonics, results, by_degree=True)
        sent = [
            speaking[kind].linear("source", source, bias=True)(speaking[kind].state(sender))
            + "[:, None]" * (kind == SCALARS)
            for kind in routes.left
        ]
        member = self.unit.member(f"{self.scalars.prefix}interact", routes.module("Interaction"))
        heard = routes.bind(
            self.unit, f"{self.scalars.prefix}heard_", call(member, _listed(sent), rays)
        )
        for kind, code in heard.items():
            self.updates.get(kind, self.scalars).hear("heard", code)

    def along(
        self, relation: Relation, sender: Site, colours: Sequence[Piece], rays: str | None
    ) -> None:
        """An edge network of the two ends' scalars and products, which also gates what is sent."""
        scalars, local, layout = self.scalars, self.scalars.local, self.scalars.layout
        plain = [piece for piece in colours if has_maps(piece.layout, layout)]
        graph = f"{rays}.graph" if rays else self.unit.graph(relation)
        sent, own = (
            self._on_edges(relation, site, end, colours, graph)
            for site, end in [(sender, "source"), (self.site, "target")]
        )
        if not rays and (not sent or local.message == "attention"):
            messages.along(scalars, relation, sender, plain)
            if not sent:
                return
        terms = [
            call(
                "gather",
                scalars.linear("source", scalars.layouts[sender])(scalars.state(sender)),
                f"{graph}.source",
            ),
            call("gather", scalars.linear("target", bias=True)(scalars.own), f"{graph}.target"),
            *([messages.on_edges(scalars, plain, "")] if plain else []),
        ]
        routes = Routes(self.program, layout, list(sent), list(own), [SCALARS])
        if routes.found:
            member = self.unit.member(f"{scalars.prefix}compare", routes.module("Product"))
            operands = [sent[k] for k in routes.left], [own[k] for k in routes.right]
            terms.append(f"{call(member, *map(_listed, operands))}[0][:, 0].asinh()")
        hidden = scalars.let("messages", call(scalars.activation, " + ".join(terms)))

        def total(code: str, aggregate: str) -> str:
            return (
                call("faded_sum", code, rays)
                if rays
                else call(f"segment_{aggregate}", code, f"{graph}.target")
            )

        scalars.hear("heard", total(hidden, local.aggregate or "sum"))
        for kind, code in sent.items():
            gate = scalars.linear(f"{self.updates[kind].prefix}edge_gate", bias=True)(hidden)
            aggregate = "sum" if local.aggregate in (None, "sum") else "mean"
            self.updates[kind].hear("heard", total(f"{gate}.tanh()[:, None] * {code}", aggregate))

    def _on_edges(
        self, relation: Relation, site: Site, end: str, colours: Sequence[Piece], graph: str
    ) -> dict[Kind, str]:
        """For each kind, a map of one end's features and of the edge's own."""
        found, rows = {}, relation.edges
        for kind, update in self.updates.items():
            stem = f"{self.scalars.prefix}{end}_"
            moving = [piece for piece in colours if is_flowing(piece.layout)]
            terms = streams.embedded(
                self.program, self.unit, stem, moving, update.layout, kind, rows
            )
            if site in update.states:
                code = update.linear(end, update.layouts[site])(update.state(site))
                terms.append(call("gather", code, f"{graph}.{end}"))
            if terms:
                found[kind] = update.let(end, " + ".join(terms))
        return found

    def finish(self, wanted: Sequence[Kind], dropout: str | None) -> dict[Kind, str]:
        """The new scalars, and those of the `wanted` kinds that the layer can make."""
        scalars, local = self.scalars, self.scalars.local
        totals = {kind: update for kind, update in self.updates.items() if update.total}
        routes = Routes(
            self.program, scalars.layout, list(totals), list(totals), [SCALARS, *wanted]
        )
        products: dict[Kind, str] = {}
        if routes.found:
            others = [totals[kind].linear("other")(totals[kind].total) for kind in routes.right]
            if self.keeps_lengths and local.norm != "none":
                others = [call("soft_length_norm", code) for code in others]
            member = self.unit.member(f"{scalars.prefix}multiply", routes.module("Product"))
            code = call(
                member, _listed([totals[kind].total for kind in routes.left]), _listed(others)
            )
            products = routes.bind(self.unit, f"{scalars.prefix}product_", code)
        if invariants := products.get(SCALARS):
            scalars.add(invariants if self.keeps_lengths else f"{invariants}.asinh()")
        hidden = scalars.let("hidden", scalars.activated())
        results = {SCALARS: scalars.finish(dropout, hidden, keeps_all=True)}
        for kind in wanted:
            update, terms = self.updates[kind], []
            if kind in totals:
                gate = scalars.linear(f"{update.prefix}gate", bias=True)(hidden)
                terms.append(f"{gate}.sigmoid()[:, None] * {update.total}")
            if code := products.get(kind, ""):
                damps = invariants and not self.keeps_lengths
                terms.append(call("damped", code, invariants) if damps else code)
            if terms:
                change = update.linear("out", gain=2 * OUT_GAIN)(" + ".join(terms))
                if dropout:
                    # One mask for all components of a feature.
                    change += f" * {dropout}(torch.ones_like({hidden}))[:, None]"
                kept = f"{update.own} + " if self.site in update.states else ""
                results[kind] = update.let("updated", kept + change)
        return results

"""The recipe for a `local` with `lipschitz=`: a plain stack of linear maps and folds.

The embedding, each layer and the head get equal shares of the cap. Each is scaled by a `Shrink`,
for which the pass `cap` works out a bound on its slope, whatever the weights are.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gdldsl import ir
from gdldsl.blueprint.networks import working_site
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Broadcast, Filter, Relation
from gdldsl.ir.terms import Attribute, Infix, Term, apply
from gdldsl.lowering.links import receive
from gdldsl.lowering.local import heads, mixing, spectra
from gdldsl.lowering.local.embedding import Embedding
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.local.uncappable import check_cap, is_discrete
from gdldsl.lowering.local.update import Update, normalized
from gdldsl.lowering.maps.cells import cell_axis, grids_of
from gdldsl.lowering.maps.linear import linear
from gdldsl.lowering.maps.lookups import positions_of
from gdldsl.lowering.maps.modules import Map, Reach
from gdldsl.lowering.network import Result
from gdldsl.lowering.operands import Piece

STEEPEST_SLOPES = {"silu": 1.1, "gelu": 1.13}
NUMBER = ir.TensorType(())


class _Terms(NamedTuple):
    """Only the maps of `real` operands count towards the cap."""

    real: list[ir.Value]
    discrete: list[ir.Value]

    def shrunk(self, shrink: ir.Value) -> list[ir.Value]:
        return [*([ir.multiply(shrink, ir.add(*self.real))] if self.real else []), *self.discrete]


class _Receiver(NamedTuple):
    """Each aggregate has a norm of at most 1."""

    update: Update

    def mix(self, reach: Reach) -> None:
        update = self.update
        update.add(update.linear("own", bias=True, reach=reach)(update.own))
        mixing.add_filter(update, reach)
        for sender in update.wiring.across_axes(update.site):
            x, layout = update.states[sender], update.layouts[sender]
            if sender != update.site:
                update.add(update.linear("across", layout, reach=reach)(x))
            if set(grids_of(layout)) & update.wiring.whole_axes:
                mean = apply(Attribute(x, "mean"), cell_axis(layout), keepdim=True)
                term = apply(Attribute(mean, "expand_as"), x)
                update.add_mapped("all_cells", _nonexpansive(term, x.shape), layout)

    def along(self, relation: Relation) -> None:
        update, graph = self.update, self.update.scope.arguments.graph(relation)
        for sender in update.wiring.on_rows(relation.sender):
            x = update.states[sender]
            shape = (update.own.shape[0], *x.shape[1:])
            summed = ir.sizes_of(graph.type, "Graph")[0] * ir.product(shape[1:])
            total = _nonexpansive(apply("balanced_neighbours", x, graph), shape, summed)
            update.add_mapped(f"along_{relation.edges}", total, update.layouts[sender])

    def filtered(self, where: Filter) -> None:
        self.update.add(spectra.state_filter(self.update, where)(self.update.own))

    def everywhere(self, link: Broadcast) -> None:
        update, owners = self.update, self.update.scope.arguments.owners(link.sender, link.owner)
        for sender in update.wiring.on_rows(link.sender):
            mean = ir.gather(ir.segment("mean", update.states[sender], owners), owners)
            update.add_mapped(f"all_{link.sender}", mean, update.layouts[sender])


def _nonexpansive(term: Term, shape: tuple[ir.Size, ...], aggregated: ir.Size = 0) -> ir.Value:
    cost = ir.Cost(aggregated=aggregated, other=ir.product(shape))
    return ir.runtime(term, ir.TensorType(shape), cost, is_nonexpansive=True)


def _balanced_sum(targets: ir.Value, x: ir.Value) -> ir.Value:
    shape = (ir.sizes_of(targets.type, "Segments")[1], *x.shape[1:])
    return _nonexpansive(apply("balanced_sum", x, targets), shape, ir.product(x.shape))


class CappedRecipe:
    def __init__(self, stage: LocalStage) -> None:
        check_cap(stage.program.context, stage.local, stage.wiring, stage.sites)
        stage.reach = stage.reach._replace(whole=stage.reach.whole - set(stage.group.grids))
        self.stage, self.scope, self.wiring = stage, stage.scope, stage.wiring
        self.embedding = Embedding(stage)
        # Its value needs the output's scaling, which is the last member.
        self.cap = self.scope.let("cap", ir.runtime(None, NUMBER))

    def lower(self) -> list[Result]:
        stage, local = self.stage, self.stage.local
        if of_edges := self._embed():
            self._layers(stage.schedule[1], 1, of_edges)
        for sites, run in itertools.groupby(stage.schedule[1 + bool(of_edges) :]):
            self._layers(sites, len(list(run)), {})
        results = self._heads()
        slope = STEEPEST_SLOPES.get(local.activation or "", 1.0)
        whole: Term = (local.lipschitz or 0) / slope**local.depth
        for member in self.scope.function.members:
            if member.name == "rescale":
                whole = Infix("/", whole, apply(Attribute(member, "factor")))
        self.cap.become(ir.runtime(Infix("**", whole, Infix("/", 1, local.depth + 2)), NUMBER))
        self.cap.comment = "for each of the steps"
        return results

    def _embed(self) -> dict[Site, ir.Value]:
        """Returns what each site gets of its edges' fields: a hop, which the first layer takes."""
        stage, embedding, own, received = self.stage, self.embedding, {}, {}
        for site in stage.schedule[0]:
            ones = embedding.mapped(stage.operands.ones(site), site, gain=0.5)
            constant = [ones, *embedding.position(site)]
            own[site] = self._terms(site, self._own_pieces(site), constant)
            received[site] = self._terms(site, self._edge_pieces(site), [])
        real = (x for terms in (*own.values(), *received.values()) for x in terms.real)
        shrink, of_edges = self.scope.let("shrink", ir.Shrink()(self.cap, *real)), {}
        for site in stage.schedule[0]:
            stage.hold(site, ir.add(*own[site].shrunk(shrink)))
            if terms := received[site].shrunk(shrink):
                of_edges[site] = self.scope.let(f"{stage.prefix(site)}of_edges", ir.add(*terms))
        return of_edges

    def _terms(
        self, site: Site, pieces: Iterable[tuple[Port, Piece, Map | None]], constant: list[ir.Value]
    ) -> _Terms:
        """A piece on edges comes with its sum into the targets, which follows a lookup."""
        terms = _Terms([], constant)
        for port, piece, summed in pieces:
            is_counted = not is_discrete(self.stage.program.context, port)
            is_looked_up = positions_of(self.scope, piece.value)
            if summed:
                value = piece.value if is_looked_up else summed(piece.value)
                piece = piece._replace(value=value, rows=site.rows)
            term = self.embedding.mapped(piece, site, gain=1 if is_counted else 0.7)
            term = summed(term) if summed and is_looked_up else term
            (terms.real if is_counted else terms.discrete).append(term)
        return terms

    def _own_pieces(self, site: Site) -> Iterator[tuple[Port, Piece, None]]:
        for port in self.wiring.feeds(site):
            for piece in self.stage.operands.pieces(port):
                yield from ((port, laid, None) for laid in self.stage.laid(piece, site))

    def _edge_pieces(self, site: Site) -> Iterator[tuple[Port, Piece, Map]]:
        for relation in self.wiring.relations_into(site) if site in self.stage.schedule[1] else ():
            targets = ir.End("target")(self.scope.arguments.graph(relation))
            for port in self.wiring.edge_fields(relation):
                for piece in self.stage.operands.pieces(port):
                    yield port, piece, partial(_balanced_sum, targets)

    def _layers(self, sites: Sequence[Site], count: int, of_edges: Mapping[Site, ir.Value]) -> None:
        stage, layer, after = self.stage, self.stage.new_layer(sites), []
        updates = [stage.update(layer.scope, site, sites) for site in sites]
        for update in updates:
            _Receiver(update).mix(stage.reach)
            receive(_Receiver(update), self.wiring, update.site)
        shrink = layer.scope.let("shrink", ir.Shrink()(self.cap, *(each.total for each in updates)))
        for update in updates:
            x = ir.multiply(shrink, update.total)
            if update.site in of_edges:
                x = ir.add(x, ir.multiply(self.cap, of_edges[update.site]))
            x = normalized(stage.local.norm or "none", x, update.layout)
            if stage.local.activation:
                x = update.activation(x)
            else:
                x = ir.like(x, apply("fold_half", x, update.layout.channels))
            after.append(update.let("updated", layer.dropout(x)))
        stage.advance(layer, "layers", count, sites, after)

    def _heads(self) -> list[Result]:
        stage, found = self.stage, []
        for part in stage.parts:
            state, layout = stage.states[working_site(part)], stage.layouts[working_site(part)]
            maps = (linear(self.scope, "head", layout, to, bias=True) for to in stage.targets(part))
            found.append([head(state) for head in maps])
        shrink = self.scope.let("shrink", ir.Shrink()(self.cap, *itertools.chain(*found)))
        return [
            heads.finished(stage, part, [ir.multiply(shrink, head) for head in each])
            for part, each in zip(stage.parts, found, strict=True)
        ]

"""The usual recipe for `local`: embed the operands, pass messages, and project to the result."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from gdldsl import ir
from gdldsl.algebra.invariants import has_maps
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Broadcast, Filter, Relation
from gdldsl.lowering.links import receive
from gdldsl.lowering.local import heads, messages, mixing, pairs, spectra, stack
from gdldsl.lowering.local.canonical import CanonicalForms
from gdldsl.lowering.local.embedding import Embedding
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.local.update import Update
from gdldsl.lowering.maps.modules import Reach
from gdldsl.lowering.network import Result
from gdldsl.lowering.scope import Dropout


class _Receiver(NamedTuple):
    update: Update
    embedding: Embedding

    def along(self, relation: Relation) -> None:
        for sender in self.update.wiring.on_rows(relation.sender):
            messages.along(self.update, relation, sender, self.embedding.on_edges(relation))

    def filtered(self, where: Filter) -> None:
        for sender in self.update.wiring.on_rows(where.rows):
            spectra.add_filtered(self.update, where, sender)

    def everywhere(self, link: Broadcast) -> None:
        for sender in self.update.wiring.on_rows(link.sender):
            messages.everywhere(self.update, link, sender)


class PlainRecipe:
    def __init__(self, stage: LocalStage) -> None:
        self.stage, self.wiring, self.embedding = stage, stage.wiring, Embedding(stage)
        self.stacked = stack.sites(stage.local, stage.wiring, stage.schedule[0])

    def lower(self) -> list[Result]:
        stage, embedding = self.stage, self.embedding
        for site in stage.schedule[0]:
            stage.hold(site, self._first_state(site))
        canonical = CanonicalForms(stage)
        canonical.before_layers()
        for site in stage.schedule[1]:
            for relation in self.wiring.relations_into(site):
                embedding.on_edges(relation)
        pairs.through_pairs(stage, self._start_pairs)
        for sites, run in itertools.groupby(stage.schedule[1:]):
            others = [site for site in sites if site not in self.stacked]
            self._layers(others, len(list(run)), "layers", stage.reach)
        self._layers(self.stacked, stage.local.depth - 1, "layers", stage.reach)
        if stage.local.within:
            canonical.after_layers()
        for site in stage.on_edges:
            stage.hold(site, embedding.from_ends(site, embedding.inputs(site)))
            self._layers([site], 1, "edge_layers", stage.reach.without_grids())
        return [heads.result(stage, part, self.stacked) for part in stage.parts]

    def _first_state(self, site: Site) -> ir.Value:
        stage, embedding = self.stage, self.embedding
        if site not in self.stacked:
            return embedding.first_state(site, embedding.inputs(site))
        inputs = embedding.inputs(site, stage.reach)
        total = embedding.first_state(site, inputs, stage.reach, stack.FIRST_GAIN)
        return stack.first(stage.update(stage.scope, site), total)

    def _start_pairs(self, nodes: Update) -> None:
        relations = self.wiring.relations_into(nodes.site)
        pairs.start(nodes, [pair_edges(self.embedding, each, nodes) for each in relations])

    def _layers(self, sites: Sequence[Site], count: int, name: str, reach: Reach) -> None:
        if sites and count:
            layer = self.stage.new_layer(sites)
            updates = (self.stage.update(layer.scope, site, sites) for site in sites)
            after = [self._updated(update, reach, layer.dropout) for update in updates]
            self.stage.advance(layer, name, count, sites, after)

    def _updated(self, update: Update, reach: Reach, dropout: Dropout) -> ir.Value:
        if update.site in self.stacked:
            return stack.layer(update, reach, dropout)
        if spectra.is_stack(self.wiring, update.site):
            return spectra.stack_layer(update, dropout)
        mixing.mix(update, reach)
        receive(_Receiver(update, self.embedding), self.wiring, update.site)
        return update.finish(update.hidden(), dropout)


def pair_edges(embedding: Embedding, relation: Relation, nodes: Update) -> pairs.PairEdges:
    features = [p for p in embedding.on_edges(relation) if has_maps(p.layout, nodes.layout)]
    return pairs.PairEdges(relation.edges, nodes.scope.arguments.graph(relation), features)

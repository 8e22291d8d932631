"""`order=2`: an element's first state goes through layers on the pairs of its set.

A pair (i, j) sums, over every third element k, a product of functions of (i, k) and of (k, j). That
is the folklore test on pairs with a learned hash, and so as strong as 3-WL.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gdldsl import ir
from gdldsl.ir.terms import Attribute, Term, apply
from gdldsl.lowering.local.messages import on_edges
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.local.update import Update
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.scope import Dropout

FACTOR_GAIN = 2.0


class PairEdges(NamedTuple):
    """Edges that give their `features` to their pairs. A search's fade by its `embedding`."""

    name: str
    graph: ir.Value
    features: Sequence[Piece]
    embedding: ir.Value | None = None


def through_pairs(stage: LocalStage, start: Callable[[Update], None]) -> None:
    """Updates the state of each paired site. `start` adds up the first state of its pairs."""
    paired = stage.local.paired_sets(stage.program.context)
    for site in (site for site in stage.schedule[0] if site.rows in paired):
        nodes = replace(stage.update(stage.scope, site), prefix=f"{stage.prefix(site)}pair_")
        start(nodes)
        layer = stage.new_layer([f"pairs of `{site.rows}`"], "PairLayer")
        update = replace(stage.update(layer.scope, site), states={site: nodes.total})
        after = [_layer(update, layer.dropout)]
        (state,) = stage.run(
            layer, f"{nodes.prefix}layers", stage.local.depth, [nodes.total], after
        )
        stage.hold(site, _to_nodes(nodes, nodes.let("state", state)))


def from_ends(nodes: Update, stem: str = "") -> ir.Value:
    """For each pair, a map of its first end's state plus one of its second's."""
    first = nodes.linear(f"{stem}first", bias=True)(nodes.own)
    second, pairs = nodes.linear(f"{stem}second")(nodes.own), _pairs(nodes)
    gives = ir.TensorType((_count(pairs), *first.shape[1:]))
    return ir.runtime(apply("from_ends", first, second, pairs), gives)


def start(nodes: Update, edges: Sequence[PairEdges]) -> None:
    """A pair starts from its two ends, whether they are one, and the edges each way."""
    pairs, ends = _pairs(nodes), from_ends(nodes)
    same = ir.segment("sum", nodes.linear("same", bias=True)(nodes.own), _diagonal(nodes))
    nodes.add(nodes.let("state", ir.add(ends, same)))
    for name, graph, features, embedding in edges:
        source, target = (ir.End(side)(graph) for side in ir.SIDES)
        for way, first, second in (("along", source, target), ("against", target, source)):
            stem = f"{way}_{name}"
            x = nodes.linear(stem, bias=True)(ir.gather(nodes.own, first))
            x = ir.add(x, on_edges(nodes, features, f"{stem}_")) if features else x
            x = ir.like(x, apply("faded", x, embedding)) if embedding else x
            owners = _segments(apply(Attribute(pairs, "of"), first, second), x.shape[0], pairs)
            nodes.add(ir.segment("sum", x, owners), "state")


def _layer(update: Update, dropout: Dropout) -> ir.Value:
    update.add(update.linear("own", bias=True)(update.own))
    maps = {side: update.linear(side, bias=True, gain=FACTOR_GAIN) for side in ("left", "right")}
    left, right = (update.let(side, update.activation(f(update.own))) for side, f in maps.items())
    pairs = _pairs(update)
    update.scope.note("The sum over third elements is a matrix product, so no triple is stored.")
    cost = ir.Cost(ir.sizes_of(pairs.type, "NodePairs")[2] * ir.product(left.shape[1:]))
    common = ir.like(left, apply("through_thirds", left, right, pairs), cost)
    update.add_mapped("heard", update.let("common", common))
    return update.finish(update.hidden(), dropout, keeps_all=True)


def _to_nodes(nodes: Update, state: ir.Value) -> ir.Value:
    """An element adds to its first state that of its pair with itself, and of all its others."""
    itself = nodes.linear("itself")(ir.Gather(selects=True)(state, _diagonal(nodes)))
    cost = ir.Cost(aggregated=ir.product(state.shape))
    others = ir.like(itself, apply("over_partners", state, _pairs(nodes)), cost)
    return ir.add(nodes.own, itself, nodes.linear("partners", gain=0.5)(others))


def _pairs(update: Update) -> ir.Value:
    assert update.site.rows
    return update.scope.arguments.pairs(update.site.rows)


def _count(pairs: ir.Value) -> ir.Size:
    return ir.sizes_of(pairs.type, "NodePairs")[0]


def _segments(term: Term, rows: ir.Size, pairs: ir.Value) -> ir.Value:
    return ir.runtime(term, ir.Structure("Segments", (rows, _count(pairs))))


def _diagonal(nodes: Update) -> ir.Value:
    pairs = _pairs(nodes)
    return _segments(Attribute(pairs, "diagonal"), ir.rows_of(nodes.site.rows), pairs)

"""`order=2`: an element's first state goes through layers on the pairs of its set.

A pair (i, j) hears, for every third element k, a product of functions of (i, k) and of (k, j). That
is the folklore test on pairs with a learned hash, and so as strong as 3-WL.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gdldsl.lowering.layer import Update
from gdldsl.lowering.messages import on_edges
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import call

FACTOR_GAIN = 2.0


class Marks(NamedTuple):
    """Edges that mark their pairs with `colours`. Those of a search fade as its `rays` do."""

    name: str
    graph: str
    colours: Sequence[Piece]
    rays: str | None = None


def _pairs(update: Update) -> str:
    assert update.site.rows
    return update.unit.pairs(update.site.rows)


def from_ends(nodes: Update, stem: str = "") -> str:
    """For each pair, a map of its first end's state plus one of its second's."""
    first, second = nodes.linear(f"{stem}first", bias=True), nodes.linear(f"{stem}second")
    return call("from_ends", first(nodes.own), second(nodes.own), _pairs(nodes))


def start(nodes: Update, edges: Sequence[Marks]) -> str:
    """A pair starts from its two ends, whether they are one, and the edges each way."""
    pairs, own = _pairs(nodes), nodes.own
    ends = from_ends(nodes)
    same = call("segment_sum", nodes.linear("same", bias=True)(own), f"{pairs}.diagonal")
    nodes.total = nodes.let("state", f"{ends} + {same}")
    for marks in edges:
        for way, graph in (("along", marks.graph), ("against", f"{marks.graph}.reversed()")):
            stem = f"{way}_{marks.name}"
            terms = [call("gather", nodes.linear(stem, bias=True)(own), f"{graph}.source")]
            if marks.colours:
                terms.append(on_edges(nodes, marks.colours, f"{stem}_"))
            code = call("faded", " + ".join(terms), marks.rays) if marks.rays else " + ".join(terms)
            nodes.add(call("segment_sum", code, call(f"{pairs}.along", graph)))
    return nodes.total


def layer(update: Update, dropout: str | None) -> str:
    update.add(update.linear("own", bias=True)(update.own))
    left, right = (
        update.let(side, call(update.activation, linear(update.own)))
        for side in ("left", "right")
        for linear in [update.linear(side, bias=True, gain=FACTOR_GAIN)]
    )
    update.hear("heard", call("through_thirds", left, right, _pairs(update)))
    return update.finish(dropout, keeps_all=True)


def to_nodes(nodes: Update, state: str) -> str:
    """An element adds to its first state that of its pair with itself, and of all its others."""
    pairs = _pairs(nodes)
    itself = nodes.linear("itself")(call("gather", state, f"{pairs}.diagonal"))
    partners = nodes.linear("partners", gain=0.5)(call("over_partners", state, pairs))
    return f"{nodes.own} + {itself} + {partners}"

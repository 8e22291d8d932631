"""The messages that an element aggregates from other rows: along edges, or from a whole set."""

import math
from collections.abc import Sequence

from gdldsl import ir
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Broadcast, Relation
from gdldsl.ir.terms import Infix, Term, apply
from gdldsl.lowering.links import relation_name
from gdldsl.lowering.local.update import OUT_GAIN, Update
from gdldsl.lowering.maps.modules import is_plain, is_uniform, rounded
from gdldsl.lowering.operands import Piece
from gdldsl.runtime.layouts import Layout


def along(update: Update, relation: Relation, sender: Site, features: Sequence[Piece]) -> None:
    """`features` are the pieces on the relation's edges."""
    local, layout = update.local, update.layouts[sender]
    graph, by = update.scope.arguments.graph(relation), local.aggregate or "sum"
    stem = (
        f"{relation_name(relation)}_" if len(update.wiring.relations_into(update.site)) > 1 else ""
    )
    sent = ir.at_end(update.states[sender], graph, "source")
    if local.message == "linear" and by != "max":
        update.add(ir.into_targets(by, update.linear(f"{stem}heard", layout)(sent), graph))
        for piece in features:
            message = update.linear(stem + piece.name, piece.layout, shared=False)(piece.value)
            update.add(ir.into_targets(by, message, graph))
    elif local.message == "linear" and not features:
        update.add_mapped(f"{stem}heard", ir.into_targets(by, sent, graph), layout)
    elif local.message == "linear":
        sent = update.linear(f"{stem}source", layout)(sent)
        update.add(ir.into_targets(by, ir.add(sent, on_edges(update, features, stem)), graph))
    else:
        sent = update.linear(f"{stem}source", layout)(sent)
        own = update.linear(f"{stem}target", bias=True)(ir.at_end(update.own, graph, "target"))
        edge = _edge_term(update, features, stem) if features else None
        update.add_mapped(f"{stem}heard", nonlinear(update, sent, own, graph, stem, edge))


def on_edges(update: Update, features: Sequence[Piece], stem: str) -> ir.Value:
    maps = [update.linear(stem + p.name, p.layout, gain=p.gain, shared=False) for p in features]
    return ir.add(*(mapped(piece.value) for mapped, piece in zip(maps, features, strict=True)))


def _edge_term(update: Update, features: Sequence[Piece], stem: str) -> ir.Value:
    """Where all elements along the axes get the same, it has the length 1 on them."""
    layout, (piece, *others) = update.layout, features
    if others or not is_plain(piece.layout) or layout.fibre or not is_uniform(layout):
        return on_edges(update, features, stem)
    mapped = update.linear(f"{stem}edge", piece.layout, layout._replace(axes=()), gain=piece.gain)
    term = mapped(piece.value)
    return ir.Subscript((..., *[None] * len(layout.axes), ":"))(term) if layout.axes else term


def nonlinear(
    update: Update,
    sent: ir.Value,
    own: ir.Value,
    graph: ir.Value,
    stem: str,
    edge: ir.Value | None = None,
) -> ir.Value:
    """The aggregate of activation(sent + edge + own), all three on the edges of `graph`.

    Under attention that gives scores instead, by which sent + edge is weighed, as in GATv2.
    """
    layout, terms = update.layout, [sent, edge] if edge else [sent]
    if update.local.message != "attention":
        hidden = update.activation(ir.add(*terms, own))
        result = ir.into_targets(update.local.aggregate or "sum", hidden, graph)
        return update.let(f"{stem}messages", result)
    heads, sent = _heads(layout), ir.add(*(_by_channel(term, layout) for term in terms))
    update.scope.program.spend(layout.channels)
    first = Infix(
        "*", rounded(math.sqrt(heads / layout.channels)), apply("torch.randn", layout.channels)
    )
    member = update.scope.member(f"{update.prefix}{stem}score", apply("nn.Parameter", first))
    score = ir.runtime(member, ir.TensorType((layout.channels,)), 0)
    scores = ir.multiply(update.activation(ir.add(sent, _by_channel(own, layout))), score)
    logits = ir.Reduce("sum", (-1,), keepdim=True)(ir.unflatten(scores, heads, -1))
    shares = ir.SegmentSoftmax()(logits, ir.End("target")(graph))
    sizes = [*[-1] * (len(shares.shape) - 2), layout.channels // heads]
    weighed = ir.multiply(sent, ir.flatten(ir.resized(ir.Expand, shares, sizes)))
    result = ir.into_targets("sum", weighed, graph)
    return update.let(f"{stem}messages", ir.flatten(result) if layout.fibre else result)


def attend(
    update: Update, stem: str, sender: Site, function: str, *among: Term, pairs: ir.Size
) -> None:
    """Dot-product attention by the runtime's `function`, which scores so many `pairs` of rows."""
    layout, state = update.layout, update.states[sender]
    roles = [update.linear(f"{stem}query", bias=True)(update.own)]
    roles += [
        update.linear(stem + role, update.layouts[sender])(state) for role in ("key", "value")
    ]
    query, key, value = (_by_channel(role, layout) for role in roles)
    term = apply(function, query, key, value, *among, _heads(layout))
    result = ir.like(query, term, ir.Cost(2 * pairs * ir.product(query.shape[1:])))
    result = update.let(f"{stem}messages", ir.flatten(result) if layout.fibre else result)
    update.add_mapped(f"{stem}heard", result)


def shared_owner(update: Update, link: Broadcast) -> str | None:
    """The rows within which the site and the link's senders meet."""
    return link.owner if link.owner in update.wiring.domains.lineage(update.site.rows) else None


def everywhere(update: Update, link: Broadcast, sender: Site) -> None:
    local, rows, arguments = update.local, update.site.rows, update.scope.arguments
    layout, sent, stem = update.layouts[sender], update.states[sender], f"all_{link.sender}_"
    owner = shared_owner(update, link)
    senders = arguments.owners(link.sender, owner)
    if local.message == "attention":
        pairs: ir.Size = ir.unknown(ir.Symbol("pairs", link.sender))
        if rows != link.sender:
            pairs = ir.rows_of(rows) * ir.rows_of(link.sender)
        among = arguments.owners(rows, owner), senders
        attend(update, stem, sender, "set_attention", *among, pairs=pairs)
        return
    if local.message == "mlp":
        sent = update.activation(update.linear(f"{stem}source", layout, bias=True)(sent))
        layout = update.layout
    update.scope.note("A set is aggregated once and sent back, with no message for each pair.")
    total = update.let(
        f"{stem}messages", ir.segment(local.aggregate or "tempered_sum", sent, senders)
    )
    mapped = update.linear(f"{stem}heard", layout, gain=OUT_GAIN)
    update.add(mapped(update.scope.gather(total, owner, rows)))


def _heads(layout: Layout) -> int:
    return math.gcd(layout.channels, 4)


def _by_channel(x: ir.Value, layout: Layout) -> ir.Value:
    """Each place in the fibre attends by itself, as further heads that the group permutes."""
    return ir.unflatten(x, -1, layout.channels) if layout.fibre else x

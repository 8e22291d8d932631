"""What an element hears from other rows: along edges, or from a whole set."""

import math
from collections.abc import Sequence

from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Broadcast, Relation
from gdldsl.lowering.layer import OUT_GAIN, Update
from gdldsl.lowering.modules import is_plain, is_uniform
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import call
from gdldsl.runtime.layouts import Layout


def _heads(layout: Layout) -> int:
    return math.gcd(layout.channels, 4)


def _by_channel(code: str, layout: Layout) -> str:
    """Each place in the fibre attends by itself, as further heads that the group permutes."""
    return f"{code}.unflatten(-1, (-1, {layout.channels}))" if layout.fibre else code


def along(update: Update, relation: Relation, sender: Site, colours: Sequence[Piece]) -> None:
    """`colours` are the pieces on the relation's edges."""
    local, source, speaking = update.local, update.layouts[sender], update.state(sender)
    graph, aggregate = update.unit.graph(relation), local.aggregate or "sum"
    stem = ""
    if len(update.wiring.relations_into(update.site)) > 1:
        stem = f"{relation.edges}{'_reversed' * relation.backwards}_"
    if local.message == "linear" and (aggregate != "max" or not colours):
        update.hear(f"{stem}heard", call(f"{aggregate}_neighbours", speaking, graph), source)
        for piece in colours:
            heard = call(f"segment_{aggregate}", piece.code, f"{graph}.target")
            update.hear(stem + piece.name, heard, piece.layout, shared=False)
        return
    speaking = update.linear(f"{stem}source", source)(speaking)
    if local.message == "linear":
        heard = f"gather({speaking}, {graph}.source) + {on_edges(update, colours, stem)}"
        update.add(call("segment_max", heard, f"{graph}.target"))
        return
    listening = update.linear(f"{stem}target", bias=True)(update.own)
    edge = _edge_arguments(update, colours, stem)
    messages = nonlinear(update, speaking, listening, graph, stem, edge)
    update.hear(f"{stem}heard", update.let(f"{stem}messages", messages))


def on_edges(update: Update, colours: Sequence[Piece], stem: str) -> str:
    members = (update.linear(stem + p.name, p.layout, gain=p.gain, shared=False) for p in colours)
    return " + ".join(member(p.code) for member, p in zip(members, colours, strict=True))


def _edge_arguments(update: Update, colours: Sequence[Piece], stem: str) -> dict[str, str]:
    """A plain map is left to the kernel, which never holds its result for all edges at once."""
    layout = update.layout
    if not colours:
        return {}
    piece, *others = colours
    if others or not is_plain(piece.layout) or layout.fibre or not is_uniform(layout):
        return {"edge": on_edges(update, colours, stem)}
    linear = update.linear(f"{stem}edge", piece.layout, layout._replace(axes=()), gain=piece.gain)
    return {"**": call("mapped_edges", linear.member, piece.code)}


def nonlinear(
    update: Update, source: str, target: str, graph: str, stem: str, edge: dict[str, str]
) -> str:
    """The call of the kernel for MLP or attention messages."""
    local, layout, activation = update.local, update.layout, update.activation
    if local.message != "attention":
        aggregate = local.aggregate and f'"{local.aggregate}"'
        return call("mlp_messages", source, target, graph, activation, aggregate=aggregate, **edge)
    heads = _heads(layout)
    update.program.spend(layout.channels)
    values = f"{math.sqrt(heads / layout.channels):.3g} * torch.randn({layout.channels})"
    score = update.unit.member(f"{update.prefix}{stem}score", call("nn.Parameter", values))
    if layout.fibre and edge:
        edge = {"edge": _by_channel(f"({edge['edge']})", layout)}
    ends = (_by_channel(code, layout) for code in (source, target))
    code = call("attention_messages", *ends, graph, activation, score, heads=heads, **edge)
    return code + ".flatten(-2)" * bool(layout.fibre)


def attend(
    update: Update, stem: str, kernel: str, speaking: str, source: Layout, *among: object
) -> None:
    """Dot-product attention over the states `speaking`. `among` tells `kernel` who hears whom."""
    layout = update.layout
    roles = [update.linear(f"{stem}query", bias=True)(update.own)]
    roles += [update.linear(stem + role, source)(speaking) for role in ("key", "value")]
    code = call(kernel, *(_by_channel(role, layout) for role in roles), *among, _heads(layout))
    code += ".flatten(-2)" * bool(layout.fibre)
    update.hear(f"{stem}heard", update.let(f"{stem}messages", code))


def everywhere(update: Update, link: Broadcast, sender: Site) -> None:
    unit, layout, rows = update.unit, update.layout, update.site.rows
    source, speaking, stem = update.layouts[sender], update.state(sender), f"all_{link.sender}_"
    owner = link.owner if link.owner in update.wiring.domains.lineage(rows) else None
    senders = unit.owners(link.sender, owner)
    if update.local.message == "attention":
        owners = unit.owners(rows, owner), senders
        attend(update, stem, "set_attention", speaking, source, *owners)
        return
    if update.local.message == "mlp":
        member = update.linear(f"{stem}source", source, bias=True)
        speaking, source = call(update.activation, member(speaking)), layout
    code = call(f"segment_{update.local.aggregate or 'tempered_sum'}", speaking, senders)
    linear = update.linear(f"{stem}heard", source, gain=OUT_GAIN)
    heard = linear(update.let(f"{stem}messages", code))
    update.add(unit.spread(heard, owner, rows))

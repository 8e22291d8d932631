"""Finds the reductions over edges, which need never hold a value for every edge."""

from typing import NamedTuple

from gdldsl import ir
from gdldsl.ir import Value
from gdldsl.passes.rewriting import Found, Uses, is_same


class _Body(NamedTuple):
    """activation(sent + target_i), where sent = source_j + t_e."""

    activation: ir.Activation
    sent: Value
    operands: tuple[Value, ...]  # those of `ir.Messages`
    edge_map: ir.Member | None

    def note(self, others: str) -> str:
        first = "The edge fields' map, the activation" if self.edge_map else "The activation"
        return f"{first}{others} are one reduction over the edges."


def neighbours(value: Value, uses: Uses) -> Found | None:
    """aggregate(x_j)"""
    match value:
        case Value(ir.SegmentReduce("sum" | "mean" | "max" as by), (sent, segments)):
            if (graph := _graph_at(segments, "target")) and (x := _at_end(sent, graph, "source")):
                note = f"The gather and the {by} over the neighbours are one sparse operation."
                return Found(ir.Neighbours(by)(x, graph), note)
    return None


def messages(value: Value, uses: Uses) -> Found | None:
    """aggregate(activation(source_j + t_e + target_i))"""
    match value:
        case Value(ir.SegmentReduce("sum" | "mean" | "max" as by), (hidden, segments)):
            if (body := _body(hidden, segments, uses)) and uses[body.sent] == 1:
                note = body.note(f" and the {by}")
                return Found(ir.Messages(by, body.activation, body.edge_map)(*body.operands), note)
    return None


def attention(value: Value, uses: Uses) -> Found | None:
    """sum(sent * softmax(the sum over each head of score * activation(sent + target_i)))"""
    match value:
        case Value(ir.SegmentReduce("sum"), (Value(ir.Multiply(), (sent, shares)) as x, segments)):
            kinds = ir.Flatten, ir.Expand, ir.SegmentSoftmax, ir.Reduce, ir.Unflatten, ir.Multiply
            chain = _chain(shares, kinds, uses) if uses[x] == 1 else []
        case _:
            return None
    match chain[2:]:
        case [
            Value(operands=(_, among)),
            Value(ir.Reduce("sum", (-1,), True)),
            Value(ir.Unflatten((heads, -1))),
            Value(operands=(hidden, Value(ir.Runtime(ir.Member() as score)))),
        ] if is_same(among, segments):
            if (body := _body(hidden, segments, uses)) and body.sent is sent and uses[sent] == 2:
                fused = ir.Messages("attention", body.activation, body.edge_map, score, heads)
                return Found(fused(*body.operands), body.note(", the softmax and the sum"))
    return None


def _chain(x: Value, kinds: tuple[type[ir.Op], ...], uses: Uses) -> list[Value]:
    """`x` and its first operands in turn, if they are of these `kinds` and read only once."""
    found = []
    for kind in kinds:
        if not isinstance(x.op, kind) or uses[x] > 1:
            return []
        found.append(x)
        x = x.operands[0]
    return found


def _body(hidden: Value, segments: Value, uses: Uses) -> _Body | None:
    graph, chain = _graph_at(segments, "target"), _chain(hidden, (ir.Activate, ir.Add), uses)
    if not (graph and chain and chain[1].op == ir.Add() and isinstance(hidden.op, ir.Activate)):
        return None
    sent, own = chain[1].operands
    gathered, *edge = sent.operands if sent.op == ir.Add() else [sent]
    source, target = _at_end(gathered, graph, "source"), _at_end(own, graph, "target")
    if not (source and target and gathered.shape == sent.shape == own.shape):
        return None
    edge_map = None
    if edge and (mapped := _plain_map(edge[0], uses)):
        edge_map, edge = mapped[0], [mapped[1]]
    return _Body(hidden.op.function, sent, (source, target, graph, *edge), edge_map)


def _plain_map(term: Value, uses: Uses) -> tuple[ir.Member, Value] | None:
    """The matrix and the features [E, F] that an edge's term is made of, on whatever axes."""
    if isinstance(term.op, ir.Subscript) and uses[term] == 1 and set(term.shape[1:-1]) == {1}:
        term = term.operands[0]
    match term:
        case Value(ir.Linear(ir.Member(map=ir.LinearMap("Dense", bias=False)) as member), (x,)):
            return (member, x) if uses[term] == 1 and len(x.shape) == 2 else None
    return None


def _graph_at(segments: Value, side: ir.Side) -> Value | None:
    return segments.operands[0] if segments.op == ir.End(side) else None


def _at_end(x: Value, graph: Value, side: ir.Side) -> Value | None:
    """The value on the nodes that `x` is gathered from, at that end of the graph's edges."""
    if not isinstance(x.op, ir.Gather):
        return None
    other = _graph_at(x.operands[1], side)
    return x.operands[0] if other and is_same(other, graph) else None

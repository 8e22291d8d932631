"""Lets each layer of a model with a `fanout` run on edges that are drawn for it.

A layer then aggregates over its graph's hop, rescales its sums, and updates the hop's receivers
alone. Means need no factor. Maxima and attention are those of the drawn edges.
"""

from dataclasses import replace

from gdldsl import ir
from gdldsl.diagnostics import Code, Refusal, counted
from gdldsl.ir import Value
from gdldsl.passes.hops import domain_of, plan_of

OPTION = "train.fanout"
NOTE = "In training, each layer reads the edges that are drawn for it, and updates their targets."


def sample(module: ir.Module) -> None:
    """Raises a Refusal that is about a stage, or else about the `OPTION`."""
    if not module.fanout:
        return
    for function in module.model.functions():
        if function is not module.model:
            _check(function)
            if graphs := _aggregate_over_hops(function):
                _update_receivers(function, graphs)
                module.note("sample", function.stage, NOTE)
    if module.takes_derivatives:
        message = "a derivative sums over all elements, and `fanout` reads only a neighbourhood"
        raise Refusal(Code.NOT_SUPPORTED, message, "remove `fanout`", OPTION)
    hops, given = len(plan_of(module).links), len(module.fanout)
    if not hops:
        message = "no layer of this model reads neighbours along edges, so there are none to draw"
        raise Refusal(Code.MISMATCH, message, "remove `fanout`", OPTION)
    if given not in (1, hops):
        message = f"`fanout` has {given} entries, and this model reaches {counted(hops, 'hop')}"
        remedy = "give one for each hop, from the targets outwards, or one for all"
        raise Refusal(Code.MISMATCH, message, remedy, OPTION)


def _check(function: ir.Function) -> None:
    for value in function.values():
        for operand in value.operands:
            if reason := _reads_more(value, operand):
                message = f"`{function.stage}` cannot be trained with a `fanout`: {reason[0]}"
                remedy = f"{reason[1]}; or remove `fanout`, to train on the whole graph"
                raise Refusal(Code.NOT_SUPPORTED, message, remedy, function.stage)


def _reads_more(value: Value, operand: Value) -> tuple[str, str] | None:
    """Why `value`, through `operand`, needs more than drawn edges; and what could replace it."""
    op, given = value.op, operand.type
    if not isinstance(given, ir.Structure) or given.kind in ("int", "Shape"):
        return None
    if given.kind in ("Neighbourhood", "EdgeEmbedding"):
        return "a search for neighbours needs all points", "give the neighbours as edges"
    if given.kind == "NodePairs":
        return "`order=2` pairs all elements of a sample", "use `order=1`"
    if isinstance(op, ir.Filter):
        reason = "a rational filter solves a system on the whole graph"
        return (reason, 'use `filter="polynomial"`') if op.is_rational else None
    if isinstance(op, ir.Call | ir.End | ir.Gather) or _reduced_graph(value):
        return None
    if given.kind == "Graph" and _is_given(operand):
        return "it weighs each edge by the degrees of both its ends", "remove `lipschitz`"
    if given.kind == "Segments" and (rows := domain_of(given.sizes[0])):
        owner = domain_of(given.sizes[1])
        whole = f"an element of `{owner}`" if owner else "a sample"
        remedy = "give each output a `local` that reads them `along` edges, with no `pool`"
        return f"it reads all `{rows}` of {whole}", remedy
    return None


def _is_given(graph: Value) -> bool:
    """Whether it comes with the data, as one on labels does not."""
    edges, *ends = map(domain_of, ir.sizes_of(graph.type, "Graph"))
    return isinstance(graph.op, ir.Parameter) and bool(edges) and edges not in ends


def _reduced_graph(value: Value) -> Value | None:
    """The graph of the data, if `value` aggregates or normalizes over each node's edges in it."""
    match value:
        case Value(
            ir.SegmentReduce() | ir.SegmentSoftmax(), (_, Value(ir.End("target"), (graph,)))
        ):
            return graph if _is_given(graph) else None
    return None


def _aggregate_over_hops(function: ir.Function) -> list[Value]:
    """Returns the hops."""
    values, hops = function.values(), dict[Value, Value]()
    copies: dict[tuple[Value, Value], Value] = {}

    def on_hop(x: Value, graph: Value) -> Value:
        """`x`, which is on the edges of `graph`, for those of its hop."""
        if (x, graph) not in copies:
            hop, edges = hops[graph], ir.sizes_of(graph.type, "Graph")[0]
            structures = [y for y in x.operands if isinstance(y.type, ir.Structure)]
            ends = [y for y in structures if isinstance(y.op, ir.End) and y.operands[0] is graph]
            if isinstance(x.op, ir.Parameter) or ends != structures:
                copies[x, graph] = ir.InHop("edges")(x, hop)
                return copies[x, graph]
            operands = []
            for y in x.operands:
                first = y.type.items[0] if isinstance(y.type, ir.Several) else y.type
                is_on_edges = isinstance(first, ir.TensorType) and first.shape[0] == edges
                operands.append(y.op(hop) if y in ends else on_hop(y, graph) if is_on_edges else y)
            copies[x, graph] = replace(x, operands=tuple(operands), owner=None)
        return copies[x, graph]

    for value in values:
        if isinstance(value.op, ir.SegmentReduce) and (graph := _reduced_graph(value)):
            if graph not in hops:
                hops[graph] = function.let(f"{graph.hint}_hop", ir.Hop()(graph), at=len(hops))
            terms = on_hop(value.operands[0], graph)
            total = ir.into_targets(value.op.by, terms, hops[graph])
            are_shares = any(isinstance(x.op, ir.SegmentSoftmax) for x in _on_rows_of(terms))
            is_sum = value.op.by == "sum" and not are_shares
            value.become(ir.ToFullDegree()(total, hops[graph]) if is_sum else total)
    live, copied = set(ir.in_order(function.results)), {x for x, _ in copies}
    function.body = [x for x in function.body if x in live or x not in copied]
    return list(hops.values())


def _on_rows_of(x: Value) -> list[Value]:
    """What `x` is computed from, back to the gathers."""
    gathers = (y for y in ir.in_order([x]) if isinstance(y.op, ir.Gather))
    return list(ir.in_order([x], gathers))


def _update_receivers(function: ir.Function, hops: list[Value]) -> None:
    """Only what the senders send is computed for all rows."""
    values, into = function.values(), {ir.sizes_of(h.type, "Graph")[2]: h for h in hops}
    source = ir.End("source")
    sending = [x for x in values if isinstance(x.op, ir.Gather) and x.operands[1].op == source]
    whole = {*function.parameters, *ir.in_order(x.operands[0] for x in sending)}
    whole |= {x for x in values if isinstance(x.op, ir.Item) and x.operands[0] in whole}
    cut: dict[Value, Value] = {}
    for x in whole:
        if isinstance(x.type, ir.TensorType) and x.shape[0] in into:
            cut[x] = ir.InHop("receivers")(x, into[x.shape[0]])
            cut[x].hint = f"own_{x.hint}" if x.hint else "own"
    for value in values:
        if value not in whole and value not in sending:
            value.operands = tuple(cut.get(x, x) for x in value.operands)

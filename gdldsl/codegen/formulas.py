"""What each operation is in torch and in the runtime: a term, in which its operands stand."""

from gdldsl import ir
from gdldsl.ir import Value, terms
from gdldsl.ir.terms import Attribute, Infix, Lookup, Name, Span, Term, apply, listed

ACTIVATIONS = {
    "silu": Name("F.silu"),
    "relu": Name("F.relu"),
    "leaky_relu": Name("leaky"),
    "gelu": Name("F.gelu"),
    "tanh": Name("torch.tanh"),
}


def formula(value: Value) -> Term:
    for family in (_structure, _dense, _view, _sparse, _fused):
        if (term := family(value.op, *value.operands)) is not NotImplemented:
            return term
    raise ir.IllTyped(f"no code is known for {type(value.op).__name__}")


def _method(x: Term, name: str, *arguments: Term, **keywords: Term) -> Term:
    return apply(Attribute(x, name), *arguments, **keywords)


def _bare(axes: tuple[int, ...]) -> Term:
    return axes[0] if len(axes) == 1 else axes


def _structure(op: ir.Op, *xs: Value) -> Term:
    match op:
        case ir.Runtime(term):
            return terms.mapped(term, lambda x: xs[x.place] if isinstance(x, terms.Operand) else x)
        case ir.Call(member):
            return apply(member, *xs)
        case ir.Item(place):
            return Lookup(xs[0], place)
        case ir.Product(member, _, lefts):
            return apply(member, listed(*xs[:lefts]), listed(*xs[lefts:]))
        case ir.Interaction(member):
            return apply(member, listed(*xs[:-1]), xs[-1])
    return NotImplemented


def _dense(op: ir.Op, x: Value, *others: Value) -> Term:
    match op:
        case ir.Add(subtracts):
            return Infix("-" if subtracts else "+", x, *others)
        case ir.Multiply():
            return Infix("*", x, *others)
        case ir.Scale(factor):
            return terms.Negated(x) if factor == -1 else Infix("*", factor, x)
        case ir.Activate(function):
            return apply(ACTIVATIONS[function], x)
        case ir.Pointwise(method):
            return _method(x, method)
        case ir.Norm(centres):
            return apply("soft_layer_norm" if centres else "soft_rms_norm", x)
        case ir.Convolve(member, frames) | ir.Embed(member, _, frames) if frames:
            return apply("in_each_frame", member, x, *others, -2 - len(op.map.source.axes), frames)
        case ir.Linear(member) | ir.Embed(member) | ir.Standardize(member) | ir.Filter(member):
            return apply(member, x, *others)
        case ir.Concatenate():
            return apply("torch.cat", listed(x, *others), -1)
        case ir.Reduce("tied_max", axes, keepdim):
            return apply("largest_along", x, _bare(axes), keepdim=keepdim or None)
        case ir.Reduce(by, axes, keepdim):
            return _method(x, "amax" if by == "max" else by, _bare(axes), keepdim=keepdim or None)
    return NotImplemented


def _view(op: ir.Op, x: Value, *others: Value) -> Term:
    match op:
        case ir.MoveAxes(sources, destinations):
            return _method(x, "movedim", _bare(sources), _bare(destinations))
        case ir.Permute(order):
            return _method(x, "permute", 0, *(1 + axis for axis in order))
        case ir.Unflatten(sizes):
            return _method(x, "unflatten", -1, sizes)
        case ir.Flatten():
            return _method(x, "flatten", -2)
        case ir.Slice(start, stop):
            return Lookup(x, (..., Span(start, stop)))
        case ir.Subscript(key):
            return Lookup(x, tuple(Span() if entry == ":" else entry for entry in key))
        case ir.Reshape(sizes) | ir.Expand(sizes):
            given = iter(others)
            found = (next(given) if size is None else size for size in sizes)
            return _method(x, "reshape" if isinstance(op, ir.Reshape) else "expand", -1, *found)
        case ir.OverCells(axis):
            return apply("over_cells", x, axis, *others)
    return NotImplemented


def _sparse(op: ir.Op, x: Value, *others: Value) -> Term:
    match op:
        case ir.Search(_, points, _, None):
            return apply("all_pairs", points, x, *others)
        case ir.Search(_, points, by, reach, cell) if reach is not None:
            radius = "within_periodic_radius" if cell else "within_radius"
            function = radius if by == "radius" else "nearest_points"
            return apply(function, points, x, others[0], reach, *others[1:])
        case ir.End(side):
            return Attribute(x, side)
        case ir.Gather():
            return apply("gather", x, *others)
        case ir.SegmentReduce(by):
            return apply(f"segment_{by}", x, *others)
        case ir.SegmentSoftmax():
            return apply("segment_softmax", x, *others)
        case ir.Hop():
            return apply("hop_of", x)
        case ir.InHop(rows):
            return apply("in_hop", x, *others, rows)
        case ir.ToFullDegree():
            return apply("to_full_degree", x, *others)
    return NotImplemented


def _fused(op: ir.Op, *xs: Value) -> Term:
    match op:
        case ir.Neighbours(by):
            return apply(f"{by}_neighbours", *xs)
        case ir.Messages():
            return _messages(op, *xs)
        case ir.AddScaled(factor):
            return apply("torch.add", *xs, alpha=factor)
        case ir.ConvolveTogether(members):
            return apply("convolve_together", members, xs[:-1], xs[-1])
    return NotImplemented


def _messages(op: ir.Messages, source: Value, target: Value, graph: Value, *edge: Value) -> Term:
    given: list[Term] = [source, target, graph, ACTIVATIONS[op.activation]]
    on_edges: dict[str, Term] = {"edge": edge[0] if edge else None, "edge_map": op.edge_map}
    if op.by == "attention":
        return apply("attention_messages", *given, op.score, heads=op.heads, **on_edges)
    aggregate = None if op.by == "sum" else Name(f"segment_{op.by}")
    return apply("mlp_messages", *given, aggregate=aggregate, **on_edges)

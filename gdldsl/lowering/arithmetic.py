"""Lowers products, lengths, channels and functions of fields, and fields at the ends of edges."""

from gdldsl import ir
from gdldsl.algebra import matrices
from gdldsl.algebra.permutations import has_continuous_action
from gdldsl.blueprint import arithmetic, signs
from gdldsl.blueprint.arithmetic import Arithmetic
from gdldsl.blueprint.domains import metric_signs
from gdldsl.blueprint.ends import AtEnd
from gdldsl.blueprint.parts import Part, Typed
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Attribute, Lookup, Span, apply, listed
from gdldsl.lowering.network import Result
from gdldsl.lowering.operands import fixed_map, slices
from gdldsl.lowering.program import features_of
from gdldsl.lowering.scope import Scope
from gdldsl.lowering.sums import repeated

SOFTPLUS_IS_LINEAR = 40  # from here on, to float64's precision
SCALARS_ALONE = "keep only invariants, with `local(..., degree=0)`"


def at_end(scope: Scope, operation: AtEnd, part: Part) -> Result:
    program = scope.program
    (port,) = operation.arrivals(program.context, part.site)
    graph = scope.arguments.edges(operation.edges)
    x = ir.at_end(scope.numbers(port), graph, ir.SIDES[operation.end])
    return Result(x, program.contents(port))


def computed(scope: Scope, operation: Arithmetic, part: Part) -> Result:
    ports = operation.aligned(scope.program.context, part.site) or []
    operands = {port: repeated(scope, port, part) for port in dict.fromkeys(ports)}
    first, last = operands[ports[0]], operands[ports[-1]]
    x = first.value
    match operation:
        case arithmetic.Product():
            if arithmetic.scales(ports[1].part.contents, ports[0].part.contents):
                return _multiple(scope, last, first, part)
            if arithmetic.scales(ports[0].part.contents, ports[1].part.contents):
                return _multiple(scope, first, last, part)
            return _product_of_features(first, last)
        case arithmetic.Dot():
            y = _dot(scope, first, last, "dot")
        case arithmetic.Norm():
            squares = _dot(scope, first, first, "norm")
            y = ir.like(squares, apply("root_of_squares", squares))
        case arithmetic.Channels():
            y = _channels(x, first.contents[0].channels, operation.chosen)
        case arithmetic.Logits():
            x = ir.unsqueeze(x, -1)
            y = ir.flatten(ir.joined([ir.like(x, apply("torch.zeros_like", x), 0), x]))
        case arithmetic.Log():
            y = ir.like(x, apply("floored_log", x))
        case arithmetic.Softplus():
            y = ir.like(x, apply("F.softplus", x, threshold=SOFTPLUS_IS_LINEAR))
        case _:
            assert isinstance(operation, arithmetic.Function)
            y = ir.Pointwise(operation.call)(x)
    return Result(y, (scope.program.typed_content(part)._replace(summed=first.contents[0].summed),))


def _channels(x: ir.Value, count: int, chosen: tuple[int, ...]) -> ir.Value:
    by_channel = ir.unflatten(x, count, -1)
    *leading, _, size = by_channel.shape
    if isinstance(size, int) and chosen == tuple(range(chosen[0], chosen[-1] + 1)):
        return ir.Slice(chosen[0] * size or None, (chosen[-1] + 1) * size)(x)
    term = Lookup(by_channel, (..., listed(*chosen), Span()))
    return ir.flatten(ir.runtime(term, ir.TensorType((*leading, len(chosen), size)), 0))


def _multiple(scope: Scope, scalar: Result, other: Result, part: Part) -> Result:
    """The result has the size of the data, so a later stage scales it as it does a sum."""
    factor, x, channels = scalar.value, other.value, scalar.contents[0].channels
    if any(content.typed is None for content in other.contents):
        # An input may be float64, and learned features have the dtype of the weights.
        factor = ir.like(factor, apply(Attribute(factor, "type_as"), x), 0)
    if factor.shape[-1] in (1, x.shape[-1]):
        y = ir.multiply(factor, x)
    else:
        y = ir.flatten(ir.multiply(ir.unsqueeze(factor, -1), ir.unflatten(x, channels, -1)))
    types = (typed for typed in part.contents if isinstance(typed, Typed))
    contents = []
    for content in other.contents:
        typed = content.typed and next(types)
        layout = scope.program.group.layout(part.site, typed) if typed else content.layout
        contents.append(ir.Content(layout, typed, summed=True))
    return Result(y, tuple(contents))


def _product_of_features(left: Result, right: Result) -> Result:
    _check_layouts(left, right)
    if has_continuous_action(*(content.layout for content in left.contents)):
        message = "a continuous group mixes these features, so they do not multiply one by one"
        raise Refusal(Code.BROKEN_SYMMETRY, message, f"take their `dot`, or {SCALARS_ALONE}")
    pairs = zip(left.contents, right.contents, strict=True)
    contents = tuple(a._replace(summed=a.summed or b.summed) for a, b in pairs)
    return Result(ir.multiply(left.value, right.value), contents)


def _check_layouts(left: Result, right: Result) -> None:
    first, second = (
        [content.typed is None and content.layout._replace(axes=()) for content in each.contents]
        for each in (left, right)
    )
    if first == second:
        return
    sizes = [features_of(each.contents) for each in (left, right)]
    message = f"these learned features have {sizes[0]} and {sizes[1]} numbers"
    if sizes[0] == sizes[1]:
        message = "the symmetry acts differently on these learned features"
    remedy = "give both stages the same `width` and `degree`, or give both to one `local`"
    raise Refusal(Code.MISMATCH, message, remedy)


def _dot(scope: Scope, left: Result, right: Result, call: str) -> ir.Value:
    _check_layouts(left, right)
    x = left.value
    metrics = [_metric(scope, content, call) for content in left.contents]
    if any(-1 in metric for metric in metrics):
        pieces = []
        for (piece, _), metric in zip(slices(x, left.contents), metrics, strict=True):
            name, rows = f"metric_{len(metric)}", matrices.diagonal(metric)
            pieces.append(fixed_map(scope, name, name, rows, piece) if -1 in metric else piece)
        x = ir.joined(pieces)
    return ir.Reduce("sum", (-1,), keepdim=True)(ir.multiply(x, right.value))


def _metric(scope: Scope, content: ir.Content, call: str) -> list[int]:
    """The sign of each component's square. Moves of grids, and harmonics, are orthogonal."""
    group = scope.program.group
    spaces = list(signs.indices(content.typed.type)) if content.typed else []
    if content.typed is None:
        kinds = (group.kind_at(index) for index in content.layout.fibre if index.flows)
        spaces = [kind.space for kind in kinds for _ in range(kind.degree)]
    found = {name: group.motions[name] for name in spaces if name in group.motions}
    for name, motions in found.items():
        remedy = "give the fields to `local`" if content.typed else SCALARS_ALONE
        if not motions.keeps_metric:
            message = f"the moves of `{name}` change its metric, so `{call}` is not invariant"
            raise Refusal(Code.BROKEN_SYMMETRY, message, remedy)
        if motions.space.minus and call == "norm":
            message = f"the metric of `{name}` has minus signs, so a square can be negative"
            raise Refusal(Code.BROKEN_SYMMETRY, message, "take `dot(x, x)`, which is that square")
    if not any(motions.space.minus for motions in found.values()):
        return []
    return metric_signs(found[name].space for name in spaces)

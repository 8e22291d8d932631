"""Turns a linear map of a large category's indicators into a lookup of the same weights."""

from collections.abc import Callable, Sequence

from gdldsl import ir
from gdldsl.ir.terms import Apply, Name, Term, apply
from gdldsl.lowering.program import Positions, Program
from gdldsl.lowering.scope import Scope

NOTE = "Categories are looked up in a table, with no one-hot vectors."
LOOKUPS = {
    "Dense": "DenseLookup",
    "EquivariantLinear": "TiedLookup",
    "AxisLinear": "TiedLookup",
    "FreeLinear": "FreeLookup",
    "Convolution": "WindowLookup",
    "AxisConvolution": "WindowLookup",
    "FreeConvolution": "FreeWindowLookup",
}


def positions_of(scope: Scope, x: ir.Value) -> Positions | None:
    """Those of a large category, if `x` is its indicators with any axes moved or repeated."""
    if found := scope.program.positions.get(x):
        return found
    if not isinstance(x.op, ir.MoveAxes | ir.Subscript | ir.Expand):
        return None
    inner, *sizes = x.operands
    if x.op.keeps_features(len(inner.shape)) and (found := positions_of(scope, inner)):
        return found._replace(value=x.op(found.value, *sizes))
    return None


def applied(scope: Scope, linear: ir.Linear, x: ir.Value, *shape: ir.Value) -> ir.Value:
    """`linear(x, *shape)`. Its member must have no other use, since it may become a lookup."""
    parts = x.operands if isinstance(x.op, ir.Concatenate) else (x,)
    found = [positions_of(scope, part) or Positions(part, 0) for part in parts]
    if not any(classes := tuple(each.classes for each in found)):
        return linear(x, *shape)
    scope.note(NOTE)
    assert isinstance(linear.member.constructor, Apply)
    linear.member.constructor = _lookup(linear.member.constructor, classes)
    frames = linear.frames if isinstance(linear, ir.Convolve) else None
    return ir.Embed(linear.member, classes, frames)(*(each.value for each in found), *shape)


def _lookup(layer: Apply, classes: Sequence[int]) -> Term:
    def renamed(name: Term) -> Term:
        assert isinstance(name, Name)
        return Name(LOOKUPS[name.text])

    keywords = dict(layer.keywords, classes=tuple(classes))
    if layer.function in (Name("PlacedWindow"), Name("PartlyPlacedWindow")):
        *others, inner = layer.arguments  # the class of its map
        return apply(layer.function, *others, renamed(inner), **keywords)
    return apply(renamed(layer.function), *layer.arguments, **keywords)


def before_rows(
    scope: Scope, each: Callable[[ir.Value], ir.Value], x: ir.Value, bias: bool
) -> ir.Value:
    """`each(x)`, for a map of each row. A large category is mapped before a gather or a sum."""
    inner, steps = x, []
    while isinstance(inner.op, ir.Gather) or (inner.op == ir.SegmentReduce("sum") and not bias):
        steps.append(inner)
        inner = inner.operands[0]
    if not positions_of(scope, inner):
        return each(x)
    y = each(inner)
    for step in reversed(steps):
        y = step.op(y, *step.operands[1:])
    return y


def drop_unread_indicators(
    program: Program, stage: ir.Function, results: Sequence[ir.Value]
) -> None:
    """Those that only lookups stand for, and what was made from them."""
    live = set(ir.in_order(results))
    dead = {x for x in program.positions if x not in live}
    for value in ir.in_order(stage.body, live):
        if dead.intersection(value.operands):
            dead.add(value)
    stage.body = [value for value in stage.body if value not in dead]

"""Takes work off the edges, and off the many rows that share one owner's value.

A map commutes with a gather, so it can run before it. A linear one commutes with a sum too, and can
run after it.
"""

from gdldsl import ir
from gdldsl.passes.rewriting import Found, Uses, is_same, rewrite

# The row-wise operations that a map is made of. A standardization must see the rows that it fits.
_MOVABLE = ir.Linear | ir.View | ir.Add | ir.Concatenate | ir.Reduce


def hoist(module: ir.Module) -> None:
    rewrite(module, "hoist", _after_the_sum)
    rewrite(module, "hoist", _before_the_gather)


def _after_the_sum(value: ir.Value, uses: Uses) -> Found | None:
    """sum(f(x)) = f(sum(x)), unless f could narrow x before x is gathered."""
    if not (isinstance(value.op, ir.SegmentReduce) and value.op.by in ("sum", "mean")):
        return None
    message, segments = value.operands
    if not (mapped := _first_map(message, uses)):
        return None
    assert isinstance(mapped.op, ir.Linear)
    narrows = mapped.op.map.target.features < mapped.op.map.source.features
    if mapped is message and narrows and _is_gathered(mapped):
        return None
    x, *others = message.operands
    note = f"Linear maps run once after a {value.op.by}, and not on each of its terms."
    return Found(message.op(value.op(x, segments), *others), note if mapped is message else "")


def _first_map(x: ir.Value, uses: Uses) -> ir.Value | None:
    """The nearest linear map that `x` is a linear function of, with nothing else reading either."""
    while x.op.is_linear and isinstance(x.op, _MOVABLE) and uses[x] == 1:
        if isinstance(x.op, ir.Linear):
            return x
        x = x.operands[0]
    return None


def _is_gathered(x: ir.Value) -> bool:
    while isinstance(x.op, _MOVABLE):
        x = x.operands[0]
    return isinstance(x.op, ir.Gather)


def _before_the_gather(value: ir.Value, uses: Uses) -> Found | None:
    """f(gather(x), gather(y)) = gather(f(x, y)). Repeats along an axis are free, and stay last."""
    if not isinstance(value.op, _MOVABLE) or isinstance(value.op, ir.Expand):
        return None
    tensors = [x for x in value.operands if isinstance(x.type, ir.TensorType)]
    if not all(isinstance(x.op, ir.Gather) and not x.op.selects for x in tensors):
        return None
    segments = tensors[0].operands[1]
    if not all(is_same(x.operands[1], segments) for x in tensors):
        return None
    result = value.op(*(x.operands[0] if x in tensors else x for x in value.operands))
    note = "Linear maps run before a gather, so once for each node and not for each of its edges."
    if not isinstance(segments.op, ir.End):
        note = "Linear maps run before a broadcast, so once for all the rows that share a value."
    return Found(ir.gather(result, segments), note if isinstance(value.op, ir.Linear) else "")

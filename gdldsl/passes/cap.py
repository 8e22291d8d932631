"""Works out each `Shrink`: a bound on the slope of a linear expression, from its nodes' norms.

The norm of a sum is at most the sum of the norms, and that of a chain at most their product.
"""

import functools

from gdldsl import ir
from gdldsl.ir import Value
from gdldsl.ir.terms import Attribute, Infix, Name, Term, apply
from gdldsl.passes.rewriting import Found, Uses, is_same, rewrite, summands

NORMS = {
    "Dense": "dense_norm",
    "EquivariantLinear": "tied_norm",
    "Convolution": "kernel_norm",
    "ModeFilter": "filter_norm",
}

Chain = list[Term]  # the factors of one path's bound


def cap(module: ir.Module) -> None:
    rewrite(module, "cap", _shrink)


def _shrink(value: Value, uses: Uses) -> Found | None:
    if not isinstance(value.op, ir.Shrink):
        return None
    limit, *sums = value.operands
    chains = [chain for total in sums for chain in _chains(total)]
    bounds = [functools.reduce(functools.partial(Infix, "*"), chain) for chain in chains]
    term = apply("within_cap", limit, *bounds) if bounds else 1.0
    note = "Each step is scaled down where the bounds on its maps' norms add up to over its share."
    return Found(ir.runtime(term, value.type), note)


def _chains(x: Value) -> list[Chain]:
    """One for each path from `x` back to a state or to an operand of the stage."""
    match x:
        case Value(ir.Parameter() | ir.Call() | ir.Item()):
            return [[]]
        case Value(ir.Add(subtracts=False)):
            return [chain for term in summands(x) for chain in _chains(term)]
        case Value(ir.Gather(), (Value(ir.SegmentReduce("mean"), (y, inner)), outer)):
            if is_same(inner, outer):  # an orthogonal projection
                return _chains(y)
    return [[*_factors(x), *chain] for chain in _chains(x.operands[0])]


def _factors(x: Value) -> Chain:
    """Those of one node, whose product bounds its norm as a map of its first operand."""
    match op := x.op:
        case ir.Linear(member):
            return [apply(NORMS[op.map.kind], member)]
        case ir.Filter(member) if member.map:  # no function of an eigenvalue is above 1 in size
            norms = apply("map", Name(NORMS[member.map.kind]), Attribute(member, "maps"))
            return [apply("sum", norms)]
        case ir.Standardize(member):
            return [apply(Attribute(member, "factor"))]
        case ir.OverCells():
            return [Infix("**", apply("math.prod", x.operands[1]), 0.5)]
        case ir.Expand(sizes):
            copies = [*(size for size in sizes if size not in (-1, None)), *x.operands[1:]]
            return [Infix("**", count, 0.5) for count in copies]
        case ir.View() | ir.Reduce("mean") | ir.Runtime(is_nonexpansive=True):
            return []
    raise ir.IllTyped(f"no bound is known on the slope of {type(op).__name__}")

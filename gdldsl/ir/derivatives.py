"""A derivative, whose cost is that of the pass back through all that lies between its ends."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

from gdldsl.ir.costs import FREE, Cost, summed
from gdldsl.ir.structure import Call, Runtime
from gdldsl.ir.types import Type
from gdldsl.ir.values import Value, in_order


@dataclass(frozen=True)
class Derivative(Runtime):
    """It pays for the pass back from `of` to the values `by`, however the passes rewrite that."""

    of: tuple[Value, ...] = ()
    by: tuple[Value, ...] = ()

    def cost(self, result: Type, *operands: Type) -> Cost:
        return super().cost(result, *operands) + _backward(self.of, set(self.by))


def _backward(results: Iterable[Value], varying: set[Value]) -> Cost:
    """Adds to `varying` all that is computed from it. Weights get no gradient."""
    costs = []
    for value in in_order(results):
        if any(varies := [operand in varying for operand in value.operands]):
            varying.add(value)
            if isinstance(value.op, Call):
                costs.append(_through_call(value.op, varies))
            else:
                types = (operand.type for operand in value.operands)
                costs.append(value.op.backward_cost(varies, value.type, *types))
    return summed(costs)


def _through_call(call: Call, varies: Sequence[bool]) -> Cost:
    function, cost = call.callee, FREE
    given = set(compress(function.parameters, varies))
    for _ in range(call.member.count or 1):
        cost += _backward(function.results, varying := set(given))
        carried = zip(function.results, call.carried, strict=False)
        given |= {function.parameters[at] for x, at in carried if at is not None and x in varying}
    return cost

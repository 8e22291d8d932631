"""Results of one call that go on together stay in their tuple, as a person would leave them."""

from collections.abc import Iterator
from typing import NamedTuple

from gdldsl import ir
from gdldsl.ir import Value
from gdldsl.ir.terms import Starred, Term, apply


class Packed(NamedTuple):
    """Only the `reader` takes the `items` of the call `whole`, and its code is `term`.

    Without a reader, the function returns them.
    """

    whole: Value
    items: tuple[Value, ...]
    reader: Value | None = None
    term: Term = None


def packed_in(function: ir.Function) -> Iterator[Packed]:
    uses = function.uses()

    def whole_of(items: tuple[Value, ...]) -> Value | None:
        """The call whose results these are, all and in order, if nothing else reads them."""
        if len(items) < 2 or [x.op for x in items] != list(map(ir.Item, range(len(items)))):
            return None
        whole, *others = {x.operands[0] for x in items}
        is_private = uses[whole] == sum(uses[x] for x in items) == len(items)
        is_all = isinstance(whole.type, ir.Several) and len(whole.type.items) == len(items)
        is_loop = isinstance(whole.op, ir.Call) and whole.op.member.count
        return whole if is_private and is_all and not others and not is_loop else None

    results = tuple(function.results)
    if (whole := whole_of(results)) and isinstance(whole.op, ir.Call):
        yield Packed(whole, results)
    for value in function.values():
        xs = value.operands
        match value.op:
            case ir.Interaction(member) if (whole := whole_of(xs[:-1])) and whole.hint:
                yield Packed(whole, xs[:-1], value, apply(member, whole, xs[-1]))
            case ir.Call(member) if member in function.methods:
                for at in range(len(xs)):
                    if (whole := whole_of(xs[at:])) and whole.hint:
                        yield Packed(whole, xs[at:], value, apply(member, *xs[:at], Starred(whole)))

"""Checks that a module is well formed and well typed, as lowering and each pass must leave it."""

from gdldsl.ir import terms
from gdldsl.ir.module import Module
from gdldsl.ir.structure import Parameter
from gdldsl.ir.types import IllTyped, fits, require
from gdldsl.ir.values import Function, Member, Value


def validate(module: Module) -> None:
    """Raises IllTyped, naming the function and the node."""
    for function in module.model.functions():
        for each in function.with_methods():
            _validate(each, {*function.members, *function.methods})


def _validate(function: Function, members: set[Member]) -> None:
    defined = set(function.parameters)
    for value in function.values():
        try:
            _check(value, function, defined, members)
        except (IllTyped, ValueError, IndexError) as fault:  # the last two: too few operands
            node = value.hint or type(value.op).__name__
            raise IllTyped(f"{function.hint}, at `{node}`: {fault}") from None
        defined.add(value)


def members_of(value: Value) -> list[Member]:
    """Those that its operation names."""
    return [x for x in terms.leaves(tuple(vars(value.op).values())) if isinstance(x, Member)]


def _check(value: Value, function: Function, defined: set[Value], members: set[Member]) -> None:
    is_own = value.owner in (None, function) and not isinstance(value.op, Parameter)
    require(is_own, "it belongs to another function")
    require(defined.issuperset(value.operands), "it is computed from itself")
    require(members.issuperset(members_of(value)), "it uses a member of another function")
    found = value.op.type(*(operand.type for operand in value.operands))
    if not fits(found, value.type):
        raise IllTyped(f"it is marked as {value.type}, and computes {found}")

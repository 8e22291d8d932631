"""Parameters, calls of other functions, and calls of the runtime that need no analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

from gdldsl.ir import rowwise, terms
from gdldsl.ir.costs import FREE, Cost, summed
from gdldsl.ir.sizes import Size
from gdldsl.ir.terms import Term
from gdldsl.ir.types import IllTyped, Several, Structure, TensorType, Type, fits, require, tensor
from gdldsl.ir.values import Applied, Function, Member, Op, Value, in_order


@dataclass(frozen=True)
class Parameter(Op):
    declared: Type

    def type(self, *operands: Type) -> Type:
        return self.declared

    def cost(self, result: Type, *operands: Type) -> Cost:
        return FREE


@dataclass(frozen=True)
class Runtime(Op):
    """The `term`, in which `Operand(i)` stands for operand i. It states its own signature.

    If it `is_nonexpansive`, it is linear in its first operand, with a norm of at most 1.
    """

    term: Term
    takes: tuple[Type, ...]
    gives: Type
    stated: Cost | None = None
    checks: bool = False
    is_nonexpansive: bool = False

    def type(self, *operands: Type) -> Type:
        _require_fit(operands, self.takes)
        return self.gives

    def cost(self, result: Type, *operands: Type) -> Cost:
        return self.stated or super().cost(result, *operands)

    def backward_cost(self, varies: Sequence[bool], result: Type, *operands: Type) -> Cost:
        """A product of two tensors that vary takes one product for each."""
        count = sum(isinstance(x, TensorType) for x in compress(operands, varies))
        return self.cost(result, *operands) * (2 if count > 1 else 1)

    def maps(self, result: Type, *operands: Type) -> list[Applied]:
        match self.term:
            case terms.Apply(Member() as member) if member.map:
                return [Applied(member, tensor(result).shape[:-1])]
        return []

    @property
    def is_rowwise(self) -> bool:
        return rowwise.is_rowwise(self.term)

    @property
    def has_effect(self) -> bool:
        return self.checks


@dataclass(frozen=True)
class Call(Op):
    """Runs the instances of `member` in turn. Result i is the next one's argument `carried[i]`."""

    member: Member
    carried: tuple[int | None, ...] = ()

    @property
    def callee(self) -> Function:
        assert self.member.callee
        return self.member.callee

    @property
    def is_rowwise(self) -> bool:
        return self.callee.is_rowwise

    def type(self, *operands: Type) -> Type:
        _require_fit(operands, [parameter.type for parameter in self.callee.parameters])
        results = [result.type for result in self.callee.results]
        for result, place in zip(results, self.carried, strict=False):
            if place is not None:
                _require_fit([result], [operands[place]])
        return results[0] if len(results) == 1 else Several(tuple(results))

    def cost(self, result: Type, *operands: Type) -> Cost:
        return cost_of(self.callee) * (self.member.count or 1)


@dataclass(frozen=True)
class Item(Op):
    place: int

    def type(self, *operands: Type) -> Type:
        (several,) = operands
        require(isinstance(several, Several), f"expected several values, found {several}")
        assert isinstance(several, Several)
        return several.items[self.place]

    def cost(self, result: Type, *operands: Type) -> Cost:
        return FREE


def cost_of(function: Function) -> Cost:
    return summed(value.cost for value in function.values())


def runtime(
    term: Term,
    gives: Type,
    cost: Cost | Size | None = None,
    checks: bool = False,
    is_nonexpansive: bool = False,
) -> Value:
    """The values within `term` become the operands. One that `checks` may raise, and so stays.

    A `cost` that is only a size counts elementwise operations.
    """
    operands: dict[Value, terms.Operand] = {}

    def placed(leaf: Term) -> Term:
        if isinstance(leaf, Value):
            return operands.setdefault(leaf, terms.Operand(len(operands)))
        return leaf

    term = terms.mapped(term, placed)
    takes = tuple(value.type for value in operands)
    stated = cost if cost is None or isinstance(cost, Cost) else Cost(other=cost)
    return Runtime(term, takes, gives, stated, checks, is_nonexpansive)(*operands)


def like(x: Value, term: Term, cost: Cost | Size | None = None) -> Value:
    """A call of the runtime whose result has the shape of `x`."""
    return runtime(term, TensorType(x.shape), cost)


def integer(size: Size, term: Term) -> Value:
    return runtime(term, Structure("int", (size,)))


def items(several: Value) -> list[Value]:
    """The values that a call returns."""
    if not isinstance(several.type, Several):
        return [several]
    return [Item(place)(several) for place in range(len(several.type.items))]


def close(function: Function, results: Sequence[Value], first: Sequence[Value] = ()) -> list[Value]:
    """Ends `function`. The statements of other functions that it reads become its parameters.

    Returns those, which are its arguments: the `first`, the other tensors, then the structures.
    """
    outer = dict.fromkeys(first)
    stack, inner = [*function.body, *results][::-1], set[Value]()
    while stack:
        if (value := stack.pop()).owner not in (None, function):
            outer.setdefault(value)
        elif value not in inner:
            inner.add(value)
            stack += value.operands[::-1]
    arguments = sorted(outer, key=lambda value: not isinstance(value.type, TensorType))
    own = {v: Value(Parameter(v.type), (), v.type, v.hint, function) for v in arguments}
    for value in list(in_order([*function.body, *results], arguments)):
        operands = tuple(own[operand] for operand in value.operands)
        # An expression without a name may be the caller's too.
        own[value] = value if value.owner else replace(value)
        own[value].operands = operands
    function.parameters = [own[value] for value in arguments]
    function.results = [own[value] for value in results]
    return arguments


def _require_fit(found: Sequence[Type], wanted: Sequence[Type]) -> None:
    if len(found) != len(wanted) or not all(map(fits, found, wanted)):
        raise IllTyped(f"expected {Several(tuple(wanted))}, found {Several(tuple(found))}")

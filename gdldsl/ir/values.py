"""A value is the one result of one operation, and a function is a sequence of them."""

import keyword
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gdldsl.ir.costs import Cost
from gdldsl.ir.sizes import Size, product, total
from gdldsl.ir.terms import Term
from gdldsl.ir.types import TensorType, Type, tensor
from gdldsl.runtime.layouts import Layout


class Op(ABC):
    """An operation: a frozen class with its typing rule and its cost."""

    @abstractmethod
    def type(self, *operands: Type) -> Type:
        """Raises IllTyped."""

    def cost(self, result: Type, *operands: Type) -> Cost:
        """By default that of its `maps`, and one operation for each number of the result."""
        products = total(each.map.products * each.times for each in self.maps(result, *operands))
        return Cost(products, other=result.numbers if isinstance(result, TensorType) else 0)

    def backward_cost(self, varies: Sequence[bool], result: Type, *operands: Type) -> Cost:
        """That of the gradients by the operands that vary. By default, as much as forwards."""
        return self.cost(result, *operands)

    def maps(self, result: Type, *operands: Type) -> list["Applied"]:
        """The members that it applies as linear maps."""
        return []

    @property
    def is_rowwise(self) -> bool:
        """Whether it computes each row from that row of its tensors alone, and each alike."""
        return False

    @property
    def is_linear(self) -> bool:
        """Whether it is a linear function of its first operand, with no constant term."""
        return False

    @property
    def has_effect(self) -> bool:
        """Whether it must run though nothing reads its result."""
        return False

    def __call__(self, *operands: "Value") -> "Value":
        return Value(self, operands, self.type(*(operand.type for operand in operands)))


class RowwiseOp(Op):
    @property
    def is_rowwise(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class Value:
    """One that has an `owner` is a statement of that function, under a name like `hint`."""

    op: Op
    operands: tuple["Value", ...]
    type: Type
    hint: str = ""
    owner: "Function | None" = None
    comment: str = ""

    @property
    def shape(self) -> tuple[Size, ...]:
        return tensor(self.type).shape

    @property
    def cost(self) -> Cost:
        return self.op.cost(self.type, *(operand.type for operand in self.operands))

    @property
    def maps(self) -> list["Applied"]:
        return self.op.maps(self.type, *(operand.type for operand in self.operands))

    def become(self, other: "Value") -> None:
        """Computes the same in another way. All that reads this value then reads that."""
        self.op, self.operands = other.op, other.operands


@dataclass(frozen=True)
class LinearMap:
    """[..., *source] -> [..., *target], in `products` multiplications for each leading element.

    An element reads the labels of `across` whole, and those of `graphs` along the listed pairs.
    """

    kind: str
    source: Layout
    target: Layout
    bias: bool
    products: int
    taps: int = 1
    across: tuple[str, ...] = ()
    graphs: Mapping[str, tuple[tuple[int, int], ...]] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Member:
    """A submodule or parameter. `name` is its part of a key of the `state_dict`.

    It is built by `constructor`, or else it is `count` instances of `callee`; one if `count` is 0.
    `map` describes a linear map, a table, or each map of a filter.
    """

    name: str
    constructor: Term = None
    map: LinearMap | None = None
    callee: "Function | None" = None
    count: int = 0


class Applied(NamedTuple):
    """`member`, with so many `copies` of its map, on each element along the `leading` axes."""

    member: Member
    leading: tuple[Size, ...]
    copies: int = 1

    @property
    def map(self) -> LinearMap:
        assert self.member.map
        return self.member.map

    @property
    def times(self) -> Size:
        return self.copies * product(self.leading)


class Namer:
    def __init__(
        self, taken: Iterable[str] = (), is_reserved: Callable[[str], bool] = keyword.iskeyword
    ) -> None:
        self.taken, self.is_reserved = set(taken), is_reserved

    def fresh(self, hint: str) -> str:
        name, count = f"{hint}_" if self.is_reserved(hint) else hint, 1
        while name in self.taken:
            count += 1
            name = f"{hint}_{count}"
        self.taken.add(name)
        return name


@dataclass(eq=False, repr=False)
class Function:
    """A class of the generated module: its members, and its `forward`.

    `body` has the values that have names. All others stand within the expressions that read them.
    `block` names the user's module that its constructor takes, if it takes one.
    The callees of its `methods` are further methods of the class, which use its members.
    """

    hint: str
    summary: str
    stage: str = ""
    block: str = ""
    members: list[Member] = field(default_factory=list)
    parameters: list[Value] = field(default_factory=list)
    body: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    methods: list[Member] = field(default_factory=list)
    is_rowwise: bool = False  # as the pass `outline` has found
    _attributes: Namer = field(default_factory=Namer)

    def add(self, member: Member) -> Member:
        """Members keep their order, in which they draw their first weights."""
        member.name = self._attributes.fresh(member.name)
        self.members.append(member)
        return member

    def add_method(self, method: "Function") -> Member:
        method.hint = self._attributes.fresh(method.hint)
        self.methods.append(Member(method.hint, callee=method))
        return self.methods[-1]

    def with_methods(self) -> list["Function"]:
        return [self, *(method.callee for method in self.methods if method.callee)]

    def all_values(self) -> list[Value]:
        """Its `values`, and those of its methods."""
        return [value for each in self.with_methods() for value in each.values()]

    def let(self, hint: str, value: Value, at: int | None = None) -> Value:
        """Makes `value` a statement, unless it is one."""
        if value.owner is None:
            value.hint, value.owner = hint, self
            self.body.insert(len(self.body) if at is None else at, value)
        return value

    def values(self) -> list[Value]:
        """All but the parameters, each after its operands."""
        found = in_order([*self.body, *self.results], set(self.parameters))
        return list(found)

    def uses(self) -> Counter[Value]:
        read = (operand for value in self.values() for operand in value.operands)
        return Counter([*read, *self.results])

    def functions(self) -> Iterator["Function"]:
        """Those that it calls, each before its caller, and then itself."""
        for member in self.members:
            if member.callee:
                yield from member.callee.functions()
        yield self


def in_order(roots: Iterable[Value], known: Iterable[Value] = ()) -> Iterator[Value]:
    """All that `roots` are computed from, down to the `known` values: operands first."""
    seen = set(known)
    for root in roots:
        stack = [(root, False)]
        while stack:
            value, is_ready = stack.pop()
            if is_ready:
                yield value
            elif value not in seen:
                seen.add(value)
                stack += [(value, True), *((operand, False) for operand in value.operands[::-1])]

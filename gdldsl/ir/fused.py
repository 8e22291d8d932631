"""Operations that stand for several, and never hold what lies between them."""

from dataclasses import dataclass
from typing import Literal

from gdldsl.ir.costs import Cost
from gdldsl.ir.dense import Activate, Activation, Add, Convolve, Linear, broadcast
from gdldsl.ir.sizes import product
from gdldsl.ir.sparse import with_rows
from gdldsl.ir.types import Type, real, require, sizes_of, tensor
from gdldsl.ir.values import Applied, Member, Op, RowwiseOp


@dataclass(frozen=True)
class Neighbours(Op):
    """out_i = the aggregate of x_j over the edges j -> i. Its operands are `x` and the graph."""

    by: Literal["sum", "mean", "max"]

    def type(self, *operands: Type) -> Type:
        x, graph = operands
        return with_rows(x, *sizes_of(graph, "Graph")[1:])

    def cost(self, result: Type, *operands: Type) -> Cost:
        edges = sizes_of(operands[1], "Graph")[0]
        return Cost(aggregated=edges * product(tensor(result).shape[1:]))


@dataclass(frozen=True)
class Messages(Op):
    """A reduction over edges with the body activation(source_j + target_i + t_e).

    It takes `source`, `target`, the graph, and perhaps t_e, or what `edge_map` makes t_e of.
    Under `"attention"` the body gives scores for `heads`, by which source_j + t_e is weighed.
    """

    by: Literal["sum", "mean", "max", "attention"]
    activation: Activation
    edge_map: Member | None = None
    score: Member | None = None
    heads: int = 1

    def type(self, *operands: Type) -> Type:
        source, target, graph, *edge = operands
        edges, sources, targets = sizes_of(graph, "Graph")
        sent = real(with_rows(source, sources, edges))
        own = real(with_rows(target, targets, edges))
        require(sent.shape == own.shape, f"the ends {source} and {target} differ in shape")
        for term in (real(Linear(self.edge_map).type(x) if self.edge_map else x) for x in edge):
            require(term.shape[0] == edges, f"{term} is not on the edges")
            require(
                broadcast(term.shape[1:], sent.shape[1:]) == sent.shape[1:], "a term is too wide"
            )
        return with_rows(Activate(self.activation).type(sent), edges, targets)

    def cost(self, result: Type, *operands: Type) -> Cost:
        _, _, graph, *edge = operands
        edges, (_, *axes, features) = sizes_of(graph, "Graph")[0], tensor(result).shape
        each = Cost(aggregated=features, other=(2 + len(edge)) * features)
        if self.by == "attention":  # a softmax takes a maximum and a sum
            each += Cost(aggregated=2 * self.heads, other=3 * features)
        return super().cost(result, *operands) + each * (edges * product(axes))

    def maps(self, result: Type, *operands: Type) -> list[Applied]:
        return [Linear(self.edge_map).on(operands[3])] if self.edge_map else []


@dataclass(frozen=True)
class AddScaled(RowwiseOp):
    """a + factor b."""

    factor: float

    def type(self, *operands: Type) -> Type:
        return Add().type(*operands)


@dataclass(frozen=True)
class ConvolveTogether(Op):
    """The sum of each of `members` on its operand. The last operand is the grid's shape."""

    members: tuple[Member, ...]

    def type(self, *operands: Type) -> Type:
        pairs = zip(self.members, operands[:-1], strict=True)
        first, *others = (Convolve(member).type(x, operands[-1]) for member, x in pairs)
        require(all(other == first for other in others), "the convolutions differ in their results")
        return first

    def maps(self, result: Type, *operands: Type) -> list[Applied]:
        return [Linear(each).on(x) for each, x in zip(self.members, operands[:-1], strict=True)]

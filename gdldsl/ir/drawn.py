"""Operations on the part of a graph that training has drawn. On any other they change nothing."""

from dataclasses import dataclass
from typing import Literal

from gdldsl.ir.costs import FREE, Cost
from gdldsl.ir.sparse import with_rows
from gdldsl.ir.types import Type, require, sizes_of, tensor
from gdldsl.ir.values import Op


class _Free(Op):
    def cost(self, result: Type, *operands: Type) -> Cost:
        return FREE


@dataclass(frozen=True)
class Hop(_Free):
    """The graph of the edges that were drawn for this layer."""

    def type(self, *operands: Type) -> Type:
        (graph,) = operands
        sizes_of(graph, "Graph")
        return graph


@dataclass(frozen=True)
class InHop(_Free):
    """Of a tensor on all edges or on all targets, the rows that a hop holds."""

    rows: Literal["edges", "receivers"]

    def type(self, *operands: Type) -> Type:
        x, hop = operands
        edges, _, targets = sizes_of(hop, "Graph")
        wanted = edges if self.rows == "edges" else targets
        require(tensor(x).shape[0] == wanted, f"expected a tensor on {wanted}, found {x}")
        return x


@dataclass(frozen=True)
class ToFullDegree(_Free):
    """A sum over a hop, times each target's degree over its drawn edges."""

    def type(self, *operands: Type) -> Type:
        total, hop = operands
        targets = sizes_of(hop, "Graph")[2]
        return with_rows(total, targets, targets)

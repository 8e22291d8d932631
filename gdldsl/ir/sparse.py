"""Operations between rows: along edges, and between elements and their owners."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gdldsl.ir.costs import FREE, Cost
from gdldsl.ir.dense import Linear
from gdldsl.ir.sizes import Size, Symbol, product, total, unknown
from gdldsl.ir.types import Structure, TensorType, Type, real, require, sizes_of, tensor
from gdldsl.ir.values import Applied, Member, Op, Value

Side = Literal["source", "target"]
Aggregate = Literal["sum", "mean", "max", "tempered_sum"]
SIDES: tuple[Side, Side] = ("source", "target")


def with_rows(x: Type, rows: Size, wanted: Size) -> TensorType:
    """`x`, which must be on `rows`, on the rows `wanted`."""
    found = real(x)
    require(found.shape[0] == rows, f"expected a tensor on {rows}, found {found}")
    return replace(found, shape=(wanted, *found.shape[1:]))


@dataclass(frozen=True)
class Search(Op):
    """The `edges` to each point from those within the radius `reach`, so many nearest, or all.

    It takes the input `points`, their samples, and the input `cell` if it names one.
    """

    edges: str
    points: str
    by: Literal["radius", "nearest", "all_pairs"]
    reach: float | None = None
    cell: str | None = None

    def type(self, *operands: Type) -> Type:
        points, owners, *cell = operands
        rows, samples = sizes_of(owners, "Segments")
        _, dims = with_rows(points, rows, rows).shape
        wanted = [(samples, dims * dims)] if self.cell else []
        require([real(each).shape for each in cell] == wanted, f"expected cells of {wanted}")
        return Structure("Neighbourhood", (unknown(Symbol("neighbours", self.edges)), rows, rows))

    def cost(self, result: Type, *operands: Type) -> Cost:
        """That of the lengths of the steps that it finds."""
        return Cost(other=3 * sizes_of(result, "Neighbourhood")[0] * tensor(operands[0]).shape[1])


@dataclass(frozen=True)
class End(Op):
    """Each edge's source or target, as segments."""

    side: Side

    def type(self, *operands: Type) -> Type:
        (graph,) = operands
        edges, *nodes = sizes_of(graph, "Graph")
        return Structure("Segments", (edges, nodes[SIDES.index(self.side)]))


@dataclass(frozen=True)
class Gather(Op):
    """Each row gets its owner's value. If that `selects`, the rows are fewer than the owners."""

    selects: bool = False

    def type(self, *operands: Type) -> Type:
        x, segments = operands
        rows, owners = sizes_of(segments, "Segments")
        return with_rows(x, owners, rows)

    def cost(self, result: Type, *operands: Type) -> Cost:
        return FREE

    def backward_cost(self, varies: Sequence[bool], result: Type, *operands: Type) -> Cost:
        return Cost(aggregated=tensor(result).numbers)


@dataclass(frozen=True)
class SegmentReduce(Op):
    """Each owner gets the aggregate of its rows, or 0."""

    by: Aggregate

    def type(self, *operands: Type) -> Type:
        x, segments = operands
        return with_rows(x, *sizes_of(segments, "Segments"))

    def cost(self, result: Type, *operands: Type) -> Cost:
        return Cost(aggregated=tensor(operands[0]).numbers)

    def backward_cost(self, varies: Sequence[bool], result: Type, *operands: Type) -> Cost:
        return FREE


@dataclass(frozen=True)
class SegmentSoftmax(Op):
    def type(self, *operands: Type) -> Type:
        x, segments = operands
        rows, _ = sizes_of(segments, "Segments")
        return with_rows(x, rows, rows)

    def cost(self, result: Type, *operands: Type) -> Cost:
        return Cost(aggregated=2, other=3) * tensor(result).numbers


@dataclass(frozen=True)
class Filter(Op):
    """The sum over k <= degree of map_k(f_k(L) x), for `x` and the Laplacian L.

    Each degree takes `steps` products with L: one for a polynomial, or else those of a solve.
    `weights` names the input that weighs L's edges.
    """

    member: Member
    degree: int
    is_rational: bool
    steps: Size = 1
    weights: str | None = None

    def type(self, *operands: Type) -> Type:
        x, laplacian = operands
        _, nodes = sizes_of(laplacian, "Laplacian")
        return Linear(self.member).type(with_rows(x, nodes, nodes))

    def maps(self, result: Type, *operands: Type) -> list[Applied]:
        return [Linear(self.member).on(operands[0])._replace(copies=self.degree + 1)]

    def cost(self, result: Type, *operands: Type) -> Cost:
        numbers = total(sizes_of(operands[1], "Laplacian")) * product(tensor(result).shape[1:])
        products = Cost(aggregated=numbers, other=numbers) * (self.degree * self.steps)
        return super().cost(result, *operands) + products


def gather(x: Value, segments: Value) -> Value:
    return Gather()(x, segments)


def at_end(x: Value, graph: Value, side: Side) -> Value:
    """For each edge, the value at that end."""
    return gather(x, End(side)(graph))


def segment(by: Aggregate, x: Value, segments: Value) -> Value:
    return SegmentReduce(by)(x, segments)


def into_targets(by: Aggregate, x: Value, graph: Value) -> Value:
    """For each node, the aggregate over its incoming edges."""
    return segment(by, x, End("target")(graph))

"""The rows that a program runs on, and the check that its operands fit them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gdldsl.kernels.programs.program import OWN, SHARED, Array, Program
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments

# The indices of `edges_of`.
SOURCE, TARGET = 1, 2


class Rows:
    """`count` rows, each with an owner in each of `indices`, which must not change."""

    __slots__ = ("count", "indices", "prepared")

    def __init__(self, count: int, *indices: Segments) -> None:
        if any(each.index.shape != (count,) for each in indices):
            raise ValueError(f"expected an index for each of {count} rows")
        self.count, self.indices = count, indices
        self.prepared: dict[object, Any] = {}  # by the back ends

    def shape_of(self, array: Array) -> tuple[int, ...]:
        shape, index, _ = array
        if index == SHARED:
            return shape
        return (self.count if index == OWN else self.indices[index - 1].total, *shape)

    def check(self, program: Program, operands: Sequence[Tensor]) -> None:
        """A kernel trusts these shapes, so nothing may reach one without this."""
        dtype, device = operands[0].dtype, operands[0].device
        for x, shape in zip(operands, map(self.shape_of, program.operands), strict=True):
            if x.shape != shape or x.dtype is not dtype or x.device != device:
                expected = f"expected {dtype} {list(shape)} on {device}"
                raise ValueError(f"{expected}, got {x.dtype} {list(x.shape)} on {x.device}")


def edges_of(graph: Graph) -> Rows:
    """They stay with the graph, and so does all that is prepared for them."""
    if "rows" not in graph.incoming:
        graph.incoming["rows"] = Rows(graph.source.index.shape[0], graph.source, graph.target)
    return graph.incoming["rows"]

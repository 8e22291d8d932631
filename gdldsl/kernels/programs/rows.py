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
        if array.index == SHARED:
            return array.shape
        rows = self.count if array.index == OWN else self.indices[array.index - 1].total
        return (rows, *array.shape)

    def check(self, program: Program, operands: Sequence[Tensor]) -> None:
        """A kernel trusts these shapes, so nothing may reach one without this."""
        dtype, device = operands[0].dtype, operands[0].device
        for x, array in zip(operands, program.operands, strict=True):
            if x.shape != self.shape_of(array) or x.dtype != dtype or x.device != device:
                expected = f"{dtype} {list(self.shape_of(array))} on {device}"
                raise ValueError(
                    f"expected {expected}, got {x.dtype} {list(x.shape)} on {x.device}"
                )


def edges_of(graph: Graph) -> Rows:
    """They stay with the graph, and so does all that is prepared for them."""
    if "rows" not in graph.incoming:
        graph.incoming["rows"] = Rows(graph.source.index.shape[0], graph.source, graph.target)
    return graph.incoming["rows"]

"""The rows that a program runs on, and the check that its operands fit them."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from torch import Tensor

from gdldsl.kernels.programs.program import OWN, SHARED, Array, Program
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments

# The indices of `edges_of`.
SOURCE, TARGET = 1, 2

_form_of = attrgetter("shape", "dtype", "device")


class Rows:
    """`count` rows, each with an owner in each of `indices`, which must not change."""

    __slots__ = ("count", "indices", "leading", "prepared")

    def __init__(self, count: int, *indices: Segments) -> None:
        if any(each.index.shape != (count,) for each in indices):
            raise ValueError(f"expected an index for each of {count} rows")
        self.count, self.indices = count, indices
        # The axis before an array's shape, by its `index`.
        self.leading: dict[int, tuple[int, ...]] = {SHARED: (), OWN: (count,)}
        self.leading |= {number: (each.total,) for number, each in enumerate(indices, 1)}
        self.prepared: dict[object, Any] = {}  # by the back ends

    def shape_of(self, array: Array) -> tuple[int, ...]:
        return self.leading[array.index] + array.shape

    def check(self, program: Program, operands: Sequence[Tensor]) -> None:
        """A kernel trusts these shapes, so nothing may reach one without this."""
        dtype, device, leading = operands[0].dtype, operands[0].device, self.leading
        expected = [(leading[index] + shape, dtype, device) for shape, index, _ in program.operands]
        if (found := list(map(_form_of, operands))) != expected:
            pair = next(pair for pair in zip(expected, found, strict=True) if pair[0] != pair[1])
            texts = (f"{dtype} {list(shape)} on {device}" for shape, dtype, device in pair)
            raise ValueError("expected {}, got {}".format(*texts))


def edges_of(graph: Graph) -> Rows:
    """They stay with the graph, and so does all that is prepared for them."""
    if "rows" not in graph.incoming:
        graph.incoming["rows"] = Rows(graph.source.index.shape[0], graph.source, graph.target)
    return graph.incoming["rows"]

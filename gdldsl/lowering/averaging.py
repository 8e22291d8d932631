"""Averaging over the group, which makes layers equivariant that share no weights.

The copies of a field on a convolved grid keep their cells where they are. Only a window tells the
difference, and it is turned instead.
"""

import math
from collections.abc import Iterable

from gdldsl import limits
from gdldsl.algebra.permutations import Cells, is_moved, order_on, unmoved
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.cells import cell_axis, grids_of, listed, moved, without_cells
from gdldsl.lowering.plan import call
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import Unit
from gdldsl.runtime.layouts import Layout


def unconstrained(layout: Layout) -> Layout:
    """The same numbers with no group acting on them."""
    axes = tuple(map(unmoved, layout.axes))
    if layout.symmetric:
        return layout._replace(
            axes=axes, fibre=tuple(map(unmoved, layout.fibre[-layout.symmetric :]))
        )
    return Layout(axes, layout.features)


class Averaging:
    """Gives a stage one copy of its operands for each group element, on an axis after the rows."""

    def __init__(self, program: Program, unit: Unit, layouts: Iterable[Layout]) -> None:
        self.program, self.unit = program, unit
        found = (index for layout in layouts for index in listed(program, unit, layout).indices)
        self.indices = [i for i in dict.fromkeys(found) if is_moved(i) and not isinstance(i, Cells)]
        if any(index.flows for index in self.indices):
            message = "an average runs over a finite group, and this one is continuous"
            raise Refusal(Code.INFINITE_GROUP, message, "use the default `method`")
        order = order_on(self.indices, limits.AVERAGED_ORDER)
        if order is None:
            raise Refusal(
                Code.LIMIT,
                f"an average runs over at most {limits.AVERAGED_ORDER:,} group elements",
                "use `local` with its default method, which shares weights instead",
            )
        self.order = order

    @property
    def elements(self) -> str:
        indices = f"[{', '.join(map(self.program.index, self.indices))}]"
        return self.program.constant(indices, "elements", call("group_elements", indices))

    def _through(self, hint: str, kind: str, code: str, layout: Layout) -> str:
        if len(grids_of(layout)) > 1:
            message = "an average works on one grid, and these logits need two"
            raise Refusal(Code.BAD_DOMAINS, message, "give this stage to a further `local`")
        cells, layout = cell_axis(layout), without_cells(listed(self.program, self.unit, layout))
        if self.order * math.prod(index.size for index in layout.indices) > limits.FIELD_NUMBERS:
            message = f"all copies of a row hold at most {limits.FIELD_NUMBERS:,} numbers together"
            raise Refusal(Code.LIMIT, message, "lower `width`, or use the default method")
        member = self.unit.member(hint, call(kind, self.elements, self.program.layout(layout)))
        if cells is None:
            return call(member, code)
        return moved(call(member, moved(code, cells, 1)), 1, cells)

    def copies(self, name: str, code: str, layout: Layout) -> str:
        return self.unit.let(
            f"{name}_copies", self._through(f"copy_{name}", "Copies", code, layout)
        )

    def mean(self, code: str, layout: Layout) -> str:
        return self._through("average", "Average", code, layout)

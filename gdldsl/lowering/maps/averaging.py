"""Averaging over the group, which makes layers equivariant that share no weights.

The copies of a field on a convolved grid keep their cells where they are. Only a window tells the
difference, and it is turned instead.
"""

import math
from collections.abc import Iterable

from gdldsl import ir, limits
from gdldsl.algebra.grids import along_axes
from gdldsl.algebra.permutations import Cells, is_moved, order_on, unmoved
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir import terms
from gdldsl.ir.terms import Constant, apply
from gdldsl.lowering.maps.cells import cell_axis, grids_of, listed, without_cells
from gdldsl.lowering.maps.lookups import positions_of
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Layout


def unconstrained(layout: Layout) -> Layout:
    """The same numbers with no group acting on them."""
    axes = tuple(map(unmoved, layout.axes))
    if layout.symmetric:
        fibre = tuple(map(unmoved, layout.fibre[-layout.symmetric :]))
        return layout._replace(axes=axes, fibre=fibre)
    return Layout(axes, layout.features)


class Averaging:
    """Gives a stage one copy of its operands for each group element, on an axis after the rows."""

    def __init__(self, scope: Scope, layouts: Iterable[Layout]) -> None:
        found = (index for layout in layouts for index in listed(scope, layout).indices)
        indices = [i for i in dict.fromkeys(found) if is_moved(i) and not isinstance(i, Cells)]
        for name, grid in scope.program.group.grids.items():
            if (
                vectors := scope.program.group.components(name)
            ) in indices and grid.is_partly_shifted:
                # A cell's position has the components across the shifts.
                indices += filter(is_moved, [along_axes(vectors, grid.unshifted)])
            if vectors in indices and scope.program.domains.sphere(name):
                indices += filter(is_moved, [scope.program.group.places(name)])
        if any(index.flows for index in indices):
            message = "an average runs over a finite group, and this one is continuous"
            raise Refusal(Code.INFINITE_GROUP, message, "use the default `method`")
        order = order_on(indices, limits.AVERAGED_ORDER)
        if order is None:
            raise Refusal(
                Code.LIMIT,
                f"an average runs over at most {limits.AVERAGED_ORDER:,} group elements",
                "use `local` with its default method, which shares weights instead",
            )
        self.scope, self.order = scope, order
        self.elements = Constant("elements", apply("group_elements", terms.listed(*indices)))

    def copies(self, name: str, x: ir.Value, layout: Layout) -> ir.Value:
        self.scope.note(
            "It runs once for each element of the group, as one batch, and is averaged."
        )
        if layout.fibre or not (found := positions_of(self.scope, x)):
            copies = self._through(f"copy_{name}", "Copies", x, layout)
        else:  # the classes stay as they are, so the positions can be copied
            layout = layout._replace(channels=layout.channels // found.classes)
            positions = self._through(f"copy_{name}", "Copies", found.value, layout)
            positions = self.scope.let(f"{name}_positions", positions)
            copies = self.scope.indicators(name, positions, found.classes, has_channels=True)
            self.scope.program.positions[copies] = found._replace(value=positions)
        return self.scope.let(f"{name}_copies", copies)

    def mean(self, x: ir.Value, layout: Layout) -> ir.Value:
        return self._through("average", "Average", x, layout)

    def _through(self, hint: str, kind: str, x: ir.Value, layout: Layout) -> ir.Value:
        if len(grids_of(layout)) > 1:
            message = "an average works on one grid, and these logits need two"
            raise Refusal(Code.BAD_DOMAINS, message, "give this stage to a further `local`")
        cells, layout = cell_axis(layout), without_cells(listed(self.scope, layout))
        if self.order * math.prod(index.size for index in layout.indices) > limits.FIELD_NUMBERS:
            message = f"all copies of a row hold at most {limits.FIELD_NUMBERS:,} numbers together"
            raise Refusal(Code.LIMIT, message, "lower `width`, or use the default method")
        member = self.scope.member(hint, apply(kind, self.elements, layout))
        x = x if cells is None else ir.moved(x, cells, 1)
        leading, own = x.shape[: -len(layout.axes) - 1], x.shape[-len(layout.axes) - 1 :]
        leading = (*leading, self.order) if kind == "Copies" else leading[:-1]
        gives = ir.TensorType((*leading, *own), is_index=ir.tensor(x.type).is_index)
        turned = math.prod(i.size for i in layout.indices[-layout.dense :]) if layout.dense else 0
        numbers = gives.numbers if kind == "Copies" else ir.product(x.shape)
        y = ir.runtime(apply(member, x), gives, ir.Cost(turned, other=1) * numbers)
        return y if cells is None else ir.moved(y, 1, cells)

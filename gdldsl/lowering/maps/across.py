"""Convolutions along the axes of a fixed grid that shift, with a kernel for each place across."""

from gdldsl import ir
from gdldsl.lowering.maps.cells import cell_axis, grids_of, listed, without_cells
from gdldsl.lowering.maps.layers import Window
from gdldsl.lowering.maps.linear import Map, window
from gdldsl.lowering.maps.lookups import applied
from gdldsl.lowering.maps.modules import Reach, Tied
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Layout


def across_shifts(
    scope: Scope, name: str, source: Layout, target: Layout, reach: Reach, gain: float
) -> Map:
    """Both lie on the grid. It has no bias."""
    (grid_name,), read, written = grids_of(source), cell_axis(source), cell_axis(target)
    assert read and written
    grid, scale = scope.program.group.grids[grid_name], scope.scale(grid_name)
    stencil = reach.windows.get(grid_name, (range(1),) * grid.grid.dimensions)
    sides = [without_cells(listed(scope, side)) for side in (source, target)]
    tied = Tied(scope, sides[0], sides[1], reach, shared=False)
    box = Window(
        *window(scope, source, stencil), stencil, grid.across_shifts(scale), grid.shape(scale)
    )
    member = scope.member(name, *tied.of_kind("PlacedWindow", box, bias=False, gain=gain))
    before, after = (-2 - len(side.axes) for side in (tied.source, tied.target))
    return lambda x: ir.moved(
        applied(scope, ir.Linear(member), ir.moved(x, read, before)), after, written
    )

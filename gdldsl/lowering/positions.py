"""What tells a cell where it is, as far as the declared shifts leave that open."""

import math

from gdldsl import ir
from gdldsl.algebra.grids import ConvolvedGrid, along_axes
from gdldsl.algebra.permutations import Cells, is_moved
from gdldsl.ir.terms import Term, apply
from gdldsl.lowering.maps.cells import grids_of
from gdldsl.lowering.maps.linear import linear
from gdldsl.lowering.maps.spheres import cell_table
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Index, Layout

LEARNED_CELLS = 4_096  # on a larger grid, a weight for each cell would learn the data by heart
GAIN = 0.2


def has_own_weights(scope: Scope, layout: Layout) -> bool:
    """Whether each cell of `layout` gets a bias of its own. Averaged layers have no orbits."""
    grids = [scope.program.group.grids[name] for name in grids_of(layout)]
    cells = (math.prod(grid.shape(scope.scale(grid.name))) for grid in grids)
    return bool(grids) and all(g.is_placed for g in grids) and max(cells) <= LEARNED_CELLS


def learned_bias(scope: Scope, name: str, layout: Layout) -> ir.Value:
    """[1, *layout], shared along the orbits of cells."""
    bias = linear(scope, name, Layout((), 1), layout, gain=GAIN, placed=True)
    return bias(scope.ones(1))


def is_placed_across(scope: Scope, grid: ConvolvedGrid) -> bool:
    """Whether it shifts along some axes, and weights can depend on the place along the others."""
    held = grid.across_shifts(scope.scale(grid.name))
    is_small = bool(held) and math.prod(held) <= LEARNED_CELLS
    return grid.is_partly_shifted and not grid.cycle and is_small


def bias_across_shifts(scope: Scope, name: str, layout: Layout) -> ir.Value | None:
    """A `learned_bias` that is constant along the axes that shift, if the grid allows one."""
    grids = [scope.program.group.grids[name] for name in grids_of(layout)]
    if len(grids) != 1 or not is_placed_across(scope, grid := grids[0]):
        return None
    shape, held = grid.shape(scope.scale(grid.name)), grid.across_shifts(scope.scale(grid.name))
    axes = [scope.program.listed_cells(a, held) if isinstance(a, Cells) else a for a in layout.axes]
    x = learned_bias(scope, name, layout._replace(axes=tuple(axes)))
    at = 1 + [axis.name for axis in axes].index(grid.name)
    gives = ir.TensorType((*x.shape[:at], math.prod(shape), *x.shape[at + 1 :]))
    return ir.runtime(apply("repeated_cells", x, at, held, shape), gives, 0)


def features(scope: Scope, cells: Cells, rows: str | None) -> list[Piece]:
    """Fields [1, cells, features] that each declared move maps to themselves, and no other."""
    group, name = scope.program.group, cells.name
    grid, pieces = group.grids[name], []
    if scope.program.domains.sphere(name):
        pieces += _on_sphere(scope, cells, rows)
    elif axes := grid.unshifted:
        index, constructor = group.components(name), apply("Coordinates")
        if grid.shifted or grid.causal:
            causal = tuple(axis for axis in grid.causal if axis in axes)
            index = along_axes(index, axes)
            constructor = apply("AxisCoordinates", axes, causal=causal or None)
        pieces.append(_feature(scope, cells, rows, "coordinates", constructor, index))
        if pieces[0].layout.fibre:
            # A first layer cannot map a vector to an invariant, such as its length.
            distance = ir.Reduce("sum", (-1,), keepdim=True)(
                ir.Pointwise("square")(pieces[0].value)
            )
            pieces.append(Piece("distance", distance, rows, Layout((cells,), 1)))
    if grid.cycle:
        index, axis = group.phases(name), grid.joined
        stride = grid.sampling(scope.scale(name)).strides[axis]
        options = {"axis": axis or None, "causal": axis in grid.causal or None}
        constructor = apply("Phases", index.size, stride, **options)
        pieces.append(_feature(scope, cells, rows, "phases", constructor, index))
    return pieces


def _on_sphere(scope: Scope, cells: Cells, rows: str | None) -> list[Piece]:
    """Sine and cosine of the latitude; unless the sphere shifts, also the place about its axis."""
    if scope.program.group.grids[cells.name].is_isotropic:
        return []
    index = scope.program.group.places(cells.name)
    is_mirrored = any(-1 in signs[1:] for signs in index.signs)
    x = cell_table(scope, cells.name, "places", index.size, index.size, is_mirrored)
    layout = Layout((cells,), 1, (index,)) if is_moved(index) else Layout((cells,), index.size)
    return [Piece("places", x, rows, layout)]


def _feature(
    scope: Scope, cells: Cells, rows: str | None, hint: str, constructor: Term, index: Index
) -> Piece:
    name = cells.name
    term = apply(scope.member(f"{name}_{hint}", constructor), scope.shape(name))
    x = scope.let(hint, ir.runtime(term, ir.TensorType((1, scope.cells(name), index.size))))
    fibre: tuple[Index, ...] = (index,) if is_moved(index) else ()
    return Piece(hint, x, rows, Layout((cells,), 1 if fibre else index.size, fibre))

"""What tells a cell where it is, as far as the declared shifts leave that open."""

import math

from gdldsl import ir
from gdldsl.algebra.permutations import Cells, is_moved
from gdldsl.ir.terms import apply
from gdldsl.lowering.maps.cells import grids_of
from gdldsl.lowering.maps.linear import linear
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


def features(scope: Scope, cells: Cells, rows: str | None) -> list[Piece]:
    """Fields [1, cells, features] that each declared move maps to themselves, and no other."""
    group, name = scope.program.group, cells.name
    grid = group.grids[name]
    if grid.is_homogeneous:
        return []
    index, hint, constructor = group.components(name), "coordinates", apply("Coordinates")
    if grid.cycle:
        index, hint = group.phases(name), "phases"
        constructor = apply("Phases", index.size, grid.sampling(scope.scale(name)).stride)
    term = apply(scope.member(f"{name}_{hint}", constructor), scope.shape(name))
    x = scope.let(hint, ir.runtime(term, ir.TensorType((1, scope.cells(name), index.size))))
    fibre: tuple[Index, ...] = (index,) if is_moved(index) else ()
    pieces = [Piece(hint, x, rows, Layout((cells,), 1 if fibre else index.size, fibre))]
    if fibre and not grid.cycle:
        # A first layer cannot map a vector to an invariant, such as its length.
        distance = ir.Reduce("sum", (-1,), keepdim=True)(ir.Pointwise("square")(x))
        pieces.append(Piece("distance", distance, rows, Layout((cells,), 1)))
    return pieces

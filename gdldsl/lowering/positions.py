"""What tells a cell where it is, as far as the declared shifts leave that open."""

import math

from gdldsl.algebra.permutations import Cells, is_moved
from gdldsl.lowering import maps
from gdldsl.lowering.cells import grids_of
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import call
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import Unit
from gdldsl.runtime.layouts import Index, Layout

LEARNED_CELLS = 4_096  # on a larger grid, a weight for each cell would learn the data by heart
GAIN = 0.2


def has_own_weights(program: Program, unit: Unit, layout: Layout) -> bool:
    """Whether each cell of `layout` gets a bias of its own. Averaged layers have no orbits."""
    grids = [program.group.grids[name] for name in grids_of(layout)]
    cells = (math.prod(grid.shape(unit.scale(grid.name))) for grid in grids)
    return bool(grids) and all(g.is_placed for g in grids) and max(cells) <= LEARNED_CELLS


def learned_bias(program: Program, unit: Unit, name: str, layout: Layout) -> str:
    """[1, *layout], shared along the orbits of cells."""
    bias = maps.linear(program, unit, name, Layout((), 1), layout, placed=True, gain=GAIN)
    return bias(call(unit.member("one", "Ones()"), 1))


def features(program: Program, unit: Unit, cells: Cells, rows: str | None) -> list[Piece]:
    """Fields [1, cells, features] that each declared move maps to themselves, and no other."""
    grid, name = program.group.grids[cells.name], cells.name
    if grid.is_homogeneous:
        return []
    index, hint, module = program.group.components(name), "coordinates", "Coordinates()"
    if grid.cycle:
        index, hint = program.group.phases(name), "phases"
        module = call("Phases", index.size, grid.sampling(unit.scale(name)).stride)
    code = call(unit.member(f"{name}_{hint}", module), unit.shape(name))
    fibre: tuple[Index, ...] = (index,) if is_moved(index) else ()
    code = unit.let(hint, code)
    pieces = [Piece(hint, code, rows, Layout((cells,), 1 if fibre else index.size, fibre))]
    if fibre and not grid.cycle:
        # A first layer cannot map a vector to an invariant, such as its length.
        distance = f"{code}.square().sum(-1, keepdim=True)"
        pieces.append(Piece("distance", distance, rows, Layout((cells,), 1)))
    return pieces

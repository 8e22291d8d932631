"""The axis of a convolved grid's cells. Maps treat it as a batch, or else list its cells."""

from collections.abc import Collection

from gdldsl.algebra.permutations import Cells, unmoved
from gdldsl.blueprint.axes import Scale
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.program import Program
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Index, Layout


def grids_of(layout: Layout) -> list[str]:
    return [axis.name for axis in layout.axes if isinstance(axis, Cells)]


def cell_axis(layout: Layout) -> int | None:
    """Where the cells lie in a tensor of `layout`, counted from its end."""
    found = (i for i, axis in enumerate(layout.axes) if isinstance(axis, Cells))
    return next((i - len(layout.axes) - 1 for i in found), None)


def without_cells(layout: Layout, grids: Collection[str] | None = None) -> Layout:
    """That of one cell: of each of `grids`, or by default of any."""
    removed = grids_of(layout) if grids is None else grids
    return layout._replace(axes=tuple(axis for axis in layout.axes if axis.name not in removed))


def check_poolable(program: Program, name: str) -> None:
    """Under a joined shift, what a background gives varies along the grid, and so at its ends."""
    grid = program.group.grids.get(name)
    if grid and grid.cycle and not grid.grid.wraps[grid.joined]:
        raise Refusal(
            Code.BROKEN_SYMMETRY,
            f"under a shift that is joined to another move, an aggregate over all of `{name}` "
            "would depend on where the grid ends",
            "give the grid a size and let that axis wrap, or keep the result on its cells",
        )


def listed(scope: Scope, layout: Layout, grids: Collection[str] = ()) -> Layout:
    """`layout` with an entry for each cell of `grids`, and of any grid whose cells are classes."""

    def entries(index: Index, scale: Scale) -> Index:
        grid = scope.program.group.grids[index.name]
        if not grid.is_placed:
            raise Refusal(
                Code.BAD_DOMAINS,
                f"this needs weights for each cell of `{index.name}`, which a grid that shifts, "
                "turns approximately or has any size cannot have",
                f"read or write a `category({index.name})` in a `local` that has a field on "
                f"`{index.name}` at its finest scale, before any `pool`",
            )
        return scope.program.listed_cells(index, grid.shape(scale))

    axes = (entries(a, scope.scale(a.name)) if a.name in grids else a for a in layout.axes)
    fibre = (entries(i, ()) if isinstance(i, Cells) else i for i in layout.fibre)
    return layout._replace(axes=tuple(axes), fibre=tuple(fibre))


def directions(scope: Scope, layout: Layout) -> Index:
    """How the group moves the axes of the grid under `layout`: not at all, in an average."""
    (cells,) = (axis for axis in layout.axes if isinstance(axis, Cells))
    vectors = scope.program.group.components(cells.name)
    return vectors if cells.images else unmoved(vectors)

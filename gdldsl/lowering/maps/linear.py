"""Adds a linear map to a function, and applies it to tensors that may have cells."""

from functools import partial

from gdldsl import ir
from gdldsl.algebra.grids import sides_name, window_taps
from gdldsl.blueprint.stencils import Stencil, dilated
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Constant, Infix, Term, apply
from gdldsl.lowering.maps.cells import (
    cell_axis,
    check_poolable,
    directions,
    grids_of,
    listed,
    without_cells,
)
from gdldsl.lowering.maps.layers import Window
from gdldsl.lowering.maps.lookups import applied, before_rows, positions_of
from gdldsl.lowering.maps.modules import ITSELF, Map, Reach, Tied, check_block
from gdldsl.lowering.maps.spheres import by_area
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Index, Layout


def window(scope: Scope, layout: Layout, stencil: Stencil) -> tuple[Constant, Index]:
    """The window on the cells of `layout`, and how the group moves its axes."""
    (name,), group = grids_of(layout), scope.program.group
    vectors, grid = directions(scope, layout), group.grids[name]
    if max(apart := grid.sampling(scope.scale(name)).dilations) > 1:
        scope.note("Windows are dilated, since subsampling would break the declared shifts.")
    offsets = tuple(
        apply("range", each[0], each[-1] + 1, *([each.step] if each.step > 1 else []))
        for each in map(dilated, stencil, apart)
    )
    is_cube = len(offsets) > 1 and len(set(offsets)) == 1
    written = Infix("*", offsets[:1], len(offsets)) if is_cube else offsets
    cyclic = grid.grid.cyclic_axes
    options: dict[str, Term] = {"wrap": apply("Torus", *cyclic) if cyclic else None}
    if vectors.images or vectors.signs:
        options["images"] = window_taps(stencil, group.turns(name)).images
    hint = f"{name}_window_{sides_name([len(each) for each in stencil])}"
    return Constant(hint, apply("Window", vectors, written, **options)), vectors


def linear(
    scope: Scope,
    name: str,
    source: Layout,
    target: Layout,
    reach: Reach = ITSELF,
    gain: float = 1.0,
    *,
    shared: bool = False,
    placed: bool = False,
    bias: bool = False,
) -> Map:
    """With `shared`, the weights do not depend on an element's position among labels.

    On a convolved grid they never do, unless `placed` asks for it and the grid allows it. Then a
    window has no `bias`.
    """
    each = _on_rows(scope, name, source, target, reach, gain, shared, placed, bias)
    return partial(before_rows, scope, each, bias=bias)


def _on_rows(
    scope: Scope,
    name: str,
    source: Layout,
    target: Layout,
    reach: Reach,
    gain: float,
    shared: bool,
    placed: bool,
    bias: bool,
) -> Map:
    source, target = _with_listed_cells(scope, source, target, reach, placed)
    read, written = cell_axis(source), cell_axis(target)
    tied = Tied(scope, without_cells(source), without_cells(target), reach, shared)

    def pointwise(hint: str, has_bias: bool) -> Map:
        linear = ir.Linear(scope.member(hint, *tied.pointwise(has_bias, gain)))
        return partial(applied, scope, linear)

    def on_mean(each: Map, x: ir.Value, axis: int) -> ir.Value:
        """The mean of a large category's indicators would have a number for each class."""
        if positions_of(scope, x):
            y = each(ir.moved(x, axis, 1))
            axes = [*grids_of(source), *(other.name for other in without_cells(target).axes)]
            return ir.mean(by_area(scope, y, axes, axes), 1)
        return each(
            ir.mean(by_area(scope, x, [a.name for a in source.axes], grids_of(source)), axis)
        )

    if read is None or written is None or grids_of(source) != grids_of(target):
        each = pointwise(name, bias)

        def between(x: ir.Value) -> ir.Value:
            y = each(x) if read is None else on_mean(each, x, read)
            return (
                y if written is None else ir.OverCells(written)(y, scope.shape(grids_of(target)[0]))
            )

        return between

    (grid,) = grids_of(source)
    if grid not in reach.windows:
        each = pointwise(name, bias)
    elif placed and scope.program.group.grids[grid].is_placed:
        held = scope.program.group.grids[grid].shape(scope.scale(grid))
        each = _placed_window(name, tied, source, reach.windows[grid], gain, held)
    else:
        each = _convolution(name, tied, source, reach, bias, gain)
    if grid in reach.windows or tied.source.axes or tied.target.axes:
        each = tied.with_cells(each, source, target)
    of_mean = pointwise(f"{name}_all", False) if grid in reach.whole else None

    def on_cells(x: ir.Value) -> ir.Value:
        y = each(x)
        return ir.add(y, ir.unsqueeze(on_mean(of_mean, x, read), written)) if of_mean else y

    return on_cells


def _with_listed_cells(
    scope: Scope, source: Layout, target: Layout, reach: Reach, placed: bool
) -> tuple[Layout, Layout]:
    """Cells that need weights of their own become an ordinary axis."""
    here, there = grids_of(source), grids_of(target)
    for grid in here:
        if grid not in there or grid in reach.whole:
            check_poolable(scope.program, grid)
    windowed = {grid for grid in here if grid in there and grid in reach.windows}
    grids = {*here, *there}
    if len(here) > 1 or len(there) > 1:
        if windowed or reach.frames:
            message = "a window or an average works on one grid, and these logits need two"
            raise Refusal(Code.BAD_DOMAINS, message, "give this stage to a further `local`")
    else:
        grids = {grid for grid in grids if placed and scope.program.group.grids[grid].is_placed}
        grids -= windowed - reach.whole
    return listed(scope, source, grids), listed(scope, target, grids)


def _convolution(
    name: str, tied: Tied, source: Layout, reach: Reach, bias: bool, gain: float
) -> Map:
    scope, (grid,) = tied.scope, grids_of(source)
    stencil, shape = reach.windows[grid], scope.shape(grid)
    constant, vectors = window(scope, source, stencil)
    if vectors.matrices:
        kernels = sum(2 * ring + 3 for ring in range(1, len(stencil[0]) // 2 + 1)) + 1
        check_block(tied.source, tied.target, kernels)
    built = tied.of_kind("Convolution", Window(constant, vectors, stencil), bias=bias, gain=gain)
    member, frames = scope.member(name, *built), reach.turns(scope, source)
    return lambda x: applied(scope, ir.Convolve(member, frames), x, shape)


def across_shifts(
    scope: Scope, name: str, source: Layout, target: Layout, reach: Reach, gain: float
) -> Map:
    """A convolution along the axes of a fixed grid that shift, with a kernel for each place across.

    Both lie on the grid. It has no bias.
    """
    grid = scope.program.group.grids[grids_of(source)[0]]
    stencil = reach.windows.get(grid.name, (range(1),) * grid.grid.dimensions)
    read, written = (without_cells(listed(scope, side)) for side in (source, target))
    tied, scale = Tied(scope, read, written, reach, shared=False), scope.scale(grid.name)
    shapes = grid.across_shifts(scale), grid.shape(scale)
    return tied.with_cells(
        _placed_window(name, tied, source, stencil, gain, *shapes), source, target
    )


def _placed_window(
    name: str, tied: Tied, source: Layout, stencil: Stencil, gain: float, *shapes: tuple[int, ...]
) -> Map:
    """`shapes` are the last fields of a `Window`."""
    placed = Window(*window(tied.scope, source, stencil), stencil, *shapes)
    built = tied.of_kind("PlacedWindow", placed, bias=False, gain=gain)
    return partial(applied, tied.scope, ir.Linear(tied.scope.member(name, *built)))

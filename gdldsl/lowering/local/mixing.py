"""What an element reads of itself, and along labels and grids."""

import math
from collections.abc import Callable

from gdldsl import ir, limits
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.stencils import Stencil
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Attribute, Term, apply
from gdldsl.lowering.local import messages, past, tangents
from gdldsl.lowering.local.update import Update
from gdldsl.lowering.maps.cells import grids_of, without_cells
from gdldsl.lowering.maps.linear import window
from gdldsl.lowering.maps.modules import Reach, pairs_constant
from gdldsl.lowering.maps.spectral import filtered, is_filtered
from gdldsl.runtime.layouts import Layout

MIXED_NUMBERS = 600  # a wider matrix across the axes goes through fewer channels


def mix(update: Update, reach: Reach) -> None:
    site, local = update.site, update.local
    senders = [other for other in update.wiring.across_axes(site) if other in update.states]
    # A full matrix across its own axes already has each element's map of itself.
    is_covered = site in senders and _narrowed(update.layout, reach) == update.layout
    if site in update.states and not is_covered:
        within = Reach(windows=reach.windows, frames=reach.frames)
        update.add(update.linear("own", bias=True, reach=within)(update.own))
    add_filter(update, reach)
    if not update.is_linear:
        past.attend(update, update, reach)
    for sender in senders:
        _across(update, sender, reach)
    if not update.is_linear and (local.message == "attention" or local.aggregate == "max"):
        grids = grids_of(update.layout)
        if site in senders and (set(site.axes) - set(grids)) & {*reach.whole, *reach.graphs}:
            _among_labels(update, reach)
        for grid in dict.fromkeys(grids):
            if grid in reach.whole:
                _among_all_cells(update, grid)
            elif grid in reach.windows:
                _within_window(update, grid, reach.windows[grid])


def add_filter(update: Update, reach: Reach) -> None:
    """Adds what a spectrum on its grid makes of the state."""
    layout, name = update.layout, f"{update.prefix}modes"
    if update.site in update.states and is_filtered(layout, layout, reach):
        within = Reach(modes=reach.modes, frames=reach.frames)
        if update.scope.program.domains.sphere(grids_of(layout)[0]):
            tangents.add_filters(update, within)
        else:
            each = filtered(update.scope, name, layout, layout, within, shared=True)
            update.add(each(update.own))


def _narrowed(layout: Layout, reach: Reach) -> Layout:
    """`layout` with as many channels as a matrix across the axes can afford."""
    linked, labels = {*reach.whole, *reach.graphs}, without_cells(layout).axes
    mixed = [axis.size for axis in labels if axis.name in linked and not axis.free]
    positions = math.prod([*mixed, *(index.size for index in layout.fibre if not index.free)])
    affordable = max(MIXED_NUMBERS // positions, 1) if mixed else layout.channels
    # The way in and out costs two more maps, which a small saving does not repay.
    return layout._replace(channels=affordable) if 2 * affordable <= layout.channels else layout


def _across(update: Update, sender: Site, reach: Reach) -> None:
    source, layout = update.layouts[sender], update.layout
    x = update.scope.gather(update.states[sender], sender.rows, update.site.rows)
    read, written = _narrowed(source, reach), _narrowed(layout, reach)
    if read != source:
        update.scope.note("The matrix across the labels goes through fewer channels.")
        x = update.linear("narrow", source, read)(x)
    is_own = sender == update.site and written == layout
    x = update.linear("across", read, written, bias=is_own, reach=reach)(x)
    update.add(x if written == layout else update.linear("widen", written)(x))


def _among_labels(update: Update, reach: Reach) -> None:
    """Attention or a maximum along the axes, which no weight matrix can stand in for."""
    grids, labels = grids_of(update.layout), without_cells(update.layout).axes
    if (count := math.prod(axis.size for axis in labels)) ** 2 > limits.TIED_ENTRIES:
        message = f"attention and `max` compare at most {limits.TIED_ENTRIES:,} pairs of elements"
        raise Refusal(Code.LIMIT, message, "use the default `message` and `aggregate`")
    joined, edges = list[Term](), 1
    for name, size, *_ in labels:
        pairs = reach.graphs.get(name, None if name in reach.whole else ())
        joined.append(pairs_constant(name, pairs) if pairs else pairs)
        edges *= size**2 if pairs is None else size + 2 * len(pairs)
    sizes = tuple(axis.size for axis in labels)
    near = update.scope.member(f"{update.prefix}near", apply("AxisGraph", sizes, tuple(joined)))
    cells = tuple(_position(update, i) for i, name in enumerate(update.site.axes) if name in grids)
    first = tuple(_position(update, i) for i in range(len(cells)))

    def to_nodes(x: ir.Value) -> ir.Value:
        x = x if cells == first else ir.MoveAxes(cells, first)(x)
        gives = ir.TensorType((count, *x.shape[: -1 - len(labels)], x.shape[-1]))
        return ir.runtime(apply(Attribute(near, "to_nodes"), x), gives, 0)

    graph = ir.runtime(apply(near), ir.Structure("Graph", (edges, count, count)))
    found = _over_graph(update, "near_", update.let("near", graph), to_nodes)
    gives = ir.TensorType((*found.shape[1:-1], *sizes, found.shape[-1]))
    found = ir.runtime(apply(Attribute(near, "from_nodes"), found), gives, 0)
    update.add_mapped("near_heard", found if cells == first else ir.MoveAxes(first, cells)(found))


def _within_window(update: Update, grid: str, stencil: Stencil) -> None:
    scope, cells = update.scope, _position(update, update.site.axes.index(grid))
    (box, _), count = window(scope, update.layout, stencil), scope.cells(grid)
    gives = ir.Structure("Graph", (math.prod(map(len, stencil)) * count, count, count))
    graph = ir.runtime(apply("window_graph", box, scope.shape(grid), update.own), gives)
    found = _over_graph(
        update, "window_", update.let("window", graph), lambda x: _moved(x, cells, 0)
    )
    update.add_mapped("window_heard", _moved(found, 0, cells))


def _over_graph(
    update: Update, stem: str, graph: ir.Value, to_nodes: Callable[[ir.Value], ir.Value]
) -> ir.Value:
    """Messages among the elements of one row, which `to_nodes` makes the rows of their own."""
    maps = update.linear(f"{stem}source"), update.linear(f"{stem}target", bias=True)
    source, target = (
        ir.at_end(to_nodes(mapped(update.own)), graph, side)
        for mapped, side in zip(maps, ir.SIDES, strict=True)
    )
    return messages.nonlinear(update, source, target, graph, stem)


def _among_all_cells(update: Update, grid: str) -> None:
    cells = _position(update, update.site.axes.index(grid))
    if update.local.message == "attention":
        axis, pairs = (
            cells - bool(update.layout.fibre),
            update.own.shape[0] * update.scope.cells(grid),
        )
        messages.attend(update, "all_cells_", update.site, "attend_along", axis, pairs=pairs)
    else:
        sent = update.activation(update.linear("all_cells_source", bias=True)(update.own))
        update.add_mapped(
            "all_cells_heard", update.scope.program.largest(sent, cells, keepdim=True)
        )


def _position(update: Update, axis: int) -> int:
    return axis - len(update.site.axes) - 1


def _moved(x: ir.Value, source: int, destination: int) -> ir.Value:
    """Unlike a view, it may move the rows."""
    shape = list(x.shape)
    shape.insert(destination % len(x.shape), shape.pop(source))
    term = apply(Attribute(x, "movedim"), source, destination)
    return ir.runtime(term, ir.TensorType(tuple(shape)), 0)

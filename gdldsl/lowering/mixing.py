"""What an element hears from itself, and along labels and grids."""

import math

from gdldsl import limits
from gdldsl.blueprint.parts import Site
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import maps, messages
from gdldsl.lowering.cells import grids_of, moved, without_cells
from gdldsl.lowering.layer import Update
from gdldsl.lowering.modules import Reach, pairs_constant
from gdldsl.lowering.plan import as_tuple, call
from gdldsl.runtime.layouts import Layout

MIXED_NUMBERS = 600  # a wider matrix across the axes goes through fewer channels


def mix(update: Update, reach: Reach) -> None:
    site, local = update.site, update.local
    senders = [other for other in update.wiring.across_axes(site) if other in update.states]
    # A full matrix across its own axes already has each element's map of itself.
    is_covered = site in senders and _narrowed(update.layout, reach) == update.layout
    if site in update.states and not is_covered:
        update.hear_itself(Reach(windows=reach.windows, frames=reach.frames))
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


def _narrowed(layout: Layout, reach: Reach) -> Layout:
    """`layout` with as many channels as a matrix across the axes can afford."""
    linked, labels = {*reach.whole, *reach.graphs}, without_cells(layout).axes
    mixed = [axis.size for axis in labels if axis.name in linked and not axis.free]
    positions = math.prod([*mixed, *(index.size for index in layout.fibre if not index.free)])
    affordable = max(MIXED_NUMBERS // positions, 1) if mixed else layout.channels
    # The way in and out costs two more maps, which a small saving does not repay.
    return layout._replace(channels=affordable) if 2 * affordable <= layout.channels else layout


def _across(update: Update, sender: Site, reach: Reach) -> None:
    source, layout, code = update.layouts[sender], update.layout, update.state(sender)
    read, written = _narrowed(source, reach), _narrowed(layout, reach)
    if read != source:
        code = update.linear("narrow", source, read)(code)
    is_own = sender == update.site and written == layout
    code = update.linear("across", read, written, bias=is_own, reach=reach)(code)
    if written != layout:
        code = update.linear("widen", written)(code)
    update.add(update.unit.spread(code, sender.rows, update.site.rows))


def _among_labels(update: Update, reach: Reach) -> None:
    """Attention or a maximum along the axes, which no weight matrix can stand in for."""
    grids = grids_of(update.layout)
    names = [axis.name for axis in without_cells(update.layout).axes]
    sizes = tuple(axis.size for axis in without_cells(update.layout).axes)
    if math.prod(sizes) ** 2 > limits.TIED_ENTRIES:
        message = f"attention and `max` compare at most {limits.TIED_ENTRIES:,} pairs of elements"
        raise Refusal(Code.LIMIT, message, "use the default `message` and `aggregate`")
    pairs = dict.fromkeys(names, "()") | dict.fromkeys(reach.whole, "None")
    for name in filter(reach.graphs.__contains__, names):
        pairs[name] = pairs_constant(update.program, name, reach.graphs[name])
    graph = call("AxisGraph", as_tuple(sizes), as_tuple([pairs[name] for name in names]))
    near = update.unit.member(f"{update.prefix}near", graph)
    cells = [_position(update, i) for i, name in enumerate(update.site.axes) if name in grids]
    first = [_position(update, i) for i in range(len(cells))]

    def reordered(code: str, old: list[int], new: list[int]) -> str:
        return code if old == new else call(f"{code}.movedim", tuple(old), tuple(new))

    source, target = (
        call(f"{near}.to_nodes", reordered(end, cells, first)) for end in _ends(update, "near_")
    )
    code = messages.nonlinear(update, source, target, f"{near}()", "near_", {})
    code = call(f"{near}.from_nodes", update.let("near_messages", code))
    update.hear("near_heard", reordered(code, first, cells))


def _position(update: Update, axis: int) -> int:
    return axis - len(update.site.axes) - 1


def _ends(update: Update, stem: str) -> tuple[str, str]:
    source, target = update.linear(f"{stem}source"), update.linear(f"{stem}target", bias=True)
    return source(update.own), target(update.own)


def _within_window(update: Update, grid: str, width: int) -> None:
    window, _ = maps.window(update.program, update.unit, update.layout, width)
    graph = update.let("window", call("window_graph", window, update.unit.shape(grid), update.own))
    cells = _position(update, update.site.axes.index(grid))
    source, target = (moved(end, cells, 0) for end in _ends(update, "window_"))
    code = messages.nonlinear(update, source, target, graph, "window_", {})
    update.hear("window_heard", moved(update.let("window_messages", code), 0, cells))


def _among_all_cells(update: Update, grid: str) -> None:
    cells = _position(update, update.site.axes.index(grid))
    if update.local.message == "attention":
        axis = cells - bool(update.layout.fibre)
        messages.attend(update, "all_cells_", "attend_along", update.own, update.layout, axis)
    else:
        code = call(update.activation, update.linear("all_cells_source", bias=True)(update.own))
        update.hear("all_cells_heard", update.program.largest(code, cells, keepdim=True))

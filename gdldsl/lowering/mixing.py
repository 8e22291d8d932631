"""What an element hears from itself, and along labels and grids."""

import math

from gdldsl import limits
from gdldsl.blueprint.parts import Site
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import maps, messages
from gdldsl.lowering.layer import Update
from gdldsl.lowering.plan import as_tuple, call
from gdldsl.runtime.layouts import Layout

MIXED_NUMBERS = 600  # a wider matrix across the axes goes through fewer channels


def mix(update: Update) -> None:
    reach, site = maps.Reach.of(update.wiring), update.site
    senders = [other for other in update.wiring.across_axes(site) if other in update.states]
    # A full matrix across its own axes already has each element's map of itself.
    if site not in senders or _narrowed(update.layout, reach) != update.layout:
        update.add(call(update.linear("own", bias=True), update.own))
    for sender in senders:
        _across(update, sender, reach)
    if site in senders and (update.local.message == "attention" or update.local.aggregate == "max"):
        _among_elements(update, reach)


def _narrowed(layout: Layout, reach: maps.Reach) -> Layout:
    """`layout` with as many channels as a matrix across the axes can afford."""
    linked = {*reach.whole, *reach.graphs}
    mixed = [axis.size for axis in layout.axes if axis.name in linked and not axis.free]
    positions = math.prod([*mixed, *(index.size for index in layout.fibre if not index.free)])
    affordable = max(MIXED_NUMBERS // positions, 1) if mixed else layout.channels
    # The way in and out costs two more maps, which a small saving does not repay.
    return layout._replace(channels=affordable) if 2 * affordable <= layout.channels else layout


def _across(update: Update, sender: Site, reach: maps.Reach) -> None:
    source, layout, code = update.layouts[sender], update.layout, update.state(sender)
    read, written = _narrowed(source, reach), _narrowed(layout, reach)
    if read != source:
        code = call(update.linear("narrow", source, read), code)
    is_own = sender == update.site and written == layout
    code = call(update.linear("across", read, written, bias=is_own, reach=reach), code)
    if written != layout:
        code = call(update.linear("widen", written), code)
    update.add(update.unit.spread(code, sender.rows, update.site.rows))


def _among_elements(update: Update, reach: maps.Reach) -> None:
    """Attention or a maximum along the axes, which no weight matrix can stand in for."""
    sizes = tuple(axis.size for axis in update.layout.axes)
    if math.prod(sizes) ** 2 > limits.TIED_ENTRIES:
        message = f"attention and `max` compare at most {limits.TIED_ENTRIES:,} pairs of elements"
        raise Refusal(Code.LIMIT, message, "use the default `message` and `aggregate`")
    pairs = dict.fromkeys(update.site.axes, "()") | dict.fromkeys(reach.whole, "None")
    for name in filter(reach.graphs.__contains__, update.site.axes):
        pairs[name] = maps.pairs_constant(update.program, name, reach.graphs[name])
    graph = call("AxisGraph", as_tuple(sizes), as_tuple([pairs[name] for name in update.site.axes]))
    near = update.unit.member(f"{update.prefix}near", graph)
    source, target = (
        call(
            f"{near}.to_nodes", call(update.linear(f"near_{end}", bias=end == "target"), update.own)
        )
        for end in ("source", "target")
    )
    code = messages.nonlinear(update, source, target, f"{near}()", "near_", {})
    update.hear("near_heard", call(f"{near}.from_nodes", update.let("near_messages", code)))

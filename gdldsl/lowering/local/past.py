"""`past` without `k`: each cell attends to itself and to all before it along one axis."""

import math

from gdldsl import ir
from gdldsl.ir.terms import apply
from gdldsl.lowering.local.update import Update, normalized
from gdldsl.lowering.maps.cells import cell_axis, grids_of
from gdldsl.lowering.maps.modules import Reach

MOST_HEADS = 4


def attend(update: Update, scalars: Update, reach: Reach) -> None:
    """Adds the weighted mean of the state of `update`, by scores that `scalars` gives.

    Keys and values read the window, so that a layer reaches the whole box. Each place in the fibre
    attends by itself, as further heads that the group permutes.
    """
    layout, scope = update.layout, update.scope
    for grid in (name for name in dict.fromkeys(grids_of(layout)) if name in reach.attended):
        axis, within = reach.attended[grid], Reach(frames=reach.frames)
        if grid in reach.windows:
            across = tuple(range(1) if a == axis else o for a, o in enumerate(reach.windows[grid]))
            within = within._replace(windows={grid: across} if max(map(len, across)) > 1 else {})
        asking = update.let("normalized", normalized(update.local.norm, scalars.own, layout))
        query = update.linear("past_query", bias=True)(asking)
        key = update.linear("past_key", reach=within)(asking)
        value = update.linear("past_value", reach=within)(
            asking if update is scalars else update.own
        )
        if update is not scalars:  # all components are weighed alike
            query, key = ir.unsqueeze(query, 1), ir.unsqueeze(key, 1)
        roles = [query, key, value]
        if layout.fibre:
            roles = [ir.unflatten(x, -1, layout.channels) for x in roles]
        # A head turns its channels in pairs.
        heads = 1 if layout.channels % 2 else math.gcd(layout.channels // 2, MOST_HEADS)
        cells, shape = (cell_axis(layout) or 0) - bool(layout.fibre), scope.shape(grid)
        length = ir.sizes_of(shape.type, "Shape")[axis]
        cost = ir.Cost(2 * length * ir.product(value.shape))  # the formula scores all pairs
        found = ir.like(roles[-1], apply("attend_to_past", *roles, cells, shape, axis, heads), cost)
        found = update.let("past_messages", ir.flatten(found) if layout.fibre else found)
        update.add_mapped("past_heard", found)

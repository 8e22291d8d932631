"""An estimate of a map's parameters, which needs no solver."""

import math

from gdldsl import ir
from gdldsl.algebra.permutations import acting, order_on
from gdldsl.lowering.maps.hidden import REGULAR_ORDER
from gdldsl.lowering.maps.modules import matrix_entries
from gdldsl.runtime.sharing import Sharing, equality_patterns


def parameters_of(linear: ir.LinearMap) -> int:
    """The entries that its reach allows, over the group's order: exact for a free action."""
    source, target = linear.source, linear.target
    sharing = Sharing(source, target, (*linear.across, *linear.graphs), True)
    entries = matrix_entries(sharing, linear.taps) * len(equality_patterns(sharing))
    sizes = {axis.name: axis.size for axis in source.axes}
    joined = (
        (sizes[name] + 2 * len(pairs)) / sizes[name] ** 2 for name, pairs in linear.graphs.items()
    )
    order = order_on(acting([*source.indices, *target.indices]), REGULAR_ORDER) or REGULAR_ORDER
    return round(entries * min(math.prod(joined), 1) / order)


def tells_labels_apart(linear: ir.LinearMap) -> bool:
    """Whether it has a block of weights for each label that it reads or writes."""
    source, target = linear.source, linear.target
    batch = {axis.name for axis in source.axes if axis in target.axes}
    batch -= {*linear.across, *linear.graphs}
    return any(not axis.free and axis.name not in batch for axis in (*source.axes, *target.axes))

"""Which inputs a stage depends on, and how many of their values one element can have met."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gdldsl.blueprint.model import Input, Stage
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.operation import Context
from gdldsl.runtime.layouts import Index


class Upstream(NamedTuple):
    """Of a stage with all before it. One of them reads or pools the whole of each `mixed` domain.

    Of the indices that are `settled`, one of them tells the group from any larger one.
    """

    inputs: frozenset[str]
    mixed: frozenset[str]
    has_locality: bool
    settled: set[Index]

    def values(self, context: Context, field: Input) -> float:
        """At most so many of the field's values reach an element."""
        met = (name for name in field.site.domains if self.has_locality or name in self.mixed)
        sizes = (
            (context.domains.axis(name).size if context.domains.is_axis(name) else 0) or math.inf
            for name in met
        )
        return (field.typed.channels or 1) * math.prod(sizes)


def upstream_of(context: Context, stage: Stage, earlier: Mapping[str, Upstream]) -> Upstream:
    operation = stage.operation
    ports = operation.reads(context, stage.built_parts)
    before = [earlier[port.name] for port in ports if port.name in earlier]
    mixed = {name for port in ports for name in port.site.domains}
    mixed -= {name for site in stage.built for name in site.domains}
    has_locality = isinstance(operation, Wired) and bool(operation.within)
    if isinstance(operation, Wired):
        mixed |= operation.wiring(context).whole_axes
    inputs = frozenset(port.name for port in ports if port.name not in earlier)
    return Upstream(
        inputs.union(*(each.inputs for each in before)),
        frozenset(mixed).union(*(each.mixed for each in before)),
        has_locality or any(each.has_locality for each in before),
        {index for each in before for index in each.settled},
    )

"""Reads off a stage's code which of its operands it never uses, whatever the reason."""

import re
from collections.abc import Sequence

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Network, Wired
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Typed
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import Unit


def unused_ports(program: Program, stage: Stage, unit: Unit, results: Sequence[str]) -> set[Port]:
    """The ports that a network takes and from which no chain of steps leads to its `results`."""
    operation = stage.operation
    if not isinstance(operation, Network):
        return set()
    used = set(re.findall(r"\w+", " ".join(results)))
    for step in reversed(unit.steps):
        if used & set(step.name.split(", ")):
            used.update(re.findall(r"\w+", step.code))
    # Points, weights and masses arrive within the neighbours or the Laplacian that they make.
    wiring = operation.wiring(program.context) if isinstance(operation, Wired) else None
    makers = [*wiring.searches, *(each.spectrum for each in wiring.filters)] if wiring else []
    ports = operation.reads(program.context, stage.built_parts)
    given = [port for port in ports if port.name in operation.operands]
    return _lone_points(program, given) | {
        port
        for port in ports
        if unit.known.get(program.operand(port.name, port.site)) not in used
        and not any(port.name in where.inputs for where in makers)
    }


def _lone_points(program: Program, ports: Sequence[Port]) -> set[Port]:
    """A sample's only point is compared with itself, so the steps that the code takes are zero."""
    lone = set()
    for space in program.group.sliding:
        points = [
            (port, content.channels or 1)
            for port in ports
            for content in port.part.contents
            if isinstance(content, Typed) and content.type == Point(space=space)
        ]
        if sum(channels for _, channels in points) == 1:
            port = points[0][0]
            if not port.site.domains and len(port.part.contents) == 1:
                lone.add(port)
    return lone

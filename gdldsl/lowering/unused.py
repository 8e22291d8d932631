"""Which of its operands a stage never uses, whatever the reason."""

from collections.abc import Sequence

from gdldsl import ir
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Network, Wired
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Typed
from gdldsl.lowering.program import Program


def unused_ports(program: Program, stage: Stage, results: Sequence[ir.Value]) -> set[Port]:
    """The ports that a network takes and from which no chain of nodes leads to its `results`."""
    operation, model = stage.operation, program.module.model
    if not isinstance(operation, Network):
        return set()
    own = [*ir.in_order(results, [*model.parameters, *model.body])]
    used = {*results, *(operand for value in own for operand in value.operands)}
    # Points, weights and masses arrive within the neighbours or the Laplacian that they make.
    wiring = operation.wiring(program.context) if isinstance(operation, Wired) else None
    makers = [*wiring.searches, *(each.spectrum for each in wiring.filters)] if wiring else []
    ports = operation.reads(program.context, stage.built_parts)
    given = [port for port in ports if port.name in operation.operands]
    return _lone_points(program, given) | {
        port
        for port in ports
        if program.module.values.get((port.name, port.site)) not in used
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

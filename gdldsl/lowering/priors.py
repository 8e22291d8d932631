"""Lowers `repulsion` and `binding`."""

from gdldsl import ir
from gdldsl.blueprint.elements import covalent_radius
from gdldsl.blueprint.parts import Part
from gdldsl.blueprint.priors import IN_ANGSTROMS, IN_EV, Prior, Repulsion
from gdldsl.blueprint.wiring import Wiring
from gdldsl.ir.terms import apply
from gdldsl.lowering.network import Result
from gdldsl.lowering.scope import Scope

USUAL_BINDING = 3.0  # in eV


def lower_prior(scope: Scope, operation: Prior, part: Part) -> Result:
    program, r = scope.program, operation.radius.r
    angstroms, volts = IN_ANGSTROMS[operation.length_unit], IN_EV[operation.energy_unit]
    (relation,) = Wiring(program.context, (), operation.within).relations
    near, numbers = scope.arguments.neighbours(relation), operation.atomic_numbers(program.context)
    if isinstance(operation, Repulsion):
        elements = tuple((z, covalent_radius(z)) for z in numbers)
        layer = apply("Repulsion", elements, r=r * angstroms, angstroms=angstroms, volts=volts)
        member, cost = scope.member("repel", layer), 40
    else:
        radii = tuple(covalent_radius(z) / angstroms for z in numbers)
        layer = apply("Binding", radii, r=r, depth=USUAL_BINDING / volts)
        member, cost = scope.member("bind", layer), 12
    term = apply(member, near, *map(scope.arguments.operand, operation.operands))
    edges, _, atoms = ir.sizes_of(near.type, "Neighbourhood")
    work = ir.Cost(aggregated=1, other=cost) * edges
    energies = ir.runtime(term, ir.TensorType((atoms, 1)), work)
    return Result(energies, (program.typed_content(part),))

"""Lowers `repulsion`."""

from gdldsl import ir
from gdldsl.blueprint.elements import covalent_radius
from gdldsl.blueprint.parts import Part
from gdldsl.blueprint.repulsion import IN_ANGSTROMS, IN_EV, Repulsion
from gdldsl.blueprint.wiring import Wiring
from gdldsl.ir.terms import apply
from gdldsl.lowering.network import Result
from gdldsl.lowering.scope import Scope


def repelled(scope: Scope, operation: Repulsion, part: Part) -> Result:
    program, angstroms = scope.program, IN_ANGSTROMS[operation.length_unit]
    (relation,) = Wiring(program.context, (), operation.within).relations
    near = scope.arguments.neighbours(relation)
    constructor = apply(
        "Repulsion",
        tuple((z, covalent_radius(z)) for z in operation.atomic_numbers(program.context)),
        r=operation.radius.r * angstroms,
        angstroms=angstroms,
        volts=IN_EV[operation.energy_unit],
    )
    species = map(scope.arguments.operand, operation.operands)
    term = apply(scope.member("repel", constructor), near, *species)
    edges, _, atoms = ir.sizes_of(near.type, "Neighbourhood")
    energies = ir.runtime(term, ir.TensorType((atoms, 1)), ir.Cost(aggregated=1, other=40) * edges)
    return Result(energies, (program.typed_content(part),))

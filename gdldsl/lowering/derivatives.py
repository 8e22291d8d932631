"""Lowers `gradient` and `stress`, which the model's own `forward` takes."""

from gdldsl import ir
from gdldsl.algebra import matrices
from gdldsl.analysis.liveness import needed_sites
from gdldsl.blueprint.derivatives import Derivative, Gradient, Stress, points_of
from gdldsl.blueprint.domains import metric_signs
from gdldsl.blueprint.field_types import Pseudoscalar
from gdldsl.blueprint.parts import Part
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Attribute, apply
from gdldsl.lowering.arguments import DTYPE
from gdldsl.lowering.network import Result
from gdldsl.lowering.operands import fixed_map
from gdldsl.lowering.scope import Scope


def derivative(scope: Scope, operation: Derivative, part: Part) -> Result:
    program, typed = scope.program, part.typed
    ports = [program.context.ports([name])[0] for name in operation.operands]
    needed = needed_sites(program.context, program.blueprint.stages, (), ports[0])
    for port in (port for port in ports[1:] if port.name not in needed):
        remedy = f"give `{port.name}` to a stage before it, as a field or through a locality"
        if isinstance(operation, Stress) and port.name == operation.cell:
            remedy = f"write `radius({operation.points}, r, cell={port.name})`"
        raise Refusal(
            Code.FORCED_ZERO, f"`{ports[0].name}` does not depend on `{port.name}`", remedy
        )
    values = [program.value(port.name, port.site) for port in ports]
    contents = (program.typed_content(part),)
    name = getattr(typed.type, "space", "")
    motions = program.group.motions.get(name)
    if motions and not (
        motions.keeps_metric if isinstance(operation, Gradient) else motions.keeps_lengths
    ):
        message = (
            f"the moves of `{name}` change lengths, so this derivative is no {typed.type.call}"
        )
        raise Refusal(Code.BROKEN_SYMMETRY, message, "predict it with `local` instead")
    if isinstance(operation, Stress):
        if name in program.context.translated and name not in program.group.sliding:
            message = f"a strain changes the lattice of `translate({name}, by=...)`"
            raise Refusal(Code.BROKEN_SYMMETRY, message, f"declare `translate({name})` instead")
        owners = scope.arguments.owners(points_of(program.context, operation.points)[0], None)
        return Result(_taken(scope, operation, "by_strain", values, owners), contents)
    slope = _taken(scope, operation, "of", values)
    if motions and motions.space.minus and not isinstance(typed.type, Pseudoscalar):
        rank = len(program.domains.components(typed.type))
        rows = matrices.diagonal(metric_signs([motions.space] * rank))
        slope = fixed_map(scope, "_raise_indices", f"{name}_metric", rows, slope)
    return Result(slope, contents)


def _taken(
    scope: Scope, operation: Derivative, method: str, values: list[ir.Value], *more: ir.Value
) -> ir.Value:
    """It has the shape of the last of `values`."""
    found = apply(Attribute(ir.DERIVATIVES, method), *values, *more)
    # An input may be float64 for its origin's sake, and a derivative has none.
    result = ir.like(values[-1], apply(Attribute(found, "to"), DTYPE))
    # One pass back finds all derivatives of a scalar, and the first of them pays for it.
    program, scalar = scope.program, operation.operands[0]
    built = program.blueprint.built_operations
    alike = [each for each in built if isinstance(each, Derivative) and each.operands[0] == scalar]
    if alike[0] is operation:
        ports = program.context.ports(name for each in alike for name in each.operands[1:])
        by = tuple(program.value(port.name, port.site) for port in ports)
        result.op = ir.Derivative(**vars(result.op), of=(values[0],), by=by)
    return result

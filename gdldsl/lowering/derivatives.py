"""Lowers `gradient` and `stress`, which the model's own `forward` takes."""

from gdldsl.algebra import matrices
from gdldsl.analysis.liveness import needed_sites
from gdldsl.blueprint.derivatives import Derivative, Gradient, Stress, points_of
from gdldsl.blueprint.field_types import Pseudoscalar
from gdldsl.blueprint.parts import Part, Typed
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.arguments import DERIVATIVES, LIKE, ModelUnit
from gdldsl.lowering.plan import call
from gdldsl.lowering.program import Content, Program, Value


def _rounded(code: str) -> str:
    """An input may be float64 for its origin's sake, and a derivative has none."""
    return f"{code}.to({LIKE}.dtype)"


def derivative(
    program: Program, unit: ModelUnit, operation: Derivative, part: Part
) -> tuple[str, Value]:
    (typed,), domains = part.contents, program.domains
    assert isinstance(typed, Typed)
    ports = [program.context.ports([name])[0] for name in operation.operands]
    heard = needed_sites(program.context, program.blueprint.stages, (), ports[0])
    for port in (port for port in ports[1:] if port.name not in heard):
        remedy = f"give `{port.name}` to a stage before it, as a field or through a locality"
        if isinstance(operation, Stress) and port.name == operation.cell:
            remedy = f"write `radius({operation.points}, r, cell={port.name})`"
        raise Refusal(
            Code.FORCED_ZERO, f"`{ports[0].name}` does not depend on `{port.name}`", remedy
        )
    codes = [unit.get(program.operand(port.name, port.site)) for port in ports]
    value = Value((Content(program.group.layout(part.site, typed), typed),))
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
        owners = unit.owners(points_of(program.context, operation.points)[0], None)
        return _rounded(call(f"{DERIVATIVES}.by_strain", *codes, owners)), value
    code = _rounded(call(f"{DERIVATIVES}.of", *codes))
    if motions and motions.space.minus and not isinstance(typed.type, Pseudoscalar):
        signs = [1]
        for _ in domains.components(typed.type):
            signs = [a * b for a in signs for b in motions.space.signs]
        rows = repr(
            matrices.with_entries(len(signs), {(i, i): float(s) for i, s in enumerate(signs)})
        )
        metric = call("FixedMap", program.constant(rows, f"{name}_metric", rows))
        code = call(unit.member("_raise_indices", metric), code)
    return code, value

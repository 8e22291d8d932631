"""Lowers the stages in order, and puts the model's class around them."""

from typing import Protocol

from gdldsl.algebra.naming import describe
from gdldsl.blueprint import names
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Output, Stage
from gdldsl.blueprint.networks import Affine, External, Local
from gdldsl.blueprint.parts import Part
from gdldsl.blueprint.scales import Anchor, Transport
from gdldsl.blueprint.sums import Combination
from gdldsl.diagnostics import Refusal
from gdldsl.lowering import descriptions
from gdldsl.lowering.affine import AffineStage
from gdldsl.lowering.arguments import DERIVATIVES, ModelUnit
from gdldsl.lowering.capped import CappedStage
from gdldsl.lowering.derivatives import derivative
from gdldsl.lowering.external import ExternalStage
from gdldsl.lowering.forced import check_landing, check_output
from gdldsl.lowering.geometric import GeometricStage, is_geometric
from gdldsl.lowering.local import LocalStage
from gdldsl.lowering.plan import Binding, ModuleClass, Plan, ResultTuple, call, quoted, user
from gdldsl.lowering.program import Content, Program, Value, class_stem
from gdldsl.lowering.results import returned
from gdldsl.lowering.sums import combined
from gdldsl.lowering.transport import AnchorStage, TransportStage
from gdldsl.lowering.unit import Unit, site_name, without_unused
from gdldsl.lowering.unused import unused_ports


def lower(blueprint: Blueprint) -> Plan:
    """Raises a Refusal that is about a stage or an output."""
    return lower_program(Program(blueprint))


def lower_program(program: Program) -> Plan:
    """Leaves in `program` what was derived on the way."""
    blueprint = program.blueprint
    for field in blueprint.inputs:
        content = Content(program.group.layout(field.part.site, field.typed), field.typed)
        positions = isinstance(field.typed.type, Category)
        program.values[field.name, field.part.site] = Value((content,), positions)
    for output in blueprint.outputs:
        check_output(program, output)
    unit = ModelUnit(program)
    for stage in blueprint.stages:
        try:
            _add_stage(program, unit, stage)
        except Refusal as refusal:
            refusal.about = stage.name
            raise
    return _plan(program, unit)


class Lowering(Protocol):
    """Fills the `unit` of a stage that is a module."""

    unit: Unit

    def lower(self) -> list[tuple[str, Value]]:
        """The code and the value of each built part."""


def _lowering(program: Program, stage: Stage) -> Lowering:
    match operation := stage.operation:
        case Local() if is_geometric(program, stage, operation):
            return GeometricStage(program, stage, operation)
        case Local():
            return (CappedStage if operation.lipschitz else LocalStage)(program, stage, operation)
        case Affine():
            return AffineStage(program, stage, operation)
        case External():
            return ExternalStage(program, stage, operation)
        case Anchor():
            return AnchorStage(program, stage, operation)
        case Transport():
            return TransportStage(program, stage, operation)
    raise NotImplementedError(f"nothing lowers `{operation.call}`")


def _add_stage(program: Program, unit: ModelUnit, stage: Stage) -> None:
    operation = stage.operation
    parts = stage.built_parts
    if not parts:
        return
    if isinstance(operation, Combination):
        for part in parts:
            code, value = combined(program, unit, operation, part)
            _bind(program, unit, stage.name, {part: value}, code)
        return
    if isinstance(operation, Derivative):
        code, value = derivative(program, unit, operation, parts[0])
        _bind(program, unit, stage.name, {parts[0]: value}, code)
        return
    if stage.lands_in:
        check_landing(program, stage)
    lowered = _lowering(program, stage)
    codes, values = zip(*lowered.lower(), strict=True)
    program.lowered[stage.name] = lowered
    program.ignored[stage.name] |= unused_ports(program, stage, lowered.unit, codes)
    if len(codes) > 1:
        named = zip(parts, codes, strict=True)
        codes = tuple(
            c if c.isidentifier() else lowered.unit.let(site_name(p.site), c) for p, c in named
        )
    summary = descriptions.stage_summary(stage)
    name = program.add_class(lowered.unit, f"{class_stem(stage.name)}Stage", summary, codes)
    blocks = [user(operation.block)] if isinstance(operation, External) else []
    member = unit.member(names.attribute(stage.name), call(name, *blocks))
    code = call(member, *unit.arguments_for(lowered.unit))
    _bind(program, unit, stage.name, dict(zip(parts, values, strict=True)), code)


def _bind(
    program: Program, unit: ModelUnit, name: str, values: dict[Part, Value], code: str
) -> None:
    variables, shapes = [], []
    for part, value in values.items():
        need = program.operand(name, part.site)
        program.values[name, part.site], unit.known[need] = value, unit.variable(need.hint)
        variables.append(unit.known[need])
        shapes.append(descriptions.part_shape(program, part, value))
        program.shapes[name, part.site] = shapes[-1]
    unit.steps.append(Binding(", ".join(variables), code, ", ".join(shapes)))


def _result_field(program: Program, output: Output) -> Binding:
    hides_method = "type: ignore[assignment]  # " * hasattr(tuple, output.name)
    shape = descriptions.field_shape(program, output)
    return Binding(user(output.name), "Tensor", hides_method + shape)


def _plan(program: Program, unit: ModelUnit) -> Plan:
    blueprint, blocks = program.blueprint, program.blocks
    codes = {user(output.name): returned(program, unit, output) for output in blueprint.outputs}
    returns, result, results = "Tensor", next(iter(codes.values())), []
    if len(codes) > 1:
        returns = user(program.names.fresh(f"{blueprint.name}Outputs"))
        result = call(returns, **codes)
        fields = tuple(_result_field(program, output) for output in blueprint.outputs)
        results.append(ResultTuple(returns, fields))
    attributes = [
        Binding(
            f"external_{name}: ClassVar[dict[str, int]]",
            "{"
            + ", ".join(f"{quoted(block)}: {sizes[i]}" for block, sizes in blocks.items())
            + "}",
        )
        for i, name in enumerate(("features", "widths") if blocks else ())
    ]
    group = describe(program.group)
    like = Binding("_like", "nn.Buffer(torch.zeros(0), persistent=False)")
    if not all(isinstance(field.typed.type, Category) for field in blueprint.inputs):
        unit.member("_wide_inputs", "WideInputs()")
    body = " ".join([*(step.code for step in unit.steps), result])
    model = ModuleClass(
        name=user(blueprint.name),
        summary=f"Symmetry: {group}.",
        details=tuple(descriptions.signature(program)),
        attributes=tuple(attributes),
        constructor=("self", *(f"{user(block)}: nn.Module" for block in blocks)),
        members=(*unit.members, like),
        parameters=("self", *unit.signature),
        returns=returns,
        paragraphs=(tuple(without_unused(unit.opening, body)), tuple(unit.steps)),
        result=result,
        context=f"Derivatives() as {DERIVATIVES}" * bool(unit.tracked),
    )
    constants = tuple(program.constants.values())
    classes, warnings = (*program.classes, model), tuple(program.warnings)
    name = user(blueprint.name)
    return Plan(name, group, constants, tuple(results), classes, warnings, program.shapes)

"""Lowers the stages in order, and puts the model's `forward` around them."""

from gdldsl import ir
from gdldsl.algebra.naming import describe
from gdldsl.blueprint import names
from gdldsl.blueprint.arithmetic import Arithmetic
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.ends import AtEnd
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Affine, External, Local
from gdldsl.blueprint.parts import Part
from gdldsl.blueprint.priors import Prior
from gdldsl.blueprint.scales import Anchor, Transport
from gdldsl.blueprint.sums import Combination
from gdldsl.diagnostics import Refusal
from gdldsl.ir.terms import apply
from gdldsl.lowering import descriptions
from gdldsl.lowering.affine import AffineStage
from gdldsl.lowering.arithmetic import at_end, computed
from gdldsl.lowering.derivatives import derivative
from gdldsl.lowering.external import ExternalStage
from gdldsl.lowering.forced import check_output, check_projection
from gdldsl.lowering.local.recipes import lower_local
from gdldsl.lowering.maps.lookups import drop_unread_indicators
from gdldsl.lowering.network import Result
from gdldsl.lowering.priors import lower_prior
from gdldsl.lowering.program import Program, class_stem, site_name
from gdldsl.lowering.results import returned
from gdldsl.lowering.scope import Scope
from gdldsl.lowering.sums import combined
from gdldsl.lowering.transport import TransportStage, anchored
from gdldsl.lowering.unused import unused_ports
from gdldsl.lowering.upstream import upstream_of


def lower_program(program: Program) -> ir.Module:
    """Leaves in `program` what was derived on the way, also where it is refused."""
    blueprint, module = program.blueprint, program.module
    for output in blueprint.outputs:
        check_output(program, output)
    scope = Scope(program, module.model)
    for stage in (stage for stage in blueprint.stages if stage.built):
        program.upstream[stage.name] = upstream_of(program.context, stage, program.upstream)
        try:
            _add_stage(scope, stage)
        except Refusal as refusal:
            refusal.about = stage.name
            raise
    module.model.results = [returned(scope, output) for output in blueprint.outputs]
    if not all(isinstance(field.typed.type, Category) for field in blueprint.inputs):
        scope.member("_wide_inputs", apply("WideInputs"))
    scope.member("_like", apply("nn.Buffer", apply("torch.zeros", 0), persistent=False))
    module.group, module.details = describe(program.group), tuple(descriptions.signature(program))
    module.model.summary = f"Symmetry: {module.group}."
    module.fanout = blueprint.train.drawn
    module.outputs = {o.name: descriptions.field_shape(program, o) for o in blueprint.outputs}
    return module


def _lowered(scope: Scope, stage: Stage) -> list[Result]:
    """Each built part of a stage that is a submodule."""
    match operation := stage.operation:
        case Local():
            return lower_local(scope, stage, operation)
        case Affine():
            return AffineStage(scope, stage, operation).lower()
        case External():
            return ExternalStage(scope, stage, operation).lower()
        case Anchor():
            return anchored(scope, stage, operation)
        case Arithmetic():
            return [computed(scope, operation, part) for part in stage.built_parts]
        case AtEnd():
            return [at_end(scope, operation, part) for part in stage.built_parts]
        case Prior():
            return [lower_prior(scope, operation, stage.parts[0])]
        case Transport():
            return TransportStage(scope, stage, operation).lower()
    raise NotImplementedError(f"nothing lowers `{operation.call}`")


def _add_stage(model: Scope, stage: Stage) -> None:
    operation, parts = stage.operation, stage.built_parts
    if isinstance(operation, Combination):
        results = [combined(model, operation, part) for part in parts]
    elif isinstance(operation, Derivative):
        results = [derivative(model, operation, parts[0])]
    else:
        results = _called(model, stage)
    for part, result in zip(parts, results, strict=True):
        _bind(model, stage.name, part, result)


def _called(model: Scope, stage: Stage) -> list[Result]:
    program, operation = model.program, stage.operation
    if stage.projects_to:
        check_projection(program, stage)
    if chosen := (program.blueprint.widths or {}).get(stage.name):
        program.module.note("lower", stage.name, f"It has {chosen}.")
    summary = descriptions.stage_summary(stage, chosen)
    function = ir.Function(f"{class_stem(stage.name)}Stage", summary, stage.name)
    ports = operation.reads(program.context, stage.built_parts)
    operands = [program.value(p.name, p.site) for p in ports if p.name in operation.operands]
    results = _lowered(Scope(program, function, operation.operands), stage)
    values = [result.value for result in results]
    if len(values) > 1:
        named = zip(stage.built_parts, values, strict=True)
        values = [function.let(site_name(part.site), value) for part, value in named]
    program.ignored[stage.name] |= unused_ports(program, stage, values)
    drop_unread_indicators(program, function, values)
    arguments = ir.close(function, values, operands)
    member = model.function.add(ir.Member(names.attribute(stage.name), callee=function))
    found = ir.items(ir.Call(member)(*arguments))
    return [Result(value, result.contents) for value, result in zip(found, results, strict=True)]


def _bind(model: Scope, name: str, part: Part, result: Result) -> None:
    module = model.program.module
    module.contents[name, part.site] = result.contents
    if result.value.owner is None:
        result.value.comment = descriptions.part_shape(model.program, part, result.contents)
    module.values[name, part.site] = model.let(model.program.name(name, part.site), result.value)

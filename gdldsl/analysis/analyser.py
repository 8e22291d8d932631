"""Runs the phases of analysis in order, and gathers their errors."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gdldsl import limits
from gdldsl.analysis import absences, axes, settings, spheres
from gdldsl.analysis.calls import Binder
from gdldsl.analysis.constants import Constants
from gdldsl.analysis.derived import DerivedBlueprint
from gdldsl.analysis.fields import (
    DeclaredField,
    check_mask,
    check_sized,
    declare_domain,
    declare_field,
)
from gdldsl.analysis.liveness import needed_sites
from gdldsl.analysis.localities import Localities
from gdldsl.analysis.objectives import as_rate
from gdldsl.analysis.projection import OutputProjection
from gdldsl.analysis.scope import AlreadyReported, Scope, defined
from gdldsl.analysis.sources import check_frames, data_sources
from gdldsl.analysis.stages import Mention, StageBuilder, Target
from gdldsl.analysis.symmetries import Symmetries
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Input, Output, Stage
from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.parts import Domains, as_linear
from gdldsl.diagnostics import Code, Diagnostic, Refusal, Span, error
from gdldsl.syntax import tree


class Analysed(NamedTuple):
    blueprint: Blueprint
    spans: dict[str, Span]  # of the model (under ""), and of each field and stage
    warnings: tuple[Diagnostic, ...]
    mentions: dict[str, list[Mention]]  # of each stage
    anchors: dict[str, str]  # the input that each predicted point starts from

    def diagnostics(self, refusals: Iterable[Refusal]) -> tuple[Diagnostic, ...]:
        """What lowering found, each at the field or stage that it is about."""
        return tuple(d for each in refusals for d in each.at(self.spans[each.about]).diagnostics)


def analyse(model: tree.Model, overrides: Sequence[str] = ()) -> Analysed:
    """Raises GdlError with all the errors that do not follow from another."""
    scope = Scope(model)
    values = settings.read_settings(overrides, scope)
    constants = Constants(scope, values)
    binder = Binder(scope, constants)
    for declaration in scope.ordered("domain"):
        with scope.recovering():
            declare_domain(binder, declaration)
    fields: dict[str, DeclaredField] = {}
    for declaration in scope.written("input", "output"):
        with scope.recovering():
            fields[declaration.name.text] = declare_field(binder, declaration)
    symmetries = Symmetries(binder, model.symmetries, fields)
    for field in fields.values():
        with scope.recovering():
            spheres.check_field(field, symmetries.domains, symmetries.rotated)
            absences.check_options(field, fields, Domains(binder.domains))
            check_mask(field, fields, Domains(binder.domains), symmetries.moved)
            if len(fields) == len(scope.written("input", "output")):
                check_sized(field, fields, Domains(binder.domains))

    inputs = [Input(name=f.name, site=f.site, typed=f.typed) for f in fields.values() if f.is_input]
    builder = StageBuilder(binder, symmetries.translated)
    for each in inputs:
        builder.add_input(each.name, each.part)
    localities = Localities(binder, symmetries, builder.context)
    train = settings.train_options(model.train, values, constants, fields, builder.context.domains)
    counts = [name for name, loss in train.losses.items() if loss == "poisson"]
    outputs = _build_stages(builder, inputs, fields, localities, counts)
    with scope.recovering():
        _check_whole(model, list(builder.stages.values()))

    for stage in builder.stages.values():
        with scope.recovering():
            absences.check_readers(stage, fields.values(), builder.spans[stage.name])
            axes.check_blocks(stage, symmetries, builder.spans[stage.name])

    data = data_sources(model.data, binder, fields)
    scope.stop_on_errors()

    needed = needed_sites(builder.context, list(builder.stages.values()), outputs)
    stages = []
    for stage in builder.stages.values():
        built = tuple(part.site for part in stage.parts if part.site in needed.get(stage.name, ()))
        stages.append(stage.model_copy(update={"built": built}))
    blueprint = Blueprint(
        name=model.name.text,
        domains=binder.domains,
        symmetries=tuple(symmetries.lines),
        inputs=tuple(inputs),
        stages=tuple(stages),
        outputs=tuple(outputs),
        data={**data, **train.annotations},
        train=train,
    )
    spans = {name: field.declaration.name.span for name, field in fields.items()}
    used = {name for name, meant in builder.meaning.items() if meant in needed}
    warnings = (*symmetries.idle(), *_warnings(blueprint, scope, used))
    warnings += tuple(axes.later_cells_read(blueprint, builder.spans))
    spans = {"": model.name.span} | builder.spans | spans
    spans |= settings.option_spans(model.train, values)
    check_frames(blueprint, model.data, spans)
    return Analysed(blueprint, spans, warnings, builder.mentions, builder.anchors)


def _build_stages(
    builder: StageBuilder,
    inputs: list[Input],
    fields: dict[str, DeclaredField],
    localities: Localities,
    counts: Sequence[str],
) -> list[Output]:
    scope = builder.scope
    projection = OutputProjection(builder, {each.name: each.part for each in inputs})
    declared = [where for places in localities.declared.values() for where in places]
    derived = DerivedBlueprint(
        builder, [each.name for each in inputs], declared, localities.symmetries.rotated
    )
    complete = len(inputs) + len(localities.declared) == len(scope.written("input", "locality"))
    outputs = {}
    for declaration in scope.ordered("stage", "output"):
        (name, span), value = declaration.name, declaration.value
        builder.statement = name
        with scope.recovering():
            if declaration.keyword == "stage":
                assert value is not None
                builder.finish(builder.build(value))
                continue
            field = defined(fields, name)
            target = Target(name, field.site.canonical, as_linear(field.typed))
            if value is not None:
                result = projection.project(value, target)
            elif complete:
                scope.used.update(localities.declared)
                result = derived.derive(target, span)
            else:
                raise AlreadyReported
            result = builder.at_scales(result, dict.fromkeys(target.site.axes, ()), span)
            result = projection.anchored(
                result, target, builder.context.is_affine(field.typed), span
            )
            if name in counts:
                result = as_rate(builder, result, span, is_derived=value is None)
            source = builder.finish(result)
            outputs[name] = Output(name=name, site=field.site, typed=field.typed, source=source)
    return [outputs[name] for name in fields if name in outputs]


def _check_whole(model: tree.Model, stages: list[Stage]) -> None:
    if not any(declaration.keyword == "output" for declaration in model.declarations):
        remedy = "add one, such as `output y: scalar`"
        raise error(Code.NO_OUTPUT, "this model has no output", model.name.span, remedy)
    layers = sum(s.operation.depth if isinstance(s.operation, Local) else 1 for s in stages)
    if layers > limits.LAYERS:
        message = f"a model has at most {limits.LAYERS:,} layers, and this has {layers:,}"
        raise error(Code.LIMIT, message, model.name.span, "lower `depth`")


def _warnings(blueprint: Blueprint, scope: Scope, used: set[str]) -> Iterator[Diagnostic]:
    kinds = [output.typed.type for output in blueprint.outputs]
    used = used | {kind.mask for kind in kinds if isinstance(kind, Category) and kind.mask}
    for keyword, (name, span), _, _ in scope.declarations.values():
        if keyword == "input" and name not in used:
            remedy = (
                "give it to a stage; a field on edges or another set needs a locality or `pool`"
            )
            yield Diagnostic(Code.UNUSED_INPUT, f"no output depends on `{name}`", span, remedy)
        elif keyword == "stage" and name not in used:
            yield Diagnostic(
                Code.UNUSED, f"no output depends on `{name}`", span, "use or remove it"
            )
        elif keyword == "locality" and name not in scope.used:
            remedy = f"give a stage `within={name}`"
            yield Diagnostic(Code.UNUSED, f"no stage uses `{name}`", span, remedy)
        elif name in blueprint.edges and name not in scope.used:
            remedy = f"for messages on them, declare `locality near = along({name})`"
            yield Diagnostic(Code.UNUSED, f"nothing uses the edges `{name}`", span, remedy)

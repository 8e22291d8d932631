"""The facts that `gdlc explain` prints. The text, the JSON and the page all show these."""

import inspect
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from torch import nn

from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import External
from gdldsl.blueprint.sums import Combination
from gdldsl.explain.built import Built
from gdldsl.explain.costs import Costs, Count, costs_of
from gdldsl.explain.features import Features, features_of, state_of
from gdldsl.explain.maps import parameters
from gdldsl.explain.reach import Reaches, Step
from gdldsl.explain.sizes import Sizes
from gdldsl.explain.symmetry import Symmetry, symmetry_of
from gdldsl.lowering.descriptions import field_shape, stage_summary

FORMAT_VERSION = 1


@dataclass(frozen=True)
class FieldFacts:
    """An input, or an output with the stage that is its `source`."""

    name: str
    features: Features
    shape: str
    source: str | None = None


@dataclass(frozen=True)
class StageFacts:
    name: str
    call: str
    definition: str
    why: str
    reads: tuple[str, ...]
    parts: tuple[Features, ...]
    state: str | None
    reach: tuple[Step, ...]
    receptive_field: tuple[Step, ...]
    parameters: int
    ordinary: int | None
    unshared: Count | None
    multiply_adds: Count | None
    aggregated: Count | None
    rewrites: tuple[str, ...]


@dataclass(frozen=True)
class Totals:
    """Over all stages, for one sample of the stated size. None where a stage's is unknown."""

    parameters: int
    ordinary: int | None
    unshared: int | None
    multiply_adds: int | None
    aggregated: int | None


@dataclass(frozen=True)
class Explanation:
    model: str
    group: Symmetry
    size: Sizes
    inputs: tuple[FieldFacts, ...]
    stages: tuple[StageFacts, ...]
    outputs: tuple[FieldFacts, ...]
    totals: Totals
    notes: tuple[str, ...]

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION} | asdict(self), indent=2)


def explain(built: Built, sizes: Sizes) -> Explanation:
    blueprint, program = built.blueprint, built.program
    costs, reaches, modules = costs_of(built, sizes), Reaches(built, sizes), built.modules()
    stages = [_stage(built, s, modules.get(s.name), costs, reaches) for s in built.stages]
    inputs = [
        FieldFacts(f.name, features_of(program, f.name, f.part), field_shape(program, f))
        for f in blueprint.inputs
    ]
    outputs = []
    for output in blueprint.outputs:
        parts = program.context.parts[output.source]
        (part,) = (each for each in parts if each.site == output.site.canonical)
        features = features_of(program, output.source, part)
        outputs.append(
            FieldFacts(output.name, features, field_shape(program, output), output.source)
        )
    totals = Totals(
        sum(stage.parameters for stage in stages),
        _sum(stage.ordinary for stage in stages),
        _sum(stage.unshared for stage in stages),
        _sum(stage.multiply_adds for stage in stages),
        _sum(stage.aggregated for stage in stages),
    )
    facts = tuple(inputs), tuple(stages), tuple(outputs)
    return Explanation(
        blueprint.name, symmetry_of(built), sizes, *facts, totals, _notes(built, costs)
    )


def _sum(counts: Iterable[Count | int | None]) -> int | None:
    listed = [each.total if isinstance(each, Count) else each for each in counts]
    return None if None in listed else sum(filter(None, listed))


def _stage(
    built: Built, stage: Stage, module: nn.Module | None, costs: Costs, reaches: Reaches
) -> StageFacts:
    name, operation, parts = stage.name, stage.operation, stage.built_parts
    read = operation.reads(built.program.context, parts)
    paragraphs = (inspect.getdoc(type(operation)) or "").split("\n\n")
    return StageFacts(
        name=name,
        call=operation.call,
        definition=_definition(stage),
        why=" ".join(" ".join(paragraphs[:2]).split()),
        reads=tuple(dict.fromkeys(port.name for port in read)),
        parts=tuple(features_of(built.program, name, part) for part in parts),
        state=state_of(built.program, stage),
        reach=reaches.of_operands(stage),
        receptive_field=reaches.of_inputs(stage),
        parameters=0 if module is None else parameters(module),
        ordinary=costs.ordinary.get(name, 0) if costs.is_counted else None,
        unshared=costs.of(name, "unshared"),
        multiply_adds=costs.of(name, "multiply_adds"),
        aggregated=costs.of(name, "aggregated"),
        rewrites=tuple(entry.text for entry in built.lowered.log if entry.stage == stage.name),
    )


def _definition(stage: Stage) -> str:
    operation = stage.operation
    if isinstance(operation, Combination):
        terms = (f"{term.coefficient:g} * {term.field}" for term in operation.terms)
        return " + ".join(terms).replace("+ -", "- ")
    text = stage_summary(stage).removeprefix(f"{stage.name} = ")
    if isinstance(operation, External):
        return text.replace("(", f'("{operation.block}", ', 1)
    return text


def _notes(built: Built, costs: Costs) -> tuple[str, ...]:
    notes = [warning.message for warning in built.compiled.warnings]
    for name, (features, width) in built.lowered.blocks.items():
        notes.append(
            f"the block `{name}` maps {features:,} numbers to {width:,}; its own parameters and "
            "cost are not counted"
        )
    if built.blueprint.searches:
        notes.append("the search for neighbours is not counted")
    if not costs.is_counted:
        notes.append("the model is too large to run here, so its cost is not counted")
    elif None in costs.counts.values():
        notes.append("a count is left out where it depends on the values, as a solver's steps do")
    return tuple(notes)

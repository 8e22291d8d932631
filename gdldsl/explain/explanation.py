"""The facts that `gdlc explain` prints. The text, the JSON and the page all show these."""

import inspect
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from gdldsl import ir
from gdldsl.blueprint.arithmetic import Product
from gdldsl.blueprint.ends import AtEnd
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import External
from gdldsl.blueprint.sums import Combination
from gdldsl.explain.built import Built
from gdldsl.explain.costs import Count, count_of, stage_costs
from gdldsl.explain.features import Features, features_of, state_of
from gdldsl.explain.paths import Path, Paths
from gdldsl.explain.reach import Reaches, Step
from gdldsl.explain.sizes import Sizes
from gdldsl.explain.symmetry import Symmetry, symmetry_of
from gdldsl.explain.weights import weights_of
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
    ordinary: int
    unshared: Count | None
    multiply_adds: Count | None
    aggregated: Count | None
    rewrites: tuple[str, ...]
    paths: tuple[Path, ...]


@dataclass(frozen=True)
class Totals:
    """Over all stages, for one sample of the stated size. None where a stage's is unknown."""

    parameters: int
    ordinary: int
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
    paths: tuple[Path, ...]  # of the work outside the stages
    notes: tuple[str, ...]

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION} | asdict(self), indent=2)


def explain(built: Built, sizes: Sizes, paths: Paths) -> Explanation:
    blueprint, program = built.blueprint, built.program
    costs = stage_costs(built)
    reaches = Reaches(built, sizes, costs)
    stages = [
        _stage(built, stage, costs[stage.name], reaches, sizes, paths) for stage in built.stages
    ]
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
        sum(stage.ordinary for stage in stages),
        _sum(stage.unshared for stage in stages),
        _sum(stage.multiply_adds for stage in stages),
        _sum(stage.aggregated for stage in stages),
    )
    facts = tuple(inputs), tuple(stages), tuple(outputs)
    symmetry, notes = symmetry_of(built), _notes(built, totals, sizes, paths)
    return Explanation(blueprint.name, symmetry, sizes, *facts, totals, paths.outside, notes)


def _sum(counts: Iterable[Count | None]) -> int | None:
    listed = list(counts)
    return sum(each.total for each in listed if each) if all(listed) else None


def _stage(
    built: Built, stage: Stage, cost: ir.Cost, reaches: Reaches, sizes: Sizes, paths: Paths
) -> StageFacts:
    name, operation, parts = stage.name, stage.operation, stage.built_parts
    read = operation.reads(built.program.context, parts)
    paragraphs = (inspect.getdoc(type(operation)) or "").split("\n\n")
    weights = weights_of(built, stage)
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
        parameters=weights.parameters,
        ordinary=weights.ordinary,
        unshared=count_of(weights.unshared, sizes),
        multiply_adds=count_of(cost.multiply_adds, sizes),
        aggregated=count_of(cost.aggregated, sizes),
        rewrites=tuple(entry.text for entry in built.lowered.log if entry.stage == stage.name),
        paths=paths.stages.get(name, ()),
    )


def _definition(stage: Stage) -> str:
    operation = stage.operation
    if isinstance(operation, Combination):
        terms = [f"{term.coefficient:g} * {term.field}" for term in operation.terms]
        terms += [f"{operation.constant:g}"] if operation.constant else []
        return " + ".join(terms).replace("+ -", "- ")
    if isinstance(operation, Product):
        return " * ".join(operation.operands)
    if isinstance(operation, AtEnd):
        return f"{operation.call}({operation.x}, {operation.edges})"
    text = stage_summary(stage).removeprefix(f"{stage.name} = ")
    if isinstance(operation, External):
        return text.replace("(", f'("{operation.block}", ', 1)
    return text


def _notes(built: Built, totals: Totals, sizes: Sizes, paths: Paths) -> tuple[str, ...]:
    notes = [warning.message for warning in built.compiled.warnings]
    for name, (features, width) in built.lowered.blocks.items():
        notes.append(
            f"the block `{name}` maps {features:,} numbers to {width:,}; its own parameters and "
            "cost are not counted"
        )
    if built.blueprint.searches:
        notes.append("the search for neighbours is not counted")
    if None in (totals.multiply_adds, totals.aggregated):
        notes.append("a count is left out where it depends on the values, as a solver's steps do")
    if paths.sample is None:
        notes.append("no paths are shown, since even the least sample would take long to run")
    elif paths.sample != sizes:
        notes.append(f"the paths are those of a sample of {paths.sample}")
    return tuple(notes)

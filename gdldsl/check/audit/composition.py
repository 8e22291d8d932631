"""What each stage and output is declared to depend on."""

from collections.abc import Iterable

from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.field_types import Category, Point
from gdldsl.blueprint.model import Blueprint, Input, Output, Stage
from gdldsl.blueprint.parts import Hidden, Typed
from gdldsl.blueprint.scales import Combination

DERIVED_STAGE = "features"  # the first stage of the outputs that have no `=`


def type_inputs(blueprint: Blueprint, contents: Iterable[Typed | Hidden]) -> set[str]:
    """The inputs that these types may bring in: a mask, and the points that a point steps from."""
    kinds = [content.type for content in contents if isinstance(content, Typed)]
    names = {kind.mask for kind in kinds if isinstance(kind, Category) and kind.mask}
    points = (field for field in blueprint.inputs if isinstance(field.typed.type, Point))
    return names | {field.name for field in points if field.typed.type in kinds}


def reads(blueprint: Blueprint) -> dict[str, set[str]]:
    """The inputs and stages that each built stage takes."""
    context, found = blueprint.context(), {}
    for stage in blueprint.stages:
        if parts := stage.built_parts:
            found[stage.name] = {port.name for port in stage.operation.reads(context, parts)}
    return found


def ancestors(blueprint: Blueprint) -> dict[str, set[str]]:
    """All that each input and built stage may depend on."""
    found: dict[str, set[str]] = {field.name: set() for field in blueprint.inputs}
    stages = {stage.name: stage for stage in blueprint.stages}
    for name, operands in reads(blueprint).items():
        found[name] = operands.union(*(found[operand] for operand in operands))
        found[name] |= brought_in(blueprint, stages[name])
    return found


def brought_in(blueprint: Blueprint, stage: Stage) -> set[str]:
    return type_inputs(blueprint, (content for part in stage.parts for content in part.contents))


def behind(blueprint: Blueprint, output: Output) -> set[str]:
    """All that `output` may depend on."""
    own = {output.source, *type_inputs(blueprint, [output.typed])}
    return own | ancestors(blueprint)[output.source]


def used(blueprint: Blueprint, fields: Iterable[Input]) -> list[Input]:
    """Those that some output may depend on."""
    names = set().union(*(behind(blueprint, output) for output in blueprint.outputs))
    return [field for field in fields if field.name in names]


def is_module(stage: Stage) -> bool:
    """Whether a generated model has a submodule for `stage`."""
    return bool(stage.built) and not isinstance(stage.operation, Combination | Derivative)

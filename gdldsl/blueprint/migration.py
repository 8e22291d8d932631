"""A stored blueprint keeps its meaning: where a default has changed, it gets the earlier one."""

from typing import TYPE_CHECKING

from gdldsl.blueprint.offsets import categories_on, offset_kinds

if TYPE_CHECKING:
    from gdldsl.blueprint.model import Blueprint


def from_version_1(blueprint: "Blueprint") -> "Blueprint":
    """Version 1 gives offsets to the category that is declared first, and to no other."""
    sources = {output.name: output.source for output in blueprint.outputs}
    stages = {stage.name: stage for stage in blueprint.stages}
    for name, kinds in offset_kinds(blueprint).items():
        first = tuple(categories_on(blueprint, kinds.rows))[:1]
        if first != tuple(kinds.classes):
            stage = stages[sources[name]]
            pool = stage.operation.model_copy(update={"offsets": first})
            stages[stage.name] = stage.model_copy(update={"operation": pool})
    return blueprint.model_copy(update={"stages": tuple(stages.values())})


def with_earlier_layers(blueprint: "Blueprint") -> "Blueprint":
    """One without `widths` or `orients` was written before any stage was narrowed or oriented."""
    earlier = {"widths": {}, "orients": False}
    lacking = earlier.keys() - blueprint.model_fields_set
    return blueprint.model_copy(update={key: earlier[key] for key in lacking})

"""What the model returns for an output: its stage's part, masked, offset and rearranged."""

from collections import Counter

from gdldsl.blueprint.field_types import Category, Point, Scalar
from gdldsl.blueprint.model import Output
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.scales import Pool
from gdldsl.lowering.arguments import DERIVATIVES, ModelUnit
from gdldsl.lowering.plan import call
from gdldsl.lowering.program import Program


def returned(program: Program, unit: ModelUnit, output: Output) -> str:
    site, kind = output.site.canonical, output.typed.type
    code = unit.get(program.operand(output.source, site))
    if isinstance(kind, Category) and kind.mask:
        on = unit.inputs[kind.mask].part.site
        mask = unit.get(program.operand(kind.mask, on))
        if further := list(Counter(on.axes) - Counter(site.axes)):
            position = len(on.axes) - on.axes[::-1].index(further[0])
            field = unit.inputs[kind.mask].typed
            has_features = field.channels or not isinstance(field.type, Category)
            mask += "[..., 0]" if has_features else ""
            mask += f".movedim({position}, -1)" if position < len(on.axes) else ""
        code = call("mask_logits", code, mask, program.classes_of(unit, kind))
    code = unit.inwards(output).inverse().code(_with_offsets(program, unit, output, code))
    return call(f"{DERIVATIVES}.result", code) if unit.tracked else code


def _with_offsets(program: Program, unit: ModelUnit, output: Output, code: str) -> str:
    """A sum over points, such as an energy, gets a constant for each point of each kind."""
    stages = {stage.name: stage for stage in program.blueprint.stages}
    pool = stages[output.source].operation if output.source in stages else None
    is_invariant = output.typed.type == Scalar() and not output.typed.flips
    if not isinstance(pool, Pool) or pool.by != "sum" or output.site.domains or not is_invariant:
        return code
    rows = pool.arrivals(program.context, output.site)[0].site.rows
    fields = [f for f in program.blueprint.inputs if rows and f.site == Site(rows=rows)]
    if not any(isinstance(field.typed.type, Point) for field in fields):
        return code
    owners = unit.owners(rows, None)
    kinds, classes = call("torch.zeros_like", f"{owners}.index"), 1
    for field in reversed(fields):
        kind = field.typed.type
        if isinstance(kind, Category) and not kind.domain and not field.typed.channels:
            kinds = unit.get(program.operand(field.name, field.site))
            (classes,) = program.domains.components(kind)
    module = call("Offsets", classes, output.typed.channels or 1)
    return call(unit.member(f"_offsets_{output.name}", module), code, kinds, owners)

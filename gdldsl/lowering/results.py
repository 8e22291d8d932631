"""What the model returns for an output: its stage's part, masked, offset and rearranged."""

from collections import Counter

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Output
from gdldsl.blueprint.offsets import check_offsets, offset_kinds
from gdldsl.blueprint.parts import Site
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
    check_offsets(program.blueprint)
    kinds = offset_kinds(program.blueprint).get(output.name)
    if kinds is None:
        return code
    owners, rows = unit.owners(kinds.rows, None), []
    for name, first in kinds.firsts.items():
        positions = unit.get(program.operand(name, Site(rows=kinds.rows)))
        rows.append(f"{positions} + {first}" if first else positions)
    if len(rows) > 1:
        index = call("torch.stack", f"[{', '.join(rows)}]", 1)
    else:
        index = rows[0] if rows else call("torch.zeros_like", f"{owners}.index")
    module = call("Offsets", kinds.count, output.typed.channels or 1)
    return call(unit.member(f"_offsets_{output.name}", module), code, index, owners)

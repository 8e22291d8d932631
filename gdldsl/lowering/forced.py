"""Refuses an output that the symmetry leaves no freedom."""

from gdldsl.algebra import invariants
from gdldsl.analysis.liveness import needed_sites
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Output
from gdldsl.diagnostics import Code, Refusal, listing
from gdldsl.lowering.program import Program
from gdldsl.runtime.layouts import Layout


def check_freedom(program: Program, output: Output) -> None:
    """A move that changes no input cannot change the output, which must be fixed by all such."""
    group, blueprint, kind = program.group, program.blueprint, output.typed.type
    if not group.generators and not group.free:
        return
    needed = needed_sites(program.context, blueprint.stages, [output])
    heard = [field for field in blueprint.inputs if field.name in needed]
    inputs = [group.layout(field.site, field.typed) for field in heard]
    layout = group.layout(output.site, output.typed)
    unseen = invariants.unseen_elements(inputs, layout)
    unchanged = f"leaves {listing(field.name for field in heard) or 'all inputs'} unchanged"
    if unseen and invariants.fixed_dimension(layout, unseen) == 0:
        raise Refusal(
            Code.FORCED_ZERO,
            f"the symmetry forces `{output.name}` to zero: a move that {unchanged} changes it",
            "add an input that this move changes, or check that the line names all that moves",
            output.name,
        )
    if not isinstance(kind, Category) or kind.extra or not layout.fibre:
        return
    (classes,) = layout.fibre
    if classes.free:
        equal = all(classes not in each.indices for each in (*inputs, Layout(layout.axes, 1)))
    else:
        without = Layout(layout.axes, 1)
        equal = (
            bool(unseen)
            and len({invariants.fixed_dimension(each, unseen) for each in (layout, without)}) == 1
        )
    if equal:
        raise Refusal(
            Code.FORCED_ZERO,
            f"the symmetry forces all logits of `{output.name}` to be equal: it permutes "
            f"`{kind.domain}` and {unchanged}",
            f"add an input on `{kind.domain}`, or one of the type `category({kind.domain})`",
            output.name,
        )

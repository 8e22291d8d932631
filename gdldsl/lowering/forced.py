"""Refuses an output that the symmetry leaves no freedom."""

from collections.abc import Collection, Mapping, Sequence

from gdldsl.algebra import invariants
from gdldsl.algebra.permutations import has_continuous_action
from gdldsl.analysis.liveness import needed_sites
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Output, Stage
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.diagnostics import Code, Refusal, listing
from gdldsl.lowering.maps.cells import without_cells
from gdldsl.lowering.program import Program
from gdldsl.runtime.layouts import Layout


def check_output(program: Program, output: Output) -> None:
    blueprint, layout = program.blueprint, program.group.layout
    needed = needed_sites(program.context, blueprint.stages, [output])
    inputs = (field for field in blueprint.inputs if field.name in needed)
    read = {f.name: program.group.as_read(layout(f.site, f.typed), f.typed) for f in inputs}
    remedy = "add an input that this move changes, or check that its line names all that moves"
    _check(program, output.name, output.site, output.typed, read, remedy)


def check_projection(program: Program, stage: Stage) -> None:
    """The inputs may tell what a move does, and a stage on the way may have lost it."""
    (part,) = stage.parts
    assert stage.projects_to
    read: dict[str, list[Layout]] = {}
    for port in stage.operation.reads(program.context, [part]):
        read.setdefault(port.name, []).extend(program.layouts(port))
    remedy = "give this stage a field that the move changes; `local` before `pool` keeps that"
    operation = stage.operation
    grids = operation.wiring(program.context).convolved if isinstance(operation, Wired) else []
    alike = [] if part.by_element else program.group.alike_cells(grids)
    if any(axis.name in alike for each in read.values() for one in each for axis in one.axes):
        remedy = "a cell sees directions only through a `window` or a `spectrum`: declare one"
        for name in (name for name in alike if program.group.grids[name].is_isotropic):
            remedy = (
                f"under all rotations, learned features are scalars: end with a `local` that has "
                f"a `spectrum({name}, modes=k)`, or a vector among its fields"
            )
    _check(program, stage.projects_to, part.site, part.typed, read, remedy, alike)


def _check(
    program: Program,
    name: str,
    site: Site,
    typed: Typed,
    read: Mapping[str, Sequence[Layout]],
    remedy: str,
    alike: Collection[str] = (),
) -> None:
    """A move that changes nothing that is `read` cannot change the output, so it must fix it.

    On the grids `alike`, each cell is on its own.
    """
    inputs = [without_cells(layout, alike) for layouts in read.values() for layout in layouts]
    layout = without_cells(program.group.layout(site, typed), alike)
    if has_continuous_action(*inputs):
        if not program.blueprint.orients:  # a run of that age may have such an output
            return
        layout, *inputs = (_without_flows(program, each) for each in (layout, *inputs))
    if has_continuous_action(layout):
        if not any(invariants.has_maps(each, layout) for each in (Layout((), 1), *inputs)):
            message = (
                f"the symmetry forces `{name}` to zero: it turns, and nothing that it reads does"
            )
            raise Refusal(Code.FORCED_ZERO, message, remedy, name)
        return
    unseen = invariants.unseen_elements(inputs, layout)
    move = f"a move that leaves {listing(read) or 'all inputs'} unchanged"
    fixed = invariants.fixed_dimension(layout, unseen) if unseen else None
    if fixed == 0:
        message = f"the symmetry forces `{name}` to zero: {move} changes it"
        raise Refusal(Code.FORCED_ZERO, message, remedy, name)
    if not isinstance(typed.type, Category) or typed.type.extra or not layout.fibre:
        return
    (classes,), one_logit = layout.fibre, Layout(layout.axes, 1)
    if classes.free:
        equal = all(classes not in each.indices for each in (*inputs, one_logit))
    else:
        equal = bool(unseen) and fixed == invariants.fixed_dimension(one_logit, unseen)
    if equal:
        message = f"the symmetry forces all logits of `{name}` to be equal: {move} permutes them"
        raise Refusal(Code.FORCED_ZERO, message, remedy, name)


def _without_flows(program: Program, layout: Layout) -> Layout:
    """A single move that leaves the vectors of a space as they are leaves all their products."""
    group = program.group
    fibre = (
        group.components(group.kind_at(index).space)._replace(flows=()) if index.flows else index
        for index in layout.fibre
    )
    return layout._replace(fibre=tuple(fibre))

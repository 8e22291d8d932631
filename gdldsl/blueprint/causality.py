"""Which outputs read no later cell of which inputs, along one axis of a grid.

A coarse cell stands at the end of its block, and no finer cell gets it before then.
"""

from gdldsl.blueprint.axes import per_axis
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.networks import Local, Wired, working_site
from gdldsl.blueprint.operation import Context
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.scales import Coarsen

LENGTH = ""  # stands among the inputs for where the grid ends

Sources = dict[str, str | None]
"""The inputs on the grid that something reads. Each has the stage that looks ahead, if one does."""


def is_causal(blueprint: Blueprint, output: str, input: str, axis: int = 0) -> bool:
    """Whether no cell of `output` reads a later one of `input`, along `axis` of the input's grid.

    A cell may read its own. An output that is not on that grid must not read the input at all.
    """
    grid = blueprint.lookup.grid_of(blueprint.input(input).site)
    return grid is not None and not sources(blueprint, grid, axis)[output].get(input)


def prefix_axes(blueprint: Blueprint) -> dict[str, int]:
    """The grids on which the model's result on a prefix is the prefix of its result, by axis."""
    found: dict[str, int] = {}
    for name, grid in blueprint.domains.items():
        if isinstance(grid, Grid) and not has_cells_as_classes(blueprint, name):
            for axis in blueprint.causal_axes(name):
                if not any(any(each.values()) for each in sources(blueprint, name, axis).values()):
                    found.setdefault(name, axis)
    return found


def has_cells_as_classes(blueprint: Blueprint, grid: str) -> bool:
    kinds = (field.typed.type for field in blueprint.fields)
    return any(isinstance(kind, Category) and kind.domain == grid for kind in kinds)


def sources(blueprint: Blueprint, grid: str, axis: int) -> dict[str, Sources]:
    """Those of each output."""
    context, has_past = blueprint.context(), axis in blueprint.causal_axes(grid)
    known: dict[tuple[str, Site], Sources] = {
        (field.name, field.part.site): {field.name: None} if grid in field.site.axes else {}
        for field in blueprint.inputs
    }
    for stage in blueprint.stages:
        for part in stage.built_parts:
            looks_ahead = _looks_ahead(context, stage, part, grid, axis, has_past)
            own: Sources = {LENGTH: None} if looks_ahead or grid in part.site.axes else {}
            for port in stage.operation.reads(context, [part]):
                read = known[port.name, port.site]
                own |= {name: own.get(name) or ahead for name, ahead in read.items()}
            if looks_ahead or grid not in part.site.axes:
                own = {name: ahead or stage.name for name, ahead in own.items()}
            known[stage.name, part.site] = own
    found = {o.name: dict(known[o.source, o.site.canonical]) for o in blueprint.outputs}
    on_grid = {field.name for field in blueprint.inputs if grid in field.site.axes}
    for output in blueprint.outputs:
        if isinstance(kind := output.typed.type, Category) and kind.mask and kind.mask in on_grid:
            own, is_own_cell = found[output.name], kind.domain != grid and grid in output.site.axes
            own[kind.mask] = own.get(kind.mask) or (None if is_own_cell else output.source)
    return found


def _looks_ahead(
    context: Context, stage: Stage, part: Part, grid: str, axis: int, has_past: bool
) -> bool:
    operation, site = stage.operation, working_site(part)
    if site.axes.count(grid) > part.site.axes.count(grid) or grid in operation.mixes(part):
        return True
    if isinstance(operation, Derivative):  # a cell's slope is that of all which read it
        return grid in site.axes
    if isinstance(operation, Coarsen) and operation.by and grid in site.axes:
        return not has_past and per_axis(operation.by, context.domains.dimensions(grid))[axis] > 1
    if not isinstance(operation, Wired):
        return False
    wiring = operation.wiring(context, [part])
    reads_later = (
        grid in wiring.whole_axes
        or (grid in wiring.modes and wiring.modes[grid][axis] > 0)
        or (grid in wiring.windows and wiring.windows[grid][axis][-1] > 0)
    )
    depth, order = (operation.depth, operation.order) if isinstance(operation, Local) else (1, 1)
    for each in (site, *wiring.schedule([site], depth)[order == 1]):
        on_edges = (p.site for r in wiring.relations_into(each) for p in wiring.edge_fields(r))
        read = (*wiring.senders(each), *on_edges)
        # A state without cells gets the mean of those that send to it.
        if reads_later if grid in each.axes else any(grid in other.axes for other in read):
            return True
    return False

"""Checks what a spec gives for each axis of a grid against the grid's moves."""

from collections.abc import Iterator, Mapping

from gdldsl.analysis.calls import Bound
from gdldsl.analysis.liveness import needed_sites
from gdldsl.analysis.moves import check_axes
from gdldsl.analysis.symmetries import Symmetries
from gdldsl.blueprint import causality, stencils
from gdldsl.blueprint.axes import check_per_axis
from gdldsl.blueprint.localities import Past, Window
from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.scales import Coarsen
from gdldsl.diagnostics import Code, Diagnostic, GdlError, Refusal, Span


def check_window(bound: Bound, symmetries: Symmetries) -> None:
    window: Window = bound.value
    name, dimensions = window.domain, symmetries.domains.dimensions(window.domain)
    check_per_axis(window.size, dimensions, "size")
    check_per_axis(window.dilation, dimensions, "dilation")
    stencils.check_size(stencil := stencils.of_window(window, dimensions), "size")
    remedy = "give both one size and dilation, or remove the move"
    symmetries.check_alike(name, stencil, "this window", remedy, bound.span)
    for turn, _ in symmetries.turns(name):
        for size, row in zip(map(len, stencil), turn, strict=True):
            if size % 2 == 0 and min(row) < 0:
                raise Refusal(
                    Code.BROKEN_SYMMETRY,
                    f"a window of the even width {size} has no centre cell, so a turn or mirror of "
                    f"`{name}` would move it by one cell",
                    f"use the width {size - 1} or {size + 1}",
                    "size",
                )


def checked_past(bound: Bound, symmetries: Symmetries) -> Past:
    """With its axis counted from the first."""
    past: Past = bound.value
    name, grid = past.domain, symmetries.domains.grid(past.domain)
    check_axes([past.axis], name, symmetries.domains, "axis", negative=True)
    axis = past.axis % grid.dimensions
    if past.dilation > 1 and not past.k:
        message = "`past` without `k` reads every earlier cell, so `dilation` has no meaning here"
        raise Refusal(Code.CALL_ARGUMENTS, message, "remove it, or give `k`", "dilation")
    stencils.check_size(stencils.of_past(past), "k")
    if grid.wraps[axis]:
        message = f"axis {axis} of `{name}` wraps, so each of its cells comes before every other"
        raise Refusal(Code.BAD_LOCALITY, message, "leave that axis open in `wrap`, or name another")

    def broken(message: str, remedy: str, line: Span) -> GdlError:
        notes = ((line, "this symmetry"),)
        return GdlError(Diagnostic(Code.BROKEN_SYMMETRY, message, bound.span, remedy, notes))

    for turn, line in symmetries.turns(name):
        if turn[axis][axis] != 1:
            message = f"a symmetry reverses or turns axis {axis} of `{name}`, and so its past"
            raise broken(message, "keep the moves to the other axes, or use a `window`", line)
    for shift, line in symmetries.shifts(name):
        if not past.k and axis in shift.axes(grid.dimensions):
            raise broken(
                f"attention over all before reaches the first cell of `{name}`, so no cell is away "
                f"from the border, and no shift along axis {axis} would hold",
                "remove the shift along that axis, since attention goes by relative position "
                f"anyway; or write `past({name}, k)`",
                line,
            )
    return past.model_copy(update={"axis": axis}) if past.axis < 0 else past


def check_blocks(stage: Stage, symmetries: Symmetries, span: Span) -> None:
    if isinstance(stage.operation, Coarsen) and isinstance(by := stage.operation.by, tuple):
        remedy = "coarsen both by one factor, or remove the move"
        for grid in filter(None, (symmetries.domains.grid_of(part.site) for part in stage.parts)):
            symmetries.check_alike(grid, by, "these blocks", remedy, span)


def later_cells_read(blueprint: Blueprint, spans: Mapping[str, Span]) -> Iterator[Diagnostic]:
    """Warnings for the outputs on a grid that go through a `past`, and yet are not causal."""
    wired = [(s.name, s.operation) for s in blueprint.stages if isinstance(s.operation, Wired)]
    pasts = [(name, w) for name, each in wired for w in each.within if isinstance(w, Past)]
    for output in blueprint.outputs if pasts else ():
        needed = needed_sites(blueprint.context(), blueprint.stages, [output])
        own = (w for name, w in pasts if name in needed and w.domain in output.site.axes)
        for grid, axis in dict.fromkeys((past.domain, past.axis) for past in own):
            read = causality.sources(blueprint, grid, axis)[output.name]
            if ahead := [(name, stage) for name, stage in read.items() if name and stage]:
                name, stage = ahead[0]
                yield Diagnostic(
                    Code.NOT_CAUSAL,
                    f"`{output.name}` is not causal: here it reads later cells of `{name}`",
                    spans[stage],
                    f"along axis {axis} of `{grid}`, let each stage read only the `past`",
                )

"""Adds to a function a filter of a grid's lowest modes."""

import math

from gdldsl import ir
from gdldsl.algebra.grids import along_axes
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.modes import mode_counts, mode_orbits, offset_counts
from gdldsl.blueprint.stencils import Stencil, spans
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import apply
from gdldsl.lowering.maps.cells import directions, grids_of, listed, without_cells
from gdldsl.lowering.maps.harmonics import Harmonics
from gdldsl.lowering.maps.layers import Transform
from gdldsl.lowering.maps.modules import Map, Reach, Tied
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Index, Layout


def is_filtered(source: Layout, target: Layout, reach: Reach) -> bool:
    """Whether both lie on a grid that has a spectrum."""
    return any(grid in reach.modes and grid in grids_of(target) for grid in grids_of(source))


def has_filters(scope: Scope, source: Layout, target: Layout, reach: Reach) -> bool:
    """Whether the group allows one that is not zero."""
    name, group = grids_of(source)[0], scope.program.group
    if scope.program.domains.sphere(name):
        return Harmonics(scope, source, reach).connects(target)
    counts = mode_counts(group.grids[name], scope.scale(name), reach.modes[name])
    modes, read = mode_orbits(counts, group.turns(name)), without_cells(source)
    return has_maps(read._replace(axes=(modes, *read.axes)), without_cells(target))


def check_independent(scope: Scope, name: str, window: Stencil, reach: Reach) -> None:
    """For `linear`: refuses another locality on the grid that has some of the filter's maps."""
    grid, scale, modes = scope.program.group.grids[name], scope.scale(name), reach.modes[name]
    counts, offsets = mode_counts(grid, scale, modes), offset_counts(grid, scale)
    # A sum of so many waves can vanish at all steps but the window's.
    axes = zip(modes, counts, spans(window), offsets, strict=False)
    overlaps = offsets and all(count + span > n for k, count, span, n in axes if k)
    if name in reach.whole or (window and (overlaps or scope.program.domains.sphere(name))):
        message = (
            f"`linear` has one weight for each map, and on `{name}` its spectrum and its "
            "other locality have some in common"
        )
        raise Refusal(Code.BAD_LOCALITY, message, "remove one of them, or use `local`")


def filtered(
    scope: Scope,
    name: str,
    source: Layout,
    target: Layout,
    reach: Reach,
    gain: float = 1.0,
    *,
    shared: bool = False,
) -> Map:
    """Along labels it reads what `linear` would. It has no bias."""
    if len(grids_of(source)) > 1 or len(grids_of(target)) > 1:
        message = "a spectrum works on one grid, and these logits need two"
        raise Refusal(Code.BAD_DOMAINS, message, "give this stage to a further `local`")
    (grid,) = grids_of(source)
    if scope.program.domains.sphere(grid):
        harmonics = Harmonics(scope, source, reach)
        return lambda x: harmonics.filtered(name, harmonics.of(x), target, gain, shared)
    sides = (without_cells(listed(scope, side)) for side in (source, target))
    tied = Tied(scope, next(sides), next(sides), reach, shared)
    transform = _fourier(scope, grid, directions(scope, source), reach.modes[grid])
    member = scope.member(name, *tied.of_kind("ModeFilter", transform, bias=False, gain=gain))
    frames = reach.turns(scope, source)
    operation = ir.FilterModes(member, frames, transform.products, transform.matrices)
    return tied.with_cells(lambda x: operation(x, scope.shape(grid)), source, target)


def _fourier(scope: Scope, name: str, vectors: Index, modes: tuple[int, ...]) -> Transform:
    grid, sides = scope.program.group.grids[name], ir.sizes_of(scope.shape(name).type, "Shape")
    if any(modes[axis] and not grid.grid.wraps[axis] for axis in grid.shifted):
        raise Refusal(
            Code.BROKEN_SYMMETRY,
            f"through a spectrum every cell reads the border of `{name}`, so no shift would hold",
            "let each axis that shifts wrap, or remove the shift, or use a `window`",
        )
    times = tuple(axis for axis, k in enumerate(modes) if not k)
    axes = tuple(axis for axis, k in enumerate(modes) if k)
    counts = tuple(mode_counts(grid, scope.scale(name), modes)[axis] for axis in axes)
    moments, sides = ir.product(sides[axis] for axis in times), tuple(sides[axis] for axis in axes)
    scope.note("A spectrum computes only the modes that it keeps: a matrix product for each axis.")
    # Along the first axis, real numbers give half the modes. Further products are complex.
    computed = counts[0] // 2 + 1
    products = 2 * computed * ir.product(sides)
    for axis, count in enumerate(counts[1:], 1):
        computed *= count | 1
        products += 4 * computed * ir.product(sides[axis:])
    vectors, wraps = along_axes(vectors, axes), tuple(grid.grid.wraps[axis] for axis in axes)
    term = apply("Fourier", vectors, counts, wraps)
    term = apply("AtEachMoment", term, times) if times else term
    return Transform(term, vectors, math.prod(counts), moments * products, moments * 4 * computed)

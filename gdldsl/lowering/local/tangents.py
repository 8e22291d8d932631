"""Vectors in a `local` on a sphere, whose learned features are scalars.

A filter of scalars alone is the same in a mirror, and so cannot tell east from west. Each layer
therefore also filters its state into a few vectors, and reads their components. Under all
rotations a vector has none to read, and its products with the others stand in for them.
"""

from collections.abc import Sequence

from gdldsl import ir
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.localities import GridSpectrum
from gdldsl.blueprint.parts import Site
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import apply
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.local.update import Update
from gdldsl.lowering.maps.cells import grids_of
from gdldsl.lowering.maps.harmonics import Harmonics, tangent_rank
from gdldsl.lowering.maps.linear import linear
from gdldsl.lowering.maps.modules import Reach
from gdldsl.lowering.maps.spectral import is_filtered
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Layout

CHANNELS_A_PAIR = 8  # of the state, for each pair of vectors


def check_options(stage: LocalStage, is_geometric: bool) -> None:
    """Refuses what would not weigh cells by area, or not keep the rotations."""
    local, scope = stage.local, stage.scope
    for name in filter(scope.program.domains.sphere, stage.wiring.whole_axes):
        if local.message == "attention":
            message = f"attention would count the cells of `{name}` alike, whatever their area"
            remedy = f'use `spectrum({name}, modes=k)`, or `pool(..., by="attention")`'
            raise Refusal(Code.BAD_LOCALITY, message, remedy)
    spectra = (where.domain for where in local.within if isinstance(where, GridSpectrum))
    spread = [n for n in (*spectra, *stage.wiring.whole_axes) if scope.program.domains.sphere(n)]
    sides = [*stage.read, *(target for part in stage.parts for target in stage.targets(part))]
    turned = [grids_of(x)[0] for x in sides if tangent_rank(scope, x) and _is_isotropic(scope, x)]
    kinds = (c.typed.type for p in stage.ports for c in scope.program.contents(p) if c.typed)
    if any(isinstance(kind, Point) for kind in kinds):  # their centre is a mean
        spread += [n for site in stage.sites for n in site.axes if scope.program.domains.sphere(n)]
    if local.lipschitz and spread:
        message = f"no cap can be guaranteed: it counts cells alike, and `{spread[0]}` by area"
        raise Refusal(
            Code.NO_CAP, message, "cap a stage that reads no points, and no further than a window"
        )
    if local.lipschitz and turned:
        message = f"no cap can be guaranteed: layers multiply the vectors of `{turned[0]}`"
        raise Refusal(Code.NO_CAP, message, "cap a later stage, which reads only scalars")
    has_filter = any(map(scope.program.domains.sphere, stage.reach.modes))
    is_rotated = any(_is_isotropic(scope, layout) for layout in stage.layouts.values())
    if local.method == "average" and (has_filter or is_rotated):
        message = "an average over finitely many moves cannot turn a sphere's vectors as it must"
        raise Refusal(Code.BROKEN_SYMMETRY, message, "use the default `method`")
    if is_geometric and turned:
        message = f"one stage cannot turn both the vectors of a space and those of `{turned[0]}`"
        raise Refusal(Code.NOT_SUPPORTED, message, "give each kind a `local` of its own")


def _is_isotropic(scope: Scope, layout: Layout) -> bool:
    return any(scope.program.group.grids[name].is_isotropic for name in grids_of(layout))


def _vectors_of(scope: Scope, state: Layout) -> Layout:
    vectors = scope.program.group.components(grids_of(state)[0])
    return Layout(state.axes, 2 * -(-state.channels // CHANNELS_A_PAIR), (*state.fibre, vectors))


def _readable(scope: Scope, x: ir.Value, layout: Layout) -> tuple[ir.Value, Layout]:
    """Vectors as a map to scalars can read them. A cross product moves as a curl does."""
    if not _is_isotropic(scope, layout):
        return x, layout
    fibre = (*layout.fibre[:-1], scope.program.group.potentials(grids_of(layout)[0]))
    layout = Layout(layout.axes, layout.channels // 2, fibre)
    gives = ir.TensorType((*x.shape[:-1], layout.features))
    return ir.runtime(apply("dot_and_cross", x), gives, 3 * gives.numbers), layout


def add_filters(update: Update, reach: Reach) -> None:
    scope, state = update.scope, update.layout
    harmonics, vectors = Harmonics(scope, state, reach), _vectors_of(scope, state)
    x = update.let("harmonics", harmonics.of(update.own))
    update.add(harmonics.filtered(f"{update.prefix}modes", x, state, shared=True))
    if not update.is_linear and harmonics.connects(vectors):
        x = harmonics.filtered(f"{update.prefix}vector_modes", x, vectors, shared=True)
        update.add_mapped("from_vectors", *_readable(scope, update.let("vectors", x), vectors))


def embedded(
    stage: LocalStage, site: Site, pieces: Sequence[Piece], gain: float
) -> tuple[list[Piece], list[ir.Value]]:
    """The `pieces` as a cell can read them, and what a spectrum makes of the vectors among them."""
    scope, state, prefix = stage.scope, stage.layouts[site], stage.prefix(site)
    own = [p for p in pieces if tangent_rank(scope, p.layout) == 1 and grids_of(state)]
    values = [scope.gather(piece.value, piece.rows, site.rows) for piece in own]
    terms = []
    for piece, x in zip(own, values, strict=True):
        if is_filtered(piece.layout, state, stage.reach):
            harmonics = Harmonics(scope, piece.layout, Reach(modes=stage.reach.modes))
            if harmonics.connects(state):
                name = f"{prefix}filter_{piece.name}"
                terms.append(harmonics.filtered(name, harmonics.of(x), state, gain))
    if not (own and _is_isotropic(scope, state)):
        return list(pieces), terms
    layout = _vectors_of(scope, state)
    mapped = (
        linear(scope, f"{prefix}vectors_of_{piece.name}", piece.layout, layout, gain=gain)(x)
        for piece, x in zip(own, values, strict=True)
    )
    stage.vectors[site] = scope.let(f"{prefix}vectors", ir.add(*mapped))
    x, layout = _readable(scope, stage.vectors[site], layout)
    return [*(p for p in pieces if p not in own), Piece("products", x, site.rows, layout)], terms


def head(stage: LocalStage, site: Site, x: ir.Value, target: Layout, gain: float) -> ir.Value:
    """From the state `x` to a vector: by a filter, and from the components or the operands."""
    scope, state, terms = stage.scope, stage.layouts[site], []
    if not _is_isotropic(scope, state):
        terms.append(linear(scope, "head", state, target, gain=gain, bias=True)(x))
    if is_filtered(state, target, stage.reach):
        harmonics = Harmonics(scope, state, Reach(modes=stage.reach.modes))
        if harmonics.connects(target):
            terms.append(harmonics.filtered("head_modes", harmonics.of(x), target, gain))
    if site in stage.vectors:
        layout = _vectors_of(scope, state)
        gates = linear(scope, "gates", state, layout._replace(fibre=state.fibre), bias=True)(x)
        gated = ir.multiply(ir.unflatten(stage.vectors[site], -1, 2), ir.unsqueeze(gates, -1))
        terms.append(linear(scope, "head", layout, target, gain=gain)(ir.flatten(gated)))
    if not terms:
        message = f"the symmetry forces `{stage.stage.projects_to}` to zero: it has no direction"
        remedy = "give this stage a vector on the same domains, or a spectrum of 2 modes or more"
        raise Refusal(Code.FORCED_ZERO, message, remedy)
    return ir.add(*terms)

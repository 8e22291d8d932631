"""The runtime's class and solver for a tied map. A module holds only the steps that it names."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gdldsl.algebra.couplings import only_map
from gdldsl.algebra.permutations import has_continuous_action, unmoved
from gdldsl.blueprint.stencils import Stencil
from gdldsl.ir.sizes import Size
from gdldsl.ir.terms import Constant, Keyed, Name, Term, apply
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.sharing import Sharing

CONVOLUTIONS = {
    "EquivariantLinear": "Convolution",
    "AxisLinear": "AxisConvolution",
    "FreeLinear": "FreeConvolution",
}
FILTERS = {
    "EquivariantLinear": "ModeFilter",
    "AxisLinear": "AxisModeFilter",
    "FreeLinear": "FreeModeFilter",
}
ORBITS, UNITS = Name("OrbitBasis"), Name("UnitBasis")


class Window(NamedTuple):
    """The module's `constant` for a window. On a grid of the shape `placed`, cells share none.

    A grid of another `shape` repeats those cells along the axes that shift.
    """

    constant: Constant
    vectors: Index
    stencil: Stencil
    placed: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()

    @property
    def taps(self) -> int:
        return math.prod(map(len, self.stencil))


class Transform(NamedTuple):
    """That of a filter, whose `taps` are modes. Its cost is as `ir.FilterModes` takes it."""

    constructor: Term
    vectors: Index
    taps: int
    products: Size
    matrices: Size
    placed: tuple[int, ...] = ()


def tied_layer(
    sharing: Sharing, graphs: Mapping[str, Term], window: Window | Transform | None, bias: bool
) -> tuple[str, tuple[Term, ...], Term]:
    """The class, its positional arguments, and its `solve` or None for the class's default."""
    sides = source, target = sharing.reads.layout, sharing.writes.layout
    # A bias is a map of a scalar, so it has the basis of a map only if that is of scalars too.
    if not (window or (bias and source.fibre)) and (vector := only_map(source, target)):
        plain = tuple(side._replace(fibre=tuple(map(unmoved, side.fibre))) for side in sides)
        return "EquivariantLinear", plain, apply("spanned_by", Constant("only_map", vector))
    layer = "EquivariantLinear"
    if sharing.reads.free or sharing.writes.free:
        layer = "FreeLinear"
    elif source.axes or target.axes or (window and window.placed):
        layer = "AxisLinear"
    solve = _solver(source, target, graphs, window)
    if solve == UNITS or (solve == ORBITS and layer != "FreeLinear"):
        solve = None
    if window is None:
        return layer, sides, solve
    if isinstance(window, Transform):
        return FILTERS[layer], (*sides, window.constructor), solve
    if window.shape:
        shapes = window.placed, window.shape
        return "PartlyPlacedWindow", (*sides, window.constant, *shapes, Name(layer)), solve
    if window.placed:
        return "PlacedWindow", (*sides, window.constant, window.placed, Name(layer)), solve
    return CONVOLUTIONS[layer], (*sides, window.constant), solve


def _solver(
    source: Layout, target: Layout, graphs: Mapping[str, Term], window: Window | Transform | None
) -> Term:
    """The last step of the solver that the map needs."""
    indices = *source.indices, *target.indices, *([window.vectors] if window else [])
    box = window if isinstance(window, Window) else None
    steered = box if box and box.vectors.matrices and not box.placed else None
    solve: Term = UNITS
    if has_continuous_action(source, target):
        solve = Name("lie_basis")
    elif source.dense or target.dense or steered:
        solve = Name("matrix_basis")
    elif graphs or any(index.images or index.signs for index in indices):
        solve = ORBITS
    if graphs:
        solve = apply("along_graphs", Keyed(tuple(graphs.items())), solve)
    return apply("band_limited", steered.constant, solve) if steered else solve

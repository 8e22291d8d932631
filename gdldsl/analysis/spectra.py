"""Refuses a `spectrum` on a grid that could not keep the declared symmetries."""

import math

from gdldsl import limits
from gdldsl.analysis.symmetries import Symmetries
from gdldsl.blueprint.axes import check_per_axis, per_axis
from gdldsl.blueprint.localities import GridSpectrum
from gdldsl.diagnostics import Code, Refusal


def check_modes(where: GridSpectrum, symmetries: Symmetries) -> None:
    name, grid = where.domain, symmetries.domains.grid(where.domain)
    check_per_axis(where.modes, grid.dimensions, "modes")
    modes = per_axis(where.modes, grid.dimensions)
    if math.prod(2 * k - 1 for k in modes) > limits.MODES:
        message = f"a spectrum has at most {limits.MODES:,} modes, with 2 `modes` - 1 on each axis"
        raise Refusal(Code.LIMIT, message, "keep fewer, and add a `window` for detail", "modes")
    for turn in (g.matrices[name] for g in symmetries.generators if name in g.matrices):
        entries = [(i, j, x) for i, row in enumerate(turn) for j, x in enumerate(row) if x]
        if len(entries) > grid.dimensions:
            raise Refusal(
                Code.BROKEN_SYMMETRY,
                f"an approximate turn of `{name}` takes its Fourier modes to waves that do not "
                "fit the grid",
                f"declare the exact `rotate({name})`, or use a `window`",
            )
        if any(modes[i] != modes[j] for i, j, _ in entries):
            message = f"a move of `{name}` swaps axes that have different numbers of modes"
            raise Refusal(Code.BROKEN_SYMMETRY, message, "give them the same number", "modes")

"""A spectrum on a grid of any size has weights for all its modes, and the data must train them.

Zeros would not do for the others: SOAP's steps mix the modes, and of the two maps at half the
period, the data sees only the sum.
"""

import math
from collections.abc import Collection

import numpy as np

from gdldsl.algebra.grids import ConvolvedGrid, convolved_grids
from gdldsl.algebra.modes import mode_counts
from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.domains import Sphere
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.stencils import filtered_modes
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Subset
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.reuse.warm_start import WarmStart
from gdldsl.training.schedule import defaults_of


def check_modes(training: Subset, warm: WarmStart | None) -> None:
    """Raises GdlError unless, for each spectrum, one of the training grids resolves every mode."""
    data, blueprint = training.dataset, training.dataset.blueprint
    settled: Collection[str] = ()
    if warm:  # an earlier run has trained its modes, and Adam moves none that has no gradient
        is_soap = (blueprint.train.optimizer or defaults_of(blueprint).optimizer) == "soap"
        settled = [name for name in warm.whole if name in warm.frozen or not is_soap]
    for stage in blueprint.stages:
        operation = stage.operation
        if not (stage.built and isinstance(operation, Wired)) or attribute(stage.name) in settled:
            continue
        for name, asked in filtered_modes(operation.within, blueprint.lookup).items():
            if name not in blueprint.any_size_grids:
                continue
            grid = convolved_grids(blueprint)[name]
            scale = blueprint.context().scales(operation.fields).get(name, ())
            shapes = np.unique(data.shapes[name][training.samples()], axis=0)
            found = {_resolved(grid, sides, scale, asked): sides for sides in shapes}
            if asked not in found:
                best = max(found, key=lambda modes: math.prod(filter(None, modes)))
                cells = " x ".join(map(str, found[best]))
                raise error(
                    Code.DATA_SHAPE,
                    f"`{stage.name}` has `modes={_spelled(asked, asked)}`, but training's finest "
                    f"`{name}` has {cells} cells{' before `coarsen`' if scale else ''}, too few "
                    "to learn them all: a finer grid would be filtered by untrained weights",
                    Span(data.path),
                    f"write `modes={_spelled(best, asked)}`, or train on finer data",
                )


def _resolved(
    grid: ConvolvedGrid, sides: Array, scale: Scale, modes: tuple[int, ...]
) -> tuple[int, ...]:
    """As many of the `modes` as those cells tell apart. The one at half a period is not."""
    sized = grid.grid.sized(sides.tolist())
    if isinstance(sized, Sphere):
        return tuple(map(sized.resolved, modes))
    counts = mode_counts(grid._replace(grid=sized), scale, modes)
    return tuple(min(k, (count + 1) // 2) for k, count in zip(modes, counts, strict=True))


def _spelled(modes: tuple[int, ...], asked: tuple[int, ...]) -> int | list[int]:
    """One number where one was `asked`, since a move may swap the axes. That of a `past` has 0."""
    is_one = len(set(filter(None, asked))) == 1
    return min(filter(None, modes)) if is_one else [max(k, 1) for k in modes]

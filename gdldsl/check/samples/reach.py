"""How far a spec's stages reach on a grid, and how coarse they get."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from operator import mod

from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.localities import GridSpectrum, Past, Window
from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.moves import Shift, unwrapped
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.operation import Operation
from gdldsl.blueprint.parts import Part
from gdldsl.blueprint.scales import Coarsen, Refine
from gdldsl.check.samples.lookups import depth


def factor(scale: Scale, axis: int) -> int:
    """How much coarser than the grid a scale is along `axis`."""
    return math.prod(_along(step, axis) for step in scale)


def scale(stage: Stage, grid: str) -> int:
    """The largest factor by which `stage` is coarser than `grid`."""
    steps = (part.scale for part in stage.parts if grid in part.site.axes)
    return max((math.prod(map(_largest, each)) for each in steps), default=1)


def coarsening(blueprint: Blueprint, grid: str, axes: Iterable[int] | None = None) -> int:
    """The total factor along these axes, by default all: the least multiple of every stage's."""
    axes = range(blueprint.lookup.dimensions(grid)) if axes is None else axes
    return math.lcm(*(n for a in axes for s in blueprint.stages for n in _factors(s, grid, a)))


def shifted_axes(blueprint: Blueprint, grid: str) -> tuple[int, ...]:
    """Exactly or not."""
    moves = [move for move in map(unwrapped, blueprint.moves) if isinstance(move, Shift)]
    axes = range(blueprint.lookup.dimensions(grid))
    return tuple(a for a in axes if any(_is_along(blueprint, move, grid, a) for move in moves))


def sliding_axes(blueprint: Blueprint, grid: str) -> tuple[int, ...]:
    """Those that shift and do not wrap."""
    wraps = blueprint.lookup.grid(grid).wraps
    return tuple(axis for axis in shifted_axes(blueprint, grid) if not wraps[axis])


def steps(blueprint: Blueprint, grid: str, axis: int | None = None) -> list[int]:
    """The `by` of each exact shift, or of each along `axis`."""
    shifts = (m for m in blueprint.moves if isinstance(m, Shift) and m.domain == grid)
    return [move.by for move in shifts if axis is None or _is_along(blueprint, move, grid, axis)]


def stride(blueprint: Blueprint, grid: str, axis: int) -> int:
    """The most subsampling that the exact shifts permit."""
    return math.gcd(coarsening(blueprint, grid, [axis]), *steps(blueprint, grid, axis))


def extent(operation: Operation, grid: str, axis: int) -> tuple[float, float]:
    """How many cells back and ahead one layer reads along `axis`, by its windows and pasts."""
    within = operation.within if isinstance(operation, Wired) else ()
    own = [where for where in within if isinstance(where, Window | Past) and where.domain == grid]
    if pasts := [where for where in own if isinstance(where, Past) and where.axis == axis]:
        return max(((past.k or math.inf) - 1) * past.dilation for past in pasts), 0
    windows = (where for where in own if isinstance(where, Window))
    half = max((_along(w.size, axis) // 2 * _along(w.dilation, axis) for w in windows), default=0)
    return half, half


def window(sized: Blueprint, stage: Stage, grid: str) -> int:
    """The width of a centred box that holds the stage's windows on `grid`; 1 if it has none."""
    axes = range(sized.lookup.dimensions(grid))
    return 1 + 2 * max(_bounded(stage.operation, grid, axis) for axis in axes)


def modes(stage: Stage, grid: str) -> int:
    """The most that a spectrum of the stage has along an axis of `grid`; 0 if it has none."""
    within = stage.operation.within if isinstance(stage.operation, Wired) else ()
    spectra = (w for w in within if isinstance(w, GridSpectrum) and w.domain == grid)
    return max((w.modes if isinstance(w.modes, int) else max(w.modes) for w in spectra), default=0)


def radius(blueprint: Blueprint, grid: str, axes: Iterable[int] | None = None) -> int:
    """A bound, in the finest cells, on how far to one side any stage's windows and blocks reach."""
    axes = range(blueprint.lookup.dimensions(grid)) if axes is None else axes
    return max(_radius(blueprint, grid, axis) for axis in axes)


def strides(sized: Blueprint, part: Part, found: Sequence[int]) -> tuple[int, ...]:
    """A subsampling of a part's grid that gives it the shape `found`, or () if none does.

    Where several do, it is the one nearest to what the shifts permit.
    """
    grid = sized.lookup.grid_of(part.site)
    assert grid
    shape, cells = sized.lookup.grid(grid).shape, found[1 + part.site.axes.index(grid)]
    totals = [factor(part.scale, axis) for axis in range(len(shape))]
    most = tuple(math.gcd(n, *steps(sized, grid, axis)) for axis, n in enumerate(totals))
    divisors = ([each for each in range(1, n + 1) if n % each == 0] for n in totals)
    fitting = (s for s in itertools.product(*divisors) if math.prod(subsampled(shape, s)) == cells)
    rings = [a for a in shifted_axes(sized, grid) if sized.lookup.grid(grid).wraps[a]]

    def distance(each: tuple[int, ...]) -> tuple[int, ...]:
        is_open = any(shape[axis] % each[axis] for axis in rings)
        free = (each[axis] != most[axis] for axis in range(len(shape)) if axis not in rings)
        return any(map(mod, most, each)), any(free), is_open, each != most, len(set(each))

    return min(fitting, key=distance, default=())


def subsampled(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.ceil(side / stride) for side, stride in zip(shape, strides, strict=True))


def _radius(blueprint: Blueprint, grid: str, axis: int) -> int:
    radii: dict[str, int] = {}
    scales: dict[str, int] = {}
    for stage in blueprint.stages:
        operation = stage.operation
        own = scales[stage.name] = max(_factors(stage, grid, axis), default=1)
        if isinstance(operation, Coarsen | Refine):
            added = abs(own - scales.get(operation.x, 1))  # a block's whole width, less a cell
        elif isinstance(operation, Derivative):
            added = radii.get(operation.operands[0], 0)  # to each result that reads a cell, and on
        else:
            added = depth(operation) * _bounded(operation, grid, axis) * own
        radii[stage.name] = added + max((radii.get(x, 0) for x in operation.operands), default=0)
    return max(radii.values(), default=0)


def _bounded(operation: Operation, grid: str, axis: int) -> int:
    """The longer side of an `extent`. Attention has no weight for a distance, and counts as 1."""
    cells = max(extent(operation, grid, axis))
    return 1 if cells == math.inf else int(cells)


def _is_along(blueprint: Blueprint, shift: Shift, grid: str, axis: int) -> bool:
    return shift.domain == grid and shift.axis in (
        None,
        axis,
        axis - blueprint.lookup.dimensions(grid),
    )


def _along(given: int | tuple[int, ...], axis: int) -> int:
    return given if isinstance(given, int) else given[axis]


def _largest(given: int | tuple[int, ...]) -> int:
    return given if isinstance(given, int) else max(given)


def _factors(stage: Stage, grid: str, axis: int) -> Iterator[int]:
    return (factor(part.scale, axis) for part in stage.parts if grid in part.site.axes)

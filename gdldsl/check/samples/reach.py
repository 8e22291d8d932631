"""How far a spec's stages reach on a grid, and how coarse they get."""

import math
from collections.abc import Iterator, Sequence

from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.localities import GridSpectrum, Window
from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.moves import Shift, unwrapped
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.parts import Domains, Part
from gdldsl.blueprint.scales import Coarsen, Refine
from gdldsl.check.samples.lookups import depth


def scale(stage: Stage, grid: str) -> int:
    """The factor by which `stage` is coarser than `grid`."""
    return max(_scales(stage, grid), default=1)


def coarsening(blueprint: Blueprint, grid: str) -> int:
    """The total factor: the least multiple of every stage's."""
    return math.lcm(*(factor for stage in blueprint.stages for factor in _scales(stage, grid)))


def is_shifted(blueprint: Blueprint, grid: str) -> bool:
    """Exactly or not."""
    moves = map(unwrapped, blueprint.moves)
    return any(isinstance(move, Shift) and move.domain == grid for move in moves)


def steps(blueprint: Blueprint, grid: str) -> list[int]:
    """The `by` of each exact shift."""
    return [m.by for m in blueprint.moves if isinstance(m, Shift) and m.domain == grid]


def stride(blueprint: Blueprint, grid: str) -> int:
    """The most subsampling that the exact shifts permit."""
    return math.gcd(coarsening(blueprint, grid), *steps(blueprint, grid))


def window(stage: Stage, grid: str) -> int:
    """The width of the stage's widest window on `grid`; 1 if it has none."""
    within = stage.operation.within if isinstance(stage.operation, Wired) else ()
    return max((w.size for w in within if isinstance(w, Window) and w.domain == grid), default=1)


def modes(stage: Stage, grid: str) -> int:
    """The most that a spectrum of the stage has along an axis of `grid`; 0 if it has none."""
    within = stage.operation.within if isinstance(stage.operation, Wired) else ()
    spectra = (w for w in within if isinstance(w, GridSpectrum) and w.domain == grid)
    return max((k for where in spectra for k in where.by_axis(1)), default=0)


def radius(blueprint: Blueprint, grid: str) -> int:
    """A bound, in the finest cells, on how far to one side any stage's receptive field extends."""
    radii: dict[str, int] = {}
    scales: dict[str, int] = {}
    for stage in blueprint.stages:
        operation = stage.operation
        own = scales[stage.name] = scale(stage, grid)
        if isinstance(operation, Coarsen | Refine):
            added = abs(own - scales.get(operation.x, 1))  # a block's whole width, less a cell
        elif isinstance(operation, Derivative):
            added = radii.get(operation.operands[0], 0)  # to each result that reads a cell, and on
        else:
            added = depth(operation) * (window(stage, grid) // 2) * own
        radii[stage.name] = added + max((radii.get(x, 0) for x in operation.operands), default=0)
    return max(radii.values(), default=0)


def strides(domains: Domains, part: Part, found: Sequence[int]) -> list[int]:
    """The subsamplings of a part's grid that give it the shape `found`; 1 if a model dilates."""
    grid = domains.grid_of(part.site)
    assert grid
    shape, cells = domains.grid(grid).shape, found[1 + part.site.axes.index(grid)]
    factor = math.prod(part.scale)
    divisors = (each for each in range(1, factor + 1) if factor % each == 0)
    return [each for each in divisors if math.prod(subsampled(shape, each)) == cells]


def subsampled(shape: tuple[int, ...], stride: int) -> tuple[int, ...]:
    return tuple(math.ceil(side / stride) for side in shape)


def _scales(stage: Stage, grid: str) -> Iterator[int]:
    return (math.prod(part.scale) for part in stage.parts if grid in part.site.axes)

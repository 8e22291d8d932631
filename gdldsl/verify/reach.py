"""How far a spec's stages reach on a grid, and how coarse they get."""

import math
from collections.abc import Iterator

from gdldsl.blueprint.localities import Window
from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.moves import Approx, Shift
from gdldsl.blueprint.networks import Local, Wired
from gdldsl.blueprint.scales import Coarsen, Refine


def scale(stage: Stage, grid: str) -> int:
    """The factor by which `stage` is coarser than `grid`."""
    return max(_scales(stage, grid), default=1)


def coarsening(blueprint: Blueprint, grid: str) -> int:
    """The total factor: the least multiple of every stage's."""
    return math.lcm(*(factor for stage in blueprint.stages for factor in _scales(stage, grid)))


def shifts(blueprint: Blueprint, grid: str) -> list[Shift | Approx]:
    found: list[Shift | Approx] = []
    for move in (move for symmetry in blueprint.symmetries for move in symmetry.moves):
        is_shift = isinstance(move.move if isinstance(move, Approx) else move, Shift)
        if isinstance(move, Shift | Approx) and is_shift and move.domain == grid:
            found.append(move)
    return found


def steps(blueprint: Blueprint, grid: str) -> list[int]:
    """The `by` of each exact shift."""
    return [move.by for move in shifts(blueprint, grid) if isinstance(move, Shift)]


def stride(blueprint: Blueprint, grid: str) -> int:
    """The most subsampling that the exact shifts permit."""
    return math.gcd(coarsening(blueprint, grid), *steps(blueprint, grid))


def window(stage: Stage, grid: str) -> int:
    """The width of the stage's widest window on `grid`; 1 if it has none."""
    within = stage.operation.within if isinstance(stage.operation, Wired) else ()
    return max((w.size for w in within if isinstance(w, Window) and w.domain == grid), default=1)


def radius(blueprint: Blueprint, grid: str) -> int:
    """A bound, in the finest cells, on how far to one side any stage's receptive field extends."""
    radii: dict[str, int] = {}
    scales: dict[str, int] = {}
    for stage in blueprint.stages:
        operation = stage.operation
        own = scales[stage.name] = scale(stage, grid)
        if isinstance(operation, Coarsen | Refine):
            added = abs(own - scales.get(operation.x, 1))  # a block's whole width, less a cell
        else:
            depth = operation.depth if isinstance(operation, Local) else 1
            added = depth * (window(stage, grid) // 2) * own
        radii[stage.name] = added + max((radii.get(x, 0) for x in operation.operands), default=0)
    return max(radii.values(), default=0)


def _scales(stage: Stage, grid: str) -> Iterator[int]:
    return (math.prod(part.scale) for part in stage.parts if grid in part.site.axes)

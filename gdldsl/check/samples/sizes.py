"""The shapes at which grids of any size are tried."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

import torch

from gdldsl import limits
from gdldsl.blueprint.model import Blueprint
from gdldsl.check.samples import reach
from gdldsl.check.samples.lookups import grid_names
from gdldsl.diagnostics import Code, Span, error, listing

Shape = tuple[int, ...]
Sizes = Mapping[str, Sequence[Sequence[int]]]
"""For a grid of any size, the shapes to try."""

SIDES = {1: (6, 1024), 2: (6, 32), 3: (4, 8)}  # the range of an ordinary side, by dimensions
MOST_REMAINDERS = 8  # shapes that differ only in how a coarsening's blocks fit
MOST_CELLS = 2**24  # of a given size
ROUND_SIDES = (16, 32, 64)


def parse_sizes(blueprint: Blueprint, texts: Iterable[str]) -> Sizes:
    """Reads `8x9`, `8 x 9` or `pixels=8x9`. Without a name, it is for every grid of any size."""
    sizes: dict[str, list[Shape]] = {}
    for text in texts:
        name, _, sides = text.rpartition("=")
        where = Span(f"--size {text}")
        name, sides = name.strip(), re.sub(r"\s*x\s*", "x", sides.strip().lower())
        if not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})*", sides):
            raise error(Code.ARGUMENT, "this is not a size", where, "write `8x9`, or `GRID=8x9`")
        if not blueprint.any_size_grids:
            raise error(Code.ARGUMENT, "the spec has no grid of any size", where, "remove `--size`")
        for grid in [name] if name else blueprint.any_size_grids:
            sizes.setdefault(grid, []).append(tuple(map(int, sides.split("x"))))
    return sizes


def sized_blueprints(blueprint: Blueprint, given: Sizes, side: float = math.inf) -> list[Blueprint]:
    """An ordinary size first, unless `given` says. Fixed grids have the one that is declared.

    The ordinary size is no larger than `side`, rounded up to what the strides need.
    """
    grids = blueprint.any_size_grids
    for name, wanted in given.items():
        _check_given(blueprint, name, wanted)
    shapes = {name: given.get(name) or _shapes(blueprint, name, side) for name in grids}
    return [
        blueprint.sized({name: own[index % len(own)] for name, own in shapes.items()})
        for index in range(max(map(len, shapes.values()), default=1))
    ]


def round_blueprints(blueprint: Blueprint) -> list[Blueprint]:
    """Sizes for a module that takes none of the usual ones, as a deep U-Net may not."""
    grids = blueprint.any_size_grids.items()
    sides = ROUND_SIDES if grids else ()
    return [blueprint.sized({n: (side,) * grid.dimensions for n, grid in grids}) for side in sides]


def square_blueprints(blueprint: Blueprint) -> list[Blueprint]:
    """Equal sides with every remainder by 8, in the steps that a torus allows."""
    grids = blueprint.any_size_grids.items()
    return [
        blueprint.sized(
            {n: (side * side_unit(blueprint, n),) * grid.dimensions for n, grid in grids}
        )
        for side in (range(8, 18) if grids else ())
    ]


def fits_windows(sized: Blueprint) -> bool:
    """Whether each weight of a window joins two cells, and the coarsest grid has two a side."""
    return all(
        min(sized.lookup.grid(name).shape)
        > max(reach.window(sized, stage, name) // 2, 1) * reach.scale(stage, name)
        for name in grid_names(sized)
        for stage in sized.stages
    )


def side_unit(blueprint: Blueprint, name: str) -> int:
    """Subsampling a torus keeps its shifts only if the stride divides each side."""
    rings = (a for a in reach.shifted_axes(blueprint, name) if blueprint.lookup.grid(name).wraps[a])
    return math.lcm(*(reach.stride(blueprint, name, axis) for axis in rings))


def spelling(sized: Blueprint, grids: Iterable[str]) -> str:
    """Such as `8 x 9`, with the grids' names where there are several."""
    shapes = {name: " x ".join(map(str, sized.lookup.grid(name).shape)) for name in grids}
    return " and ".join(f"{name} {s}" if len(shapes) > 1 else s for name, s in shapes.items())


def _check_given(blueprint: Blueprint, name: str, shapes: Sequence[Sequence[int]]) -> None:
    grids, where = blueprint.any_size_grids, Span(blueprint.name)
    if name not in grids:
        remedy = f"give sizes for {listing(grids, 'or')}" if grids else "give no sizes"
        raise error(Code.ARGUMENT, f"`{name}` is not a grid of any size", where, remedy)
    dimensions = grids[name].dimensions
    if not shapes or any(len(shape) != dimensions or min(shape) < 1 for shape in shapes):
        message = f"`{name}` needs sizes in {dimensions}-D, with every side at least 1"
        raise error(Code.ARGUMENT, message, where)
    if any(max(shape) > limits.CHANNELS or math.prod(shape) > MOST_CELLS for shape in shapes):
        message = f"`{name}` may have {limits.CHANNELS:,} cells a side, and {MOST_CELLS:,} in all"
        raise error(Code.ARGUMENT, message, where, "test a smaller size")


def _shapes(blueprint: Blueprint, name: str, longest: float) -> list[Shape]:
    grid, factor = blueprint.lookup.grid(name), reach.coarsening(blueprint, name)
    axes = range(grid.dimensions)
    unit = side_unit(blueprint, name)
    # Each tap of a window has to meet a cell. Each mode, and the coarsest grid, needs two a side.
    spans = (
        max(reach.window(blueprint, stage, name), 2 * reach.modes(stage, name))
        * reach.scale(stage, name)
        for stage in blueprint.stages
    )
    least, most = SIDES[grid.dimensions]
    side = min(max(least, 2 * factor, *spans), most, longest)
    # A hand-written module may have strides that its spec does not show, hence the 4.
    step = math.lcm(4, unit)
    base = math.ceil(side / step) * step // unit
    starts = torch.arange(0, min(math.lcm(4, factor // unit), most), grid.dimensions)
    starts = starts[torch.randperm(len(starts))[:MOST_REMAINDERS]]

    shapes = [tuple(n for _ in axes) for n in (base, base + 1, 1, 2)]
    shapes += [tuple(3 - axis for axis in axes)]
    shapes += [tuple(base + start + axis for axis in axes) for start in sorted(starts.tolist())]
    # An oblong for a module that refuses all remainders.
    shapes += [tuple(base + (axis == 0) * step // unit for axis in axes)]
    return [tuple(unit * n for n in shape) for shape in dict.fromkeys(shapes)]

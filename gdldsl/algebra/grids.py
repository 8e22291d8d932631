"""Grids whose cells share their weights: what their shifts allow at each scale."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdldsl import limits
from gdldsl.algebra import generators, matrices, permutations
from gdldsl.algebra.generators import Generator, Permutation
from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.localities import GridSpectrum, Window
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Approx, Negate, Shift, Symmetry, unwrapped
from gdldsl.blueprint.networks import Wired
from gdldsl.diagnostics import Code, Refusal
from gdldsl.runtime.layouts import Index


class Sampling(NamedTuple):
    """At one scale, the cells held are `stride` of the finest apart, and neighbours `dilation`."""

    stride: int
    dilation: int


class ConvolvedGrid(NamedTuple):
    """A grid whose cells the compiler does not list. Other grids are handled as labels are."""

    name: str
    grid: Grid
    is_shifted: bool
    is_rough: bool  # it turns by angles that do not take cells to cells
    period: int  # a stride must divide this; 0 allows any
    cycle: int  # after so many cells, the moves joined to a shift repeat; 0 if there are none

    @property
    def is_placed(self) -> bool:
        """Whether weights can depend on a cell's position."""
        return bool(self.grid.shape) and not self.is_shifted and not self.is_rough

    @property
    def is_homogeneous(self) -> bool:
        """Whether nothing may tell one cell from another."""
        return self.is_shifted and not self.cycle

    def sampling(self, scale: Sequence[int]) -> Sampling:
        factor = math.prod(scale)
        stride = math.gcd(self.period, factor)
        return Sampling(stride, factor // stride)

    def shape(self, scale: Sequence[int], sides: Sequence[int] = ()) -> tuple[int, ...]:
        """That of the cells held at a scale. A grid of any size needs its `sides`."""
        return tuple(-(-size // self.sampling(scale).stride) for size in sides or self.grid.shape)

    def phases(self, generator: Generator, line: Symmetry) -> Permutation:
        """How a generator moves a cell's step from the centre, in half cells modulo the cycle.

        Shifting the cells and their phases together changes nothing. So a convolution that reads
        the phases respects a joined shift, and neither of its parts alone.
        """
        step = 2 * sum(shift.by for shift in _shifts(line, self.name))
        sign = round(generator.matrices.get(self.name, ((1,),))[0][0])
        return tuple((sign * phase + step) % (2 * self.cycle) for phase in range(2 * self.cycle))


def _shifts(line: Symmetry, name: str) -> list[Shift]:
    exact = map(unwrapped, line.moves)
    return [move for move in exact if isinstance(move, Shift) and move.domain == name]


def scales(blueprint: Blueprint, name: str) -> Iterator[tuple[int, ...]]:
    """Those of all parts on the grid that are built."""
    for stage in blueprint.stages:
        yield from (part.scale for part in stage.built_parts if name in part.site.axes)


def block(blueprint: Blueprint, name: str) -> int:
    """Every coarsening of the grid fits sides that are multiples of this."""
    return math.lcm(*map(math.prod, scales(blueprint, name)))


def common_stride(blueprint: Blueprint, grid: ConvolvedGrid) -> int:
    """The least shift that commutes with all of the model's subsampling."""
    return math.lcm(*(grid.sampling(scale).stride for scale in scales(blueprint, grid.name)))


def side_multiple(blueprint: Blueprint, grid: ConvolvedGrid) -> int:
    """Round a torus, subsampling commutes with shifts only if the blocks close up."""
    return common_stride(blueprint, grid) if grid.grid.wrap and grid.period else 1


def convolved_grids(blueprint: Blueprint) -> dict[str, ConvolvedGrid]:
    operations = (stage.operation for stage in blueprint.stages if stage.built)
    localities = (where for each in operations if isinstance(each, Wired) for where in each.within)
    windowed = {where.domain for where in localities if isinstance(where, Window | GridSpectrum)}
    rough = [move for move in blueprint.moves if isinstance(move, Approx)]
    found = {}
    for name, grid in blueprint.domains.items():
        if isinstance(grid, Grid):
            is_shifted = any(_shifts(line, name) for line in blueprint.symmetries)
            own = [move.move for move in rough if move.domain == name]
            is_unlisted = not grid.shape or grid.size > limits.MOVED_ELEMENTS
            is_local = name in windowed or any(scales(blueprint, name))
            if is_unlisted or is_local or own or (is_shifted and not grid.wrap):
                is_rough = not all(isinstance(move, Shift) for move in own)
                period, cycle = _periods(blueprint, name, grid)
                found[name] = ConvolvedGrid(name, grid, is_shifted, is_rough, period, cycle)
    return found


def _periods(blueprint: Blueprint, name: str, grid: Grid) -> tuple[int, int]:
    period, cycle = 0, 0
    for line in blueprint.symmetries:
        if step := sum(shift.by for shift in _shifts(line, name)):
            period = math.gcd(period, *(grid.shape if grid.wrap else ()))
            if not isinstance(line.moves[0], Approx) or len(line.moves) > 1:
                period = math.gcd(period, step)
            if len(line.moves) > 1:
                cycle = math.lcm(cycle or 1, step * order_beside_steps(blueprint, line))
    if cycle and grid.wrap:
        if not grid.shape:
            message = f"a shift joined to another move depends on the length of the ring `{name}`"
            raise Refusal(Code.BROKEN_SYMMETRY, message, "give the grid its size")
        cycle = math.gcd(cycle, grid.size)
    if 2 * cycle > limits.MOVED_ELEMENTS:
        message = f"moves joined to a shift repeat within {limits.MOVED_ELEMENTS // 2:,} cells"
        raise Refusal(Code.LIMIT, message, "shift by fewer cells")
    return period, cycle


def order_beside_steps(blueprint: Blueprint, line: Symmetry) -> int:
    """A multiple of the order of what a line does besides shifting grids and translating."""
    (generator,) = generators.of_lines([line], blueprint.lookup)
    linear = (Index("", len(m), matrices=(m,)) for m in generator.matrices.values())
    moves = [*generator.permutations.values(), *(permutations.cover(each)[0] for each in linear)]
    order = math.lcm(*map(permutations.element_order, moves))
    negations = [move for move in line.moves if isinstance(move, Negate)]
    if any(move.at for move in negations):
        return 2 * order
    return math.lcm(order, 2 if negations else 1)


def window_taps(width: int, turns: Sequence[matrices.Matrix]) -> Index:
    """How signed permutations of the axes permute the cells of a window."""
    size = len(turns[0]) if turns else 1
    box = Grid(shape=(width,) * size)
    return Index("_taps", box.size, tuple(generators.cells(box, turn) for turn in turns))

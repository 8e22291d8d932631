"""Grids whose cells share their weights: what their shifts allow at each scale."""

import math
from collections.abc import Iterator, Sequence
from operator import floordiv
from typing import NamedTuple

from gdldsl import limits
from gdldsl.algebra import generators, matrices, permutations
from gdldsl.algebra.generators import Generator, Permutation
from gdldsl.blueprint.axes import Scale, factors
from gdldsl.blueprint.domains import Grid, Sphere
from gdldsl.blueprint.localities import GridSpectrum, Window
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Approx, Negate, Shift, Symmetry, unwrapped
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.stencils import Stencil
from gdldsl.diagnostics import Code, Refusal
from gdldsl.runtime.layouts import Index


class Sampling(NamedTuple):
    """At one scale, held cells are `strides` of the finest apart, and neighbours `dilations`."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]


class ConvolvedGrid(NamedTuple):
    """A grid whose cells the compiler does not list. Other grids are handled as labels are."""

    name: str
    grid: Grid
    shifted: tuple[int, ...]  # the axes that shift
    causal: tuple[int, ...]  # those with a `past`, on which everything counts from the first cell
    turns_approximately: bool  # it turns by angles that do not take cells to cells
    periods: tuple[int, ...]  # a stride must divide that of its axis; 0 allows any
    cycle: int  # after so many cells, the moves joined to a shift repeat; 0 if there are none
    joined: int  # the axis of that shift

    @property
    def is_shifted(self) -> bool:
        return bool(self.shifted)

    @property
    def unshifted(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.grid.dimensions) if axis not in self.shifted)

    @property
    def is_isotropic(self) -> bool:
        """Whether it is a sphere under all rotations.

        They turn a cell's directions by any angle. For scalars and vectors, a map keeps all of
        those if it keeps the quarter turn, so that is the generator which stands for them.
        """
        return self.turns_approximately and isinstance(self.grid, Sphere)

    @property
    def is_partly_shifted(self) -> bool:
        return 0 < len(self.shifted) < self.grid.dimensions and not self.is_isotropic

    @property
    def is_placed(self) -> bool:
        """Whether weights can depend on a cell's position."""
        return bool(self.grid.shape) and not self.is_shifted and not self.turns_approximately

    @property
    def is_homogeneous(self) -> bool:
        """Whether nothing may tell one cell from another."""
        return self.is_shifted and not self.is_partly_shifted and not self.cycle

    def sampling(self, scale: Scale) -> Sampling:
        coarser = factors(scale, self.grid.dimensions)
        strides = tuple(map(math.gcd, self.periods, coarser))
        return Sampling(strides, tuple(map(floordiv, coarser, strides)))

    def shape(self, scale: Scale, sides: Sequence[int] = ()) -> tuple[int, ...]:
        """That of the cells held at a scale. A grid of any size needs its `sides`."""
        axes = zip(sides or self.grid.shape, self.sampling(scale).strides, strict=False)
        return tuple(-(-size // stride) for size, stride in axes)

    def across_shifts(self, scale: Scale) -> tuple[int, ...]:
        """That of the cells which no shift takes to each other: 1 along each axis that shifts."""
        return tuple(1 if axis in self.shifted else n for axis, n in enumerate(self.shape(scale)))

    def phases(self, generator: Generator, line: Symmetry) -> Permutation:
        """How a generator moves a cell's step from the centre, in half cells modulo the cycle.

        Shifting the cells and their phases together changes nothing. So a convolution that reads
        the phases respects a joined shift, and neither of its parts alone.
        """
        axis, turn = self.joined, generator.matrices.get(self.name)
        along = (s for s in _shifts(line, self.name) if axis in s.axes(self.grid.dimensions))
        step, sign = 2 * sum(shift.by for shift in along), round(turn[axis][axis]) if turn else 1
        return tuple((sign * phase + step) % (2 * self.cycle) for phase in range(2 * self.cycle))


def _shifts(line: Symmetry, name: str) -> list[Shift]:
    exact = map(unwrapped, line.moves)
    return [move for move in exact if isinstance(move, Shift) and move.domain == name]


def scales(blueprint: Blueprint, name: str) -> Iterator[Scale]:
    """Those of all parts on the grid that are built."""
    for stage in blueprint.stages:
        yield from (part.scale for part in stage.built_parts if name in part.site.axes)


def sides_name(sides: Sequence[int]) -> str:
    """For a generated name: `3`, or `3x5` where they differ."""
    return str(sides[0]) if len(set(sides)) == 1 else "x".join(map(str, sides))


def block(blueprint: Blueprint, name: str) -> tuple[int, ...]:
    """Every coarsening of the grid fits sides that are multiples of these."""
    dimensions = blueprint.lookup.dimensions(name)
    return tuple(map(math.lcm, *(factors(s, dimensions) for s in ((), *scales(blueprint, name)))))


def common_stride(blueprint: Blueprint, grid: ConvolvedGrid) -> tuple[int, ...]:
    """Along each axis, the least shift that commutes with all of the model's subsampling."""
    return tuple(map(math.gcd, grid.periods, block(blueprint, grid.name)))


def side_multiples(blueprint: Blueprint, grid: ConvolvedGrid) -> tuple[int, ...]:
    """Round a torus, subsampling commutes with shifts only if the blocks close up."""
    axes = zip(common_stride(blueprint, grid), grid.grid.wraps, grid.periods, strict=True)
    return tuple(stride if wraps and period else 1 for stride, wraps, period in axes)


def convolved_grids(blueprint: Blueprint) -> dict[str, ConvolvedGrid]:
    operations = blueprint.built_operations
    localities = (where for each in operations if isinstance(each, Wired) for where in each.within)
    windowed = {where.domain for where in localities if isinstance(where, Window | GridSpectrum)}
    approximate = [move for move in blueprint.moves if isinstance(move, Approx)]
    found = {}
    for name, grid in blueprint.domains.items():
        if isinstance(grid, Grid):
            shifts = (shift for line in blueprint.symmetries for shift in _shifts(line, name))
            shifted = tuple(sorted({a for shift in shifts for a in shift.axes(grid.dimensions)}))
            own = [m.move for m in approximate if m.domain == name]
            causal = blueprint.causal_axes(name)
            is_unlisted = (
                isinstance(grid, Sphere) or not grid.shape or grid.size > limits.MOVED_ELEMENTS
            )
            is_local = name in windowed or causal or any(scales(blueprint, name))
            if is_unlisted or is_local or own or not all(grid.wraps[axis] for axis in shifted):
                turns_approximately = not all(isinstance(move, Shift) for move in own)
                periods = _periods(blueprint, name, grid)
                found[name] = ConvolvedGrid(
                    name, grid, shifted, causal, turns_approximately, *periods
                )
    return found


def _periods(blueprint: Blueprint, name: str, grid: Grid) -> tuple[tuple[int, ...], int, int]:
    """The last three fields of a `ConvolvedGrid`. The shifts of a line are along the same axes."""
    periods, cycle, joined = [0] * grid.dimensions, 0, 0
    for line in blueprint.symmetries:
        if shifts := _shifts(line, name):
            step, axes = sum(shift.by for shift in shifts), shifts[0].axes(grid.dimensions)
            rings = [grid.shape[axis] for axis in axes if grid.shape and grid.wraps[axis]]
            is_exact = not isinstance(line.moves[0], Approx) or len(line.moves) > 1
            for axis in axes:
                own = rings if grid.wraps[axis] else []
                periods[axis] = math.gcd(periods[axis], step if is_exact else 0, *own)
            if len(line.moves) > 1:
                cycle = math.lcm(cycle or 1, step * order_beside_steps(blueprint, line))
                (joined,) = axes
    if cycle and grid.wraps[joined]:
        if not grid.shape:
            message = f"a shift joined to another move depends on the length of the ring `{name}`"
            raise Refusal(Code.BROKEN_SYMMETRY, message, "give the grid its size")
        cycle = math.gcd(cycle, grid.shape[joined])
    if 2 * cycle > limits.MOVED_ELEMENTS:
        message = f"moves joined to a shift repeat within {limits.MOVED_ELEMENTS // 2:,} cells"
        raise Refusal(Code.LIMIT, message, "shift by fewer cells")
    return tuple(periods), cycle, joined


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


def along_axes(vectors: Index, axes: tuple[int, ...]) -> Index:
    """The components along these axes, which the group takes to each other."""
    if len(axes) == vectors.size:
        return vectors
    images = tuple(tuple(axes.index(image[axis]) for axis in axes) for image in vectors.images)
    signs = tuple(tuple(each[axis] for axis in axes) for each in vectors.signs)
    is_permuted = any(image != tuple(range(len(axes))) for image in images)
    is_signed = any(-1 in each for each in signs)
    name = f"{vectors.name}_{'_'.join(map(str, axes))}"
    return Index(name, len(axes), images if is_permuted else (), signs if is_signed else ())


def window_taps(stencil: Stencil, turns: Sequence[matrices.Matrix]) -> Index:
    """How signed permutations of the axes permute the cells of a window."""
    box = Grid(shape=tuple(map(len, stencil)))
    return Index("_taps", box.size, tuple(generators.cells(box, turn) for turn in turns))

"""Adds a linear map to a unit, and says how to call it on a tensor that may have cells."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gdldsl.algebra.permutations import unmoved
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.cells import cell_axis, check_poolable, grids_of, listed, moved, without_cells
from gdldsl.lowering.modules import ITSELF, Module, Reach, window_constant
from gdldsl.lowering.plan import as_tuple, call
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import Unit
from gdldsl.runtime.layouts import Index, Layout


class Map(NamedTuple):
    """`shape` is the grid's, if the map is one plain call of a convolution."""

    member: str
    apply: Callable[[str], str]
    shape: str | None = None

    def __call__(self, code: str) -> str:
        return self.apply(code)


def summed(terms: Sequence[tuple[Map, str]]) -> list[str]:
    """The terms of a sum of maps. Convolutions become one, of their operands side by side."""
    joint = [(each, code) for each, code in terms if each.shape]
    if len(joint) < 2:
        return [each(code) for each, code in terms]
    members, codes = [each.member for each, _ in joint], [code for _, code in joint]
    together = call("convolve_together", as_tuple(members), as_tuple(codes), joint[0][0].shape)
    return [together, *(each(code) for each, code in terms if not each.shape)]


def window(program: Program, unit: Unit, layout: Layout, width: int) -> tuple[str, Index]:
    """The window on the cells of `layout`, and how the group moves its axes."""
    (name,) = grids_of(layout)
    (cells,) = (axis for axis in layout.axes if axis.name == name)
    vectors = program.group.components(name)
    vectors = vectors if cells.images else unmoved(vectors)
    apart = program.group.grids[name].sampling(unit.scale(name)).dilation
    return window_constant(program, vectors, cells, width, apart), vectors


def linear(
    program: Program,
    unit: Unit,
    name: str,
    source: Layout,
    target: Layout,
    *,
    reach: Reach = ITSELF,
    shared: bool = False,
    placed: bool = False,
    bias: bool = False,
    gain: float = 1.0,
    residual: bool = False,
) -> Map:
    """With `shared`, the weights do not depend on an element's position among labels.

    On a convolved grid they never do, unless `placed` asks for it and the grid allows it. Then a
    window has no `bias`. `residual` adds a convolution's input to its result.
    """
    grids = program.group.grids
    here, there = grids_of(source), grids_of(target)
    for grid in here:
        if grid not in there or grid in reach.whole:
            check_poolable(program, grid)
    windowed = [grid for grid in here if grid in there and grid in reach.windows]
    if len(here) > 1 or len(there) > 1:
        if windowed or reach.frames:
            message = "a window or an average works on one grid, and these logits need two"
            raise Refusal(Code.BAD_DOMAINS, message, "give this stage to a further `local`")
        to_list = {*here, *there}
    else:
        to_list = {grid for grid in (*here, *there) if placed and grids[grid].is_placed}
        to_list -= set(windowed) - reach.whole
    source, target = (listed(program, unit, side, to_list) for side in (source, target))
    read, written = cell_axis(source), cell_axis(target)
    module = Module(program, without_cells(source), without_cells(target), reach, shared)

    if read is None or written is None or grids_of(source) != grids_of(target):
        member = unit.member(name, module.pointwise(bias, gain))

        def between(code: str) -> str:
            code = call(member, code if read is None else call(f"{code}.mean", read))
            if written is None:
                return code
            return call("over_cells", code, written, unit.shape(grids_of(target)[0]))

        return Map(member, between)

    (grid,) = grids_of(source)
    before, after = (-2 - len(side.axes) for side in (module.source, module.target))
    if grid not in reach.windows:
        member = unit.member(name, module.pointwise(bias, gain))
        result = Map(member, lambda code: call(member, code))
        if not module.source.axes and not module.target.axes:
            before, after = read, written
    elif placed and grids[grid].is_placed:
        result = _placed_window(unit, name, module, source, reach.windows[grid], gain)
    else:
        result = _convolution(unit, name, module, source, reach, bias, gain, residual)
    whole = unit.member(f"{name}_all", module.pointwise(False, gain)) if grid in reach.whole else ""
    if (read, written) == (before, after) and not whole:
        return result

    def around(code: str) -> str:
        total = moved(result(moved(code, read, before)), after, written)
        return total + f" + {whole}({code}.mean({read})).unsqueeze({written})" * bool(whole)

    return Map(result.member, around)


def _convolution(
    unit: Unit,
    name: str,
    module: Module,
    source: Layout,
    reach: Reach,
    bias: bool,
    gain: float,
    residual: bool,
) -> Map:
    program, (grid,) = module.program, grids_of(source)
    width, shape = reach.windows[grid], unit.shape(grid)
    constant, vectors = window(program, unit, source, width)
    if vectors.matrices:
        module.check_block(sum(2 * ring + 3 for ring in range(1, width // 2 + 1)) + 1)
    options = {"residual": residual or None}
    taps = width**vectors.size
    member = unit.member(
        name, module.tied("Convolution", constant, bias=bias, gain=gain, taps=taps, **options)
    )
    turned = program.group.components(grid)
    if reach.frames and turned != vectors:
        frames = shape, -2 - len(module.source.axes), f"{reach.frames}[{program.index(turned)}]"
        return Map(member, lambda code: call("in_each_frame", member, code, *frames))
    sides = module.source, module.target
    is_one_call = not any(side.axes or any(i.free for i in side.fibre) for side in sides)
    return Map(member, lambda code: call(member, code, shape), shape if is_one_call else None)


def _placed_window(
    unit: Unit, name: str, module: Module, source: Layout, width: int, gain: float
) -> Map:
    program, (grid,) = module.program, grids_of(source)
    constant, vectors = window(program, unit, source, width)
    shape = program.group.grids[grid].shape(unit.scale(grid))
    taps = width**vectors.size * math.prod(shape)
    code = module.tied("PlacedWindow", constant, shape, bias=True, gain=gain, taps=taps)
    member = unit.member(name, code)
    return Map(member, lambda code: call(member, code))

"""Weight-sharing patterns and kernels, read off a map's response to each of its inputs."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call

from gdldsl import ir
from gdldsl.algebra.permutations import is_moved
from gdldsl.diagnostics import counted
from gdldsl.explain.built import Built
from gdldsl.explain.pictures.drawing import (
    Label,
    Picture,
    Point,
    Stroke,
    Tiles,
    colour,
    dots,
    shaded,
)
from gdldsl.explain.weights import dense_entries
from gdldsl.explain.words import box
from gdldsl.runtime.layouts import Layout

CELLS, TILES, KERNELS = 72, 8, 4  # a picture's side; its tiles in a row; its rows of kernels
NUMBERED = 100  # with fewer colours than this, large cells show their number too
MOST_WORK, MOST_WEIGHTS = 4e9, 2e7


class TiedMap(NamedTuple):
    """A layer of the model whose weights the group ties, and its description."""

    path: str
    module: Any
    source: Layout
    target: Layout
    map: ir.LinearMap

    @property
    def is_convolution(self) -> bool:
        return self.map.kind == "Convolution"


def tied_maps(built: Built, stage: str) -> Iterator[TiedMap]:
    for path, _, member in built.members[stage]:
        if member.map and member.map.kind != "ModeFilter":
            # A filter, and a window with a kernel for each cell, hold their maps one level down.
            for name, module in built.modules[stage].get_submodule(path).named_modules(prefix=path):
                if hasattr(module, "tying") and not hasattr(module, "classes"):  # no lookups
                    # The model's own copy of the class has only the methods that it calls.
                    source, target = Layout(*module.source), Layout(*module.target)
                    yield TiedMap(name, module, source, target, member.map)


def _units(layout: Layout) -> Tensor:
    """The place of each number in one flattened element: [channels, places]."""
    before, after = layout.around
    numbers = torch.arange(before * layout.channels * after).view(before, -1, after)
    return numbers.movedim(1, 0).flatten(1)


def window_shape(each: TiedMap) -> tuple[int, ...]:
    window = each.module.window if each.is_convolution else None
    return tuple(map(len, window.offsets)) if window else ()


def is_drawable(each: TiedMap) -> bool:
    taps, weights = math.prod(window_shape(each)), dense_entries(each.map)
    fits = max(window_shape(each), default=1) <= CELLS and taps <= CELLS * TILES
    return fits and weights <= MOST_WEIGHTS and weights * taps * TILES <= MOST_WORK


def responses(each: TiedMap, weight: Tensor, units: Tensor) -> Tensor:
    """The entries that `weight` expands to: [outputs, `units` of the input, *window]."""
    module, source, shape = copy.copy(each.module), each.source, window_shape(each)
    sizes = [*(axis.size for axis in source.axes), source.features]
    x = weight.new_zeros(len(units), math.prod(shape), math.prod(sizes))
    # An impulse at this cell reaches just the cells of one window, which see the kernel reversed.
    cell = 0
    if shape:
        offsets = tuple(range(o[0] // o.step, o[-1] // o.step + 1) for o in module.window.offsets)
        module.window, module.residual = module.window._replace(offsets=offsets), False
        for along in offsets:
            cell = cell * len(along) + along[-1]
    x[torch.arange(len(units)), cell, units] = 1
    given = {"weight": weight}
    if module.bias is not None:
        given["bias"] = torch.zeros_like(module.bias, dtype=weight.dtype)
    x = x.unflatten(2, sizes)
    y = functional_call(module, given, (x, shape) if shape else x)
    y = y.reshape(len(units), math.prod(shape), -1).flip(1).permute(2, 0, 1)
    return y.reshape(*y.shape[:2], *shape)


def tied_entries(each: TiedMap) -> Tensor:
    """From one channel to one, at generic weights: [tile rows, tile columns, rows, columns].

    Entries of equal size are then equal, up to their sign, at any weights.
    """
    shape = window_shape(each)
    weight = torch.zeros_like(each.module.weight, dtype=torch.float64)
    weight[:, :, 0, 0] = 1 + torch.rand(weight.shape[:2], dtype=torch.float64)
    rows, columns = math.prod(shape[-2:-1]), math.prod(shape[:-2]) * math.prod(shape[-1:])
    down, across = (min(max(CELLS // n, 1), TILES) if shape else CELLS for n in (rows, columns))
    found = responses(each, weight, _units(each.source)[0, :across])
    found = found[_units(each.target)[0, :down]]
    # The slices of a 3-D window lie side by side.
    found = found.movedim(2, 3) if len(shape) == 3 else found
    return found.reshape(*found.shape[:2], rows, columns)


def sharing(each: TiedMap) -> Picture | None:
    """None where there is next to nothing to see."""
    entries = tied_entries(each)
    is_row = len(window_shape(each)) == 1
    # Windows of one row are stacked, which keeps their cells large.
    tiles = Tiles.of((len(entries), 1, *entries.shape[1::2]) if is_row else entries.shape, 30)
    classes: dict[float, list[Point]] = defaultdict(list)
    negative = []
    for centre, value in zip(tiles.centres, entries.flatten().tolist(), strict=True):
        if size := round(abs(value), 9):
            classes[size].append(centre)
            if value < 0:
                negative.append(centre)
    if entries.numel() < 4 or not classes or (len(classes) == 1 and not negative and entries.all()):
        return None
    places = [_units(side).shape[1] for side in (each.target, each.source)]
    free = math.prod(each.module.weight.shape[:2])
    total = math.prod([*places, *window_shape(each)])
    caption = (
        f"From one channel to one: {counted(free, 'free weight')} for {total:,} entries. "
        f"It maps {_meaning(each.source)} ({'the rows of a tile' if is_row else 'columns'}) "
        f"to {_meaning(each.target)} ({'tiles' if is_row else 'rows'})"
    )
    if each.is_convolution:
        caption += f", through a window of {box(window_shape(each))} cells"
    caption += "."
    is_numbered = tiles.cell >= 16 and len(classes) < NUMBERED
    if negative and not is_numbered:
        caption += " A dash marks a minus sign."
    if list(entries.shape[:2]) != places:
        caption += " Only the first rows and columns are drawn."
    picture = Picture(f"Weight sharing in `{each.path}`", caption, tiles.width, tiles.height)
    if sum(map(len, classes.values())) < len(tiles.centres):
        picture.strokes.append(Stroke("cell blank", dots(tiles.centres), tiles.cell))
    for number, centres in enumerate(classes.values()):
        picture.strokes.append(Stroke("cell", dots(centres), tiles.cell, colour=colour(number)))
        if is_numbered:
            for x, y in centres:
                sign = "\N{MINUS SIGN}" if (x, y) in negative else ""
                picture.labels.append(Label(x, y + 3.5, f"{sign}{number + 1}", style="figure"))
    if negative and not is_numbered:
        dashes = dots((x - tiles.cell / 4, y) for x, y in negative).replace(
            "h.01", f"h{tiles.cell / 2:g}"
        )
        picture.strokes.append(Stroke("dash", dashes, max(tiles.cell / 8, 1)))
    return picture


def _meaning(layout: Layout) -> str:
    words = []
    for index in (*layout.axes, *layout.fibre):
        if index.size > 1:
            noun = "places" if index.name in ("fibre", "_links", "classes") else "components"
            is_domain = index in layout.axes or index.free or not index.name.endswith("_vectors")
            is_named = is_domain and noun != "places" and not index.flows
            words.append(f"{index.size:,} " + (f"`{index.name}`" if is_named else noun))
    return " x ".join(words) or "one number"


def kernels(each: TiedMap) -> Picture:
    """A row of tiles for each output channel, and in it one for each place of its features."""
    shape = window_shape(each)
    inputs = _units(each.source).flatten()[: TILES if len(shape) == 1 else 1]
    found = responses(each, each.module.weight, inputs)
    across = min(max(CELLS // shape[-1], 1), TILES)
    units = _units(each.target)
    if has_places := any(map(is_moved, each.target.indices)) and units.shape[1] > 1:
        units = units[:KERNELS, :across]
    else:
        units = units[: min(len(units), across) * min(max(len(units) // across, 1), KERNELS), 0]
        units = units.view(-1, min(len(units), across))
    found = found[units]
    if len(shape) > 1:
        found = found[:, :, 0, shape[0] // 2] if len(shape) == 3 else found[:, :, 0]
    caption = {
        1: f"A tile has a row for each of the first {counted(len(inputs), 'input')}.",
        2: "They read the first input.",
        3: "These are middle slices, and read the first input.",
    }[len(shape)]
    if has_places:
        caption += " Each row of tiles is one channel: a kernel, and its images under the group."
    caption += " Blue is positive, orange negative."
    tiles = Tiles.of(found.shape, 18)
    values = found / found.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    strokes = shaded(tiles.centres, values.flatten(), tiles.cell, "cell")
    return Picture(f"Kernels of `{each.path}`", caption, tiles.width, tiles.height, strokes)

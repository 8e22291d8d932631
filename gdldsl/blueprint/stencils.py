"""The offsets at which a cell reads others. Every window of the compiler is made here."""

import math
from collections.abc import Iterable, Sequence

from gdldsl import limits
from gdldsl.blueprint.axes import per_axis
from gdldsl.blueprint.localities import Everywhere, GridSpectrum, Locality, Past, Window
from gdldsl.blueprint.parts import Domains
from gdldsl.diagnostics import Code, Refusal

Stencil = tuple[range, ...]
"""The offsets along each axis. A cell reads every combination of them, in row-major order."""


def dilated(offsets: range, by: int) -> range:
    if len(offsets) == 1:
        return range(1)
    return range(offsets[0] * by, offsets[-1] * by + 1, offsets.step * by)


def spans(stencil: Stencil) -> tuple[int, ...]:
    """The sides of the box around it."""
    return tuple(offsets[-1] - offsets[0] + 1 for offsets in stencil)


def of_window(window: Window, dimensions: int) -> Stencil:
    """An even one reaches a cell further forwards than backwards."""
    centred = (range(-((n - 1) // 2), n // 2 + 1) for n in per_axis(window.size, dimensions))
    return tuple(map(dilated, centred, per_axis(window.dilation, dimensions)))


def of_past(past: Past) -> Stencil:
    """Along its one axis. All before a cell is a matter for attention, and no offsets."""
    return (dilated(range(1 - (past.k or 1), 1), past.dilation),)


def check_size(stencil: Stencil, about: str) -> None:
    if math.prod(map(len, stencil)) > limits.WINDOW_CELLS:
        message = f"a window holds at most {limits.WINDOW_CELLS:,} cells"
        raise Refusal(Code.LIMIT, message, "reach further with `dilation` or `coarsen`", about)
    if math.prod(spans(stencil)) > limits.CHANNELS:
        message = f"a dilated window spans at most {limits.CHANNELS:,} cells"
        raise Refusal(Code.LIMIT, message, "reach further with `coarsen`", "dilation")


def stencils(within: Sequence[Locality], domains: Domains) -> dict[str, Stencil]:
    """The box on each grid that has a `window` or a `past` with `k`. Raises Refusal."""
    boxed = (w for w in within if isinstance(w, Window) or (isinstance(w, Past) and w.k))
    found = {}
    for grid in dict.fromkeys(where.domain for where in boxed):
        count = domains.dimensions(grid)
        windows = (w for w in within if isinstance(w, Window) and w.domain == grid)
        boxes = [of_window(window, count) for window in windows] or [(range(1),) * count]
        pasts = [w for w in within if isinstance(w, Past) and w.domain == grid]
        for axis in {past.axis for past in pasts}:
            behind = _widest(grid, (of_past(past) for past in pasts if past.axis == axis))
            boxes = [(*box[:axis], *behind, *box[axis + 1 :]) for box in boxes]
        found[grid] = _widest(grid, boxes)
        check_size(found[grid], "within")
    return found


def attended_axes(within: Sequence[Locality]) -> dict[str, int]:
    """For each grid with a `past` of all before, its axis. Raises Refusal."""
    found: dict[str, int] = {}
    for past in (where for where in within if isinstance(where, Past)):
        for other in within:
            if isinstance(other, Everywhere) and past.domain in other.domains:
                message = f"`everywhere` reads the cells of `{past.domain}` that `past` hides"
                raise Refusal(Code.BAD_LOCALITY, message, "remove one of the two", "within")
        if not past.k and found.setdefault(past.domain, past.axis) != past.axis:
            message = f"attention runs along one axis of `{past.domain}`, and this names two"
            remedy = "give one `past` a `k`, or a stage of its own"
            raise Refusal(Code.BAD_LOCALITY, message, remedy, "within")
    return found


def filtered_modes(within: Sequence[Locality], domains: Domains) -> dict[str, tuple[int, ...]]:
    """The most `modes` along each axis of each grid; 0 along that of a `past`. Raises Refusal."""
    found: dict[str, tuple[int, ...]] = {}
    for where in (where for where in within if isinstance(where, GridSpectrum)):
        grid = where.domain
        times = {past.axis for past in within if isinstance(past, Past) and past.domain == grid}
        asked = enumerate(per_axis(where.modes, domains.dimensions(grid)))
        own = tuple(0 if axis in times else k for axis, k in asked)
        if not any(own):
            message = f"`spectrum` reads the cells of `{grid}` that `past` hides"
            raise Refusal(Code.BAD_LOCALITY, message, "remove one of the two", "within")
        found[grid] = tuple(map(max, own, found.get(grid, own)))
    return found


def _widest(grid: str, boxes: Iterable[Stencil]) -> Stencil:
    widest, *others = sorted(boxes, key=lambda box: math.prod(map(len, box)), reverse=True)
    for other in others:
        if not all(set(own) <= set(offsets) for own, offsets in zip(other, widest, strict=True)):
            message = f"a layer reads one box of `{grid}`, and none of these holds the others"
            remedy = "write the one box around them, or give each a stage of its own"
            raise Refusal(Code.BAD_LOCALITY, message, remedy, "within")
    return widest

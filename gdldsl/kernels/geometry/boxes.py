"""The native search. It halves each sample into boxes, as the plain formula does.

Each box keeps just those of its parent's candidates that can be neighbours of a point within it.
The lists are rearranged in place, so empty space and far outliers cost nothing.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.kernels.cpu.routines import (
    Memory,
    Number,
    Routine,
    Variable,
    maximum,
    minimum,
    routine,
    where,
)
from gdldsl.runtime.geometry.neighbourhood import _NEAREST_SLACK
from gdldsl.runtime.geometry.search import _finite_points
from gdldsl.runtime.segments import Segments

# A box with no more centres is not halved.
_LEAF = 12
# There is room for so many pairs of each point. More take a second search.
_ROOM = 128


def checked(field: str, points: Tensor, owners: Segments) -> tuple[Tensor, Segments]:
    """The arguments as routines may trust them: finite float64 points, each in a sample."""
    points, samples = points.detach().double().contiguous(), owners.index.contiguous()
    if points.dim() != 2 or samples.shape != points.shape[:1]:
        shapes = f"{list(points.shape)} and {list(samples.shape)}"
        raise ValueError(f"{field}: expected points [N, d] and their samples [N], got {shapes}")
    if _count_faults(points, points.numel(), samples, samples.shape[0], owners.total):
        _finite_points(field, points)
        raise IndexError(f"{field}: a point is in none of the {owners.total} samples")
    return points, Segments(samples, owners.total)


def pairs_within(points: Tensor, owners: Segments, r: float, centres: int) -> Tensor:
    """The pairs [2, E] closer than `r`, sorted by their targets: the first `centres` points."""
    limit = float(r) * r
    while limit and math.sqrt(limit) >= r:  # so that squares decide as their roots would
        limit = math.nextafter(limit, 0)
    return _pairs(points, owners, centres, limit, is_nearest=False)[0]


def nearest_pairs(points: Tensor, owners: Segments, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pairs [2, E] by target, each point's k-th nearest [N], and the edges that may fade."""
    count = points.shape[0]
    k = max(0, min(k, count))
    pairs, last = _pairs(points, owners, count, k, is_nearest=True)
    has_more = pairs[1].bincount(minlength=count) > k
    return pairs, last, has_more.index_select(0, pairs[1]).nonzero().flatten()


def _pairs(
    points: Tensor, owners: Segments, centres: int, bound: float, is_nearest: bool
) -> tuple[Tensor, Tensor]:
    """The pairs, and if the `bound` is k, each centre's k-th nearest."""
    count, dims = points.shape
    empty = functools.partial(torch.empty, dtype=torch.int64, device="cpu")
    others, ends, spans = empty(count), empty(owners.total), empty(centres, 2)
    last, keys, reaches = empty(centres), points.new_empty(count), points.new_empty(centres)
    room, total = -1, _ROOM * centres
    while total > room:
        room = total
        _sort_by_sample(owners.index, count, owners.total, others, ends)
        found = empty(room + count, dtype=torch.int32 if count < 2**31 else torch.int64)
        arrays = points, ends, others.clone(), others, keys, reaches, found, spans, last
        sizes = owners.total, centres, room, bound
        total = _search(*sizes, *arrays, dims=dims, is_nearest=is_nearest)
    pairs = empty(2, total)
    _list_by_target(found, spans, centres, total, pairs)
    return pairs, last


@routine
def _count_faults(
    code: Routine, points: Memory, size: Number, samples: Memory, count: Number, total: Number
) -> Number:
    faults = code.variable(0)
    for i in code.range(0, size):
        faults.value += ~(points[i].apply("fabs") < math.inf)
    for i in code.range(0, count):
        faults.value += (samples[i] < 0) | (samples[i] >= total)
    return faults.value


@routine
def _sort_by_sample(
    code: Routine, samples: Memory, count: Number, total: Number, order: Memory, ends: Memory
) -> None:
    """A stable sort by counting, which leaves where each sample `ends` in the `order`."""
    for sample in code.range(0, total):
        ends[sample] = 0
    for point in code.range(0, count):
        ends[samples[point]] += 1
    start = code.variable(0)
    for sample in code.range(0, total):
        ends[sample], start.value = start.value, start.value + ends[sample]
    for point in code.range(0, count):
        order[ends[samples[point]]] = point
        ends[samples[point]] += 1


@routine
def _list_by_target(
    code: Routine, found: Memory, spans: Memory, centres: Number, total: Number, pairs: Memory
) -> None:
    edge = code.variable(0)
    for target in code.range(0, centres):
        for i in code.range(*spans.row(target, 2)):
            pairs[edge.value], pairs[total + edge.value] = found[i], target
            edge.value += 1


def _partition(
    code: Routine,
    items: Memory,
    first: Number | int,
    last: Number,
    test: Callable[[Number], Number],
) -> Number:
    """Moves those of `items[first:last]` that pass `test` to the front, and gives their end."""
    end = code.variable(first)
    for i in code.range(first, last):  # with no branch, since none could be predicted
        item = items[i]
        items[i], items[end.value] = items[end.value], item
        end.value += test(item)
    return end.value


def _select(
    code: Routine, items: Memory, count: Number, rank: Number, key: Callable[[Number], Number]
) -> None:
    """Puts the item of that `rank` by `key` in its place, and the lesser before it: quickselect."""
    first, last, draw = code.variable(0), code.variable(count), code.variable(count)
    with code.while_(lambda: last.value - first.value > 1):
        # Pivots are drawn, so that no order of the points is slow; and alike in each run.
        draw.value = (draw.value * 1103515245 + 12345) & (2**31 - 1)
        pivot = key(items[first.value + draw.value // 2**4 % (last.value - first.value)])
        lesser = _partition(code, items, first.value, last.value, lambda i: key(i) < pivot)
        with code.if_(rank < lesser):
            last.value = lesser
        with code.if_(rank >= lesser):
            tied = _partition(code, items, lesser, last.value, lambda i: ~(key(i) > pivot))
            first.value = where(rank < tied, last.value, tied)


def _square(step: Iterable[Number]) -> Number:
    return functools.reduce(operator.add, (x * x for x in step))


class _Point(NamedTuple):
    place: list[Number]

    def least_square(self, x: list[Number]) -> Number:
        return _square(map(operator.sub, x, self.place))

    def greatest_square(self, x: list[Number]) -> Number:
        return self.least_square(x)


class _Box(NamedTuple):
    """Rounding is monotonic, so its squared distances bound those of its points exactly."""

    low: list[Number]
    high: list[Number]

    def least_square(self, x: list[Number]) -> Number:
        return _square(y - minimum(maximum(y, a), b) for y, a, b in zip(x, *self, strict=True))

    def greatest_square(self, x: list[Number]) -> Number:
        return _square(maximum(y - a, b - y) for y, a, b in zip(x, *self, strict=True))

    def widest_axis(self) -> Number:
        widths = list(map(operator.sub, self.high, self.low))
        widest = functools.reduce(maximum, widths)
        axes = (where(width >= widest, axis, 0) for axis, width in enumerate(widths))
        return functools.reduce(maximum, axes)


@dataclass
class _Search:
    """Searches around the points before `targets`, within the squared distance or the k `bound`.

    `centres` and `others` both list the points by sample, and each sample `ends` at one place. A
    centre's neighbours are `found[start:stop]`, by its row of `spans`, and `last` is its k-th.
    Pairs beyond the `room` are only counted, for which `found` has a spare place for each point.
    """

    code: Routine
    samples: Number
    targets: Number
    room: Number
    bound: Number
    points: Memory
    ends: Memory
    centres: Memory
    others: Memory
    keys: Memory
    reaches: Memory
    found: Memory
    spans: Memory
    last: Memory
    dims: int
    is_nearest: bool

    def count_pairs(self) -> Number:
        code = self.code
        self.total, start = code.variable(0), code.variable(0)
        for sample in code.range(0, self.samples):
            size = self.ends[sample] - start.value
            centres, others = self.centres.after(start.value), self.others.after(start.value)
            count = _partition(code, centres, 0, size, lambda i: i < self.targets)
            if self.is_nearest:
                self._bound_reaches(centres, count)
            self._search_sample(centres, count, others, code.variable(size))
            start.value = self.ends[sample]
        return self.total.value

    def _place(self, point: Number) -> list[Number]:
        return self.points.row(point, self.dims)

    def _boxes(
        self, centres: Memory, count: Number, leaf: Number | int, size: Variable
    ) -> Iterator[tuple[Memory, Number, _Box]]:
        """Loops over the members, their count and their box, and halves any larger than a `leaf`.

        Both halves start with the `size` that the loop's body left for the whole.
        """
        code = self.code
        pending, depth = code.integers(3 * 64), code.variable(minimum(count, 1))
        pending[0], pending[1], pending[2] = 0, count, size.value
        with code.while_(lambda: depth.value > 0):
            depth.value -= 1
            first, count, size.value = pending.row(depth.value, 3)
            members = centres.after(first)
            box = self._box(members, count)
            yield members, count, box
            with code.if_(count > leaf):
                half, heights = count // 2, self.points.after(box.widest_axis())
                _select(code, members, count, half, lambda i: heights[i * self.dims])
                pending.set_row(depth.value, [first + half, count - half, size.value])
                pending.set_row(depth.value + 1, [first, half, size.value])
                depth.value += 2

    def _bound_reaches(self, centres: Memory, total: Number) -> None:
        """A box of more than k points holds k others for each, all within its diagonal."""
        code, leaf = self.code, 2 * self.bound + 1
        for members, count, box in self._boxes(centres, total, leaf, code.variable(0)):
            with code.if_(count <= leaf):
                for i in code.range(0, count):
                    square = box.greatest_square(self._place(members[i]))
                    self.reaches[members[i]] = square * _NEAREST_SLACK

    def _search_sample(
        self, centres: Memory, total: Number, others: Memory, size: Variable
    ) -> None:
        """The candidates of a box are the first `size` of `others`."""
        code = self.code
        for members, count, box in self._boxes(centres, total, _LEAF, size):
            self._keep_near(box, self._rough_reach(members, count), others, size)
            with code.if_(count <= _LEAF):
                if self.is_nearest:
                    self._keep_near(box, self._reach(box, others, size.value), others, size)
                for i in code.range(0, count):
                    self._list_neighbours(members[i], others, size.value)

    def _box(self, members: Memory, count: Number) -> _Box:
        lows, highs = ([self.code.variable(x) for x in self._place(members[0])] for _ in range(2))
        for i in self.code.range(1, count):
            for low, high, x in zip(lows, highs, self._place(members[i]), strict=True):
                low.value, high.value = minimum(low.value, x), maximum(high.value, x)
        return _Box([x.value for x in lows], [x.value for x in highs])

    def _rough_reach(self, members: Memory, count: Number) -> Number:
        """As `_reach`, without a look at the candidates."""
        if not self.is_nearest:
            return self.bound
        reach = self.code.variable(0.0)
        for i in self.code.range(0, count):
            reach.value = maximum(reach.value, self.reaches[members[i]])
        return reach.value

    def _reach(self, region: _Box | _Point, others: Memory, size: Number) -> Number:
        """No point of `region` has a neighbour beyond this squared distance."""
        if not self.is_nearest:
            return self.bound
        for i in self.code.range(0, size):
            self.keys[others[i]] = region.greatest_square(self._place(others[i]))
        rank = minimum(self.bound, size - 1)  # a centre is among its own candidates
        _select(self.code, others, size, rank, self.keys.__getitem__)
        return self.keys[others[rank]] * _NEAREST_SLACK

    def _keep_near(self, box: _Box, reach: Number, others: Memory, size: Variable) -> None:
        size.value = _partition(
            self.code, others, 0, size.value, lambda i: box.least_square(self._place(i)) <= reach
        )

    def _list_neighbours(self, centre: Number, others: Memory, size: Number) -> None:
        point, start = _Point(self._place(centre)), self.total.value
        reach = self._reach(point, others, size)
        if self.is_nearest:
            self.last[centre] = others[minimum(self.bound, size - 1)]
        found, degree = self.found.after(minimum(start, self.room)), self.code.variable(0)
        for i in self.code.range(0, size):
            found[degree.value] = other = others[i]
            is_near = point.least_square(self._place(other)) <= reach
            degree.value += is_near & ~other.equals(centre)
        self.total.value += degree.value
        self.spans.set_row(centre, [start, self.total.value])


_search = routine(lambda *symbols, **constants: _Search(*symbols, **constants).count_pairs())

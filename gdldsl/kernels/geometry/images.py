"""The native search in periodic cells, among the images that `_images_near_cell` takes."""

import functools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.kernels.cpu.routines import Memory, Number, Routine, routine, where
from gdldsl.kernels.geometry.boxes import pairs_within
from gdldsl.runtime.geometry.lattice import _check_images, _compact_lattice
from gdldsl.runtime.segments import Segments


def periodic_pairs(
    field: str, points: Tensor, owners: Segments, r: float, cell: Tensor
) -> tuple[Tensor, Tensor]:
    """For `checked` points: the pairs [2, E] by target, and the lattice vectors [E, d] between."""
    count, dims = points.shape
    if cell.shape != (owners.total, dims * dims):
        shapes = f"[{owners.total}, {dims * dims}], got {list(cell.shape)}"
        raise ValueError(f"{field}: expected a cell of the shape {shapes}")
    basis = cell.double().contiguous()
    change, dual = (basis.new_zeros(owners.total, dims, dims) for _ in range(2))
    if _find_duals(owners.total, basis, change, dual, dims=dims):
        change, dual = (x.contiguous() for x in _compact_lattice(field, cell, dims))
    given = count, float(r), points, owners.index, change, dual
    estimate = _count_images(*given, dims=dims)
    _check_images(field, estimate, owners, r, dual)
    images = int(estimate)
    origins = torch.empty(images, dtype=torch.int64, device="cpu")
    shifts, places = points.new_empty(images, dims), points.new_empty(images, dims)
    _list_images(*given, basis, origins, shifts, places, dims=dims)
    samples = Segments(owners.index.index_select(0, origins), owners.total)
    pairs = pairs_within(places, samples, r, count)
    between = points.new_empty(pairs.shape[1], dims)
    _return_to_origins(pairs, pairs.shape[1], origins, shifts, between, dims=dims)
    return pairs, between


def _dot(xs: Iterable[Number], ys: Iterable[Number]) -> Number:
    return functools.reduce(operator.add, map(operator.mul, xs, ys))


def _is_nonzero(xs: list[Number]) -> Number:
    return functools.reduce(operator.or_, (~x.equals(0) for x in xs))


def _matrix(matrices: Memory, sample: Number, dims: int) -> list[list[Number]]:
    return [matrices.row(sample * dims + i, dims) for i in range(dims)]


def _less(xs: list[Number], factor: Number, ys: list[Number]) -> list[Number]:
    return [x - factor * y for x, y in zip(xs, ys, strict=True)]


@routine
def _find_duals(
    code: Routine, total: Number, basis: Memory, change: Memory, dual: Memory, dims: int
) -> Number:
    """`_compact_lattice` for nearly orthogonal bases, by Gram-Schmidt. It counts the other ones."""
    unfit = code.variable(0)
    for sample in code.range(0, total):
        first, squareness = sample * dims, code.variable(1.0)
        for i in code.range(first, first + dims):
            vector = basis.row(i, dims)
            with code.if_(_is_nonzero(vector)):
                change[i * dims + i - first] = 1.0
                dual.set_row(i, vector)
                for j in code.range(first, i):
                    share = _dot(dual.row(j, dims), vector)
                    dual.set_row(i, _less(dual.row(i, dims), share, basis.row(j, dims)))
                normal = dual.row(i, dims)
                square = _dot(normal, normal)
                dual.set_row(i, [x / square for x in normal])
                for j in code.range(first, i):
                    share = _dot(dual.row(j, dims), vector)
                    dual.set_row(j, _less(dual.row(j, dims), share, dual.row(i, dims)))
                squareness.value *= square / _dot(vector, vector)
        unfit.value += ~(squareness.value >= 0.25)  # as for a value that is not finite
    return unfit.value


class _Axis(NamedTuple):
    """A point lies in the cell `home`. Its images lie in `span` cells from `lowest` on."""

    home: Number
    lowest: Number
    span: Number


def _axes(
    x: list[Number], r: Number, change: list[list[Number]], dual: list[list[Number]]
) -> list[_Axis]:
    axes = []
    for multiples, normal in zip(change, dual, strict=True):
        is_closed = _is_nonzero(multiples)
        fraction, margin = _dot(normal, x), r * (1 + 1e-6) * _dot(normal, normal).apply("sqrt")
        home = fraction.apply("floor")
        lowest = where(is_closed, (home - fraction - margin).apply("ceil"), 0)
        highest = where(is_closed, (home - fraction + 1 + margin).apply("floor"), 0)
        axes.append(_Axis(home, lowest, highest - lowest + 1))
    return axes


@routine
def _count_images(
    code: Routine,
    count: Number,
    r: Number,
    points: Memory,
    samples: Memory,
    changes: Memory,
    duals: Memory,
    dims: int,
) -> Number:
    """As a float, since there may be far too many."""
    total = code.variable(0.0)
    for point in code.range(0, count):
        change, dual = (_matrix(m, samples[point], dims) for m in (changes, duals))
        axes = _axes(points.row(point, dims), r, change, dual)
        total.value += math.prod(axis.span for axis in axes)
    return total.value


@routine
def _list_images(
    code: Routine,
    count: Number,
    r: Number,
    points: Memory,
    samples: Memory,
    changes: Memory,
    duals: Memory,
    bases: Memory,
    origins: Memory,
    shifts: Memory,
    places: Memory,
    dims: int,
) -> None:
    """The image within the cell keeps its point's number, and all others follow these."""
    following = code.variable(count)
    for point in code.range(0, count):
        x = points.row(point, dims)
        change, dual, cell = (_matrix(m, samples[point], dims) for m in (changes, duals, bases))
        axes = _axes(x, r, change, dual)
        spans = [axis.span.to("i64") for axis in axes]
        for number in code.range(0, math.prod(spans)):
            cells = [
                number // math.prod(spans[:i]) % spans[i] + axis.lowest
                for i, axis in enumerate(axes)
            ]
            is_outside = _is_nonzero(cells)
            image = where(is_outside, following.value, point)
            following.value += is_outside
            moves = [at - axis.home for at, axis in zip(cells, axes, strict=True)]
            shift = [_dot(moves, column) for column in zip(*change, strict=True)]
            offset = [_dot(shift, column) for column in zip(*cell, strict=True)]
            origins[image] = point
            shifts.set_row(image, shift)
            places.set_row(image, list(map(operator.add, x, offset)))


@routine
def _return_to_origins(
    code: Routine,
    pairs: Memory,
    count: Number,
    origins: Memory,
    shifts: Memory,
    between: Memory,
    dims: int,
) -> None:
    """Replaces each source by the point whose image it is. A target is that already."""
    for edge in code.range(0, count):
        ends = shifts.row(pairs[edge], dims), shifts.row(pairs[count + edge], dims)
        between.set_row(edge, list(map(operator.sub, *ends)))
        pairs[edge] = origins[pairs[edge]]

"""Arithmetic on arrays of addresses, which writes the nodes of a program."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gdldsl.kernels.programs.builder import Builder, Value, total_of
from gdldsl.kernels.programs.program import OWN, Array, Matrix, Place, Program
from gdldsl.kernels.rowwise.addresses import (
    EXAMPLE_ROWS,
    ROW,
    ROW_BITS,
    SOURCE,
    Addresses,
    UntraceableError,
    best_order,
    lane_of,
    rows_read,
    runs,
    scattered,
    source_of,
    steps_of,
)

# Labels and components are unrolled, so the time to build a kernel grows with their number.
_MOST_NODES = 4_000
# That time grows with the square of the accesses to memory. A strided one is lane by lane.
_MOST_ACCESSES = 1_000
_MOST_TERMS = 1 << 20
MOST_OPERANDS = 1 << 16


def _check_size(nodes: int, accesses: int = 0) -> None:
    if nodes > _MOST_NODES or accesses > _MOST_ACCESSES:
        raise UntraceableError("its kernel would take too long to build")


class Arrays:
    """The sources below `MOST_OPERANDS` are operands, and the others nodes."""

    def __init__(self) -> None:
        self.builder = Builder()

    def operand(self, array: Array) -> Addresses:
        first = self.builder.operand(array.shape, array.index) * SOURCE
        addresses = np.arange(first, first + array.size).reshape(array.shape)
        if array.index != OWN:
            return addresses
        return np.stack([addresses + (ROW << row) for row in range(EXAMPLE_ROWS)])

    def constants(self, numbers: Any) -> Addresses:
        distinct, inverse = np.unique(numbers, return_inverse=True)
        firsts = [self._first(self.builder.constant(number)) for number in distinct.tolist()]
        return np.array(firsts)[inverse].reshape(np.shape(numbers))

    def _first(self, x: Value) -> int:
        _check_size(len(self.builder.values))
        if x.node.op == "load" and x.node.data.step == 1:
            return x.node.data.array * SOURCE + x.node.data.offset
        return (MOST_OPERANDS + x.number) * SOURCE

    def addresses(self, x: Value) -> Addresses:
        is_uniform = x.node.op in ("constant", "spread")
        if is_uniform:
            return np.full(x.width, self._first(x.part(0, 1)))
        return self._first(x) + np.arange(x.width)

    def _vector(self, address: int, step: int, width: int) -> Value:
        """With a `step` of 0, it has one lane."""
        source, lane, width = source_of(address), lane_of(address), width if step else 1
        if source < MOST_OPERANDS:
            return self.builder.load(Place(source, lane, step or 1), width)
        return self.builder.values[source - MOST_OPERANDS].part(lane, width)

    def pieces(self, x: Addresses) -> list[Value]:
        """The numbers [n] as vectors."""
        return [
            self._vector(int(x[start]), step, width).spread(width)
            for start, width, (step,) in runs(*steps_of(x[None], MOST_OPERANDS))
        ]

    def gathered(self, x: Addresses) -> Value:
        return self.builder.join(self.pieces(x))

    def pointwise(self, function: Callable[..., Value], *given: Addresses) -> Addresses:
        arrays = np.broadcast_arrays(*given)
        shape = arrays[0].shape
        axis, flat, found = best_order([np.atleast_1d(x) for x in arrays], MOST_OPERANDS)
        result = rows_read(flat, 0)
        firsts = (flat[:, [run.start for run in found]] & ~ROW_BITS).T.tolist()

        @functools.cache  # the second row repeats the first
        def computed(firsts: tuple[int, ...], steps: tuple[int, ...], width: int) -> Addresses:
            vectors = (self._vector(*each, width) for each in zip(firsts, steps, strict=True))
            return self.addresses(function(*vectors))

        for (start, width, steps), first in zip(found, firsts, strict=True):
            result[start : start + width] += computed(tuple(first), steps, width)
        if not shape:
            return result.reshape(())
        return np.moveaxis(result.reshape(np.moveaxis(arrays[0], axis, -1).shape), -1, axis)

    def total(self, x: Addresses, axes: Sequence[int]) -> Addresses:
        """The sums over `axes`, which stay with a size of 1."""
        axes = sorted(axis % x.ndim for axis in axes)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        x = np.moveaxis(x, axes, range(-len(axes), 0))
        x = x.reshape(*x.shape[: x.ndim - len(axes)], -1)
        sums = x.reshape(-1, x.shape[-1])
        along_lanes = len(sums) * len(runs(*steps_of(sums[:1], 0)))
        if x.shape[-1] * len(best_order([np.atleast_1d(x[..., 0])], 0)[2]) < along_lanes:
            return self.pointwise(lambda *xs: total_of(xs), *np.moveaxis(x, -1, 0)).reshape(shape)
        return self.by_rows(self._total, sums).reshape(shape)

    def _total(self, x: Addresses) -> Value:
        alike = defaultdict(list)
        for piece in self.pieces(x):
            alike[piece.width].append(piece)
        return total_of(total_of(pieces).total() for pieces in alike.values())

    def by_rows(self, function: Callable[[Addresses], Value], x: Addresses) -> Addresses:
        """[m, n] -> [m, width], by one `function` of each row."""
        bits, x = rows_read(x, 1), x & ~ROW_BITS
        distinct = {row.tobytes(): row for row in x}
        found = {key: self.addresses(function(row)) for key, row in distinct.items()}
        return np.stack([found[row.tobytes()] for row in x]) + bits[:, None]

    def product(self, x: Addresses, y: Addresses) -> Addresses:
        """[m, k] times [k, n]."""
        matrix = self.matrix_at(y)
        if matrix is not None:
            return self.by_rows(lambda row: self._dense(row, matrix, y.shape[1]), x)
        if x.size * y.shape[1] > _MOST_TERMS:
            raise UntraceableError("it multiplies by a large matrix that it computes")
        return self.total(self.pointwise(Value.__mul__, x[:, :, None], y), [1])[:, 0]

    def matrix_at(self, y: Addresses) -> Matrix | None:
        """The matrix in a shared operand that has these addresses, if there is one."""
        first = int(y[0, 0])
        if first >= MOST_OPERANDS * SOURCE:
            return None
        down, across = (int(x[1]) - first if len(x) > 1 else 1 for x in (y[:, 0], y[0]))
        if min(down, across) < 0 or (y[1:] - y[:-1] != down).any():
            return None
        if (np.diff(y[0]) != across).any() or source_of(int(y[-1, -1])) != source_of(first):
            return None
        return Matrix(source_of(first), lane_of(first), down, across)

    def _dense(self, x: Addresses, matrix: Matrix, width: int) -> Value:
        in_order = runs(*steps_of(x[None], MOST_OPERANDS))
        if len(in_order) <= 4 or len(in_order) <= len(interleaved := scattered(x)):
            return self.builder.dense(self.gathered(x), matrix, width)
        array, offset, down, across = matrix
        return total_of(
            self.builder.dense(
                self._vector(address, 1, count),
                Matrix(array, offset + position * down, spacing * down, across),
                width,
            )
            for address, count, position, spacing in interleaved
        )

    def write(self, x: Addresses) -> None:
        """Makes the example rows `x` the next result."""
        if x.shape[:1] != (EXAMPLE_ROWS,) or not x.size:
            raise UntraceableError("a result has no numbers for each row")
        rows = x.reshape(EXAMPLE_ROWS, -1)
        others = rows_read(rows, 1) & ~(ROW << np.arange(EXAMPLE_ROWS))
        if others.any() or ((rows[0] ^ rows[1]) & ~ROW_BITS).any():
            raise UntraceableError("it treats the rows differently")
        result = self.builder.result(x.shape[1:])
        for address, width, position, spacing in scattered(rows[0] & ~ROW_BITS):
            self.builder.add_to(Place(result, position, spacing), self._vector(address, 1, width))

    def finish(self) -> Program:
        program = self.builder.finish()
        pieces = sum(len(node.args) for node in program.nodes if node.op == "join")
        accesses = (node for node in program.nodes if node.op in ("load", "add_to"))
        lanes = sum(1 if node.data.step == 1 else min(node.width, 32) for node in accesses)
        _check_size(len(program.nodes) + pieces, lanes)
        return program

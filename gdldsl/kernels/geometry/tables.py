"""The radial network as a table: a B-spline in its one input, which lies in [0, 1].

The table is made from the weights, so it trains. It is then compared with the network halfway
between its knots, and a finer one is made if they differ. So the choice follows from the weights
alone, and no sample depends on its batch.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gdldsl.kernels.dispatch import plain_gradients
from gdldsl.kernels.geometry.splines import Spline, halfway_filter, prefilter
from gdldsl.kernels.programs.activations import silu
from gdldsl.kernels.programs.builder import Builder, Value, total_of
from gdldsl.kernels.programs.program import SHARED, Matrix, Place, Program
from gdldsl.kernels.programs.rows import Rows
from gdldsl.kernels.running import run
from gdldsl.runtime.geometry.embedding import radial_waves

# The first that is close enough is taken. Rounding grows with the knots, so float32 has few.
SPLINES = {
    torch.float32: [Spline(5, 256, 6), Spline(7, 256, 12), Spline(7, 512, 12), Spline(11, 512, 16)],
    torch.float64: [Spline(11, pieces, 16) for pieces in (512, 1024, 2048, 4096)],
}
# The error of the slope over the slope, each as a root mean square over the knots.
_TOLERANCES = {torch.float32: 1e-6, torch.float64: 1e-11}
# More numbers than this fit no cache.
_LARGEST = 2**22


class Table(NamedTuple):
    """`coefficients` is [spline.rows, columns]."""

    spline: Spline
    coefficients: Tensor


# For each network in evaluation: copies of the weights that it last had, and their table.
_KEPT = WeakKeyDictionary[Any, tuple[list[Tensor], Table | None]]()


def table_of(radial: Any, weight: Tensor) -> Table | None:
    """Of `radial(radial_waves(t)) @ weight`, unless none is close enough."""
    first, _, second, _ = radial
    weights = first.weight, first.bias, second.weight, second.bias, weight
    if radial.training:
        return _tabulate(weights)
    # A tensor's version would miss a change through `.data`.
    copies, table = _KEPT.get(radial, (None, None))
    if copies is None or not all(map(_is_same, copies, weights)):
        with torch.inference_mode(False), torch.no_grad():
            copies, table = _KEPT[radial] = [x.clone() for x in weights], _tabulate(weights)
    if table and torch.is_grad_enabled() and any(x.requires_grad for x in weights):
        return Table(table.spline, _Kept.apply(table, *weights))
    return table


def _is_same(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)


class _Kept(torch.autograd.Function):
    """A table that is made again only for the weights' gradients. Forces need none."""

    @staticmethod
    def forward(ctx: Any, table: Table, *weights: Tensor) -> Tensor:
        ctx.spline = table.spline
        ctx.save_for_backward(*weights)
        return table.coefficients.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        def again(*weights: Tensor) -> Tensor:
            return _fitted(ctx.spline, weights)[0]

        return None, *plain_gradients(again, ctx.saved_tensors, grad)


def _tabulate(weights: Sequence[Tensor]) -> Table | None:
    last = weights[-1]
    for spline in SPLINES[last.dtype]:
        if spline.rows * last.shape[1] <= _LARGEST:
            coefficients, error = _fitted(spline, weights)
            # Weights that are not finite pass, and show in the result.
            if not error > _TOLERANCES[last.dtype]:
                return Table(spline, coefficients)
    return None


def _fitted(spline: Spline, weights: Sequence[Tensor]) -> tuple[Tensor, float]:
    """The table, and its error in the slope. A miss of e between knots is a slope of pi e / h."""
    *hidden_weights, last = weights
    # A slope is a difference between knots, which would magnify the rounding of float32.
    hidden_weights = [x.double() for x in hidden_weights]
    *waves, numbers = _knots(spline, last.device)
    (count, inputs), rows = waves[0].shape, Rows(spline.rows)
    network = _network_program(inputs, last.shape[0])
    values, between = run(network, (*waves, *hidden_weights), Rows(count))
    between = between.detach()
    hidden, squares = run(_fit_program(spline, last.shape[0]), (numbers, values, between), rows)
    (coefficients,) = run(_product_program(*last.shape), (hidden.to(last.dtype), last), rows)
    slope, miss = squares.tolist()
    return coefficients, math.pi * math.sqrt(miss / (slope + 1e-20))


@functools.cache
@torch.inference_mode(False)
def _knots(spline: Spline, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The waves at the knots, some outside [0, 1]; those halfway to the next; the rows' numbers."""
    count, before = spline.rows + 2 * spline.margin, spline.degree // 2
    numbers = torch.arange(count, dtype=torch.float64, device=device)[:, None]
    places = (numbers - before - spline.margin + half for half in (0, 0.5))
    knots, halfway = (radial_waves(each / spline.pieces) for each in places)
    return knots, halfway, numbers[: spline.rows]


@functools.cache
def _network_program(waves: int, width: int) -> Program:
    """Takes two inputs, and then the weights and biases."""
    builder = Builder()
    xs = [builder.read(waves) for _ in range(2)]
    for inputs in (waves, width):
        matrix = Matrix(builder.operand((width, inputs), SHARED), 0, 1, inputs)
        bias = builder.read(width, SHARED)
        xs = [silu(builder.dense(x, matrix, width) + bias) for x in xs]
    for x in xs:
        builder.write(x)
    return builder.finish()


@functools.cache
def _fit_program(spline: Spline, width: int) -> Program:
    """Gives the coefficients, and the sums of squares of the steps and of the misses."""
    builder, count = Builder(), 2 * spline.margin + 1
    row = builder.row(builder.read(1), spline.rows)
    knots, halfway = (builder.operand((spline.rows + count - 1, width), SHARED) for _ in range(2))
    values = [builder.load(Place(knots, k * width, stride=width), width, row) for k in range(count)]
    between = builder.load(Place(halfway, spline.margin * width, stride=width), width, row)

    def filtered(taps: np.ndarray) -> Value:
        around = values[spline.margin - (len(taps) - 1) // 2 :]
        return total_of(value * tap for value, tap in zip(around, taps, strict=False))

    builder.write(filtered(prefilter(spline)))
    step, miss = (
        values[spline.margin + 1] - values[spline.margin],
        filtered(halfway_filter(spline)) - between,
    )
    squares = builder.result((2,), SHARED)
    for at, x in enumerate((step, miss)):
        builder.add_to(Place(squares, at), (x * x).total())
    return builder.finish()


@functools.cache
def _product_program(width: int, columns: int) -> Program:
    builder = Builder()
    x = builder.read(width)
    weight = Matrix(builder.operand((width, columns), SHARED), 0, columns, 1)
    builder.write(builder.dense(x, weight, columns))
    return builder.finish()

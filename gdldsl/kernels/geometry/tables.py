"""The radial network as a table: a B-spline in its one input, which lies in [0, 1].

The table is made from the weights at each call, so it trains. A spline of degree p has p - 1
continuous derivatives, and on knots h apart its slope errs by about 2 (w h / 2 pi)^p for a wave of
frequency w. The differences of the network's own values tell (w h)^p, and so the knots needed.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from gdldsl.kernels.programs.activations import silu
from gdldsl.kernels.programs.builder import Builder, Value, total_of
from gdldsl.kernels.programs.program import SHARED, Matrix, Place, Program
from gdldsl.kernels.programs.rows import Rows
from gdldsl.kernels.running import run
from gdldsl.runtime.geometry.embedding import radial_waves


class Spline(NamedTuple):
    """Its odd `degree`, on so many `pieces`. A coefficient reads `reach` knots to either side."""

    degree: int
    pieces: int
    reach: int
    tolerance: float  # of the estimated error in the slope, relative to the slope

    @property
    def rows(self) -> int:
        return self.pieces + self.degree


SPLINES = {torch.float32: Spline(5, 256, 4, 2e-6), torch.float64: Spline(11, 256, 12, 1e-12)}
# More numbers than this fit no cache, and the network then runs on each edge.
_LARGEST = 2**22


class Table(NamedTuple):
    """`coefficients` is [spline.rows, columns]."""

    spline: Spline
    coefficients: Tensor


def tabulate(radial: Any, weight: Tensor) -> Table | None:
    """Of `radial(radial_waves(t)) @ weight`, unless it would be too large.

    The number of knots follows from the weights alone, so no sample depends on its batch.
    """
    first, _, second, _ = radial
    parameters = first.weight, first.bias, second.weight, second.bias
    spline, (width, columns) = SPLINES[weight.dtype], weight.shape
    while spline.rows * columns <= _LARGEST:
        waves, numbers = _knots(spline, weight.dtype, weight.device)
        network = _network_program(waves.shape[1], width)
        (hidden,) = run(network, (waves, *parameters), Rows(waves.shape[0]))
        fit = _fit_program(spline, width, columns)
        coefficients, squares = run(fit, (numbers, hidden, weight), Rows(spline.rows))
        slope, roughness = map(math.sqrt, squares.tolist())
        # Weights that are not finite pass, and show in the result.
        if not 2 * roughness / (2 * math.pi) ** spline.degree > spline.tolerance * slope:
            return Table(spline, coefficients)
        spline = spline._replace(pieces=2 * spline.pieces)
    return None


class Lookup:
    """Reads a table at `t`, within a program. It adds two operands: `basis`, and the table."""

    def __init__(self, t: Value, spline: Spline, columns: int) -> None:
        self.builder, self.columns, taps = t.builder, columns, spline.degree + 1
        powers = self.builder.operand((taps, taps), SHARED)
        self.table = self.builder.operand((spline.rows, columns), SHARED)
        self.piece = self.builder.row(t * spline.pieces, spline.pieces)
        within = t * spline.pieces - self.piece
        *lower, shares = (self.builder.load(Place(powers, k * taps), taps) for k in range(taps))
        for term in reversed(lower):
            shares = shares * within + term
        self.shares = [shares.part(tap, 1) for tap in range(taps)]

    def __call__(self, column: int, width: int) -> Value:
        first = Place(self.table, column, stride=self.columns)
        places = (first._replace(offset=column + k * self.columns) for k in range(len(self.shares)))
        rows = (self.builder.load(place, width, self.piece) for place in places)
        return total_of(row * share for row, share in zip(rows, self.shares, strict=True))


@functools.cache
def _pieces(degree: int) -> np.ndarray:
    """[power, tap]: the polynomials in 0 <= u < 1 that weigh the coefficients (Cox-de Boor)."""
    u, zero, pieces = Polynomial([0, 1]), Polynomial([0]), [Polynomial([1])]
    for p in range(1, degree + 1):
        pairs = enumerate(zip([zero, *pieces], [*pieces, zero], strict=True))
        pieces = [((u + p - k) * left + (k + 1 - u) * right) / p for k, (left, right) in pairs]
    return np.stack([piece.coef for piece in pieces], 1)


@functools.cache
@torch.inference_mode(False)
def basis(degree: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(_pieces(degree), dtype=dtype, device=device)


def _prefilter(spline: Spline) -> np.ndarray:
    """The taps that turn values into coefficients: 1 / b, as a series in the second difference.

    b is the filter that gives the spline's values at the knots.
    """
    at_knots = _pieces(spline.degree)[0, spline.degree // 2 : -1]
    cosines = np.polynomial.Chebyshev(np.r_[at_knots[0], 2 * at_knots[1:]])
    b = cosines(Polynomial([1, 0.5]))  # cos = 1 + difference / 2
    inverse, taps = Polynomial([1]), np.zeros(1)
    for _ in range(spline.reach):
        inverse = (1 + (1 - b) * inverse).cutdeg(spline.reach)
    for power, coefficient in enumerate(inverse.coef[::-1]):
        taps = np.convolve(taps, [1, -2, 1]) if power else taps
        taps[power] += coefficient
    return taps


@functools.cache
@torch.inference_mode(False)
def _knots(spline: Spline, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The waves at each knot, some of them outside [0, 1]; and the numbers of the table's rows."""
    numbers = torch.arange(spline.rows + 2 * spline.reach, dtype=torch.float64, device="cpu")[
        :, None
    ]
    waves = radial_waves((numbers - spline.degree // 2 - spline.reach) / spline.pieces)
    return waves.to(device, dtype), numbers[: spline.rows].to(device, dtype)


@functools.cache
def _network_program(waves: int, width: int) -> Program:
    builder = Builder()
    x = builder.load(Place(builder.operand((waves,))), waves)
    for _ in range(2):
        weight, bias = builder.operand((width, x.width), SHARED), builder.operand((width,), SHARED)
        y = builder.dense(x, Matrix(weight, 0, 1, x.width), width)
        x = silu(y + builder.load(Place(bias), width))
    builder.add_to(Place(builder.result((width,))), x)
    return builder.finish()


@functools.cache
def _fit_program(spline: Spline, width: int, columns: int) -> Program:
    """Gives the table, and the sums of squares of the first and the (degree + 1)-th differences."""
    builder, middle, order = Builder(), spline.reach, spline.degree + 1
    row = builder.row(builder.load(Place(builder.operand((1,))), 1), spline.rows)
    hidden = builder.operand((spline.rows + 2 * middle, width), SHARED)
    values = [
        builder.load(Place(hidden, k * width, stride=width), width, row)
        for k in range(2 * middle + 1)
    ]
    # Differences from the middle are small, and so is their rounding.
    steps = [value - values[middle] for value in values]
    filtered = total_of(step * tap for step, tap in zip(steps, _prefilter(spline), strict=True))
    weight = Matrix(builder.operand((width, columns), SHARED), 0, columns, 1)
    table = builder.dense(values[middle] + filtered, weight, columns)
    builder.add_to(Place(builder.result((columns,))), table)
    around = enumerate(steps[middle - order // 2 : middle + order // 2 + 1])
    rough = total_of(step * ((-1) ** k * math.comb(order, k)) for k, step in around)
    squares = builder.result((2,), SHARED)
    for at, x in enumerate((steps[middle + 1], rough)):
        builder.add_to(Place(squares, at), (x * x).total())
    return builder.finish()

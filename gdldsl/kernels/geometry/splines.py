"""B-splines on even knots in [0, 1]: coefficients from values, and values within a program."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from gdldsl.kernels.programs.builder import Value, total_of
from gdldsl.kernels.programs.program import SHARED, Place


class Spline(NamedTuple):
    """Of an odd `degree`, on so many `pieces`. It has degree - 1 continuous derivatives.

    A coefficient is made from the values at `reach` knots to either side.
    """

    degree: int
    pieces: int
    reach: int

    @property
    def rows(self) -> int:
        return self.pieces + self.degree

    @property
    def margin(self) -> int:
        """The knots to either side that one value of the spline depends on."""
        return self.reach + self.degree // 2 + 1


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


def prefilter(spline: Spline) -> np.ndarray:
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


def halfway_filter(spline: Spline) -> np.ndarray:
    """The taps that turn values into the spline's value halfway between two knots."""
    return np.convolve(
        prefilter(spline), 0.5 ** np.arange(spline.degree + 1) @ _pieces(spline.degree)
    )

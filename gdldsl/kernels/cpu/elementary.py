"""Elementary functions on vectors, to a few roundings. They call no library, and keep a NaN."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from gdldsl.kernels.cpu.assembly import Code, Vector

# log 2 in two pieces, the first of which any exponent multiplies without rounding.
_LOG_2 = {4: (0.693359375, -2.1219444005469057e-4), 8: (0.6931471803691238, 1.9082149292705877e-10)}


def _polynomial(code: Code, coefficients: Sequence[float], x: Vector) -> Vector:
    total = code.constant(coefficients[-1], x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = code.function("fmuladd", total, x, code.constant(coefficient, x.lanes))
    return total


def _exp_pieces(code: Code, x: Vector) -> tuple[Vector, Vector, Vector]:
    """(2^n, r, p) with x = n log 2 + r and exp(r) = 1 + r p. Out of range, 2^n is 0 or infinite."""
    lanes, size = x.lanes, code.target.itemsize
    digits, bias, edge, terms = (23, 127, 88, 7) if size == 4 else (52, 1023, 709, 13)
    low, high = code.constant(-edge, lanes), code.constant(edge + 1, lanes)
    x = code.if_less(x, low, low, x)
    x = code.if_less(high, x, high, x)
    # Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
    shifter = code.constant(1.5 * 2**digits + bias, lanes)
    shifted = code.function("fmuladd", x, code.constant(1 / math.log(2), lanes), shifter)
    n = code.arithmetic("sub", shifted, shifter)
    for piece in _LOG_2[size]:
        x = code.function("fmuladd", n, code.constant(-piece, lanes), x)
    integers = f"<{lanes} x i{8 * size}>"
    bits = code.let(f"bitcast {code.of(shifted)} to {integers}")
    bits = code.let(f"shl {integers} {bits}, splat (i{8 * size} {digits})")
    power = Vector(code.let(f"bitcast {integers} {bits} to {code.kind(lanes)}"), lanes)
    return power, x, _polynomial(code, [1 / math.factorial(k + 1) for k in range(terms)], x)


def exp(code: Code, x: Vector) -> Vector:
    power, r, p = _exp_pieces(code, x)
    return code.arithmetic("mul", code.function("fmuladd", r, p, code.constant(1, x.lanes)), power)


def neg(code: Code, x: Vector) -> Vector:
    return Vector(code.let(f"fneg contract {code.of(x)}"), x.lanes)


def sigmoid(code: Code, x: Vector) -> Vector:
    below = code.arithmetic("add", exp(code, neg(code, x)), 1)
    return code.arithmetic("div", code.constant(1, x.lanes), below)


def tanh(code: Code, x: Vector) -> Vector:
    """-e / (2 + e) with e = exp(-2 |x|) - 1, which loses no digits near 0."""
    power, r, p = _exp_pieces(code, code.arithmetic("mul", code.function("fabs", x), -2))
    e = code.function(
        "fmuladd", code.arithmetic("mul", r, p), power, code.arithmetic("sub", power, 1)
    )
    return code.function("copysign", code.arithmetic("div", e, code.arithmetic("add", e, 2)), x)


@cache
def _scaled_erfc(degree: int) -> list[float]:
    """exp(x^2) erfc(x) on 0 <= x <= 6, as a polynomial in u = (3 - 2 x) / (3 + x)."""
    points = np.polynomial.chebyshev.chebpts1(4 * degree)
    values = [math.exp(x * x) * math.erfc(x) for x in 3 * (1 - points) / (2 + points)]
    fit = np.polynomial.chebyshev.chebfit(points, values, degree)
    return np.polynomial.chebyshev.cheb2poly(fit).tolist()


def erf(code: Code, x: Vector) -> Vector:
    size, lanes = code.function("fabs", x), x.lanes
    one, three, six = (code.constant(number, lanes) for number in (1, 3, 6))
    size = code.if_less(six, size, six, size)
    above = code.function("fmuladd", size, code.constant(-2, lanes), three)
    u = code.arithmetic("div", above, code.arithmetic("add", size, 3))
    scaled = _polynomial(code, _scaled_erfc(9 if code.target.itemsize == 4 else 18), u)
    gaussian = exp(code, neg(code, code.arithmetic("mul", size, size)))
    return code.function("copysign", code.function("fmuladd", neg(code, gaussian), scaled, one), x)


FUNCTIONS: dict[str, Callable[[Code, Vector], Vector]] = {
    **{function.__name__: function for function in (exp, neg, sigmoid, tanh, erf)},
    "sqrt": lambda code, x: code.function("sqrt", x),
    "detach": lambda _, x: x,
    "copy": lambda _, x: x,
}

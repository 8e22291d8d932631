"""Native routines compute what Python's operators would."""

import math

import pytest
import torch

from gdldsl.kernels.cpu.routines import maximum, routine, where


@routine
def digits(code, number, found, base):
    rest, count = code.variable(number), code.variable(0)
    with code.while_(lambda: rest.value > 0):
        found[count.value] = rest.value % base
        rest.value //= base
        count.value += 1
    return count.value


@routine
def longest(code, rows, count, least):
    best = code.variable(least)
    for i in code.range(0, count):
        x, y = rows.row(i, 2)
        length = (x * x + y * y).apply("sqrt")
        best.value = maximum(where(length < math.inf, length, -1), best.value)
    return best.value / 2


@pytest.mark.parametrize(("base", "dtype"), [(10, torch.int32), (7, torch.int64)])
def test_integers_and_constants(base, dtype):
    found = torch.zeros(20, dtype=dtype)
    count = digits(2**40 + 3, found, base=base)
    assert found[count - 1] > 0 and not found[count:].any()
    assert sum(digit * base**i for i, digit in enumerate(found.tolist())) == 2**40 + 3


def test_floats():
    rows = torch.tensor([[3, 4], [-5, 12], [math.nan, 0], [99, 0]], dtype=torch.float64)
    assert longest(rows, 3, 0.25) == 6.5
    assert longest(rows, 0, 0.25) == 0.125


def test_a_tensor_with_gaps_is_refused():
    with pytest.raises(ValueError, match="contiguous"):
        digits(5, torch.zeros(4, 2, dtype=torch.int64)[:, 0], base=10)


def test_python_cannot_branch_on_a_symbol():
    with pytest.raises(TypeError, match="not known yet"):
        routine(lambda code, x: x if x > 0 else x + 1)(3)

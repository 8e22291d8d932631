"""Grids of any size."""

import pytest
import torch

from gdldsl.diagnostics import GdlError
from gdldsl.verify import check_model
from tests.check.convolutions import (
    POOLS,
    Isotropic,
    Stack,
    centred_halved,
    even_halved,
    plain_halved,
)
from tests.check.symmetry.support import check_formula, failed, spec

HALVED = """
domain g = grid(dims=2)
symmetry rotate(g)
symmetry mirror(g)
input x: scalar[1] on g
stage fine = local(x, within=window(g, 3), depth=1)
output y: scalar[3] = local(pool(local(coarsen(fine, by=2)), over=g))
"""


def check_halved(halve, body=HALVED, wrap=False, **options):
    def build():
        return Stack(Isotropic(1, 3, wrap), halve, Isotropic(3, 3, wrap), POOLS["sum"])

    return check_model(spec(body), build, **options)


def shapes(report):
    return [tuple(map(int, size.split(" x "))) for size in report.sizes]


def test_centred_blocks_pass_on_tiny_even_odd_and_oblong_sizes():
    report = check_halved(centred_halved)
    assert report.passed, report.render()
    assert {(1, 1), (2, 2), (8, 8), (9, 9), (8, 9), (12, 8)} <= set(shapes(report))


def test_plain_pooling_fails_on_an_odd_size():
    report = check_halved(plain_halved)
    assert {"symmetry: rotate(g)", "symmetry: mirror(g)"} <= failed(report)
    assert all(any(int(n) % 2 for n in f.size.split(" x ")) for f in report.failures)
    assert f"at size {report.failures[0].size}" in report.summary()


@pytest.mark.parametrize("shape", [*((n, n) for n in range(8, 18)), (8, 9)])
def test_a_given_size_is_the_one_tested(shape):
    report = check_halved(plain_halved, sizes={"g": [shape]})
    assert shapes(report) == [shape]
    assert report.passed == (shape[1] % 2 == 0)


@pytest.mark.parametrize(
    "sizes", [{"h": [(8, 8)]}, {"g": []}, {"g": [(8,)]}, {"g": [(8, 0)]}, {"g": [(10**5, 10**5)]}]
)
def test_bad_sizes_are_bad_arguments(sizes):
    with pytest.raises(GdlError, match="`g`"):
        check_halved(centred_halved, sizes=sizes)


def test_a_refused_size_is_a_note():
    report = check_halved(even_halved)
    assert report.passed, report.render()
    assert shapes(report) == [(8, 8), (2, 2), (12, 8)]
    assert "refused these sizes with a ValueError: 9 x 9, 1 x 1" in report.render()


def test_a_module_that_refuses_every_size_is_a_bad_argument():
    with pytest.raises(GdlError, match="must be even"):
        check_halved(even_halved, sizes={"g": [(7, 7), (8, 9)]})


def test_a_module_that_takes_only_round_sizes_gets_one():
    report = check_halved(Stack(*[even_halved] * 5))
    assert report.passed, report.render()
    assert shapes(report) == [(32, 32)]


def test_another_exception_at_some_size_is_a_fault():
    report = check_halved(lambda x: x.unflatten(2, (-1, 2)).mean(3).unflatten(3, (-1, 2)).mean(4))
    assert failed(report) == {"finite output"}
    assert "RuntimeError" in report.summary()


def test_a_value_error_for_some_values_is_a_fault():
    def picky(x, **_):
        if (x == 0).flatten(1).all(1).any():
            raise ValueError("blank")
        return x.sum((2, 3)).expand(-1, 3)

    report = check_formula(HALVED, picky)
    assert "a sample of zeros" in report.summary()
    assert not report.passed and not report.notes


def test_a_fault_that_only_an_oblong_shows():
    report = check_halved(lambda x: centred_halved(x) / x.shape[-1])
    assert "symmetry: rotate(g)" in failed(report)
    assert "symmetry: mirror(g)" not in failed(report)


TORUS = HALVED.replace("dims=2", "dims=2, wrap=true") + "symmetry shift(g, by={})"


def test_a_subsampled_torus_gets_multiples_of_its_stride():
    report = check_halved(plain_halved, TORUS.format(4), wrap=True)
    assert report.passed, report.render()
    assert {side % 4 for shape in shapes(report) for side in shape} == {0, 2}


def test_subsampling_breaks_a_finer_shift_of_a_torus():
    assert failed(check_halved(even_halved, TORUS.format(1), wrap=True)) >= {"symmetry: shift(g)"}


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_vectors_turn_with_a_grid_of_any_size(dims):
    body = f"""domain g = grid(dims={dims}, wrap=true)
    symmetry shift(g) symmetry mirror(g) {"symmetry rotate(g)" * (dims > 1)}
    input x: scalar on g
    output slope: vector(g) on g = local(x, within=window(g, 3))"""

    def slope(x, **_):
        return torch.stack([x.roll(-1, axis) - x.roll(1, axis) for axis in range(1, dims + 1)], 1)

    def not_turned(x, **_):
        return torch.stack([x] * dims, 1)

    assert check_formula(body, slope).passed
    broken = failed(check_formula(body, not_turned))
    assert "symmetry: mirror(g)" in broken and "symmetry: shift(g)" not in broken
    assert ("symmetry: rotate(g)" in broken) == (dims > 1)


def test_two_grids_are_sized_and_named_apart():
    body = """domain a = grid(dims=1) domain b = grid(dims=2) symmetry mirror(a)
    input u: scalar on a input v: scalar on b output y: scalar"""
    report = check_formula(body, lambda u, v, **_: u[:, u.shape[1] // 2] + v[:, 0, 0])
    assert "symmetry: mirror(a)" in failed(report)
    assert report.sizes[0] == "a 8 and b 8 x 8"

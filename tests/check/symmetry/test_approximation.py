"""`approx`: the exact subgroup decides the verdict, and the rest is only measured."""

import json

import pytest
import torch

from gdldsl.check.measures import TOLERANCE
from gdldsl.verify import check_model
from tests.check.convolutions import POOLS, Isotropic, Stack, centred_halved, ramp
from tests.check.symmetry.support import check_formula, failed, spec


def turned(output, order=8):
    return f"""domain g = grid(24, 24) symmetry approx(rotate(g, order={order}))
    input x: scalar on g output y: {output} = local(x, within=window(g, 3), depth=1)"""


POOLED = turned("scalar").replace(
    "local(x, within=window(g, 3), depth=1)", "local(pool(x, over=g))"
)


def slope(x):
    return torch.stack([x.roll(-1, axis) - x.roll(1, axis) for axis in (1, 2)], 1)


# For each output: a function that any turn nearly keeps, and one that only quarter turns do.
CASES = {
    POOLED: (
        lambda x, **_: slope(x).square().sum((1, 2, 3)),
        lambda x, **_: (slope(x).pow(4).sum(1) - 6 * slope(x).square().prod(1)).sum((1, 2)),
    ),
    turned("scalar on g"): (
        lambda x, **_: slope(x).square().sum(1),
        lambda x, **_: slope(x).square().prod(1),
    ),
    turned("vector(g) on g"): (lambda x, **_: slope(x), lambda x, **_: slope(x) ** 3),
}


@pytest.mark.parametrize("body", CASES, ids=["pooled", "scalars", "vectors"])
def test_the_rest_is_measured_and_never_fails(body):
    errors = []
    for function in CASES[body]:
        report = check_formula(body, function)
        assert report.passed and report.worst_error < TOLERANCE
        (measured,) = report.approximations
        assert "exact for quarter turns, off by" in report.summary()
        assert json.loads(report.to_json())["approximations"][0]["error"] == measured.error
        errors.append(measured.error)
    assert errors[0] < 0.15 and errors[1] > 0.3


@pytest.mark.parametrize(
    ("order", "exact", "holds"),
    [(8, "quarter turns", False), (6, "half turns", True), (3, None, True)],
)
def test_the_exact_subgroup_is_tested_exactly(order, exact, holds):
    report = check_formula(turned("scalar on g", order), lambda x, **_: slope(x)[:, 0] ** 2)
    assert (report.approximations[0].exact, report.passed) == (exact, holds)


def test_a_vector_not_turned_fails_the_exact_subgroup():
    report = check_formula(turned("vector(g) on g", 6), lambda x, **_: torch.stack([x, x], 1))
    assert "symmetry: half turns, the exact part of approx(rotate(g, order=6))" in failed(report)


@pytest.mark.parametrize("wrap", [False, True])
def test_an_approximate_shift_is_exact_for_whole_blocks(wrap):
    body = f"""domain g = grid(dims=2, wrap={str(wrap).lower()}) symmetry approx(shift(g))
    input x: scalar[1] on g
    stage fine = local(x, within=window(g, 3), depth=1)
    output y: scalar[3] = local(pool(coarsen(fine, by=2), over=g, by="max"))"""

    def check(*more):
        def build():
            return Stack(*more, Isotropic(1, 3, wrap), centred_halved, POOLS["max"])

        return check_model(spec(body), build)

    report = check()
    assert report.passed and report.worst_error < TOLERANCE
    assert report.approximations[0].exact == "shifts by 2"
    assert report.approximations[0].error > 1e-3
    assert "symmetry: shifts by 2, the exact part of approx(shift(g))" in failed(check(ramp))

"""Each move acts as the language says: a right formula passes, and a near miss fails."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.check.symmetry.support import check_formula, failed


def matrix(rows):
    return torch.tensor(rows, dtype=torch.float64)


def centred(*shape):
    """Each cell's offset from the centre of the grid, `[axes, *shape]`."""
    axes = [torch.arange(n, dtype=torch.float64) - (n - 1) / 2 for n in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))


def moment(x, *shape):
    return (x[:, None] * centred(*shape)).flatten(2).sum(2)


def wedge(a, b):
    return a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]


def cubed(v):
    z = torch.complex(*v.T) ** 3
    return z.real, z.imag


HEXAGONAL = matrix([[2, -1], [-1, 2]])  # the metric that [[0, -1], [1, -1]] preserves
# A turn by a third takes each spoke to the next.
SPOKES = matrix([[math.cos(k * math.tau / 3), math.sin(k * math.tau / 3)] for k in range(3)])

CASES = {
    "permute": (
        "domain a = labels(4) symmetry permute(a) input x: scalar on a output y: scalar on a",
        lambda x, **_: x.tanh() * x.sum(1, keepdim=True),
        lambda x, **_: x * x.roll(1, 1),
    ),
    "permute beyond the first two labels": (
        "domain a = labels(4) symmetry permute(a) input x: scalar on a output y: scalar",
        lambda x, **_: x.prod(1),
        lambda x, **_: x[:, :3].prod(1),
    ),
    "pairs": (
        "domain a = labels(3) symmetry permute(a) input x: scalar on a, a output y: scalar on a",
        lambda x, **_: x.diagonal(dim1=1, dim2=2) * x.sum(1),
        lambda x, **_: x[:, 0],
    ),
    "two label axes in the declared order": (
        """domain b = labels(3) domain a = labels(3) symmetry permute(b)
        input x: scalar[3] on b, a output y: scalar on b""",
        lambda x, **_: x[:, :, 0, 1],
        lambda x, **_: x[:, 0, :, 1],
    ),
    "cycle by name": (
        """domain bases = labels(["A", "T", "G", "C"]) symmetry cycle(bases, ["A", "T"], ["C", "G"])
        input x: scalar on bases output y: scalar""",
        lambda x, **_: x[:, 0] * x[:, 2] + x[:, 1] * x[:, 3],
        lambda x, **_: x[:, 0] * x[:, 2] + x[:, 3] * x[:, 2],
    ),
    "a cycle and a turn run the same way": (
        """domain legs = labels(3) domain plane = space(2)
        symmetry cycle(legs, [0, 1, 2]) & rotate(plane, order=3)
        input x: scalar on legs output y: vector(plane)""",
        lambda x, **_: x @ SPOKES,
        lambda x, **_: x @ SPOKES[[0, 2, 1]],
    ),
    "a shift and a turn run the same way": (
        """domain legs = labels(3) domain plane = space(2)
        symmetry shift(legs) & rotate(plane, order=3)
        input x: scalar on legs output y: vector(plane)""",
        lambda x, **_: x @ SPOKES,
        lambda x, **_: x @ SPOKES[[0, 2, 1]],
    ),
    "shift by two": (
        "domain a = labels(6) symmetry shift(a, by=2) input x: scalar on a output y: scalar",
        lambda x, **_: x[:, ::2].sum(1),
        lambda x, **_: x[:, ::3].sum(1),
    ),
    "shift along each axis of a torus": (
        """domain g = grid(3, 4, wrap=true) symmetry shift(g)
        input x: scalar[2] on g output y: scalar on g""",
        lambda x, **_: x[:, 0] * x[:, 1].roll((1, 2), (1, 2)),
        lambda x, **_: x[:, 0] * x[:, 1].flip(2),
    ),
    "vectors turn with a grid": (
        "domain g = grid(3, 3) symmetry rotate(g) input x: scalar on g output y: vector(g)",
        lambda x, **_: moment(x, 3, 3),
        lambda x, **_: moment(x, 3, 3).flip(1),
    ),
    "vector fields": (
        """domain g = grid(4, 4) symmetry rotate(g) symmetry mirror(g, axis=0)
        input v: vector(g)[2] on g output y: pseudoscalar(g) on g""",
        lambda v, **_: wedge(v[:, 1], centred(4, 4)[None]),
        lambda v, **_: (v[:, 1] * centred(4, 4)).sum(1),
    ),
    "all rotations of a cube": (
        "domain g = grid(2, 2, 2) symmetry rotate(g) input x: scalar on g output y: vector(g)",
        lambda x, **_: moment(x, 2, 2, 2),
        lambda x, **_: moment(x, 2, 2, 2) * matrix([1, 1, 2]),
    ),
    "mirror reverses the last axis": (
        "domain g = grid(2, 3) symmetry mirror(g) input x: scalar on g output y: scalar",
        lambda x, **_: x[:, 0].sum(1),
        lambda x, **_: x[:, :, 0].sum(1),
    ),
    "transpose": (
        "domain g = grid(2, 3, 3) symmetry transpose(g) input x: scalar on g output y: vector(g)",
        lambda x, **_: moment(x, 2, 3, 3) * matrix([2, 1, 1]),
        lambda x, **_: moment(x, 2, 3, 3) * matrix([1, 1, 2]),
    ),
    "labels before a grid, whatever the order of `on`": (
        """domain g = grid(3) domain a = labels(3) symmetry mirror(g)
        input x: scalar on g, a output y: scalar""",
        lambda x, **_: x[:, 0, 1],
        lambda x, **_: x[:, 1, 0],
    ),
    "a plane of rotation": (
        """domain s = space(3) symmetry rotate(s, plane=[1, 2], order=3)
        input v: vector(s) output y: scalar""",
        lambda v, **_: v[:, 0] + cubed(v[:, 1:])[1],
        lambda v, **_: v[:, 2] + cubed(v[:, :2])[1],
    ),
    "pseudovectors": (
        """domain s = space(3) symmetry mirror(s, axis=1)
        input v: vector(s)[2] output y: pseudovector(s)""",
        lambda v, **_: torch.linalg.cross(v[:, 0], v[:, 1]),
        lambda v, **_: v[:, 0],
    ),
    "tensors under a matrix that is not orthogonal": (
        """domain s = space(2) symmetry matrix(s, [[0, -1], [1, -1]])
        input t: tensor(s, 2) input v: vector(s) output y: vector(s)""",
        lambda t, v, **_: (t @ HEXAGONAL @ v[..., None])[..., 0],
        lambda t, v, **_: (t @ v[..., None])[..., 0],
    ),
    "symmetric tensors": (
        """domain s = space(2) symmetry mirror(s)
        input t: tensor(s, 2, symmetric=true) output y: scalar""",
        lambda t, **_: t[:, 0, 0] + t[:, 0, 1] - t[:, 1, 0],
        lambda t, **_: t[:, 0, 0] + t[:, 0, 1],
    ),
    "points move and vectors do not": (
        """domain s = space(1) symmetry translate(s, by=[3])
        input p: point(s) input v: vector(s) output q: point(s)""",
        lambda p, v, **_: p + v * (p * math.tau / 3).sin(),
        lambda p, v, **_: p + v * (p * math.tau / 6).sin(),
    ),
    "negate": (
        "symmetry negate(x, y) input x: scalar input z: scalar output y: scalar",
        lambda x, z, **_: x * z.exp(),
        lambda x, z, **_: x.exp() * z,
    ),
    "negate at labels": (
        """domain a = labels(["l", "m", "r"]) symmetry negate(x, at=["m"])
        input x: scalar[2] on a output y: scalar""",
        lambda x, **_: x[:, 0, 0] + x[:, 1].prod(1),
        lambda x, **_: x[:, 1, 0],
    ),
    "negate comes before the other moves": (
        """domain a = labels(2) domain s = space(2)
        symmetry cycle(a, [0, 1]) & negate(x, at=[1]) & rotate(s, order=4)
        input x: scalar on a output y: vector(s)""",
        lambda x, **_: x,
        lambda x, **_: x.flip(1),
    ),
    "categories in and out": (
        """domain a = labels(3) symmetry shift(a)
        input c: category(a)[3] output y: category(a, extra=["pass"])[3]""",
        lambda c, **_: F.one_hot((c + 1) % 3, 4).double(),
        lambda c, **_: F.one_hot(c + 1, 4).double(),
    ),
    "cells as categories": (
        "domain g = grid(3, 3) symmetry rotate(g) input c: category(g) output y: vector(g)",
        lambda c, **_: centred(3, 3).flatten(1).T[c],
        lambda c, **_: centred(3, 3).mT.flatten(1).T[c],
    ),
    "cells as logits": (
        "domain g = grid(3, 3) symmetry rotate(g) input x: scalar on g output y: category(g)",
        lambda x, **_: x.flatten(1),
        lambda x, **_: x.mT.flatten(1),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_right_formula_passes(case):
    body, right, _ = CASES[case]
    report = check_formula(body, right)
    assert report.passed, report.render()
    assert report.worst_error < 1e-13


@pytest.mark.parametrize("case", CASES)
def test_a_near_miss_fails(case):
    body, _, wrong = CASES[case]
    report = check_formula(body, wrong)
    assert {finding.property for finding in report.failures} == {"symmetry"}
    assert report.worst_error > 1e-3


def test_an_output_declared_a_symmetric_tensor():
    body = """domain s = space(2) symmetry mirror(s)
    input v: vector(s)[2] output t: tensor(s, 2, symmetric=true)"""
    assert check_formula(body, lambda v, **_: v.mT @ v).passed
    assert failed(check_formula(body, lambda v, **_: v.mT @ v.cumsum(1))) == {"symmetric tensor"}


def test_only_the_broken_line_is_blamed():
    body = """domain g = grid(3, 3) symmetry rotate(g) symmetry mirror(g, axis=0)
    input x: scalar[2] on g output y: scalar"""
    report = check_formula(body, lambda x, **_: wedge(moment(x[:, 0], 3, 3), moment(x[:, 1], 3, 3)))
    assert failed(report) - {"symmetry: products of the moves"} == {"symmetry: mirror(g, axis=0)"}


def test_products_reach_where_one_generator_does_not():
    body = "domain s = space(1) symmetry translate(s, by=[1]) input p: point(s) output y: scalar"
    # Ordinary points lie within about 2 of the origin, so one step never passes the limit.
    report = check_formula(body, lambda p, **_: (p[:, 0].clamp(max=3.2) * math.tau).cos())
    assert failed(report) == {"symmetry: products of the moves"}

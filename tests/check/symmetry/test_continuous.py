"""Continuous families, on hand-written models that are right and ones that are nearly so."""

import pytest
import torch
from torch import nn

from gdldsl.check.harness import model_under_test
from gdldsl.verify import check_model
from tests.check.symmetry.support import check_formula, failed, spec, total

PRODUCTS = {"symmetry: products of the moves"}
TURNS = "domain s = space(3) symmetry rotate(s) input v: vector(s)[2]"
LORENTZ = "domain s = space(1, 3) symmetry rotate(s) symmetry boost(s) input v: vector(s)[2]"
CLOUD = """domain atoms = set() domain s = space(3) symmetry translate(s) symmetry rotate(s)
input x: point(s) on atoms output y: scalar locality whole = everywhere(atoms)"""


def minkowski(a, b):
    return a[..., 0] * b[..., 0] - (a[..., 1:] * b[..., 1:]).sum(-1)


def cross(v, **_):
    return torch.linalg.cross(v[:, 0], v[:, 1])


def gated(v):
    return v[:, 0] * (v[:, 0] * v[:, 1]).sum(1, keepdim=True).tanh()


def inertia(x, atoms_batch=None, num_samples=1, centred=True):
    atoms_batch = torch.zeros(len(x), dtype=torch.int64) if atoms_batch is None else atoms_batch
    counts = total(torch.ones_like(x), atoms_batch, num_samples).clamp(min=1)
    centres = total(x, atoms_batch, num_samples) / counts
    return total((x - centred * centres[atoms_batch]).square().sum(1), atoms_batch, num_samples)


# The spec, the line that the wrong model breaks, a right model and the wrong one.
CASES = {
    "relu of a vector": (
        f"{TURNS} output y: vector(s)",
        "rotate(s)",
        lambda v, **_: gated(v),
        lambda v, **_: gated(v).relu(),
    ),
    "a tiny relu of a vector": (
        f"{TURNS} output y: vector(s)",
        "rotate(s)",
        lambda v, **_: 1e-5 * v[:, 0],
        lambda v, **_: 1e-5 * v[:, 0].relu(),
    ),
    "a tiny relu beside a right term": (
        f"{TURNS} output y: vector(s)",
        "rotate(s)",
        cross,
        lambda v, **_: cross(v) + 1e-5 * v[:, 0].relu(),
    ),
    "a cross product is no vector": (
        f"{TURNS} symmetry mirror(s) output y: vector(s)",
        "mirror(s)",
        lambda v, **_: gated(v),
        cross,
    ),
    "a cross product is a pseudovector": (
        f"{TURNS} symmetry mirror(s) output y: pseudovector(s)",
        "mirror(s)",
        cross,
        lambda v, **_: gated(v),
    ),
    "every index of a tensor turns": (
        f"{TURNS} output y: tensor(s, 3)",
        "rotate(s)",
        lambda v, **_: torch.einsum("bi,bj,bk->bijk", v[:, 0], v[:, 1], v[:, 0]),
        lambda v, **_: torch.einsum("bi,bj,k->bijk", v[:, 0], v[:, 1], v.new_ones(3)),
    ),
    "right in one plane only": (
        f"{TURNS} output y: scalar",
        "rotate(s)",
        lambda v, **_: v[:, 0].norm(dim=1),
        lambda v, **_: v[:, 0, :2].norm(dim=1),
    ),
    "one plane is declared": (
        """domain s = space(3) symmetry rotate(s, plane=[0, 2])
        input v: vector(s) output y: scalar""",
        "rotate(s, plane=[0, 2])",
        lambda v, **_: v[:, ::2].norm(dim=1) + v[:, 1],
        lambda v, **_: v[:, :2].norm(dim=1) + v[:, 2],
    ),
    "right for quarter turns only": (
        f"{TURNS} output y: scalar",
        "rotate(s)",
        lambda v, **_: v[:, 0].pow(2).sum(1),
        lambda v, **_: v[:, 0].pow(4).sum(1),
    ),
    "absolute positions": (
        CLOUD,
        "translate(s)",
        inertia,
        lambda **arguments: inertia(**arguments, centred=False),
    ),
    "a Euclidean norm under boosts": (
        f"{LORENTZ} output y: scalar",
        "boost(s)",
        lambda v, **_: minkowski(v[:, 0], v[:, 1]).tanh(),
        lambda v, **_: v[:, 0].norm(dim=1),
    ),
    "a shear": (
        """domain s = space(2) symmetry flow(s, [[0, 100], [0, 0]])
        input v: vector(s)[2] output y: scalar""",
        "flow(s, [[0.0, 100.0], [0.0, 0.0]])",
        lambda v, **_: v.det() + v[:, 0, 1],
        lambda v, **_: v.det() + v[:, 0, 0],
    ),
    "a change of volume leaves a pseudoscalar alone": (
        """domain s = space(2) symmetry flow(s, [[1, 0], [0, 1]])
        input v: vector(s) input p: pseudoscalar(s) output y: pseudovector(s)""",
        "flow(s, [[1.0, 0.0], [0.0, 1.0]])",
        lambda v, p, **_: v * p.tanh()[:, None],
        lambda v, p, **_: v * p[:, None] * v.square().sum(1, keepdim=True),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_right_model_passes_and_the_wrong_one_fails(case):
    body, line, right, wrong = CASES[case]
    report = check_formula(body, right)
    assert report.passed and report.worst_error < 1e-12, report.render()
    assert failed(check_formula(body, wrong)) - PRODUCTS == {f"symmetry: {line}"}


@pytest.mark.parametrize("move", ["rotate(s)", "flow(s, [[0, -0.01], [0.01, 0]])"])
@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_is_right_only_for_small_angles(move, seed):
    body = f"domain s = space(2) symmetry {move} input v: vector(s) output y: scalar"

    class Remembering(nn.Module):
        """Errs once the batch has turned by over a radian since its first call in this mode."""

        def __init__(self):
            super().__init__()
            self.first = {}

        def forward(self, v):
            first = self.first.setdefault((self.training, len(v)), v)
            is_far = torch.cosine_similarity(first, v).mean() < 0.5
            is_turned = torch.allclose(first.norm(dim=1), v.norm(dim=1))
            return v.norm(dim=1) + (is_far and is_turned)

    report = check_model(spec(body), Remembering, seed=seed)
    assert {title.partition("(")[0] for title in failed(report) - PRODUCTS} == {
        f"symmetry: {move.partition('(')[0]}"
    }


class Polynomial(nn.Module):
    """Of degree 3 to the power of its depth."""

    def __init__(self, fault=0.0):
        super().__init__()
        self.fault = fault
        self.layers = nn.ModuleList(nn.Linear(2, 6, bias=False) for _ in range(7))

    def forward(self, v):
        for layer in self.layers:
            a, b, c = layer(v.mT).mT.chunk(3, 1)
            v = v + a * minkowski(b, c)[..., None] / 4
        return v[:, 0] + self.fault * v[:, 1].relu()


@pytest.mark.parametrize("seed", range(3))
def test_a_deep_polynomial_is_not_failed_by_its_conditioning(seed):
    blueprint = spec(f"{LORENTZ} output y: vector(s)")
    report = check_model(blueprint, Polynomial, seed=seed)
    assert report.passed, report.render()
    assert "symmetry: boost(s)" in failed(check_model(blueprint, lambda: Polynomial(1e-5)))


def test_buffers_of_whole_numbers_are_constants():
    class Signed(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("signs", torch.tensor([1, -1, -1, -1]))
            self.weight = nn.Parameter(torch.ones(()))

        def forward(self, v):
            return self.weight * (v[:, 0] * v[:, 1] * self.signs).sum(1)

    assert check_model(spec(f"{LORENTZ} output y: scalar"), Signed).passed


STAGES = """domain items = set() domain s = space(1, 3) symmetry rotate(s) symmetry boost(s)
input v: vector(s) on items
stage first = local(v)
stage second = local(first)
output last: vector(s) on items = local(second)"""


class Gate(nn.Module):
    """Its features are scalars, and then a vector in a basis that is not orthonormal."""

    def __init__(self, scalars, fault):
        super().__init__()
        self.scalars, self.fault = scalars, fault

    def forward(self, h):
        v = h[:, -4:] / torch.arange(1, 5) if h.shape[1] > 4 else h
        square = minkowski(v, v)[:, None]
        v = v * (1 + square.tanh() / 2) + self.fault * v.relu()
        if not self.scalars:
            return v
        return torch.cat([(square * torch.arange(self.scalars)).cos(), v * torch.arange(1, 5)], 1)


class Gates(nn.Module):
    def __init__(self, broken, scalars=8):
        super().__init__()
        for name, count in {"first": scalars, "second": 8, "last": 0}.items():
            self.add_module(name, Gate(count, 1e-5 * (name == broken)))

    def forward(self, v, **_):
        return self.last(self.second(self.first(v)))


@pytest.mark.parametrize("stage", ["first", "second", "last"])
def test_the_first_broken_stage_is_named(stage):
    report = check_model(spec(STAGES), lambda: Gates(stage))
    assert {finding.stage for finding in report.failures} == {stage}
    assert "no earlier stage" not in report.render()


def test_no_stage_is_named_after_one_that_cannot_be_judged(monkeypatch):
    monkeypatch.setattr(model_under_test, "MOST_SAMPLES", 8)
    report = check_model(spec(STAGES), lambda: Gates("first", scalars=200))
    assert {finding.stage for finding in report.failures} == {None}
    assert "`first` has too many features" in report.summary()

"""Searched neighbours, periodic cells and derivatives, on hand-written models."""

import pytest
import torch
from torch import nn

from gdldsl.check.samples import draws, periodic
from gdldsl.verify import check_model
from tests.check.symmetry.support import failed, mlp, spec

RADIUS = 40.0  # far from the scale of other inputs
WORLD = """domain atoms = set() domain s = space(2)
symmetry translate(s) symmetry rotate(s) symmetry mirror(s) input x: point(s) on atoms"""
ENERGY = "output energy: scalar = pool(local(within=near), over=atoms)"
FORCE = "output force: vector(s) on atoms = -gradient(energy, x)"
MOLECULE = f"{WORLD} locality near = radius(x, {RADIUS}) {ENERGY}"
CRYSTAL = (
    f"{WORLD} input cell: vector(s)[2] locality near = radius(x, {RADIUS}, cell=cell) {ENERGY}"
)
STRESS = "output stress: tensor(s, 2, symmetric=true) = stress(energy, x, cell)"
IMAGES = "symmetry: single x moved by vectors of cell"
BASIS = "symmetry: another basis for cell"
PRODUCTS = "symmetry: products of the moves"


def fade(displacements):
    return (1 - displacements.square().sum(-1) / RADIUS**2).clamp(min=0) ** 3


class Capped(nn.Module):
    def __init__(self, cap):
        super().__init__()
        self.cap = cap

    def forward(self, x):
        weights = fade(x[:, None] - x)
        return (weights * ((weights > 0).cumsum(1) <= self.cap)).sum()[None]


def test_a_cap_on_neighbours_is_found():
    assert check_model(spec(MOLECULE), lambda: Capped(100)).passed
    report = check_model(spec(MOLECULE), lambda: Capped(32))
    assert failed(report) - {PRODUCTS} == {"symmetry: permute(atoms)"}
    assert report.failures[0].sample == draws.LARGE.name


class Nearest(nn.Module):
    def __init__(self, keeps_ties):
        super().__init__()
        self.keeps_ties = keeps_ties

    def forward(self, x):
        displacements = x[:, None] - x
        squares = displacements.square().sum(-1)
        least, chosen = squares.topk(min(4, len(x)), largest=False)
        if self.keeps_ties:
            return (displacements * (squares <= least[:, -1:] * 1.0001)[..., None]).sum(1)
        return (x[:, None] - x[chosen]).sum(1)


def test_a_top_k_that_breaks_ties_is_found():
    body = f"{WORLD} output y: vector(s) on atoms = local(within=nearest(x, 3))"
    assert check_model(spec(body), lambda: Nearest(keeps_ties=True)).passed
    report = check_model(spec(body), lambda: Nearest(keeps_ties=False))
    assert {"symmetry: permute(atoms)", "symmetry: rotate(s)"} <= failed(report)


class Crystal(nn.Module):
    """A pair potential over `reach` cells each way, around the nearest image if it `wraps`."""

    def __init__(self, reach=6, wraps=True):
        super().__init__()
        self.pair, self.wraps = mlp(1, 1), wraps
        steps = torch.arange(-reach, reach + 1)
        self.register_buffer("shifts", torch.cartesian_prod(steps, steps))

    def energy(self, x, cell):
        displacements = (x[:, None] - x).flatten(0, 1)
        if self.wraps:
            displacements = (
                displacements - (displacements @ cell.detach().pinverse(1e-9)).round() @ cell
            )
        shifts = self.shifts[(self.shifts * ~cell.any(1) == 0).all(1)]
        weights = fade(displacements[:, None] + shifts.double() @ cell)
        weights = weights[weights > 0]
        return (weights * self.pair(weights[:, None])[:, 0]).sum()[None]

    def forward(self, x, cell):
        return self.energy(x, cell[0])


class Strained(Crystal):
    def forward(self, x, cell):
        cell, strain = cell[0], torch.zeros(2, 2, dtype=x.dtype, requires_grad=True)
        deform = torch.eye(2) + (strain + strain.T) / 2
        energy = self.energy(x.requires_grad_() @ deform, cell @ deform)
        by_x, by_strain = torch.autograd.grad(energy, (x, strain), create_graph=self.training)
        return energy, -by_x, by_strain[None] / (cell.det().abs() if cell.any(1).all() else 1)


def test_a_crystal_with_forces_and_stress_passes():
    report = check_model(spec(f"{CRYSTAL} {FORCE} {STRESS}"), Strained)
    assert report.passed, report.render()
    assert {IMAGES, BASIS} <= {finding.title() for finding in report.findings}


def test_missing_images_are_found():
    assert IMAGES in failed(check_model(spec(CRYSTAL), lambda: Crystal(2, wraps=False)))
    # The nearest image alone is the same wherever the points are, but depends on the basis.
    assert BASIS in failed(check_model(spec(CRYSTAL), lambda: Crystal(0)))


@pytest.mark.parametrize(
    ("more", "kinds"),
    [
        (FORCE, {periodic.Images, periodic.OtherBasis}),
        ("output z: scalar = local(cell)", {periodic.Images}),
        ("output z: scalar on atoms = local(x, within=everywhere(atoms))", {periodic.OtherBasis}),
        ("output z: scalar on atoms = local(within=nearest(x, 2))", set()),
        ("output z: vector(s)[2] = gradient(energy, cell)", set()),
    ],
)
def test_a_crystal_is_redescribed_only_where_nothing_else_reads_it(more, kinds):
    assert set(map(type, periodic.redescriptions(spec(f"{CRYSTAL} {more}")))) == kinds


def test_points_and_cells_fit_the_radius():
    torch.manual_seed(0)
    batch = draws.draw_batch(spec(CRYSTAL), draws.ORDINARY, 200)
    x, cell = batch.fields["x"], batch.fields["cell"]
    assert 0.3 < (torch.pdist(x) < RADIUS).double().mean() < 0.8
    assert set(cell.any(2).sum(1).tolist()) == {0, 1, 2}
    closed = cell[cell.any(2).all(1)]
    assert set(closed.det().sign().tolist()) == {-1, 1}
    assert torch.linalg.svdvals(closed).min() > RADIUS / 4
    assert torch.cosine_similarity(closed[:, 0], closed[:, 1]).abs().max() > 0.6

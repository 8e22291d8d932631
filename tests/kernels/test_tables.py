"""A radial table against its network, through the forces of one interaction."""

import copy

import pytest
import torch
from scipy.interpolate import BSpline

from gdldsl.kernels import paths
from gdldsl.kernels.geometry import splines, tables
from gdldsl.runtime.geometry.products import Coupling
from gdldsl.runtime.geometry.search import within_radius
from gdldsl.runtime.segments import Segments
from tests.kernels.support import linked

SAME = Coupling((1, 1, 1), ((0, 0, 0, 1.0),))
SCALE = Coupling((1, 2, 2), ((0, 0, 0, 1.0), (0, 1, 1, 1.0)))
TURN = Coupling((1, 2, 2), ((0, 0, 1, 1.0), (0, 1, 0, -1.0)), odd=True)
ROUTES = [(0, 0, 0, SAME), (0, 1, 1, SCALE), (0, 1, 1, TURN)]


class Energy(torch.nn.Module):
    def __init__(self, kernels, sharpness=1.0, dtype=torch.float64):
        super().__init__()
        torch.manual_seed(0)
        module = linked("Interaction", "EdgeEmbedder", kernels=kernels)
        self.embed, self.layer = module.EdgeEmbedder(1.0), module.Interaction(ROUTES, 4, (1, -1))
        self.points, self.x = 2 * torch.rand(40, 2), torch.randn(40, 1, 8)
        for dense in self.layer.radial[::2]:
            dense.weight.data *= sharpness
        self.to(dtype)

    def forces(self):
        points, x = (each.to(self.layer.weight).detach() for each in (self.points, self.x))
        owners = Segments(torch.zeros(40, dtype=torch.int64), 1)
        edges = self.embed(within_radius("at", points.requires_grad_(), owners, 1.0))
        energy = sum(each.square().sum() for each in self.layer([x], edges))
        return torch.autograd.grad(energy, points, create_graph=True)[0]

    def gradients(self):
        found = torch.autograd.grad(self.forces().square().sum(), list(self.parameters()))
        return torch.cat([each.flatten() for each in found])


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def table_path(model):
    with paths.recorded() as record:
        model.forces()
    return next(path for path in record if path.work == "radial table")


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float64, 1e-9)])
@pytest.mark.parametrize(("sharpness", "by"), [(1, "generated"), (2, "generated"), (10, "plain")])
def test_the_forces_stay_within_the_bound_however_sharp_the_network(dtype, bound, sharpness, by):
    model = Energy(True, sharpness, dtype)
    assert error(model.forces(), Energy(False, sharpness).forces()) < bound
    assert table_path(model).by == by


def test_a_table_that_is_not_refined_would_miss_it(monkeypatch):
    monkeypatch.setitem(tables._TOLERANCES, torch.float32, 1e9)
    assert error(Energy(True, 3, torch.float32).forces(), Energy(False, 3).forces()) > 1e-4


@pytest.mark.parametrize("training", [True, False])
def test_a_loss_on_forces_trains_the_network_through_its_table(training):
    assert error(Energy(True).train(training).gradients(), Energy(False).gradients()) < 1e-9


@pytest.mark.parametrize("name", ["weight", "radial.0.bias", "radial.2.weight"])
def test_a_kept_table_follows_a_change_that_torch_cannot_see(name):
    models = Energy(True).eval(), Energy(False)
    before = models[0].forces()
    for model in models:
        model.layer.get_parameter(name).data.mul_(0.9)
    assert error(models[0].forces(), models[1].forces()) < 1e-9 < error(before, models[1].forces())
    assert error(copy.deepcopy(models[0]).float().forces(), models[1].forces()) < 1e-5


def test_a_hook_on_the_network_sees_each_edge():
    models = Energy(True), Energy(False)
    for model in models:
        model.layer.radial[1].register_forward_hook(
            lambda _, __, y: y * torch.arange(len(y))[:, None]
        )
    assert error(*(model.forces() for model in models)) < 1e-12
    assert "hooked" in table_path(models[0]).reason


@pytest.mark.parametrize("degree", [5, 7, 11])
def test_the_pieces_are_those_of_a_b_spline(degree):
    powers = 0.3 ** torch.arange(degree + 1, dtype=torch.float64)
    found = powers @ splines.basis(degree, torch.float64, torch.device("cpu"))
    expected = BSpline.basis_element(range(degree + 2))(
        [degree - k + 0.3 for k in range(degree + 1)]
    )
    torch.testing.assert_close(found, torch.tensor(expected), rtol=0, atol=1e-14)

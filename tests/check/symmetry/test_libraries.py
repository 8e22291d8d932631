"""Models from PyTorch Geometric and e3nn, as their users write them."""

import pytest
import torch
import torch.nn.functional as F
from e3nn import o3
from e3nn.nn import Gate
from torch import nn
from torch_geometric import nn as pyg

from gdldsl.diagnostics import GdlError
from gdldsl.verify import check_model
from tests.check.symmetry.support import spec, total

NODES = """domain nodes = set() domain links = edges(nodes) input features: scalar[4] on nodes
output y: scalar[3] on nodes = local(features, within=spectrum(links))"""
GRAPHS = """domain nodes = set() domain links = edges(nodes) input features: scalar[4] on nodes
output y: scalar = pool(local(features, within=along(links)), over=nodes)"""
CLOUD = """domain atoms = set() domain s = space(3) input positions: point(s) on atoms
symmetry translate(s) symmetry rotate(s) symmetry mirror(s)
output y: vector(s) on atoms = local(within=radius(positions, 2.0))"""


def check(body, build):
    return check_model(spec(body), build, thorough=True)


class Gcn(nn.Module):
    def __init__(self, cached=False):
        super().__init__()
        self.conv1, self.norm = pyg.GCNConv(-1, 8), pyg.BatchNorm(8)
        self.conv2 = pyg.GCNConv(8, 3, cached=cached)

    def forward(self, x, edge_index):
        return self.conv2(self.norm(self.conv1(x, edge_index)).relu(), edge_index)


class Cheb(nn.Module):
    def __init__(self, normalization):
        super().__init__()
        self.embed, self.conv = nn.Linear(4, 8), pyg.ChebConv(8, 3, 3, normalization)
        self.largest = 2.0 if normalization else None

    def forward(self, x, edge_index, batch):
        return self.conv(self.embed(x).tanh(), edge_index, batch=batch, lambda_max=self.largest)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.gin, self.gat = pyg.GINConv(pyg.MLP([4, 8, 8])), pyg.GATv2Conv(8, 4, heads=2)
        self.head = nn.Linear(8, 1)

    def forward(self, data):
        x = self.gat(self.gin(data.x.float(), data.edge_index).relu(), data.edge_index)
        return self.head(F.dropout(pyg.global_mean_pool(x, data.batch), 0.2, self.training))


class Convolution(nn.Module):
    def __init__(self, activation=None):
        super().__init__()
        self.harmonics = o3.Irreps.spherical_harmonics(2)
        gate = Gate("2x0e", [torch.tanh], "2x0e", [torch.sigmoid], "1x1o + 1x2e")
        self.embed = o3.Linear(self.harmonics, gate.irreps_in)
        self.activation = activation or gate
        hidden = gate.irreps_in if activation else gate.irreps_out
        self.product = o3.FullyConnectedTensorProduct(hidden, self.harmonics, "1o")

    def forward(self, pos, batch):
        with torch.no_grad():
            is_near = (batch[:, None] == batch) & (torch.cdist(pos, pos) < 2.1)
        i, j = is_near.fill_diagonal_(False).nonzero().T
        steps = pos[i] - pos[j]
        fading = (1 - steps.square().sum(1, True) / 4).clamp(min=0) ** 3
        angular = fading * o3.spherical_harmonics(self.harmonics, steps, False)
        h = self.activation(self.embed(total(angular, i, len(pos))))
        return total(self.product(h[j], angular), i, len(pos))


@pytest.mark.parametrize(
    ("body", "build"),
    [
        (NODES, Gcn),
        (NODES, lambda: Cheb("sym")),
        (NODES, lambda: pyg.GraphSAGE(4, 8, 2, 3, norm="graph_norm")),
        (GRAPHS, Classifier),
        (CLOUD, Convolution),
    ],
    ids=["GCN", "ChebConv", "GraphSAGE", "GIN and GATv2", "e3nn"],
)
def test_right_models_pass(body, build):
    report = check(body, build)
    assert report.passed and not report.warnings, report.render()
    assert (report.tolerance > 1e-10) == (build is Convolution)
    assert report.worst_error < (1e-7 if build is Convolution else 1e-13)


@pytest.mark.parametrize(
    ("body", "build", "about", "submodule"),
    [
        (NODES, lambda: Gcn(cached=True), "history independence", "conv2"),
        (NODES, lambda: Cheb(None), "batch independence", "conv"),
        (CLOUD, lambda: Convolution(nn.Tanh()), "symmetry", "activation"),
    ],
    ids=["cached GCNConv", "unnormalized ChebConv", "tanh of e3nn's features"],
)
def test_faults_are_caught_and_placed(body, build, about, submodule):
    report = check(body, build)
    first = report.failures[0]
    assert (first.property, first.submodule) == (about, submodule), report.render()
    assert report.counterexample.size.startswith(("1 sample", "2 samples"))


def test_one_hot_features_need_an_adapter():
    with pytest.raises(GdlError, match=r"(?s)adapter.*`features` is int64, not one-hot"):
        check(NODES.replace("scalar[4]", "category(4)"), lambda: Cheb("sym"))

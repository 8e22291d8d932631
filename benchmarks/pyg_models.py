"""The networks that gdlc generates for graphs, as a user of PyTorch Geometric writes them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import ChebConv, GATv2Conv, GraphConv, MessagePassing
from torch_geometric.typing import OptTensor
from torch_geometric.utils import index_sort, scatter, softmax, to_torch_csr_tensor

from gdldsl.runtime.layers import soft_layer_norm

# For each parameter of the peer, the generated parameters that make it up, joined on the last axis.
Origins = dict[str, list[str]]
LOW_PASS = (0.3125, -0.46875, 0.1875, -0.03125)  # (1 - eigenvalue / 2)^3


def finish(h: Tensor, total: Tensor, out: nn.Module) -> Tensor:
    return torch.add(out(F.silu(soft_layer_norm(total))), h, alpha=0.5)


def affine(peer: str, generated: str) -> Origins:
    return {f"{peer}.{part}": [f"{generated}.{part}"] for part in ("weight", "bias")}


class EdgeMLP(MessagePassing):
    """The sum over neighbours of a two-layer perceptron on the edge and both its ends."""

    def __init__(self, width: int, features: int) -> None:
        super().__init__(aggr="sum")
        self.mlp = nn.Sequential(
            nn.Linear(2 * width + features, width), nn.SiLU(), nn.Linear(width, width, bias=False)
        )

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: OptTensor) -> Tensor:
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_i: Tensor, x_j: Tensor, edge_attr: OptTensor) -> Tensor:
        return self.mlp(torch.cat([x_j, x_i] if edge_attr is None else [x_j, x_i, edge_attr], -1))


class SmoothGATv2(GATv2Conv):
    """GATv2 with SiLU in place of its leaky ReLU."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, width // heads, heads, add_self_loops=False, bias=False)
        self.lin_r = nn.Linear(width, width)

    # PyTorch Geometric reads this signature, and cannot parse `X | None` in it.
    def edge_update(
        self,
        x_j: Tensor,
        x_i: Tensor,
        edge_attr: OptTensor,
        index: Tensor,
        ptr: OptTensor,
        dim_size: int,
    ) -> Tensor:
        return softmax((F.silu(x_i + x_j) * self.att).sum(-1), index, ptr, dim_size)


class EdgeGATv2(MessagePassing):
    """The same with features of the edges, which unlike in `GATv2Conv` are also in the values."""

    def __init__(self, width: int, heads: int, features: int) -> None:
        super().__init__(aggr="sum")
        self.lin_l, self.lin_r = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.lin_edge = nn.Linear(features, width, bias=False)
        self.att = nn.Parameter(torch.empty(heads, width // heads))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        return self.propagate(edge_index, x=(self.lin_l(x), self.lin_r(x)), edge_attr=edge_attr)

    def message(
        self, x_i: Tensor, x_j: Tensor, edge_attr: Tensor, index: Tensor, size_i: int
    ) -> Tensor:
        sent = (x_j + self.lin_edge(edge_attr)).view(-1, *self.att.shape)
        logits = (F.silu(sent + x_i.view_as(sent)) * self.att).sum(-1)
        return (sent * softmax(logits, index, None, size_i).unsqueeze(-1)).flatten(1)


class LinearLayer(nn.Module):
    def __init__(self, width: int, features: int = 0) -> None:
        super().__init__()
        self.conv = GraphConv(width, width)
        self.origins = {
            "conv.lin_rel.weight": ["heard.weight"],
            "conv.lin_rel.bias": ["own.bias"],
            "conv.lin_root.weight": ["own.weight"],
        }
        if features:
            self.edge = nn.Linear(features, width, bias=False)
            self.origins["edge.weight"] = ["e.weight"]

    def forward(self, h: Tensor, edge_index: Tensor, edge_attr: OptTensor = None) -> Tensor:
        total = self.conv(h, edge_index)
        if edge_attr is not None:
            total = total + self.edge(scatter(edge_attr, edge_index[1], dim_size=len(h)))
        return h + F.silu(soft_layer_norm(total))


class MLPLayer(nn.Module):
    def __init__(self, width: int, features: int = 0) -> None:
        super().__init__()
        self.conv = EdgeMLP(width, features)
        self.own = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.origins = {
            "conv.mlp.0.weight": [
                "source.weight",
                "target.weight",
                *["edge.weight"] * bool(features),
            ],
            "conv.mlp.0.bias": ["target.bias"],
            "conv.mlp.2.weight": ["heard.weight"],
            **affine("own", "own"),
            **affine("out", "out"),
        }

    def forward(self, h: Tensor, edge_index: Tensor, edge_attr: OptTensor = None) -> Tensor:
        return finish(h, self.own(h) + self.conv(h, edge_index, edge_attr), self.out)


class AttentionLayer(nn.Module):
    def __init__(self, width: int, features: int = 0) -> None:
        super().__init__()
        self.conv = EdgeGATv2(width, 4, features) if features else SmoothGATv2(width, heads=4)
        self.heard = nn.Linear(width, width, bias=False)
        self.own = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.origins = {
            "conv.att": ["score"],
            "conv.lin_l.weight": ["source.weight"],
            "heard.weight": ["heard.weight"],
            **affine("conv.lin_r", "target"),
            **affine("own", "own"),
            **affine("out", "out"),
        }
        if features:
            self.origins["conv.lin_edge.weight"] = ["edge.weight"]

    def forward(self, h: Tensor, edge_index: Tensor, edge_attr: OptTensor = None) -> Tensor:
        return finish(h, self.own(h) + self.heard(self.conv(h, edge_index, edge_attr)), self.out)


class NearLowPass(nn.Linear):
    """The weight of one Chebyshev polynomial, held as gdlc holds it."""

    def __init__(self, width: int, prior: float) -> None:
        super().__init__(width, width, bias=False)
        self.prior = nn.Buffer(prior * torch.eye(width), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.prior + self.weight / len(LOW_PASS))


class ChebyshevLayer(nn.Module):
    """It takes no features of the edges."""

    def __init__(self, width: int, _: int) -> None:
        super().__init__()
        self.conv = ChebConv(width, width, len(LOW_PASS), bias=False)
        self.conv.lins = nn.ModuleList(NearLowPass(width, prior) for prior in LOW_PASS)
        terms = range(len(LOW_PASS))
        self.origins = {f"conv.lins.{k}.weight": [f"filter.maps.{k}.weight"] for k in terms}

    def keep_laplacian(self, edges: Tensor, nodes: int) -> None:
        """`ChebConv` has no cache. This gives it one, sorted by target."""
        index, values = self.conv.__norm__(edges, nodes, None, "sym", dtype=torch.float32)
        order = index_sort(index[1], max_value=nodes)[1]
        kept = index[:, order], values[order]
        self.conv.__norm__ = lambda *_, **__: kept

    def forward(self, h: Tensor, edge_index: Tensor, _: None) -> Tensor:
        return F.leaky_relu(self.conv(h, edge_index), 0.1)


LAYERS = {
    "linear": LinearLayer,
    "mlp": MLPLayer,
    "attention": AttentionLayer,
    "chebyshev": ChebyshevLayer,
}


class Network(nn.Module):
    def __init__(self, message: str, width: int, features: int, depth: int, classes: int) -> None:
        super().__init__()
        layers = [LAYERS[message](width, features) for _ in range(depth)]
        self.embed = nn.Linear(width, width)
        self.layers = nn.ModuleList(layers)
        self.head = nn.Linear(width, classes)
        self.origins = affine("embed", "h.embed_x") | affine("head", "y.from_h_nodes")
        for i, layer in enumerate(layers):
            for name, parts in layer.origins.items():
                self.origins[f"layers.{i}.{name}"] = [f"h.layers.{i}.{part}" for part in parts]

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: OptTensor) -> Tensor:
        h = self.embed(x)
        for layer in self.layers:
            h = layer(h, edge_index, edge_attr)
        return self.head(h)

    def translate(self, generated: dict[str, Tensor]) -> dict[str, Tensor]:
        """The generated model's parameters or gradients, in this model's names and shapes."""
        used = [part for parts in self.origins.values() for part in parts]
        assert sorted(used) == sorted(generated), "the two models have different parameters"
        return {
            name: torch.cat([generated[part] for part in self.origins[name]], -1).view_as(own)
            for name, own in self.named_parameters()
        }


def sorted_edge_list(edges: Tensor, nodes: int) -> Tensor:
    return edges.index_select(1, index_sort(edges[1], max_value=nodes)[1])


def sorted_edge_index(edges: Tensor, nodes: int) -> Tensor:
    """Keeps the compressed forms of the graph and of its transpose once they are computed."""
    return EdgeIndex(sorted_edge_list(edges, nodes), sparse_size=(nodes, nodes), sort_order="col")


def csr_adjacency(edges: Tensor, nodes: int) -> Tensor:
    return to_torch_csr_tensor(edges.flip(0), size=nodes)


FORMATS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "edge list": lambda edges, nodes: edges,
    "sorted edge list": sorted_edge_list,
    "sorted EdgeIndex": sorted_edge_index,
    "CSR adjacency": csr_adjacency,
}
SPARSE_FORMATS = ("sorted EdgeIndex", "CSR adjacency")

"""The elements of labels and grids as the nodes of a graph, for the kernels that edges use."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.linear.masks import Pairs, _adjacency


class AxisGraph(nn.Module):
    """Joins two elements if they are near on every axis: by its pairs, or always if it has None."""

    edges: Tensor

    def __init__(self, sizes: Sequence[int], pairs: Sequence[Pairs | None]) -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        with torch.device("cpu"):
            near = torch.ones(1, 1, dtype=torch.bool)
            for size, joined in zip(sizes, pairs, strict=True):
                own = near.new_ones(size, size) if joined is None else _adjacency(size, joined)
                near = torch.kron(near, own)
        self.nodes = len(near)
        edges = near.nonzero().T.to(torch.get_default_device())
        self.register_buffer("edges", edges, persistent=False)

    def forward(self) -> Graph:
        return Graph(self.edges, self.nodes, self.nodes)

    def to_nodes(self, x: Tensor) -> Tensor:
        """[..., *axes, W] -> [elements, ..., W]."""
        return x.flatten(-1 - len(self.sizes), -2).movedim(-2, 0)

    def from_nodes(self, x: Tensor) -> Tensor:
        """[elements, ..., W] -> [..., *axes, W]."""
        return x.movedim(0, -2).unflatten(-2, self.sizes)

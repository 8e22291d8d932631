"""Random graphs with features and a class for each node."""

from typing import NamedTuple

import torch
from torch import Tensor

WIDTH, DEPTH, CLASSES = 64, 3, 8


class Batch(NamedTuple):
    x: Tensor  # [nodes, WIDTH]
    edges: Tensor  # [2, edges]
    classes: Tensor  # [nodes]
    owners: Tensor  # [nodes], the graph that each node belongs to
    graphs: int


def random_edges(nodes: int, count: int) -> Tensor:
    """Distinct edges in random order: a sparse matrix would merge duplicates."""
    pairs = torch.empty(0, dtype=torch.int64)
    while len(pairs) < count:
        pairs = torch.cat([pairs, torch.randint(nodes * nodes, (count,))]).unique()
    pairs = pairs[torch.randperm(len(pairs))[:count]]
    return torch.stack([pairs // nodes, pairs % nodes])


def random_batch(graphs: int, nodes: int, edges: int, device: torch.device) -> Batch:
    """`graphs` directed graphs, each with exactly this many nodes and edges."""
    tensors = (
        torch.randn(graphs * nodes, WIDTH),
        torch.cat([random_edges(nodes, edges) + i * nodes for i in range(graphs)], 1),
        torch.randint(CLASSES, (graphs * nodes,)),
        torch.arange(graphs).repeat_interleave(nodes),
    )
    x, links, classes, owners = (tensor.to(device) for tensor in tensors)
    return Batch(x, links, classes, owners, graphs)

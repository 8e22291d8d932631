"""Random graphs with features and a class for each node."""

from typing import NamedTuple

import torch
from torch import Tensor

WIDTH, DEPTH, CLASSES = 64, 3, 8


class Batch(NamedTuple):
    x: Tensor  # [nodes, width]
    edges: Tensor  # [2, edges]
    classes: Tensor  # [nodes]
    owners: Tensor  # [nodes], the graph that each node belongs to
    graphs: int
    on_edges: Tensor | None = None  # [edges, features]


def random_edges(nodes: int, count: int, hubs: bool) -> Tensor:
    """Distinct edges in random order: a sparse matrix would merge duplicates.

    With `hubs`, the chance of the k-th node to be a target falls as 1 / k.
    """
    pairs = torch.empty(0, dtype=torch.int64)
    while len(pairs) < count:
        drawn = torch.randint(nodes * nodes, (count,))
        if hubs:
            drawn += (1 / torch.arange(1, nodes + 1)).multinomial(count, True) - drawn % nodes
        pairs = torch.cat([pairs, drawn]).unique()
    pairs = pairs[torch.randperm(len(pairs))[:count]]
    return torch.stack([pairs // nodes, pairs % nodes])


def undirected_edges(nodes: int, count: int, hubs: bool) -> Tensor:
    """A ring and random chords, both ways: libraries differ on isolated nodes and self-loops."""
    steps = torch.arange(nodes)
    ring, chords = torch.stack([steps, steps.roll(1)]), random_edges(nodes, count, hubs)
    chords = chords.sort(0).values.unique(dim=1)
    chords = chords[:, (chords[1] - chords[0] + 1) % nodes > 2]
    pairs = torch.cat([ring, chords[:, torch.randperm(chords.shape[1])]], 1)[:, : count // 2]
    return torch.cat([pairs, pairs.flip(0)], 1)[:, torch.randperm(2 * pairs.shape[1])]


def random_batch(
    graphs: int,
    nodes: int,
    edges: int,
    device: torch.device,
    directed: bool = True,
    width: int = WIDTH,
    hubs: bool = False,
    edge_features: int = 0,
) -> Batch:
    """`graphs` graphs, each with exactly this many nodes and edges."""
    draw = random_edges if directed else undirected_edges
    tensors = (
        torch.randn(graphs * nodes, width),
        torch.cat([draw(nodes, edges, hubs) + i * nodes for i in range(graphs)], 1),
        torch.randint(CLASSES, (graphs * nodes,)),
        torch.arange(graphs).repeat_interleave(nodes),
    )
    x, links, classes, owners = (tensor.to(device) for tensor in tensors)
    on_edges = torch.randn(links.shape[1], edge_features).to(device) if edge_features else None
    return Batch(x, links, classes, owners, graphs, on_edges)

"""Maps in which a label reads only itself and its neighbours in a fixed graph."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gdldsl.runtime.layouts import Index, Layout

# The pairs of positions that a fixed, undirected graph joins.
Pairs = tuple[tuple[int, int], ...]


def _adjacency(size: int, pairs: Pairs) -> Tensor:
    """Whether two labels are the same or joined: bool [size, size]."""
    near = torch.eye(size, dtype=torch.bool)
    ends = torch.tensor(pairs, dtype=torch.int64).view(-1, 2)
    near[ends[:, 0], ends[:, 1]] = True
    return near | near.T


def _allowed(
    groups: Sequence[Index], source: Layout, target: Layout, graphs: Mapping[str, Pairs]
) -> Tensor:
    """The permuted entries in which each label that is read is near one that is written."""
    rows, columns = (s.axes + s.fibre[: len(s.fibre) - s.dense] for s in (source, target))
    allowed = torch.ones([index.size for index in rows + columns], dtype=torch.bool)
    for i, axis in enumerate(source.axes):
        written = [len(rows) + j for j, other in enumerate(target.axes) if other.name == axis.name]
        if written and axis.name in graphs:
            labels = torch.meshgrid(*map(torch.arange, allowed.shape), indexing="ij")
            near = _adjacency(axis.size, graphs[axis.name])
            allowed &= torch.stack([near[labels[i], labels[j]] for j in written]).any(0)
    return allowed.flatten().repeat(math.prod(i.size for i in groups if not i.matrices))


def along_graphs(graphs: Mapping[str, Pairs], solve: Callable[..., Any]) -> Callable[..., Any]:
    """`solve`, for the maps that follow a graph along each axis that `graphs` names."""

    def masked(groups: Sequence[Index], source: Layout, target: Layout) -> Any:
        with torch.device("cpu"):
            allowed = _allowed(groups, source, target, graphs)
        return solve(groups, source, target, allowed)

    return masked

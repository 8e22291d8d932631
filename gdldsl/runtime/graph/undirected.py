"""Edges and queries whose two ends have no order."""

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import _is_eager_cpu
from gdldsl.runtime.graph.edges import Graph


def _multiset_hash(first: Tensor, second: Tensor) -> int:
    """Of the pairs `(first[i], second[i])`, whatever their order. Products wrap around."""
    keys = (first << 32) + second
    for _ in range(2):
        keys *= 0x2545F4914F6CDD1D
        keys ^= keys >> 29
    return int(keys.sum())


def check_both_ways(field: str, given: Tensor | Graph) -> None:
    """Each edge needs a reverse of its own. A prepared graph is taken as it is."""
    if not (isinstance(given, Tensor) and _is_eager_cpu(given)):
        return
    if _multiset_hash(given[0], given[1]) != _multiset_hash(given[1], given[0]):
        raise ValueError(
            f"{field}: these edges are undirected, so list each in both directions,"
            f" as in torch.cat([{field}, {field}.flip(0)], 1)"
        )


def in_both_orders(graph: Graph) -> Graph:
    """The pairs of `graph`, and then the same with their ends swapped."""
    pairs = torch.stack([graph.source.index, graph.target.index])
    return Graph(torch.cat([pairs, pairs.flip(0)], 1), graph.source.total, graph.target.total)


def mean_of_orders(y: Tensor) -> Tensor:
    """[2 Q, ...] on pairs `in_both_orders`, to [Q, ...]."""
    both = y.unflatten(0, (2, -1))
    return (both[0] + both[1]) / 2


def mean_with_reverse(y: Tensor, graph: Graph, *fields: Tensor) -> Tensor:
    """(y[e] + y[reverse of e]) / 2. Parallel edges are told apart by their `fields`."""
    source, target, count = graph.source.index, graph.target.index, y.shape[0]
    places = torch.arange(count, device=y.device)
    if fields:
        blocks = (x.detach().unsqueeze(-1).flatten(1) for x in fields)
        values = torch.cat([x.to(torch.promote_types(x.dtype, torch.float32)) for x in blocks], 1)
        values = values.masked_fill(values.isnan(), -torch.e)  # an absence is a value too
        irregular = torch.arange(values.shape[1], device=y.device).to(values.dtype).cos()
        places = (values * irregular).sum(1).argsort().argsort()
    # Numbering the pairs keeps the keys below in int64. ONNX has no stable sort to use instead.
    keys, order = (source.minimum(target) * graph.target.total + source.maximum(target)).sort()
    pairs = (keys != torch.cat([keys[:1], keys[:-1]])).cumsum(0)[order.argsort()]
    forth, back = (
        ((2 * pairs + way.long()) * count + places).argsort()
        for way in (source < target, source > target)
    )
    return (y + y.index_select(0, back[forth.argsort()])) / 2

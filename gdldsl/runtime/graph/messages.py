"""Messages along edges.

The linear maps before and after the activation commute with gathering and summing, so the caller
applies them to the nodes. Only what cannot move off the edges happens here.
"""

from collections.abc import Callable

from torch import Tensor, nn

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import (
    Segments,
    _per_row,
    _segment_sizes,
    gather,
    segment_max,
    segment_softmax,
    segment_sum,
)


@tuned
def sum_neighbours(x: Tensor, graph: Graph) -> Tensor:
    """out_i = sum of x_j over the edges j -> i: [num_sources, ...] -> [num_targets, ...]."""
    return segment_sum(gather(x, graph.source), graph.target)


@tuned
def mean_neighbours(x: Tensor, graph: Graph) -> Tensor:
    """out_i = mean of x_j over the edges j -> i, or 0: [num_sources, ...] -> [num_targets, ...]."""
    return sum_neighbours(x, graph) / _per_row(_segment_sizes(graph.target).clamp(min=1), x)


@tuned
def max_neighbours(x: Tensor, graph: Graph) -> Tensor:
    """out_i = max of x_j over the edges j -> i, or 0: [num_sources, ...] -> [num_targets, ...]."""
    return segment_max(gather(x, graph.source), graph.target)


def _plus_edges(sent: Tensor, edge: Tensor | None, edge_map: nn.Module | None) -> Tensor:
    """sent_e + t_e, where t_e is `edge` [E, ..., W], or `edge_map(edge)` [E, W], or 0."""
    if edge is None:
        return sent
    term = edge if edge_map is None else edge_map(edge)
    return sent + term.view(term.shape[0], *[1] * (sent.dim() - term.dim()), *term.shape[1:])


@tuned
def mlp_messages(
    source: Tensor,
    target: Tensor,
    graph: Graph,
    activation: Callable[[Tensor], Tensor],
    aggregate: Callable[[Tensor, Segments], Tensor] = segment_sum,
    edge: Tensor | None = None,
    edge_map: nn.Module | None = None,
) -> Tensor:
    """out_i = the `aggregate` over the edges j -> i of activation(source_j + t_e + target_i).

    `source` is [num_sources, ..., W]; `target` and the result are [num_targets, ..., W].
    """
    sent = _plus_edges(gather(source, graph.source), edge, edge_map)
    return aggregate(activation(sent + gather(target, graph.target)), graph.target)


@tuned
def attention_messages(
    source: Tensor,
    target: Tensor,
    graph: Graph,
    activation: Callable[[Tensor], Tensor],
    score: Tensor,
    heads: int,
    edge: Tensor | None = None,
    edge_map: nn.Module | None = None,
) -> Tensor:
    """GATv2: out_i = sum over the edges j -> i of softmax_j(s_e) (source_j + t_e), for each head.

    `source` is [num_sources, ..., W]; `target` and the result are [num_targets, ..., W]. The last
    axis splits into `heads` contiguous groups, and middle axes are further heads. s_e is the sum
    over one group of `score` [W] times activation(source_j + t_e + target_i).
    """
    sent = _plus_edges(gather(source, graph.source), edge, edge_map)
    terms = activation(sent + gather(target, graph.target)) * score
    shares = segment_softmax(terms.unflatten(-1, (heads, -1)).sum(-1), graph.target)
    weighted = sent.unflatten(-1, (heads, -1)) * shares.unsqueeze(-1)
    return segment_sum(weighted.flatten(-2), graph.target)

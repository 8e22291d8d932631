"""Messages along edges, each made and reduced in one generated loop. None is ever kept."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_bare
from gdldsl.kernels.graph.bodies import Body, Copy, Message
from gdldsl.kernels.graph.edges import degree_bound, mean_factors, obstacle_by, repeated
from gdldsl.kernels.graph.reductions import largest, summed
from gdldsl.kernels.graph.softmax import attended
from gdldsl.kernels.programs.activations import activation_of
from gdldsl.kernels.programs.rows import edges_of
from gdldsl.kernels.running import is_generated
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments, segment_sum

_AGGREGATES = ("sum", "mean", "max")


def _reduced(by: str, body: Body, operands: list[Tensor], graph: Graph) -> Tensor:
    if by == "max":
        return largest(body, operands, edges_of(graph))
    scale = mean_factors(graph, operands[0].dtype) if by == "mean" else None
    return summed(body, operands, edges_of(graph), scale=scale)


def _as_matrix(x: Tensor, width: int) -> Tensor:
    return x if x.shape[1:] == (width,) else x.reshape(-1, width)


def _shaped(x: Tensor, like: Tensor) -> Tensor:
    return x if x.shape[1:] == like.shape[1:] else x.view(-1, *like.shape[1:])


def neighbours(formula: Formula[Tensor], x: Tensor, graph: Graph) -> Tensor:
    """For the sum, the mean and the maximum."""
    by = formula.__name__.lstrip("_").removesuffix("_neighbours")
    if not is_generated(f"the {by} of neighbours", obstacle_by((graph.source, graph.target), x)):
        return formula(x, graph)
    body = Copy(math.prod(x.shape[1:]))
    return _shaped(_reduced(by, body, [_as_matrix(x, body.width)], graph), x)


def _edge_operands(edge: Tensor | None, edge_map: Any) -> list[Tensor]:
    """Nothing; t_e; or the features and the weight of a map that can be part of the kernel."""
    if edge is None:
        return []
    if edge_map is None:
        return [edge]
    if is_bare(edge_map) and edge_map.bias is None and edge.shape[-1]:
        return [edge, edge_map.weight]
    return [edge_map(edge)]


def _obstacle(activation: object, graph: Graph, *operands: Tensor) -> str:
    reason = obstacle_by((graph.source, graph.target), *operands)
    return reason or ("" if activation_of(activation) else "the activation is not the language's")


def _by_last_axis(
    source: Tensor, target: Tensor, graph: Graph, activation: object, on_edges: list[Tensor]
) -> tuple[Message, list[Tensor], Graph]:
    """The message and its operands, on a copy of the graph for each place along the middle axes."""
    *middle, width = source.shape[1:]
    operands, features = [_as_matrix(source, width), _as_matrix(target, width)], 0
    if on_edges:
        edge, *weight = on_edges
        features = edge.shape[-1]
        if middle:
            edge = edge.view(len(edge), *[1] * (source.dim() - edge.dim()), *edge.shape[1:])
            edge = edge.expand(-1, *middle, -1)
        operands += [_as_matrix(edge, features), *weight]
    function = activation_of(activation)
    assert function is not None
    message = Message(width, function, features, are_mapped=len(on_edges) == 2)
    return message, operands, repeated(graph, math.prod(middle))


def mlp_messages(
    formula: Formula[Tensor],
    source: Tensor,
    target: Tensor,
    graph: Graph,
    activation: Callable[[Tensor], Tensor],
    aggregate: Callable[[Tensor, Segments], Tensor] = segment_sum,
    edge: Tensor | None = None,
    edge_map: Any = None,
) -> Tensor:
    on_edges = _edge_operands(edge, edge_map)
    by = aggregate.__name__.lstrip("_").removeprefix("segment_")
    reason = _obstacle(activation, graph, source, target, *on_edges)
    if not is_generated("MLP messages", reason if by in _AGGREGATES else f"no kernel takes {by}"):
        terms = (edge, edge_map) if len(on_edges) == 2 else on_edges
        return formula(source, target, graph, activation, aggregate, *terms)
    # Without a term of the edges, all axes are alike.
    sent, own = (x if on_edges else x.flatten(1) for x in (source, target))
    return _shaped(_reduced(by, *_by_last_axis(sent, own, graph, activation, on_edges)), target)


def attention_messages(
    formula: Formula[Tensor],
    source: Tensor,
    target: Tensor,
    graph: Graph,
    activation: Callable[[Tensor], Tensor],
    score: Tensor,
    heads: int,
    edge: Tensor | None = None,
    edge_map: Any = None,
) -> Tensor:
    on_edges = _edge_operands(edge, edge_map)
    reason = _obstacle(activation, graph, source, target, score, *on_edges)
    if not is_generated("attention over edges", reason):
        terms = (edge, edge_map) if len(on_edges) == 2 else on_edges
        return formula(source, target, graph, activation, score, heads, *terms)
    message, operands, copies = _by_last_axis(source, target, graph, activation, on_edges)
    result = attended(message, heads, [*operands, score], edges_of(copies), degree_bound(graph))
    return _shaped(result, target)

"""Running a generated model's layers and filters on the hops of a piece."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.data.arrays import Array
from gdldsl.passes.hops import Filter, Layer
from gdldsl.runtime.spectral.filters import _clenshaw
from gdldsl.training.sampling.pieces import Hop, Neighbourhoods, Piece

Forward = Callable[..., Any]
"""What runs in place of a submodule's `forward`. It takes the submodule, then the arguments."""

Product = Callable[[int, Tensor, Any, float], Tensor]
"""A filter's matrix times `x`, given (the products that follow, x, the Laplacian, its bound)."""


@contextmanager
def replaced(model: nn.Module, forwards: Mapping[str, Forward]) -> Iterator[None]:
    """`forwards` has the submodules by their paths."""
    modules = {model.get_submodule(path): forward for path, forward in forwards.items()}
    for module, forward in modules.items():
        module.forward = partial(forward, module)
    try:
        yield
    finally:
        for module in modules:
            del module.forward


def own_results(module: nn.Module, arguments: Sequence[Any]) -> list[Tensor]:
    found = type(module).forward(module, *arguments)
    return [found] if isinstance(found, Tensor) else list(found)


def returned(results: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return results[0] if len(results) == 1 else tuple(results)


def on_hop(
    layer: Layer, piece: Piece, hop: int, module: nn.Module, arguments: Sequence[Any]
) -> list[Tensor]:
    """The layer's results. They hold the rows that were reached before `hop`, and perhaps more."""
    senders = receivers = piece.sizes[-1]
    if layer.is_local:
        senders, receivers = piece.sizes[hop + bool(layer.graphs)], piece.sizes[hop]
    given = list(arguments)
    for at, rows in layer.takes.items():
        if (count := senders.get(rows or None)) is not None and count < len(given[at]):
            given[at] = given[at][:count]
    for at, link in layer.graphs.items():
        own, count = piece.hops[hop][link], receivers[link.receiver]
        drawn = _graph_of(own, given[at], senders[link.sender], count)
        vars(drawn).update(edges=own.edges, receivers=slice(count))
        if own.factors is not None:
            factors = np.pad(own.factors, (0, count - len(own.factors)))
            vars(drawn)["factors"] = torch.from_numpy(factors)
        given[at] = copy(given[at])
        given[at].hop = drawn
    return own_results(module, given)


def in_step(layer: Layer, piece: Piece, module: nn.Module, *arguments: Any) -> Any:
    """A `Forward`. Rows that no target depends on get zeros."""
    results = on_hop(layer, piece, layer.hop, module, arguments)
    for at, rows in () if layer.feeds_next else layer.gives.items():
        y = results[at]
        if (lacking := piece.sizes[-1].get(rows or None, 0) - len(y)) > 0:
            results[at] = torch.cat([y, y.new_zeros(lacking, *y.shape[1:])])
    return returned(results)


def filtered(product: Product, module: Any, x: Tensor, laplacian: Any) -> Tensor:
    """With its `product`, the `Forward` of a polynomial filter."""
    terms = [module.mapped(k, x) for k in range(len(module.maps))]
    later, bound = reversed(range(len(terms) - 1)), module.bound
    twice = SimpleNamespace(times=lambda y: product(next(later), y, laplacian, bound))
    total = _clenshaw([term.flatten(1) for term in terms], cast(Any, twice))
    return total.view_as(terms[0]).to(terms[0].dtype)


def product_on_hop(
    whole: Neighbourhoods,
    where: Filter,
    piece: Piece,
    hop: int,
    x: Tensor,
    laplacian: Any,
    bound: float,
) -> Tensor:
    """(4 L / bound - 2) x, for the L of the whole graph: a piece's own has other degrees."""
    link, own, mass = where.link, piece.hops[hop][where.link], laplacian.mass

    def tensor(values: Array) -> Tensor:
        return torch.from_numpy(values).to(mass)

    graph = _graph_of(own, laplacian.matrix.graph, len(x), len(x))
    sources, targets, entries = graph.source.index, graph.target.index, laplacian.weights[own.edges]
    degree = tensor(whole.degrees(link, where.operation.weights)[piece.rows[link.receiver]])
    if laplacian.normalized:
        root = torch.where(degree > 0, degree, 1).rsqrt()
        entries, diagonal = entries * root[sources] * root[targets], (degree > 0).to(mass)
    else:
        entries, diagonal = entries / mass[targets], degree / mass
    if own.factors is not None:
        entries = entries * tensor(own.factors)[targets]
    scale = 4 / bound
    aggregated: Tensor = type(laplacian.matrix)(graph, entries * scale).times(x)
    return (diagonal * scale - 2)[:, None] * x - aggregated


def _graph_of(hop: Hop, graph: Any, senders: int, receivers: int) -> Any:
    """Each generated module has its own copy of the class."""
    ends = torch.stack([graph.source.index[hop.edges], graph.target.index[hop.edges]])
    return type(graph)(ends, senders, receivers)

"""The reuse of a Laplacian between calls, and of what is derived from it."""

from typing import Any

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, Result, is_eager_cpu
from gdldsl.kernels.graph.edges import kept
from gdldsl.kernels.spectral.sparse import prepared
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments
from gdldsl.runtime.spectral.laplacian import Laplacian, _laplacian_entries
from gdldsl.torch_internals import in_forward_mode, is_traced


def with_loops(formula: Formula[Graph], graph: Graph) -> Graph:
    if not is_eager_cpu(graph.source.index):
        return formula(graph)
    return kept(graph, "loops", lambda: formula(graph))


def laplacian_of(
    formula: Formula[Laplacian],
    names: tuple[str, str, str],
    graph: Graph,
    samples: Segments,
    like: Tensor,
    weights: Tensor | None = None,
    mass: Tensor | None = None,
    normalized: bool = False,
) -> Laplacian:
    """The graph's last Laplacian, already checked, while its weights and masses stay."""
    given = [x for x in (weights, mass) if x is not None]
    if not all(map(is_eager_cpu, (like, graph.source.index, *given))):
        return formula(names, graph, samples, like, weights, mass, normalized)
    dtypes = tuple(x if x is None else x.dtype for x in (like, weights, mass))
    key = names, normalized, dtypes, torch.is_inference_mode_enabled()
    before, found = graph.incoming.get(key, ((), None))
    if found is None or not all(map(torch.equal, before, given)):
        copies = [x if x is None else x.detach().clone() for x in (weights, mass)]
        found = formula(names, graph, samples, like, *copies, normalized)
        graph.incoming[key] = [x for x in copies if x is not None], found
    if not (any(x.requires_grad for x in given) or in_forward_mode()):
        return found._replace(samples=samples)
    weights = found.weights if weights is None else weights[:, 0].to(found.weights.dtype)
    mass = found.mass if mass is None else mass[:, 0].to(found.mass.dtype)
    looped = found.matrix.graph
    matrix = type(found.matrix)(looped, _laplacian_entries(looped, weights, mass, normalized))
    return found._replace(matrix=matrix, mass=mass, samples=samples, weights=weights)


def once(formula: Formula[Result], laplacian: Laplacian, *options: Any) -> Result:
    """A function of a Laplacian's entries, for all the layers and calls that share them."""
    if is_traced():
        return formula(laplacian, *options)
    key = (
        formula.__name__,
        options,
        laplacian.matrix.values.requires_grad and torch.is_grad_enabled(),
    )
    return prepared(laplacian.matrix, key, lambda: formula(laplacian, *options))

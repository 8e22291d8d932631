"""A graph's Laplacian: its checks, its entries, and their reuse between calls."""

from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import _is_eager_cpu
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments, gather, segment_sum
from gdldsl.runtime.spectral.sparse import _Sparse

# The two directions of an edge may differ by the rounding of float32.
_ASYMMETRY = 1e-5


class _Weighted(NamedTuple):
    """What a Laplacian is made from: the edges called `name`, with their `weights` [E]."""

    name: str
    source: Segments
    target: Segments
    weights: Tensor
    normalized: bool


class Laplacian(NamedTuple):
    """L, which is symmetric in the inner product that `mass` [N] weighs.

    `matrix` has an entry for each edge, and then the diagonal.
    """

    matrix: _Sparse
    mass: Tensor
    samples: Segments
    prepared: dict[object, _Sparse]
    origin: _Weighted | None = None

    @property
    def diagonal(self) -> Tensor:
        """Without the self-loops' entries, so it is never less than the true one."""
        values = self.matrix.values
        return values[values.shape[0] - self.mass.shape[0] :]

    def transposed(self) -> "Laplacian":
        return Laplacian(self.matrix.transposed(), 1 / self.mass, self.samples, {})


def parent_mass(mass: Tensor, parents: Segments) -> Tensor:
    """[N, 1] -> [parents, 1]. An empty parent has no edges, so any mass above 0 serves it."""
    is_empty = segment_sum(torch.ones_like(mass), parents) == 0
    return segment_sum(mass, parents) + is_empty


def laplacian_of(
    names: tuple[str, str, str],
    graph: Graph,
    samples: Segments,
    like: Tensor,
    weights: Tensor | None = None,
    mass: Tensor | None = None,
    normalized: bool = False,
) -> Laplacian:
    """M^-1 (D - W), or if `normalized` D^-1/2 (D - W) D^-1/2, which is 0 at an isolated node.

    `weights` [E, 1] and `mass` [N, 1] default to ones, in the dtype of `like`. `names` are those
    of the edges, the weights and the mass.
    """
    weights = like.new_ones(graph.source.index.shape[0]) if weights is None else weights[:, 0]
    mass = like.new_ones(graph.target.total) if mass is None else mass[:, 0]
    origin = _Weighted(names[0], graph.source, graph.target, weights, normalized)
    if not (_is_eager_cpu(weights) and _is_eager_cpu(mass) and _is_eager_cpu(graph.source.index)):
        return _laplacian(_with_loops(graph), origin, samples, mass)
    if "loops" not in graph.incoming:
        with torch.inference_mode(False):
            graph.incoming["loops"] = _with_loops(graph)
    key = names, normalized, weights.dtype, torch.is_inference_mode_enabled()
    given, found = graph.incoming.get(key, ((), None))
    if not given or not all(map(torch.equal, given, (weights, mass))):
        _check_laplacian(names, graph, weights.detach(), mass.detach())
        given = weights.detach().clone(), mass.detach().clone()
        kept = origin._replace(weights=given[0])
        found = _laplacian(graph.incoming["loops"], kept, samples, given[1])
        graph.incoming[key] = given, found
    if weights.requires_grad or mass.requires_grad or torch.autograd.forward_ad._current_level >= 0:
        return _laplacian(graph.incoming["loops"], origin, samples, mass)
    return found._replace(samples=samples)


def _with_loops(graph: Graph) -> Graph:
    nodes, ends = graph.target.total, torch.stack([graph.source.index, graph.target.index])
    loops = torch.arange(nodes, device=ends.device).expand(2, -1)
    return Graph(torch.cat([ends, loops], 1), nodes, nodes)


def _laplacian(looped: Graph, origin: _Weighted, samples: Segments, mass: Tensor) -> Laplacian:
    # Sums of many weights, and the solves, need more than half precision.
    dtype = torch.promote_types(origin.weights.dtype, torch.float32)
    weights, mass = origin.weights.to(dtype), mass.to(dtype)
    source, target = origin.source, origin.target
    degree = segment_sum(weights, target)
    if origin.normalized:
        root = torch.where(degree > 0, degree, 1).rsqrt()
        coupling = weights * gather(root, source) * gather(root, target)
        diagonal = (degree > 0).to(dtype)
    else:
        coupling, diagonal = weights / gather(mass, target), degree / mass
    return Laplacian(_Sparse(looped, torch.cat([-coupling, diagonal])), mass, samples, {}, origin)


def _in_float64(laplacian: Laplacian) -> Laplacian:
    """Made again in float64, if the device has it.

    A row's entries must cancel. In float32 they leave 1e-7 of the diagonal, which may dwarf a pole.
    """
    matrix, mass, samples, prepared, origin = laplacian
    if origin is None or mass.dtype == torch.float64 or mass.device.type == "mps":
        return laplacian
    if "float64" not in prepared:
        origin = origin._replace(weights=origin.weights.double())
        prepared["float64"] = _laplacian(matrix.graph, origin, samples, mass).matrix
    return Laplacian(prepared["float64"], mass.double(), samples, {})


def _check_laplacian(
    names: tuple[str, str, str], graph: Graph, weights: Tensor, mass: Tensor
) -> None:
    """Otherwise the eigenvalues need not be real and non-negative."""
    for name, values, valid, demand in (
        (names[1], weights, weights >= 0, "weights of 0 or more"),
        (names[2], mass, mass > 0, "masses above 0"),
    ):
        for row in (~(valid & values.isfinite())).nonzero()[:1, 0]:
            raise ValueError(
                f"{name}: a Laplacian needs finite {demand}, got {values[row]:g} in row {row}"
            )
    source, target, nodes = graph.source.index, graph.target.index, graph.target.total
    pairs, pair = (source.minimum(target) * nodes + source.maximum(target)).unique(True, True)
    by_pair, weights = Segments(pair, len(pairs)), weights.double()
    up, down = (segment_sum(weights * way, by_pair) for way in (source < target, source > target))
    for at in ((up - down).abs() > _ASYMMETRY * (up + down)).nonzero()[:1, 0]:
        a, b = divmod(int(pairs[at]), nodes)
        raise ValueError(
            f"{names[0]}: a Laplacian needs undirected edges, listed both ways with equal weights,"
            f" but {a} -> {b} weighs {up[at]:g} and {b} -> {a} weighs {down[at]:g}"
        )

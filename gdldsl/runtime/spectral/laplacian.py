"""A graph's Laplacian: its entries and its checks."""

from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import _is_eager_cpu, tuned
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments, gather, segment_sum
from gdldsl.runtime.spectral.sparse import _Sparse

# The two directions of an edge may differ by the rounding of float32.
_UNEVENNESS = 1e-5


class Laplacian(NamedTuple):
    """L, of the edges `name` with their `weights` [E]. It is symmetric when `mass` [N] weighs it.

    `matrix` has an entry for each edge, and then the `diagonal`, without what self-loops take off.
    """

    matrix: _Sparse
    mass: Tensor
    samples: Segments
    weights: Tensor
    normalized: bool = False
    name: str = ""

    @property
    def diagonal(self) -> Tensor:
        return self.matrix.values[self.matrix.values.shape[0] - self.mass.shape[0] :]


def parent_mass(mass: Tensor, parents: Segments) -> Tensor:
    """[N, 1] -> [parents, 1]. An empty parent has no edges, so any mass above 0 serves it."""
    is_empty = segment_sum(torch.ones_like(mass), parents) == 0
    return segment_sum(mass, parents) + is_empty


@tuned
def laplacian_of(
    names: tuple[str, str, str],
    graph: Graph,
    samples: Segments,
    like: Tensor,
    weights: Tensor | None = None,
    mass: Tensor | None = None,
    normalized: bool = False,
) -> Laplacian:
    """`weights` [E, 1] and `mass` [N, 1] default to ones. `names` are of the edges and these."""
    weights = like.new_ones(graph.source.index.shape[0]) if weights is None else weights[:, 0]
    mass = like.new_ones(graph.target.total) if mass is None else mass[:, 0]
    if _is_eager_cpu(weights) and _is_eager_cpu(mass) and _is_eager_cpu(graph.source.index):
        _check_laplacian(names, graph, weights.detach(), mass.detach())
    # Sums of many weights, and the solves, need more than half precision.
    dtype, looped = torch.promote_types(weights.dtype, torch.float32), _with_loops(graph)
    weights, mass = weights.to(dtype), mass.to(dtype)
    matrix = _Sparse(looped, _laplacian_entries(looped, weights, mass, normalized))
    return Laplacian(matrix, mass, samples, weights, normalized, names[0])


@tuned
def _with_loops(graph: Graph) -> Graph:
    nodes, ends = graph.target.total, torch.stack([graph.source.index, graph.target.index])
    loops = torch.arange(nodes, device=ends.device).expand(2, -1)
    return Graph(torch.cat([ends, loops], 1), nodes, nodes)


def _laplacian_entries(looped: Graph, weights: Tensor, mass: Tensor, normalized: bool) -> Tensor:
    """M^-1 (D - W), or if `normalized` D^-1/2 (D - W) D^-1/2, which is 0 at an isolated node."""
    padded = torch.cat([weights, torch.zeros_like(mass)])
    degree = segment_sum(padded, looped.target)
    if normalized:
        root = torch.where(degree > 0, degree, 1).rsqrt()
        coupling = padded * gather(root, looped.source) * gather(root, looped.target)
        diagonal = (degree > 0).to(degree.dtype)
    else:
        coupling, diagonal = padded / gather(mass, looped.target), degree / mass
    return torch.cat([torch.zeros_like(weights), diagonal]) - coupling


def _check_laplacian(
    names: tuple[str, str, str], graph: Graph, weights: Tensor, mass: Tensor
) -> None:
    """Otherwise the eigenvalues need not be real and non-negative."""
    for name, x, valid, demand in (
        (names[1], weights, weights >= 0, "finite weights of 0 or more"),
        (names[2], mass, mass > 0, "finite masses above 0"),
    ):
        if len(rows := (~(valid & x.isfinite())).nonzero()):
            row = int(rows[0])
            raise ValueError(f"{name}: a Laplacian needs {demand}, got {x[row]:g} in row {row}")
    _check_undirected(names[0], graph, weights)


@tuned
def _check_undirected(name: str, graph: Graph, weights: Tensor) -> None:
    source, target, nodes = graph.source.index, graph.target.index, graph.target.total
    pairs, pair = (source.minimum(target) * nodes + source.maximum(target)).unique(True, True)
    by_pair, weights = Segments(pair, len(pairs)), weights.double()
    up, down = (segment_sum(weights * way, by_pair) for way in (source < target, source > target))
    if len(uneven := ((up - down).abs() > _UNEVENNESS * (up + down)).nonzero()):
        at = int(uneven[0])
        a, b = divmod(int(pairs[at]), nodes)
        raise ValueError(
            f"{name}: a Laplacian needs undirected edges, listed both ways with equal weights,"
            f" but {a} -> {b} weighs {up[at]:g} and {b} -> {a} weighs {down[at]:g}"
        )

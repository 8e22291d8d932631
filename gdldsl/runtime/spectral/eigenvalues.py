"""Keeps a Laplacian's eigenvalues within `bound`, past which a polynomial grows without limit."""

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import _is_eager_cpu, tuned
from gdldsl.runtime.segments import gather, segment_sum
from gdldsl.runtime.spectral.laplacian import Laplacian
from gdldsl.runtime.spectral.sparse import _Sparse

# An eigenvalue that is `bound` itself may be rounded past it.
_BOUND_SLACK = 1.0001


@tuned
def _centred(laplacian: Laplacian, bound: float) -> _Sparse:
    """4 L / bound - 2, which takes the eigenvalues from [0, bound] to [-2, 2]."""
    twos = torch.cat([torch.zeros_like(laplacian.weights), torch.full_like(laplacian.mass, 2)])
    return _Sparse(laplacian.matrix.graph, laplacian.matrix.values * (4 / bound) - twos)


@tuned
def _checked_and_centred(laplacian: Laplacian, bound: float, degree: int) -> _Sparse:
    """An eigenvalue past `bound` is a ValueError. Where no value can be read, its nodes get NaN."""
    twice = _centred(laplacian, bound)
    if _is_eager_cpu(twice.values):
        _check_bound(laplacian, bound, degree)
        return twice
    is_past = gather(_is_past_bound(laplacian, bound), twice.graph.target)
    return _Sparse(twice.graph, twice.values.masked_fill(is_past, torch.nan))


def _apart(laplacian: Laplacian, values: Tensor) -> tuple[Tensor, Tensor]:
    """The diagonal with the self-loops' entries [N], and `values` with 0 in their places."""
    graph = laplacian.matrix.graph
    between = values.masked_fill(graph.source.index == graph.target.index, 0)
    return segment_sum(values - between, graph.target), between


def _is_past_bound(laplacian: Laplacian, bound: float) -> Tensor:
    """The nodes i whose own edges prove it: the top eigenvalue is at least (L^2)_ii / L_ii."""
    graph, mass = laplacian.matrix.graph, laplacian.mass.detach()
    diagonal, between = _apart(laplacian, laplacian.matrix.values.detach() / bound)
    squares = between.square() * gather(mass, graph.target) / gather(mass, graph.source)
    total = diagonal.square() + segment_sum(squares, graph.target)
    return total > _BOUND_SLACK * diagonal.clamp(min=_BOUND_SLACK - 1)


def _eigenvalue_ceiling(laplacian: Laplacian, enough: float) -> float:
    """max_i (|L| x)_i / x_i, which no eigenvalue passes for any x > 0.

    With x = 1 it is Gershgorin's bound. Each step x <- |L| x lowers it, until it is low `enough`.
    """
    graph = laplacian.matrix.graph
    diagonal, between = _apart(laplacian, laplacian.matrix.values.detach().double())
    x = torch.ones_like(diagonal)
    for _ in range(4):
        y = diagonal * x - segment_sum(between * gather(x, graph.source), graph.target)
        if (ceiling := float((y / x).max())) <= enough:
            break
        x = (y / ceiling).clamp(min=1e-100)
    return ceiling


def _grown(laplacian: Laplacian, bound: float, steps: int) -> Tensor:
    """For each sample, whether Chebyshev's polynomial of degree `steps` doubles a random vector.

    Within `bound` it lengthens none. At `bound` (1 + d) its factor is cosh(2 steps sqrt(d)).
    """
    matrix = _Sparse(laplacian.matrix.graph, laplacian.matrix.values.detach().double())
    twice = _centred(laplacian._replace(matrix=matrix), bound)
    root, random = laplacian.mass.detach().double().sqrt(), torch.Generator().manual_seed(0)
    start = torch.randn(len(root), generator=random, dtype=root.dtype, device="cpu")
    earlier = (start / root)[:, None]
    term = twice.times(earlier) / 2
    for _ in range(steps - 1):
        earlier, term = term, twice.times(term).sub_(earlier)
    before, after = (segment_sum(x.square(), laplacian.samples) for x in (start, term[:, 0] * root))
    return ~(after <= 4 * before)  # it may have overflowed


def _check_bound(laplacian: Laplacian, bound: float, degree: int) -> None:
    """An excess that is too small to be found raises a filter of this `degree` by about a tenth."""
    top = bound * _BOUND_SLACK
    if not len(laplacian.mass) or (ceiling := _eigenvalue_ceiling(laplacian, top)) <= top:
        return
    if len(past := _grown(laplacian, top, 32 + 16 * degree).nonzero()):
        raise ValueError(
            f"{laplacian.name}: the Laplacian of sample {int(past[0])} has an eigenvalue above the"
            f" `bound` of its polynomial `spectrum`, {bound:g}, where the filter grows without"
            f" limit; these graphs are within bound={ceiling * 1.005:.3g}"
        )

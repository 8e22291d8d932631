"""Learned functions of a Laplacian: g(L) x = sum_k f_k(L) A_k x, for linear maps A_k of features.

The functions f_k of the eigenvalue are the same on every graph. They act on the rows and the maps
on the rest, so a filter has any symmetry that its maps have.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.spectral.eigenvalues import _centred, _checked_and_centred
from gdldsl.runtime.spectral.laplacian import Laplacian
from gdldsl.runtime.spectral.resolvents import resolvents
from gdldsl.runtime.spectral.sparse import _Sparse

# Training can move a pole by this factor either way, and so never onto the spectrum.
_POLE_RANGE = 100


class _Filter(nn.Module):
    """g(L) x = sum_k f_k(L) A_k x, for `x` [N, *inputs] and the linear `maps` A_k.

    With a `prior`, A_k is prior[k] + maps[k] / K: a step of training then moves g about as far from
    that filter at any degree.
    """

    def __init__(
        self,
        maps: Iterable[nn.Module],
        inputs: tuple[int, ...],
        bound: Any = 2.0,
        prior: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.maps, self.inputs, self.bound, self.prior = nn.ModuleList(maps), inputs, bound, prior

    def mapped(self, k: int, x: Tensor) -> Tensor:
        y: Tensor = self.maps[k](x)
        return (self.prior[k] * x).add(y, alpha=1 / len(self.maps)) if self.prior else y


def _clenshaw(terms: Sequence[Tensor], twice: _Sparse) -> Tensor:
    """sum_k T_k(X) terms[k], for the matrix `twice` = 2 X and terms [N, W]."""
    later, latest = terms[-1], None
    for k in reversed(range(len(terms) - 1)):
        total = terms[k].add(twice.times(later), alpha=1 if k else 0.5)
        later, latest = total if latest is None else total - latest, later
    return later


class ChebyshevFilter(_Filter):
    """f_k is Chebyshev's T_k(2 eigenvalue / bound - 1), for an L that cannot pass `bound`."""

    def forward(self, x: Tensor, laplacian: Laplacian) -> Tensor:
        return self._sum(x, _centred(laplacian, self.bound))

    @tuned
    def _sum(self, x: Tensor, twice: _Sparse) -> Tensor:
        terms = [self.mapped(k, x) for k in range(len(self.maps))]
        total = _clenshaw([term.flatten(1) for term in terms], twice)
        return total.view_as(terms[0]).to(terms[0].dtype)


class PolynomialFilter(ChebyshevFilter):
    """For any L: an eigenvalue past `bound` is refused."""

    _checks_bound = True  # `gdlc explain` and `gdlc transfer` bring graphs of their own

    def forward(self, x: Tensor, laplacian: Laplacian) -> Tensor:
        if not self._checks_bound:
            return super().forward(x, laplacian)
        return self._sum(x, _checked_and_centred(laplacian, self.bound, len(self.maps) - 1))


class EigenvalueUnit(nn.Module):
    """The size of eigenvalue by which poles are placed. It is the same for every graph."""

    def __init__(self) -> None:
        super().__init__()
        self.unit = nn.Buffer(torch.ones(()))

    def forward(self, diagonal: Tensor) -> Tensor:
        """It takes the `diagonal` [N, 1] only so that `gdlc train` can set it to the median."""
        return self.unit


class RationalFilter(_Filter):
    """f_0 is 1, and f_k is s_k / (eigenvalue + s_k), with learned poles -s_k < 0.

    The s_k start spread over two decades below `bound`, or without it below a unit that training
    takes from its data. With `iterations`, each solve takes just so many steps.
    """

    def __init__(
        self,
        maps: Iterable[nn.Module],
        inputs: tuple[int, ...],
        bound: float | None = None,
        iterations: int | None = None,
        prior: Sequence[float] = (),
    ) -> None:
        super().__init__(maps, inputs, bound, prior)
        self.iterations = iterations
        self.scale = None if bound else EigenvalueUnit()
        self.poles = nn.Parameter(torch.zeros(len(self.maps) - 1))

    def shifts(self, diagonal: Tensor) -> Tensor:
        """Each s_k: [K - 1]."""
        poles = self.poles.to(diagonal.dtype)
        places = torch.arange(0.5, len(poles), dtype=poles.dtype, device=poles.device) / len(poles)
        unit = self.bound if self.scale is None else self.scale(diagonal[:, None])
        return unit * _POLE_RANGE ** (poles.tanh() - places)

    def forward(self, x: Tensor, laplacian: Laplacian) -> Tensor:
        smoothed = resolvents(laplacian, self.shifts(laplacian.diagonal), x, self.iterations)
        terms = (self.mapped(k, each) for k, each in enumerate(smoothed.unbind(1), 1))
        return sum(terms, self.mapped(0, x))

"""Learned functions of a Laplacian: g(L) x = sum_k f_k(L) A_k x, for linear maps A_k of features.

The functions f_k of the eigenvalue are the same on every graph. They act on the rows and the maps
on the rest, so a filter has any symmetry that its maps have.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from gdldsl.runtime.dispatch import _needs_plain_gradients, _plain_gradients
from gdldsl.runtime.layers import _is_bare
from gdldsl.runtime.spectral.eigenvalues import _centred
from gdldsl.runtime.spectral.laplacian import Laplacian
from gdldsl.runtime.spectral.resolvents import resolvents
from gdldsl.runtime.spectral.sparse import _Sparse

# Training can move a pole by this factor either way, and so never onto the spectrum.
_POLE_RANGE = 100


class _Filter(nn.Module):
    """`maps` take features of the shape `inputs`.

    With a `prior`, A_k is prior[k] + maps[k] / K: a step of training then moves g about as far from
    that filter at any degree.
    """

    def __init__(
        self, maps: Iterable[nn.Module], inputs: tuple[int, ...], prior: Sequence[float] = ()
    ) -> None:
        super().__init__()
        self.maps, self.inputs, self.prior = nn.ModuleList(maps), inputs, prior

    def mapped(self, k: int, x: Tensor) -> Tensor:
        y: Tensor = self.maps[k](x)
        return (self.prior[k] * x).add(y, alpha=1 / len(self.maps)) if self.prior else y

    def functions(self, eigenvalues: Tensor) -> Tensor:
        """Each f_k: [n] -> [n, K]."""
        raise NotImplementedError

    def response(self, eigenvalues: Tensor) -> Tensor:
        """g at each eigenvalue: [n] -> [n, outputs, inputs]."""
        like = next(self.maps.parameters())
        units = torch.eye(math.prod(self.inputs)).to(like).unflatten(1, self.inputs)
        matrices = torch.stack([self.mapped(k, units).flatten(1) for k in range(len(self.maps))])
        return torch.einsum("nk,kio->noi", self.functions(eigenvalues.to(like)), matrices)


def _clenshaw(terms: Sequence[Tensor], twice: _Sparse) -> Tensor:
    """sum_k T_k(X) terms[k], for the matrix `twice` = 2 X and terms [N, W]."""
    later, latest = terms[-1], None
    for k in reversed(range(len(terms) - 1)):
        total = terms[k].add(twice.times(later), alpha=1 if k else 0.5)
        later, latest = total if latest is None else total - latest, later
    return later


class _DenseClenshaw(torch.autograd.Function):
    """`_clenshaw` of x times each of `weights` [K, outputs, inputs]. It keeps nothing but x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, twice: _Sparse) -> Tensor:
        ctx.twice = twice
        ctx.save_for_backward(x, weights)
        later, latest = x @ weights[-1].T, None
        for k in reversed(range(len(weights) - 1)):
            total = twice.times_without_gradient(later)
            total.addmm_(x, weights[k].T, beta=1 if k else 0.5)
            later, latest = total if latest is None else total.sub_(latest), later
        return later

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        if _needs_plain_gradients(grad):

            def plain(x: Tensor, weights: Tensor) -> Tensor:
                return _clenshaw([x @ each.T for each in weights.unbind()], ctx.twice)

            return *_plain_gradients(plain, (x, weights), grad), None
        # The gradient of term k is T_k(X^T) grad, by the three-term recurrence.
        twice, earlier, term = ctx.twice.transposed(), None, grad.contiguous()
        d_x, d_weights = term @ weights[0] if ctx.needs_input_grad[0] else None, [term.T @ x]
        for weight in weights[1:]:
            after = twice.times_without_gradient(term)
            earlier, term = term, after.mul_(0.5) if earlier is None else after.sub_(earlier)
            d_weights.append(term.T @ x)
            if d_x is not None:
                d_x.addmm_(term, weight)
        return d_x, torch.stack(d_weights), None


def _is_plain_matrix(layer: nn.Module) -> bool:
    return _is_bare(layer) and layer.bias is None


class PolynomialFilter(_Filter):
    """f_k is Chebyshev's polynomial T_k(2 eigenvalue / bound - 1)."""

    _checks_bound = True  # `gdlc explain` and `gdlc transfer` bring graphs of their own

    def __init__(
        self,
        maps: Iterable[nn.Module],
        inputs: tuple[int, ...],
        bound: float = 2.0,
        prior: Sequence[float] = (),
    ) -> None:
        super().__init__(maps, inputs, prior)
        self.bound = bound

    def functions(self, eigenvalues: Tensor) -> Tensor:
        found = [torch.ones_like(eigenvalues), 2 * eigenvalues / self.bound - 1]
        while len(found) < len(self.maps):
            found.append(2 * found[1] * found[-1] - found[-2])
        return torch.stack(found, -1)

    def forward(self, x: Tensor, laplacian: Laplacian) -> Tensor:
        """[N, ..., inputs] -> [N, ..., outputs]"""
        twice = _centred(laplacian, self.bound, len(self.maps) - 1, self._checks_bound)
        if x.dim() == 2 and twice.is_tuned_for(x) and all(map(_is_plain_matrix, self.maps)):
            weights = torch.stack([cast(Tensor, each.weight) for each in self.maps])
            if self.prior:
                prior = x.new_tensor(self.prior)[:, None].expand(-1, x.shape[1]).diag_embed()
                weights = prior + weights / len(self.maps)
            return _DenseClenshaw.apply(x, weights, twice)
        terms = [self.mapped(k, x) for k in range(len(self.maps))]
        total = _clenshaw([term.flatten(1) for term in terms], twice)
        return total.view_as(terms[0]).to(terms[0].dtype)


class EigenvalueUnit(nn.Module):
    """The size of eigenvalue by which poles are placed. It is the same for every graph."""

    unit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("unit", torch.ones(()))

    def forward(self, diagonal: Tensor) -> Tensor:
        """It takes the `diagonal` [N, 1] only so that `gdlc train` can `fit` to it, once."""
        return self.unit

    @torch.no_grad()
    def fit(self, diagonal: Tensor) -> None:
        if (diagonal > 0).any():
            self.unit.copy_(diagonal[diagonal > 0].median())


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
        super().__init__(maps, inputs, prior)
        self.bound, self.iterations = bound, iterations
        self.scale = None if bound else EigenvalueUnit()
        self.poles = nn.Parameter(torch.zeros(len(self.maps) - 1))

    def shifts(self, diagonal: Tensor) -> Tensor:
        """Each s_k: [K - 1]."""
        poles = self.poles.to(diagonal.dtype)
        places = torch.arange(0.5, len(poles), dtype=poles.dtype, device=poles.device) / len(poles)
        unit = self.bound or 1.0 if self.scale is None else self.scale(diagonal[:, None])
        return unit * _POLE_RANGE ** (poles.tanh() - places)

    def functions(self, eigenvalues: Tensor) -> Tensor:
        shifts = self.shifts(eigenvalues)
        return nn.functional.pad(shifts / (eigenvalues[:, None] + shifts), (1, 0), value=1.0)

    def forward(self, x: Tensor, laplacian: Laplacian) -> Tensor:
        """[N, ..., inputs] -> [N, ..., outputs]"""
        smoothed = resolvents(laplacian, self.shifts(laplacian.diagonal), x, self.iterations)
        terms = (self.mapped(k, each) for k, each in enumerate(smoothed.unbind(1), 1))
        return sum(terms, self.mapped(0, x))

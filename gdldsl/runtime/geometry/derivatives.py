"""Outputs that are derivatives of other outputs."""

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.segments import Segments, segment_sum


@tuned
def _tracked_copy(x: Tensor) -> Tensor:
    return x.clone() if x.requires_grad else x.clone().requires_grad_()


@tuned
def _gradients_of_sum(y: Tensor, xs: list[Tensor], twice: bool) -> tuple[Tensor, ...]:
    y = y.sum() + xs[0].flatten()[:0].sum()  # it may depend on none of them
    return torch.autograd.grad(y, xs, retain_graph=True, create_graph=twice, materialize_grads=True)


class Derivatives:
    """Records its block, under `no_grad` too. If the caller records, derivatives can be trained."""

    def __init__(self) -> None:
        self.is_recorded = torch.is_grad_enabled()
        self.variables: list[Tensor] = []
        self.found: list[tuple[Tensor, tuple[Tensor, ...]]] = []

    def __enter__(self) -> "Derivatives":
        if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
            raise RuntimeError("this model takes derivatives: use no_grad, not inference_mode")
        torch.set_grad_enabled(True)
        return self

    def __exit__(self, *_: object) -> None:
        torch.set_grad_enabled(self.is_recorded)

    def tracked(self, x: Tensor) -> Tensor:
        """A copy of `x` to differentiate by."""
        self.variables.append(_tracked_copy(x))
        return self.variables[-1]

    def of(self, y: Tensor, x: Tensor) -> Tensor:
        """The derivative of the sum of `y` by `x`. One pass finds those by all tracked fields."""
        gradients = next((each for known, each in self.found if known is y), None)
        if gradients is None:
            gradients = _gradients_of_sum(y, self.variables, self.is_recorded)
            self.found.append((y, gradients))
        return next(g for each, g in zip(self.variables, gradients, strict=True) if each is x)

    def by_strain(self, energy: Tensor, points: Tensor, cell: Tensor, owners: Segments) -> Tensor:
        """The stress [samples, d * d]: the sum of x (dE/dx)^T over the volume, made symmetric.

        x runs over `points` and the vectors of `cell`. An open axis counts as one unit long.
        """
        shape = points.shape[1], points.shape[1]
        vectors, pulls = cell.unflatten(1, shape), self.of(energy, cell).unflatten(1, shape)
        virial = segment_sum(points[:, :, None] * self.of(energy, points)[:, None], owners)
        virial = virial + vectors.mT @ pulls
        gram = vectors @ vectors.mT + torch.diag_embed((vectors == 0).all(2).to(cell.dtype))
        return (virial + virial.mT).flatten(1) / (2 * gram.det().sqrt()[:, None])

    def result(self, y: Tensor) -> Tensor:
        return y if self.is_recorded else y.detach()

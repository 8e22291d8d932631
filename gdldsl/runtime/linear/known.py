"""The basis of a map that is one fixed matrix on each pair of channels."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.layers import Exact


class _KnownBasis(nn.Module):
    """Coordinates [1, 1, a, b] times a unit `vector` give [1, entries, a, b]."""

    dimension = squares = 1

    def __init__(self, vector: Sequence[float]) -> None:
        super().__init__()
        self.vector = Exact(torch.tensor(vector, dtype=torch.float64).view(-1, 1, 1))

    def forward(self, coordinates: Tensor) -> Tensor:
        return torch.mul(self.vector(coordinates), coordinates)


def spanned_by(vector: Sequence[float]) -> Callable[..., nn.Module]:
    return lambda *_: _KnownBasis(vector)

"""Invariants of several vectors that no product of two gives: volumes, and the sheets of a cone.

Each module takes [rows, n, ..., k * frames], which are so many frames of k vectors in n dimensions.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.layers import Exact

_Rows = Sequence[Sequence[float]]


class Minors(nn.Module):
    """Of k vectors [..., n], for each j up to k the minors [..., C(n, j)] of the first j.

    Laplace's expansion never divides, so all derivatives hold where the vectors are dependent.
    """

    def __init__(self, size: int, count: int) -> None:
        super().__init__()
        sets = [list(itertools.combinations(range(size), j + 1)) for j in range(count)]
        place = {each: i for level in sets for i, each in enumerate(level)}
        terms = [
            [place[each[:t] + each[t + 1 :]], axis + size * ((j - t) % 2)]
            for j, level in enumerate(sets[1:], 1)
            for each in level
            for t, axis in enumerate(each)
        ]
        self.counts = [len(level) * len(level[0]) for level in sets[1:]]
        self.terms = nn.Buffer(torch.tensor(terms).long().view(-1, 2).T, persistent=False)

    def forward(self, vectors: Sequence[Tensor]) -> list[Tensor]:
        minors, start = [vectors[0]], 0
        for v, count in zip(vectors[1:], self.counts, strict=True):
            faces, axes = self.terms[:, start : start + count].unbind()
            terms = minors[-1].index_select(-1, faces) * torch.cat([v, -v], -1).index_select(
                -1, axes
            )
            minors.append(terms.unflatten(-1, (-1, len(minors) + 1)).sum(-1))
            start += count
        return minors


def _applied(matrix: Tensor, x: Tensor) -> Tensor:
    """Not by a matrix product, which mixed precision would round."""
    return (matrix * x.unsqueeze(-2)).sum(-1)


def _orthonormal(x: Tensor, count: int, metric: Tensor, soft: float) -> tuple[list[Tensor], Tensor]:
    """Gram-Schmidt with no length below `soft`: vectors [..., frames, n], and the volume lost."""
    rest = x.movedim(1, -1).unflatten(-2, (count, -1)).movedim(-3, 0)
    units, lengths = [], []
    for _ in range(count):
        lowered = _applied(metric, rest[0])
        square = (lowered * rest[0]).sum(-1, keepdim=True)
        fourth = square.square() + soft**4
        lengths.append(fourth**0.25)
        units.append(rest[0] / lengths[-1])
        rest = rest[1:] - (rest[1:] * lowered).sum(-1, keepdim=True) * (square / fourth * rest[0])
    return units, torch.cat(lengths, -1).prod(-1, keepdim=True)


class Volumes(nn.Module):
    """The `forms` [c, C(n, k)] on the minors of each frame: [rows, ..., 2 * frames * c].

    The first half is of the frame made orthonormal in `metric`, and so about a sign. The second
    grows with the frame's volume.
    """

    def __init__(self, count: int, forms: _Rows, metric: _Rows, soft: float) -> None:
        super().__init__()
        self.count, self.soft, self.minors = count, soft, Minors(len(metric), count)
        self.forms = Exact(torch.tensor(forms, dtype=torch.float64))
        self.metric = Exact(torch.tensor(metric, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        units, volume = _orthonormal(x, self.count, self.metric(x), self.soft)
        signs = _applied(self.forms(x), self.minors(units)[-1])
        return torch.cat([signs, signs * volume.asinh()], -2).flatten(-2)


class Cones(nn.Module):
    """Which way each frame points within the cone of each metric: [rows, ..., frames * c].

    Where `metrics` [c, n, n] is positive on a frame's span, no flow changes the sign of its minor
    on the `axes` [c, k, n]. Sylvester's criterion fades that sign to 0 where this ends.
    """

    def __init__(self, metrics: Sequence[_Rows], axes: Sequence[_Rows], soft: float) -> None:
        super().__init__()
        self.count, self.soft, self.minors = len(axes[0]), soft, Minors(len(axes[0]), len(axes[0]))
        self.metrics = Exact(torch.tensor(metrics, dtype=torch.float64))
        self.axes = Exact(torch.tensor(axes, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        signs = []
        for metric, axes in zip(self.metrics(x).unbind(), self.axes(x).unbind(), strict=True):
            units, _ = _orthonormal(x, self.count, metric, self.soft)
            frame = torch.stack(units, -2)
            sign = self.minors([_applied(axes, u) for u in units])[-1].sign()
            for minors in self.minors([_applied(frame, _applied(metric, u)) for u in units]):
                sign = sign * minors[..., :1].relu() ** 3
            signs.append(sign)
        return torch.cat(signs, -1).flatten(-2)

"""Invariants of several vectors that no product of two gives: volumes, and the sheets of a cone.

Each module takes [rows, n, ..., k * frames], which are so many frames of k vectors in n dimensions.
Within, a vector is [n, M] with all frames on the last axis, along which each step is then fast.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.layers import Exact

_Rows = Sequence[Sequence[float]]


class Minors(nn.Module):
    """Of k vectors [n, M], for each j up to k the minors [C(n, j), M] of the first j.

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
            terms = minors[-1].index_select(0, faces) * torch.cat([v, -v]).index_select(0, axes)
            minors.append(terms.unflatten(0, (-1, len(minors) + 1)).sum(1))
            start += count
        return minors


def _applied(matrix: Tensor, x: Tensor) -> Tensor:
    """Not by a matrix product, which mixed precision would round."""
    return (matrix.unsqueeze(-1) * x).sum(1)


def _orthonormal(x: Tensor, count: int, metric: Tensor, soft: float) -> tuple[list[Tensor], Tensor]:
    """Gram-Schmidt with no length below `soft`: the vectors, and the volume [M] that is lost."""
    rest = x.unflatten(-1, (count, -1)).movedim((-2, 1), (0, 1)).flatten(2).contiguous()
    units, volume = [], x.new_ones(())
    for _ in range(count):
        first, rest = rest[0], rest[1:]
        lowered = _applied(metric, first)
        square = (lowered * first).sum(0)
        fourth = square.square() + soft**4
        length = fourth.sqrt().sqrt()
        units.append(first / length)
        volume = volume * length
        rest = rest - (rest * lowered).sum(1, keepdim=True) * (square / fourth * first)
    return units, volume


def _by_frame(y: Tensor, x: Tensor, count: int) -> Tensor:
    """[c, M] -> [rows, ..., frames * c], for the frames of `x`."""
    return y.T.reshape(x.shape[0], *x.shape[2:-1], x.shape[-1] // count * y.shape[0])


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
        return torch.cat([_by_frame(y, x, self.count) for y in (signs, signs * volume.asinh())], -1)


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
            frame = torch.stack(units)
            sign = self.minors([_applied(axes, u) for u in units])[-1].sign()
            for minors in self.minors([(frame * _applied(metric, u)).sum(1) for u in units]):
                sign = sign * minors[:1].relu() ** 3
            signs.append(sign)
        return _by_frame(torch.cat(signs), x, self.count)

"""Filters of a grid's lowest Fourier modes, as one real matrix product along each axis."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.grid.cells import Shape
from gdldsl.runtime.layouts import Index


def _frequencies(count: int, axis: int, device: torch.device) -> Tensor:
    """Those computed along an axis. A real field needs no negative ones along the first."""
    return torch.arange(-(count // 2) if axis else 0, count // 2 + 1, device=device)


def _resolved(frequencies: Tensor, period: int) -> Tensor:
    """Twice each one's weight: 2 below half the period, and 0 above.

    At the half, m and -m are one wave. Each gets 1, since a mirror swaps them.
    """
    return (period - 2 * frequencies.abs()).clamp(-1, 1) + 1


def _wave_matrix(angles: Tensor, is_complex: bool) -> Tensor:
    """exp(-i angles) [modes, side] on real and imaginary parts: [modes, 2, parts * side]."""
    cos, sin = angles.cos(), angles.sin()
    of_real = torch.stack([cos, -sin], 1)
    return torch.cat([of_real, torch.stack([sin, cos], 1)], 2) if is_complex else of_real


def _fourier_matrices(
    counts: Shape, wraps: Sequence[bool], shape: Shape, dtype: torch.dtype, device: torch.device
) -> list[tuple[Tensor, Tensor]]:
    """For each axis, the analysis [modes * 2, parts * side] and the synthesis, of reversed shape.

    The first analysis also has the factor (1 - i) / 2, and counts each m > 0 for -m too.
    """
    found, exact = [], torch.promote_types(dtype, torch.float32)
    for axis, (count, wrap, side) in enumerate(zip(counts, wraps, shape, strict=True)):
        modes, period = _frequencies(count, axis, device), side if wrap else 2 * side
        steps = modes[:, None] * torch.arange(side, device=device) % period
        angles = 2 * math.pi * steps.to(exact) / period
        weights = _resolved(modes, period).to(exact) / (2 * period)
        synthesis = analysis = _wave_matrix(angles, axis > 0)
        if axis == 0:
            analysis = _wave_matrix(angles + math.pi / 4, False)
            weights = weights * (modes.clamp(max=1) + 1) * math.sqrt(0.5)
        analysis = analysis * weights[:, None, None]
        found.append((analysis.flatten(0, 1).to(dtype), synthesis.flatten(0, 1).T.to(dtype)))
    return found


class Fourier(nn.Module):
    """y(p) = the mean over cells q of x(q) k(p - q), for k(u) = sum of K(m) (cos + sin)(2 pi m.u).

    u is in periods: the side of an axis that wraps, and else twice that, with zeros beyond the
    grid. So the K(m) mean the same at any size. The `modes` m are the points of a torus with the
    sides `counts`, which the group permutes as it moves `vectors`.
    """

    def __init__(self, vectors: Index, counts: Shape, wraps: tuple[bool, ...]) -> None:
        super().__init__()
        self.counts, self.wraps, cpu = counts, wraps, torch.device("cpu")
        numbers, images = torch.arange(math.prod(counts), device=cpu).view(counts), []
        modes = torch.ones_like(numbers).nonzero()
        for move in range(len(vectors.images or vectors.signs)):
            moved = modes * modes.new_tensor(vectors.signs[move] if vectors.signs else 1)
            if vectors.images:
                moved = moved[:, modes.new_tensor(vectors.images[move]).argsort()]
            images.append(tuple(numbers[moved.unbind(1)].tolist()))
        self.modes = Index("modes", len(modes), tuple(images))
        steps = [_frequencies(count, axis, cpu) for axis, count in enumerate(counts)]
        computed = torch.stack(torch.meshgrid(*steps, indexing="ij"), -1)
        pairs = numbers[torch.stack([computed, -computed], -2).unbind(-1)].flatten()
        self.pairs = nn.Buffer(pairs.to(torch.get_default_device()), persistent=False)

    def paired(self, kernel: Tensor) -> Tensor:
        """K(m) above K(-m), for each m that is computed: [modes * groups, 2 * inputs, outputs]."""
        pairs = _selected(kernel, 0, self.pairs).unflatten(0, (-1, 2)).transpose(1, 2)
        return pairs.reshape(-1, 2 * kernel.shape[2], kernel.shape[3])

    def mapped(self, z: Tensor, kernel: Tensor) -> Tensor:
        """z (K(m) + i K(-m)): [N, modes, 2, groups, inputs] -> [N, modes, 2, groups, outputs]."""
        pairs, (count, modes, _, groups, _) = self.paired(kernel), z.shape
        real, imaginary = z.permute(2, 1, 3, 0, 4).unbind()
        both = torch.cat([real, -imaginary, imaginary, real], -1)
        y = both.reshape(modes * groups, 2 * count, pairs.shape[1]).bmm(pairs)
        return y.view(modes, groups, count, 2, pairs.shape[2]).permute(2, 0, 3, 1, 4)

    def through(
        self, x: Tensor, shape: Shape, kernel: Tensor, matrices: Sequence[tuple[Tensor, Tensor]]
    ) -> Tensor:
        def along(axis: int, matrix: Tensor, z: Tensor, features: int) -> Tensor:
            z = z.reshape(-1, matrix.shape[1], math.prod(shape[axis + 1 :]) * groups * features)
            return matrix.expand(z.shape[0], -1, -1).bmm(z)

        z, (_, groups, inputs, outputs) = x, kernel.shape
        for axis, (analysis, _) in enumerate(matrices):
            z = along(axis, analysis, z, inputs)
        z = self.mapped(z.reshape(-1, len(self.pairs) // 2, 2, groups, inputs), kernel)
        for axis, (_, synthesis) in reversed(list(enumerate(matrices))):
            z = along(axis, synthesis, z, outputs)
        return z.reshape(*x.shape[:-1], groups * outputs)

    @tuned
    def forward(self, x: Tensor, shape: Shape, kernel: Tensor) -> Tensor:
        """[..., cells, groups * inputs], by `kernel` [modes, groups, inputs, outputs]."""
        matrices = _fourier_matrices(self.counts, self.wraps, shape, kernel.dtype, x.device)
        return self.through(x, shape, kernel, matrices)

    def responses(self, kernel: Tensor) -> Tensor:
        """Real matrices [n, 2 * inputs, 2 * outputs], the largest norm of which is the filter's."""
        a, b = (self.paired(kernel) * math.sqrt(0.5)).chunk(2, 1)
        return torch.cat([torch.cat([a, b], 2), torch.cat([-b, a], 2)], 1)

"""Upper bounds on the Euclidean norms of linear maps, and the pieces of a stage with a cap."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.graph.messages import sum_neighbours
from gdldsl.runtime.grid.convolution import Convolution
from gdldsl.runtime.linear.tying import _TiedLayer
from gdldsl.runtime.scaling import Rescale, Standardize
from gdldsl.runtime.segments import Segments, _per_row, _segment_sizes, segment_sum
from gdldsl.runtime.spectral.modes import ModeFilter


def _largest_norm(matrices: Tensor) -> Tensor:
    """At least the largest singular value among `matrices` [n, a, b], and smooth in them.

    It is the p-th root of the sum of their p-th powers, for p = 256, or 32 if they are large.
    """
    matrices = matrices.to(torch.promote_types(matrices.dtype, torch.float32))
    matrices = matrices if matrices.shape[1] <= matrices.shape[2] else matrices.mT
    bound, tiny = matrices.new_ones(()), torch.finfo(matrices.dtype).tiny
    with torch.autocast("cpu" if matrices.is_meta else matrices.device.type, enabled=False):
        for squarings in range(8 if matrices.shape[1] <= 128 else 5):
            matrices = matrices @ matrices.mT if squarings else matrices
            size = (matrices.square().sum() + tiny).sqrt()
            bound, matrices = bound * size ** (0.5**squarings), matrices / size
    return bound


def dense_norm(linear: nn.Linear) -> Tensor:
    return _largest_norm(linear.weight[None])


def _over_terms(tying: Any, matrices: Sequence[Tensor]) -> Tensor:
    """A mean of m numbers has the norm 1 / sqrt(m), and giving one to b places sqrt(b)."""
    if not hasattr(tying, "patterns"):
        return _largest_norm(matrices[0])
    reads = [tying.sharing.reads.sizes[i] for i in tying.sharing.reads.free]
    norms = []
    for pattern, each in zip(tying.patterns, matrices, strict=True):
        read = math.prod(dict(zip(pattern.reads, reads, strict=True)).values())
        written = math.prod(tying.free) / math.prod(tying.free[i] for _, i in pattern.diagonals)
        norms.append(math.sqrt(written / read) * _largest_norm(each))
    return torch.stack(norms).sum()


def tied_norm(layer: _TiedLayer) -> Tensor:
    tying = layer.tying
    matrices = tying(layer.weight).view(tying.terms, -1, tying.inputs, tying.outputs)
    return _over_terms(tying, matrices.unbind())


def kernel_norm(layer: Convolution) -> Tensor:
    """A cell lies in as many windows as a window has cells."""
    kernels = layer.tying(layer.weight).view(layer.tying.terms, *layer.kernel_shape).unbind()
    stacked = [kernel.transpose(0, 1).flatten(1, 2) for kernel in kernels]
    return math.sqrt(layer.kernel_shape[0]) * _over_terms(layer.tying, stacked)


def filter_norm(layer: ModeFilter) -> Tensor:
    """The modes are orthogonal, so it is the largest among their maps."""
    kernels = layer.tying(layer.weight).view(layer.tying.terms, *layer.kernel_shape).unbind()
    return _over_terms(layer.tying, [layer.transform.responses(kernel) for kernel in kernels])


def within_cap(cap: Tensor | float, *norms: Tensor) -> Tensor:
    """The factor, 1 at most, that brings the sum of some maps with these `norms` under `cap`."""
    return cap / (torch.stack(norms).sum() - cap).relu().add(cap)


def fold_half(x: Tensor, channels: int) -> Tensor:
    """The absolute value of every other channel. Unlike ReLU, it wastes nothing of a cap."""
    by_channel = x.unflatten(-1, (-1, channels))
    folded = torch.arange(channels, device=x.device) % 2 == 0
    return torch.where(folded, by_channel.abs(), by_channel).flatten(-2)


def _by_root_of_size(x: Tensor, segments: Segments) -> Tensor:
    return x * _per_row(_segment_sizes(segments).clamp(min=1).to(x.dtype).rsqrt(), x)


def balanced_neighbours(x: Tensor, graph: Graph) -> Tensor:
    """The sum over edges j -> i of x_j / sqrt(out-degree j * in-degree i), of norm 1 at most."""
    return _by_root_of_size(sum_neighbours(_by_root_of_size(x, graph.source), graph), graph.target)


def balanced_sum(x: Tensor, segments: Segments) -> Tensor:
    """The sum of each owner's n rows over sqrt(n). Its norm is at most 1."""
    return _by_root_of_size(segment_sum(x, segments), segments)


class StandardizeAlike(Standardize):
    """One factor for all channels, so that a cap treats them alike."""

    def factor(self) -> Tensor:
        return self.scale.abs().min()


class RescaleAlike(Rescale):
    """One factor for all channels, so that a cap treats them alike."""

    def factor(self) -> Tensor:
        return self.scale.abs().max().clamp(min=1e-30)

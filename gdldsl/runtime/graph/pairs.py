"""States on the ordered pairs of a set's elements within each sample."""

from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import _read_size, tuned
from gdldsl.runtime.segments import Segments, _per_row, _segment_sizes, gather, segment_sum

# A sample of n elements takes n^2 states, and a layer n^3 products.
_MOST_PAIRED = 256


class NodePairs(NamedTuple):
    """The rows of a state on pairs: blocks [samples, n, n], one after the other.

    `first` and `second` give the two elements of each pair, and `diagonal` each element's pair with
    itself. `blocks` say which of their places [samples, n] hold an element rather than padding.
    """

    first: Segments
    second: Segments
    diagonal: Segments
    ranks: Tensor  # each element's place in its sample
    blocks: list[Tensor]

    def of(self, first: Segments, second: Segments) -> Segments:
        """The pair of each edge, from its two ends."""
        rows = gather(self.diagonal.index - self.ranks, first) + gather(self.ranks, second)
        return Segments(rows, self.diagonal.total)


@tuned
def _size_classes(sizes: Tensor, elements: int) -> list[tuple[Tensor, int]]:
    """The samples and the side of each block: here one, which is padded to the largest."""
    everyone = torch.arange(sizes.shape[0], device=sizes.device)
    return [(everyone, _read_size(torch.cat([sizes, sizes.new_ones(1)]).max()))]


def pairs_within(field: str, samples: Segments) -> NodePairs:
    """All pairs of the elements of the set `field` that have the same one of `samples`."""
    sizes, count = _segment_sizes(samples), samples.index.shape[0]
    numbers = torch.arange(count, device=sizes.device)
    order, starts = (samples.index * count + numbers).argsort(), sizes.cumsum(0) - sizes
    ranks = torch.empty_like(order).scatter(0, order, numbers) - gather(starts, samples)
    firsts, seconds, blocks = [], [], []
    for members, side in _size_classes(sizes, count):
        if isinstance(side, int) and not torch.compiler.is_compiling() and side > _MOST_PAIRED:
            limit = f"takes samples of at most {_MOST_PAIRED} elements"
            raise ValueError(f"{field}: `order=2` {limit}, got {side}")
        steps = torch.arange(side, device=sizes.device)
        blocks.append(steps < sizes[members, None])
        # Padding stands for one more element, which nothing reads.
        places = torch.where(blocks[-1], starts[members, None] + steps, count)
        nodes = torch.cat([order, order.new_full((1,), count)])[places]
        firsts.append(nodes[:, :, None].expand(-1, -1, side).flatten())
        seconds.append(nodes[:, None].expand(-1, side, -1).flatten())
    first, second = (Segments(torch.cat(each), count + 1) for each in (firsts, seconds))
    rows = torch.arange(first.index.shape[0], device=sizes.device)
    diagonal = segment_sum(rows * (first.index == second.index), first)[:-1]
    return NodePairs(first, second, Segments(diagonal, rows.shape[0]), ranks, blocks)


def from_ends(first: Tensor, second: Tensor, pairs: NodePairs) -> Tensor:
    """first_i + second_j: two of [N, ...] -> [pairs, ...]."""
    padding = first.new_zeros(1, *first.shape[1:])
    ends = torch.cat([first, padding]), torch.cat([second, padding])
    return gather(ends[0], pairs.first) + gather(ends[1], pairs.second)


def over_partners(x: Tensor, pairs: NodePairs) -> Tensor:
    """The mean of x_ij over the n elements j, times log2(1 + n): [pairs, ...] -> [N, ...]."""
    real = (pairs.second.index < pairs.ranks.shape[0]).to(x.dtype)
    sizes = segment_sum(real, pairs.first)
    share = real * gather((1 + sizes).log2() / sizes.clamp(min=1), pairs.first)
    return segment_sum(x * _per_row(share, x), pairs.first)[:-1]


def through_thirds(left: Tensor, right: Tensor, pairs: NodePairs) -> Tensor:
    """For each feature, what i and j have in common: the sum over k of left_ik right_kj.

    The factors are centred over the sample, or else what all pairs share would drown a path of
    edges at every doubling of its length. Their means over k come back as terms of their own. The
    sum is divided by sqrt(1 + its mean square over the sample).
    """
    counts = [real.shape[0] * real.shape[1] ** 2 for real in pairs.blocks]
    flat, results = (left.flatten(1), right.flatten(1)), []
    parts = (x.split(counts) if len(counts) > 1 else [x] for x in flat)
    for real, *factors in zip(pairs.blocks, *parts, strict=True):
        samples, side = real.shape
        mask = (real[:, None, :, None] & real[:, None, None]).to(left.dtype)
        size = real.sum(1).clamp(min=1).to(left.dtype).view(-1, 1, 1, 1)
        a, b = (mask * x.unflatten(0, (samples, side, side)).movedim(-1, 1) for x in factors)
        rows, columns = a.sum(3, keepdim=True) / size, b.sum(2, keepdim=True) / size
        a = a.addcmul(mask, rows.sum(2, keepdim=True) / size, value=-1)
        b = b.addcmul(mask, columns.sum(3, keepdim=True) / size, value=-1)
        product = a @ b
        scale = (1 + product.square().sum((2, 3), keepdim=True) / size**2).rsqrt()
        results.append((rows + columns).addcmul(product, scale).movedim(1, -1).flatten(0, 2))
    return torch.cat(results).unflatten(1, left.shape[1:])

"""Canonical forms under a permutation group, which tell it from any larger one."""

import itertools

import torch
from torch import Tensor, nn

from gdldsl.runtime.layouts import Index
from gdldsl.runtime.stabilizers import stabilizer_chain


class Canonical(nn.Module):
    """w(x) g f(g^-1 x) for each channel x of [..., channels * points], which is equivariant.

    g^-1 x is the greatest image of x in lexicographic order. f compares the pairs of points whose
    order this leaves open: under the even permutations, the last two. The weight w falls smoothly
    to 0 at each tie that would leave g open.
    """

    def __init__(self, points: Index, channels: int) -> None:
        super().__init__()
        chain = stabilizer_chain(points.images)
        self.bases, self.counts = list(chain), [len(level) for level in chain.values()]
        moves = [move for level in chain.values() for move in level.values()]
        pairs = itertools.combinations(range(points.size), 2)
        open_pairs = [(p, q) for p, q in pairs if q not in chain.get(p, ())]
        self.moves = nn.Buffer(torch.tensor(moves), persistent=False)
        self.pairs = nn.Buffer(torch.tensor(open_pairs).T, persistent=False)
        # Few samples have a gap below this, however many pairs are compared.
        self.gap = max(0.2 / len(moves), 1e-3)
        self.weight = nn.Parameter(torch.randn(channels, len(open_pairs)) / len(open_pairs) ** 0.5)
        self.bias = nn.Parameter(torch.randn(channels, points.size) / 2)

    def forward(self, x: Tensor) -> Tensor:
        x = x.unflatten(-1, self.bias.shape)
        order, factors = self.moves[0].expand(x.shape), []
        for base, moves in zip(self.bases, self.moves.split(self.counts), strict=True):
            scores = x.gather(-1, order.index_select(-1, moves[:, base]))
            best = scores.argmax(-1, keepdim=True)
            squares = ((scores.gather(-1, best) - scores) / self.gap).square()
            factors.append((squares / (1 + squares)).scatter(-1, best, 1.0))
            order = order.gather(-1, moves[best[..., 0]])
        first, second = (x.gather(-1, order.index_select(-1, end)) for end in self.pairs.unbind())
        y = ((20 * (first - second)).tanh() * self.weight).sum(-1, keepdim=True) + self.bias
        y = y * torch.cat(factors, -1).prod(-1, keepdim=True)
        return torch.zeros_like(y).scatter(-1, order, y).flatten(-2)

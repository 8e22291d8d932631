"""Splits an equivariant map into the parts that are solved apart. The compiler sizes maps by it."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gdldsl.runtime.layouts import Index, Layout

# Positions among the source's free indices, and among the target's, that hold the same label.
_Block = tuple[tuple[int, ...], tuple[int, ...]]


class _Side(NamedTuple):
    """Positions in `Layout.indices`, by the part that they play in a map."""

    shared: list[int]  # each element is mapped to itself, with the same weights
    free: list[int]  # handled in closed form
    own: list[int]  # each element is mapped to itself, with weights that depend on its position
    mixed: list[int]  # the rows or columns of the weight matrix, the channels among them


def _aligned(source: Layout, target: Layout, across: Collection[str]) -> list[tuple[int, int]]:
    """The pairs of axes along which an element reads itself alone."""
    pairs: list[tuple[int, int]] = []
    for name in dict.fromkeys(axis.name for axis in source.axes if axis.name not in across):
        here, there = (
            [i for i, a in enumerate(s.axes) if a.name == name] for s in (source, target)
        )
        if len(here) == len(there):
            pairs += zip(here, there, strict=True)
    return pairs


def _side(layout: Layout, aligned: Sequence[int], shared: bool) -> _Side:
    same = list(aligned) if shared else []
    free = [i for i, index in enumerate(layout.indices) if index.free and i not in same]
    own = [i for i in aligned if i not in same + free]
    mixed = [i for i in range(len(layout.indices)) if i not in same + free + own]
    return _Side(same, free, own, mixed)


def _partitions(blocks: Sequence[_Block], most: int) -> Iterator[list[_Block]]:
    """Every way to merge `blocks` into at most `most`."""
    if not blocks:
        yield []
        return
    last = blocks[-1]
    for rest in _partitions(blocks[:-1], most):
        for i, (sources, targets) in enumerate(rest):
            yield [*rest[:i], (sources + last[0], targets + last[1]), *rest[i + 1 :]]
        if len(rest) < most:
            yield [*rest, last]


class Sharing:
    """The structure of all equivariant maps from `source` to `target`.

    Under every permutation of n labels, a basis of these is one sum-and-broadcast for each
    partition of the free indices into at most n blocks of equal labels. Each such pattern has a
    weight matrix over the other indices, tied along the orbits of the group's generators.
    """

    def __init__(
        self, source: Layout, target: Layout, across: Collection[str], shared: bool
    ) -> None:
        self.source, self.target = source, target
        self.pairs = _aligned(source, target, across)
        self.reads = _side(source, [here for here, _ in self.pairs], shared)
        self.writes = _side(target, [there for _, there in self.pairs], shared)

    def patterns(self) -> list[list[_Block]]:
        blocks: dict[Index, list[_Block]] = {}
        partners = dict(self.pairs)
        for i, position in enumerate(self.reads.free):
            partner = (self.writes.free.index(partners[position]),) if position in partners else ()
            blocks.setdefault(self.source.indices[position], []).append(((i,), partner))
        for i, position in enumerate(self.writes.free):
            if position not in partners.values():
                blocks.setdefault(self.target.indices[position], []).append(((), (i,)))
        each = (_partitions(found, index.size) for index, found in blocks.items())
        return [[block for part in parts for block in part] for parts in itertools.product(*each)]

    def own_indices(self) -> list[Index]:
        """The indices that source and target have in common, with the signs of both."""
        indices = []
        for here, there in zip(self.reads.own, self.writes.own, strict=True):
            one, other = self.source.axes[here], self.target.axes[there]
            signs = one.signs or other.signs
            if one.signs and other.signs:
                rows = zip(one.signs, other.signs, strict=True)
                signs = tuple(tuple(a * b for a, b in zip(*row, strict=True)) for row in rows)
            indices.append(one._replace(signs=signs))
        return indices

"""How a group acts on a tensor, index by index. The compiler shares these types."""

import math
from typing import NamedTuple

# The numbers that stand for the distance of a neighbour.
RADIAL_WAVES = 10
RADIAL_WIDTH = 64  # of the network that weighs an interaction's routes by that distance


class Index(NamedTuple):
    """One index of a tensor, with a row in each table for each generator g, or else no rows.

    g takes the number at i to `images[g][i]`, times `signs[g][i]`, or else applies `matrices[g]`.
    Equal `free` indices are permuted together in every way. Each A of `flows` moves it by exp(tA).
    """

    name: str
    size: int
    images: tuple[tuple[int, ...], ...] = ()
    signs: tuple[tuple[int, ...], ...] = ()
    matrices: tuple[tuple[tuple[float, ...], ...], ...] = ()
    free: bool = False
    flows: tuple[tuple[tuple[float, ...], ...], ...] = ()


class Layout(NamedTuple):
    """A tensor [..., *axes, features], whose features are [channels, *fibre] flattened.

    Indices with matrices come last. The values are symmetric in the last `symmetric` indices.
    Learned features are [*fibre, channels] instead, which suits matrix products.
    """

    axes: tuple[Index, ...]
    channels: int
    fibre: tuple[Index, ...] = ()
    symmetric: int = 0
    channels_last: bool = False

    @property
    def features(self) -> int:
        return self.channels * math.prod(index.size for index in self.fibre)

    @property
    def around(self) -> tuple[int, int]:
        """How many entries the indices before the channels have, and those after."""
        axes, fibre = (math.prod(index.size for index in each) for each in (self.axes, self.fibre))
        return (axes * fibre, 1) if self.channels_last else (axes, fibre)

    @property
    def indices(self) -> tuple[Index, ...]:
        channels = (Index("", self.channels),)
        return self.axes + (self.fibre + channels if self.channels_last else channels + self.fibre)

    @property
    def dense(self) -> int:
        """How many of the last indices are acted on by matrices, rather than permuted."""
        return self.symmetric or sum(bool(index.matrices or index.flows) for index in self.fibre)


def learned(axes: tuple[Index, ...], fibre: tuple[Index, ...], channels: int) -> Layout:
    """Hidden features [..., *axes, fibre * channels], which the group only permutes."""
    return Layout(axes, channels, fibre, channels_last=bool(fibre))

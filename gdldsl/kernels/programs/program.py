"""A program says what is done for each row: a node, an edge or a sample.

It is a list of nodes, each a vector of `width` numbers made from earlier ones. It holds numbers
alone, and is the key under which its machine code is kept.

| `op` | `args` | `data` | Is |
|---|---|---|---|
| `constant` | | the number | that number in each lane |
| `load` | perhaps a `row` | `Place` | numbers of an operand |
| `current` | | `Place` | numbers of a result, as the rows before have left them |
| one of `POINTWISE` | as wide as itself | | lane by lane |
| `spread`, `total` | x | | one number in each lane; the sum of the lanes |
| `part`, `join` | x; the pieces | the offset | some lanes of x; the pieces side by side |
| `row` | x | a count n | floor(x), held within 0..n-1; it picks a row of a shared table |
| `dense` | x | `Matrix` | x times a matrix in a shared operand |
| `tied` | x | `Tied` | x times a matrix of repeated blocks; on a CPU, and with no derivative |
| `add_to` | x, perhaps a `row` | `Place` | adds x to a result |
| `outer_to` | x, y | `Matrix` | adds the outer product of x and y to a shared result |
| `set` | x, the `current` | `Place` | replaces numbers of a result: a fold, such as a maximum |
"""

import hashlib
import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

# How a row finds its numbers in an array. From 1 on, it is by that one of its `Rows.indices`.
SHARED, OWN = -1, 0

UNARY = ("neg", "exp", "sqrt", "tanh", "sigmoid", "erf", "detach")
BINARY = ("add", "sub", "mul", "div")
POINTWISE = (*UNARY, *BINARY, "if_less")  # if_less(a, b, x, y) is x if a < b, else y
WRITES = ("add_to", "outer_to", "set")


class Array(NamedTuple):
    """An operand or a result: [rows, *shape], or just `shape` if it is shared.

    A result begins as `start`, which stays where no row writes.
    """

    shape: tuple[int, ...]
    index: int = OWN  # type: ignore[assignment]  # hides tuple.index, which has no use here
    start: float = 0.0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Place(NamedTuple):
    """Lane i is number `offset + i * step` of the array's row, plus `stride` times a `row`."""

    array: int
    offset: int = 0
    step: int = 1
    stride: int = 0


class Matrix(NamedTuple):
    """The entry (i, j) is number `offset + i * down + j * across` of a shared array."""

    array: int
    offset: int
    down: int
    across: int

    @property
    def transposed(self) -> "Matrix":
        return self._replace(down=self.across, across=self.down)


class Tied(NamedTuple):
    """A matrix made of the blocks [count, height, width] of a shared array, and else of zeros.

    For each of `terms` (p, q, block, sign), the p-th `height` lanes of x times that block and sign
    are added to the q-th `width` lanes.
    """

    array: int
    height: int
    width: int
    terms: tuple[tuple[int, int, int, int], ...]


class Node(NamedTuple):
    op: str
    args: tuple[int, ...]
    width: int
    data: Any = None


@dataclass(frozen=True, eq=False)
class Program:
    """The `nodes` stand in a good order to compute them in.

    A fold has no derivative of its own. Its `surrogate` is a sum that takes the operands and then
    the results, and whose first derivatives by the operands are those of the fold.
    """

    operands: tuple[Array, ...]
    results: tuple[Array, ...]
    nodes: tuple[Node, ...]
    surrogate: "Program | None" = None
    # What has been made of it: derivatives, and each back end's kernels.
    derived: dict[object, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def digest(self) -> str:
        """Stands for the content, on disk too."""
        return hashlib.sha256(repr((self.operands, self.results, self.nodes)).encode()).hexdigest()

    @cached_property
    def has_indices(self) -> bool:
        """Whether a row finds its numbers in some array by an index."""
        return any(array.index > OWN for array in self.operands + self.results)

    @property
    def written(self) -> list[int]:
        """The results that some node writes."""
        return sorted({node.data.array for node in self.nodes if node.op in WRITES})

    def results_by_owner(self) -> dict[int, list[int]]:
        """What the pass over the rows writes that sorts them by each index.

        The last pass also has the results that no index finds.
        """
        indices = {number: self.results[number].index for number in self.written}
        last, passes = max([OWN, *indices.values()]), dict[int, list[int]]()
        for number in sorted(indices, key=indices.__getitem__):
            passes.setdefault(indices[number] if indices[number] > OWN else last, []).append(number)
        return passes

    def only(self, results: set[int]) -> "Program":
        """The same arrays, with just the nodes that these `results` need."""
        live = needed(self.nodes, results)
        kept = [number for number, is_live in enumerate(live) if is_live]
        return Program(self.operands, self.results, renumbered(self.nodes, kept))


def needed(nodes: Sequence[Node], results: Container[int]) -> list[bool]:
    """For each node, whether it writes one of `results`, or such a write depends on it."""
    live = [node.op in WRITES and node.data.array in results for node in nodes]
    for number in reversed(range(len(live))):
        if live[number]:
            for arg in nodes[number].args:
                live[arg] = True
    return live


def renumbered(nodes: Sequence[Node], order: list[int]) -> tuple[Node, ...]:
    numbers = {old: new for new, old in enumerate(order)}
    return tuple(
        Node(op, tuple([numbers[arg] for arg in args]), width, data)
        for op, args, width, data in map(nodes.__getitem__, order)
    )

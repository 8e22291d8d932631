"""What a call will cost, from one that was counted. Unlike a clock, that repeats with the seed.

The unit of work is one multiplication within a matrix product.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from gdldsl.blueprint.localities import AllPairs, Nearest, Search
from gdldsl.blueprint.model import Blueprint
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import grid_names

SECOND = 1.5e10  # the work that one core does in about that time, in float64
WORK_A_NUMBER = 60  # to write one to memory
WORK_A_COPY = 120  # of one weight, which is mostly to get new memory
WORK_AN_OPERATION = 6e4  # to call one from Python
WITH_BACKWARD = 3  # a forward pass and its derivative, in forward passes
LIVE_RESULTS = 4  # of the largest size, which a call without a graph holds at once
BYTES = 8

Extents = Mapping[str | None, int]


class Price(NamedTuple):
    work: float
    memory: float  # in bytes, at the peak


@dataclass
class Usage:
    """Of some operations. `written` and `largest` count the numbers in their results."""

    multiplications: float = 0
    written: float = 0
    largest: float = 0

    @property
    def work(self) -> float:
        return self.multiplications + WORK_A_NUMBER * self.written

    def held(self, graph: bool) -> float:
        """The most numbers in memory. Autograd keeps about every second result."""
        return LIVE_RESULTS * self.largest + (self.written / 2 if graph else 0)


@dataclass(frozen=True)
class Cost:
    """Of a model. The default is that of one which was not measured.

    Work on the inputs is a sum of terms, each in proportion to the rows of one domain or to the
    pairs of neighbours, and perhaps to the cells of a grid. So on another batch it grows by no more
    than the one of these that grows most.
    """

    weights: int = 0
    overhead: float = 0  # the work of every call, whatever its batch
    setup: Usage = field(default_factory=Usage)  # on the weights alone, kept in evaluation mode
    growing: Usage = field(default_factory=Usage)  # on the inputs, in the measured batch
    rows: Extents = field(default_factory=dict)  # of that batch
    cells: Extents = field(default_factory=dict)
    pairs: int = 0
    pair_share: float = 0  # of `growing`
    operations: int = 0  # in a call, which are part of `overhead`

    def of_sample(self, sized: Blueprint) -> float:
        """The work that one more ordinary sample adds, at the sizes of `sized`."""
        return max(self.growing.work * self._more_cells(sized), 1.0)

    def of_call(self, batch: Batch, is_training: bool = False, graph: bool = False) -> Price:
        """With a `graph`, that includes its derivative."""
        times = self.growth(batch)
        work = self.overhead + self.growing.work * times + (is_training or graph) * self.setup.work
        held = (
            self.weights * (1 + graph) + self.setup.held(graph) + self.growing.held(graph) * times
        )
        return Price(work * (WITH_BACKWARD if graph else 1), BYTES * held)

    def of_copies(self, count: int) -> Price:
        """Of the weights, or with none of new values. The model then has to set them up again."""
        # A module of many operations has about as many Python objects to copy.
        work = max(count, 1) * self.weights * WORK_A_COPY + self.setup.work
        work += count * self.operations * WORK_AN_OPERATION
        return Price(work, BYTES * ((1 + count) * self.weights + self.setup.held(False)))

    def growth(self, batch: Batch) -> float:
        """How many times `growing` a call on `batch` takes."""
        times = max((batch.count(rows) / max(n, 1) for rows, n in self.rows.items()), default=1.0)
        if self.pair_share:
            times += self.pair_share * (count_pairs(batch) / self.pairs - times)
        return max(times, 1e-3) * self._more_cells(batch.blueprint)

    def _more_cells(self, sized: Blueprint) -> float:
        return max((n / self.cells[g] for g, n in cells_of(sized).items() if self.cells), default=1)


BEYOND_MEASURE = Cost(growing=Usage(math.inf))


def cells_of(sized: Blueprint) -> dict[str | None, int]:
    return {name: sized.lookup.grid(name).size for name in grid_names(sized)}


def count_pairs(batch: Batch) -> int:
    """Those that searches find, and those that hold a state."""
    blueprint = batch.blueprint
    paired = (torch.bincount(batch.sample_of(name)) for name in blueprint.paired_sets)
    found = sum(_neighbours(batch, search) for search in blueprint.searches)
    return found + sum(int(sizes.square().sum()) for sizes in paired)


def _neighbours(batch: Batch, search: Search) -> int:
    owners = batch.sample_of(batch.blueprint.input(search.points).site.rows)
    sizes = torch.bincount(owners)
    if isinstance(search, AllPairs):
        return int((sizes * (sizes - 1)).sum())
    if isinstance(search, Nearest):
        return int((sizes * (sizes - 1).clamp(0, search.k)).sum())
    if search.cell:
        return len(owners)  # cells are drawn at one density
    owners, order = owners.sort()
    points, others = batch.fields[search.points].detach().flatten(1)[order], sizes[owners]
    first = torch.repeat_interleave(others)
    places = torch.arange(len(first)) - (others.cumsum(0) - others)[first]
    second = (sizes.cumsum(0) - sizes)[owners[first]] + places
    is_near = (points[first] - points[second]).norm(dim=1) <= search.r
    return int((is_near & (first != second)).sum())

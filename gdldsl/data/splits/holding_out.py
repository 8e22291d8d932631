"""Splits that take no chance: the end of an order, and the smallest groups."""

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Selection
from gdldsl.data.splits.strata import Groups, Strata


def divider_of(dataset: Dataset, seed: int, groups: Groups | None, kept: Array | None) -> Strata:
    """The way of holding out that the `train` block asks for."""
    arguments = dataset, np.random.default_rng(seed), groups, kept
    if "order_by" in dataset.annotations:
        return Latest(*arguments)
    if dataset.blueprint.train.hold_out == "smallest":
        return Smallest(*arguments)
    return Strata(*arguments)


class Smallest(Strata):
    """Holds out the smallest groups; among equals, those that come first in the data."""

    def draw(self, pool: Selection, share: float) -> Selection:
        members = self._members(pool)
        groups, firsts, sizes = np.unique(
            self._group_of[members], return_index=True, return_counts=True
        )
        order = np.lexsort((firsts, sizes))
        order = order[~np.isin(groups[order], self._kept)]
        count = _nearest(sizes[order], share * len(members))
        return self._rows(pool, members[firsts[order[:count]]])


class Latest(Strata):
    """Holds out the end of `order_by`, where a group stands at its first row.

    What is left is all earlier than what is held out, so a group's later rows may go unused.
    """

    def draw(self, pool: Selection, share: float) -> Selection:
        units, steps = self._steps(pool)
        count = _nearest(np.bincount(steps)[::-1], share * len(units))
        return self._rows(pool, units[steps > steps.max(initial=0) - count])

    def deal(self, pool: Selection, parts: int) -> list[Selection]:
        """All but the first of `parts + 1` consecutive blocks."""
        units, steps = self._steps(pool)
        sizes = np.bincount(steps)
        blocks = ((sizes.cumsum() - sizes / 2) * (parts + 1) // max(len(units), 1))[steps]
        return [self._rows(pool, units[blocks == part + 1]) for part in range(parts)]

    def rest(self, pool: Selection, held_out: Selection) -> Selection:
        places = self._places()
        start = min(places[name][rows].min(initial=np.inf) for name, rows in held_out.items())
        is_kept = np.isin(self._group_of, self._kept)
        return {
            name: rows & ((places[name] < start) | is_kept[self._unit_of[name]])
            for name, rows in pool.items()
        }

    def _places(self) -> dict[str, Array]:
        """For each output, the rank of each row in the order."""
        data, order = self.dataset, self.dataset.annotations["order_by"]
        ranks = np.unique(order.values, axis=0, return_inverse=True)[1].ravel().astype(float)
        return {output.name: ranks[data.annotated_rows(order, output)] for output in data.outputs}

    def _steps(self, pool: Selection) -> tuple[Array, Array]:
        """The units that may be held out, and the rank of the place where their group starts."""
        starts = np.full(self._group_of.max() + 1, np.inf)
        for name, places in self._places().items():
            rows = pool[name]
            np.minimum.at(starts, self._group_of[self._unit_of[name][rows]], places[rows])
        members = self._members(pool)
        units = members[~np.isin(self._group_of[members], self._kept)]
        return units, np.unique(starts[self._group_of[units]], return_inverse=True)[1]


def _nearest(sizes: Array, total: float) -> int:
    """How many of the first `sizes` add up nearest to `total`: at least one, but never all."""
    return int(np.abs(sizes[:-1].cumsum() - total).argmin()) + 1 if len(sizes) > 1 else 0

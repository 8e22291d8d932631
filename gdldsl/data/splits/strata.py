"""Random divisions of a data set that keep the proportions of its targets, and its groups whole."""

from collections.abc import Mapping

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Selection
from gdldsl.data.fields import Field
from gdldsl.data.links.twins import pair_keys

Groups = Mapping[str, Array]
"""For each output, a number from 0 for each row. Rows with the same one are copies."""

QUANTILES = 5  # the strata of a target that is a number
OUTSIZED = 4  # times the mean size of a group


class Strata:
    """Divides groups of units. A unit is a sample where there are several, else an output's row.

    Groups stand in a line, sorted by their targets and sizes, and shuffled among equals. Every
    k-th of them then has each class in its proportion, to within one group. Groups with a `kept`
    sample are never drawn, nor is an outsized one that alone would fill a held-out part.
    """

    def __init__(
        self,
        dataset: Dataset,
        random: np.random.Generator,
        groups: Groups | None = None,
        kept: Array | None = None,
    ) -> None:
        self.dataset, self._random = dataset, random
        self.noun = "samples" if dataset.num_samples > 1 else "rows"
        self._unit_of, self._total = _units(dataset)
        self._group_of = np.arange(self._total)
        if groups is not None:
            for name, units in self._unit_of.items():
                self._group_of[units] = self._total + groups[name]
        self._kept = np.zeros(0, int) if kept is None else self._group_of[kept]

    def count(self, pool: Selection) -> int:
        """The number of units."""
        return len(self._members(pool))

    def sizes(self, pool: Selection) -> Array:
        """The number of units in each group."""
        sizes = np.bincount(self._group_of[self._members(pool)])
        return sizes[sizes > 0]

    def deal(self, pool: Selection, parts: int) -> list[Selection]:
        line = self._line(pool, 1 / parts)
        return [self._rows(pool, line[part::parts]) for part in range(parts)]

    def draw(self, pool: Selection, share: float) -> Selection:
        """About `share` of the groups of `pool`: at least one, but never the only one."""
        line = self._line(pool, share)
        count = max(round(len(line) * share), 1) if len(line) > 1 else 0
        places = (np.arange(count) + self._random.random()) * len(line) / max(count, 1)
        return self._rows(pool, line[places.astype(np.int64)])

    def rest(self, pool: Selection, held_out: Selection) -> Selection:
        """What may train beside a part that was drawn or dealt."""
        return {name: rows & ~held_out[name] for name, rows in pool.items()}

    def _members(self, pool: Selection) -> Array:
        present = np.zeros(self._total, dtype=bool)
        for name, rows in pool.items():
            present[self._unit_of[name][rows]] = True
        return np.flatnonzero(present)

    def _line(self, pool: Selection, share: float) -> Array:
        """One unit of each group that may be drawn."""
        members = self._members(pool)
        groups = self._group_of[members]
        sizes = np.bincount(groups)
        firsts = np.full(len(sizes), self._total)
        np.minimum.at(firsts, groups, members)
        is_first = firsts[groups] == members
        largest = len(members) * max(share, OUTSIZED / max(is_first.sum(), 1))
        units = members[is_first & (sizes[groups] <= largest) & ~np.isin(groups, self._kept)]
        classes_last = sorted(self.dataset.outputs, key=lambda output: bool(output.classes))
        keys = [
            sizes[self._group_of[units]],
            *(self._stratum(o, pool)[units] for o in classes_last),
        ]
        order = self._random.permutation(len(units))
        # Small integers stay in the cache, and are sorted by radix.
        narrow = [key.astype(np.min_scalar_type(-int(key.max(initial=0)) - 1)) for key in keys]
        return units[order[np.lexsort([key[order] for key in narrow])]]

    def _rows(self, pool: Selection, units: Array) -> Selection:
        chosen = np.isin(self._group_of, self._group_of[units], kind="table")
        return {name: rows & chosen[self._unit_of[name]] for name, rows in pool.items()}

    def _stratum(self, output: Field, pool: Selection) -> Array:
        """[units]: the class of a unit's one category, else the quantile of its mean target."""
        # Only the pool's targets count, so that those of the test set cannot move a boundary.
        targets, units = self.dataset.targets[output.name], self._unit_of[output.name]
        counts = np.bincount(units, targets.counts * pool[output.name], self._total)
        means = np.bincount(units, targets.sums * pool[output.name], self._total) / counts.clip(1)
        if counts.any() and (not output.classes or counts.max() > 1):
            edges = np.quantile(means[counts > 0], np.arange(1, QUANTILES) / QUANTILES)
            means = np.searchsorted(edges, means)
        return np.where(counts > 0, means, -1)


def _units(dataset: Dataset) -> tuple[dict[str, Array], int]:
    """The unit of each row of each output, and the number of units."""
    if dataset.num_samples > 1:
        return {o.name: dataset.sample_of[o.rows] for o in dataset.outputs}, dataset.num_samples
    by_domain, total = {}, 0
    for rows in dict.fromkeys(output.rows for output in dataset.outputs):
        units = np.arange(len(dataset.sample_of[rows]))
        edges = dataset.blueprint.lookup.edges(rows)
        if rows and edges and edges.ends[0] == edges.ends[1]:
            # An edge and its reverse stay together, or training would see the test's answers.
            pairs = pair_keys(dataset, rows, dataset.dense(rows))
            units = np.unique(pairs, return_inverse=True)[1]
        by_domain[rows] = total + units
        total += len(units)
    return {output.name: by_domain[output.rows] for output in dataset.outputs}, total

"""Random divisions of a data set that keep the proportions of its targets."""

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Selection
from gdldsl.data.fields import Field

QUANTILES = 5  # the strata of a target that is a number


class Strata:
    """Divides units: the samples where there are several, else the outputs' rows.

    Units stand in a line, sorted by their targets and shuffled among equals. Every k-th of them
    then has each class in its proportion, to within one unit.
    """

    def __init__(self, dataset: Dataset, random: np.random.Generator) -> None:
        self.dataset, self._random = dataset, random
        self.noun = "samples" if dataset.num_samples > 1 else "rows"
        self._unit_of, self._total = _units(dataset)

    def count(self, pool: Selection) -> int:
        return len(self._members(pool))

    def deal(self, pool: Selection, parts: int) -> list[Selection]:
        line = self._line(pool)
        return [self._rows(pool, line[part::parts]) for part in range(parts)]

    def draw(self, pool: Selection, share: float) -> Selection:
        """About `share` of the units of `pool`: at least one, but never the only one."""
        line = self._line(pool)
        count = max(round(len(line) * share), 1) if len(line) > 1 else 0
        places = (np.arange(count) + self._random.random()) * len(line) / max(count, 1)
        return self._rows(pool, line[places.astype(np.int64)])

    def _members(self, pool: Selection) -> Array:
        present = np.zeros(self._total, dtype=bool)
        for name, rows in pool.items():
            present[self._unit_of[name][rows]] = True
        return np.flatnonzero(present)

    def _line(self, pool: Selection) -> Array:
        units = self._random.permutation(self._members(pool))
        classes_last = sorted(self.dataset.outputs, key=lambda output: bool(output.classes))
        return units[np.lexsort([self._stratum(o, pool)[units] for o in classes_last])]

    def _rows(self, pool: Selection, units: Array) -> Selection:
        chosen = np.zeros(self._total, dtype=bool)
        chosen[units] = True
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
            low, high = np.sort(dataset.dense(rows), axis=0)
            pairs = low * len(dataset.sample_of[edges.source]) + high
            units = np.unique(pairs, return_inverse=True)[1]
        by_domain[rows] = total + units
        total += len(units)
    return {output.name: by_domain[output.rows] for output in dataset.outputs}, total

"""The splitter's roles as samples, in the sizes that a study takes."""

from dataclasses import dataclass

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.splits.folds import Fold

MOST_TESTED = 2_000
MOST_VALIDATING = 512
FEWEST_VALIDATING = 16
PRIOR_SHARE = 2 / 3  # of the training orbits
SIZE_STEP = 4
SIZES = 3
SMALLEST_SIZE = 16


@dataclass(frozen=True)
class Split:
    """Samples, each role's in a random order."""

    train: Array
    valid: Array
    test: Array

    def sized(self, size: int) -> "Split":
        """The smaller sets lie within the larger. Validation shrinks with them."""
        count = np.clip(size // 4, FEWEST_VALIDATING, MOST_VALIDATING)
        return Split(self.train[:size], self.valid[:count], self.test)


def shuffled(fold: Fold, is_drawn: bool, random: np.random.Generator) -> Split:
    """Whole samples. The test drops its repeats unless they are all, and is cut if `is_drawn`."""
    test = fold.unseen if fold.unseen and len(fold.unseen.samples()) else fold.test
    tested = test.samples()
    taken = tested if test.dataset is fold.train.dataset else tested[:0]
    valid = np.setdiff1d(fold.valid.samples(), taken)
    train = np.setdiff1d(fold.train.samples(), np.union1d(valid, taken))
    if is_drawn:
        tested = random.permutation(tested)[:MOST_TESTED]
    return Split(random.permutation(train), random.permutation(valid), tested)


def split_for_bound(
    train: Array, orbit_of: Array, random: np.random.Generator
) -> tuple[Array, Array]:
    """The samples that the prior may see, and one sample of each orbit that it may not."""
    orbits, firsts = np.unique(orbit_of[train], return_index=True)
    unseen = random.permutation(len(orbits))[max(int(PRIOR_SHARE * len(orbits)), 1) :]
    return train[~np.isin(orbit_of[train], orbits[unseen])], train[firsts[unseen]]


def default_sizes(most: int) -> list[int]:
    sizes = (most // SIZE_STEP**power for power in reversed(range(SIZES)))
    return [size for size in sizes if size >= SMALLEST_SIZE] or [most]


def subset(dataset: Dataset, samples: Array) -> Subset:
    chosen = np.isin(np.arange(dataset.num_samples), samples)
    rows = {o.name: chosen[dataset.sample_of[o.rows]] for o in dataset.outputs}
    return Subset(dataset, {name: known & rows[name] for name, known in dataset.labelled.items()})

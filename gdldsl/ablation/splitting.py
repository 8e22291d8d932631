"""Splits in which no orbit plays two roles."""

from dataclasses import dataclass

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.splits import TEST_SHARE, VALID_SHARE
from gdldsl.diagnostics import Code, Span, error

MOST_TESTED = 2_000
MOST_VALIDATING = 512
FEWEST_VALIDATING = 16
FEWEST_ORBITS = 5
PRIOR_SHARE = 2 / 3  # of the training orbits
SIZE_STEP = 4
SIZES = 3
SMALLEST_SIZE = 16


@dataclass(frozen=True)
class Split:
    """Samples, each role's in a random order."""

    train: Array
    valid: Array
    test: Array  # empty where the test data is given

    def sized(self, size: int) -> "Split":
        """The smaller sets lie within the larger. Validation shrinks with them."""
        count = np.clip(size // 4, FEWEST_VALIDATING, MOST_VALIDATING)
        return Split(self.train[:size], self.valid[:count], self.test)


def split_by_orbit(
    dataset: Dataset, pool: Array, orbit_of: Array, has_test: bool, random: np.random.Generator
) -> Split:
    """Deals whole orbits of the `pool`'s samples to each role. Raises GdlError for too few."""
    _, orbits, sizes = np.unique(orbit_of[pool], return_inverse=True, return_counts=True)
    if len(sizes) < FEWEST_ORBITS:
        message = f"the samples to train on lie in {len(sizes)} orbit(s), too few to split"
        remedy = f"give at least {FEWEST_ORBITS} samples with targets that no move joins"
        raise error(Code.DATA_SPLIT, message, Span(dataset.path), remedy)
    order = random.permutation(len(sizes))
    tested = 0 if has_test else _taken(sizes[order], min(TEST_SHARE * len(pool), MOST_TESTED), 2)
    wanted = min(VALID_SHARE * len(pool), MOST_VALIDATING)
    validating = _taken(sizes[order[tested:]], wanted, 1)
    roles = np.digitize(order.argsort()[orbits], [tested, tested + validating])
    test, valid, train = (random.permutation(pool[roles == role]) for role in range(3))
    return Split(train, valid, test)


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


def _taken(sizes: Array, wanted: float, spared: int) -> int:
    """How many of the orbits make about `wanted` samples: at least one, and not the last few."""
    return int(np.clip(np.searchsorted(sizes.cumsum(), wanted, "right"), 1, len(sizes) - spared))

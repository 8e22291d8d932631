"""The samples of a data set, sorted into orbits."""

from dataclasses import dataclass

import numpy as np

from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.fingerprints import NUMBERS, exact_hashes, fingerprints
from gdldsl.check.orbits.hashing import mixed
from gdldsl.check.orbits.matching import match
from gdldsl.check.orbits.samples import Samples
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset

MOST_ALIKE = 64  # orbits with one fingerprint; each of them costs a search for all the rest


@dataclass(frozen=True)
class OrbitPartition:
    """Samples are numbered as in the file, and arrays are [samples] unless they say otherwise."""

    orbit_of: Array  # one sample of its orbit, the same for all
    original_of: Array  # of the samples with the same inputs, one with their commonest targets
    is_disputed: Array  # whether other targets are as common
    links: Array  # [2, links]: originals that a move joins, enough to span each orbit
    undecided: Array  # whether it may share an orbit with samples that it was not joined to

    @property
    def count(self) -> int:
        return len(np.unique(self.orbit_of))


def orbits_of(samples: Samples, factors: Factors) -> OrbitPartition:
    """Only samples with one fingerprint are searched for a move, so the cost is near linear."""
    dataset = samples.dataset
    is_labelled = labelled_samples(dataset)
    original_of, is_disputed = _originals(samples, is_labelled)
    originals = np.unique(original_of)
    # The first of an orbit is compared with all the others, so it should have clear targets.
    originals = originals[
        np.argsort(is_disputed[originals] | ~is_labelled[originals], kind="stable")
    ]
    leader, undecided = np.arange(len(originals)), np.zeros(dataset.num_samples, bool)
    links = [np.zeros((2, 0), int)]
    if len(originals) > 1:
        prints = fingerprints(samples, factors, originals)
        tried = np.zeros(0, int)
        # Two points within 1 of each other share a cell in at least one of these grids.
        for offset in range(NUMBERS + 1 if prints.numbers.any() else 1):
            cells = np.floor((prints.numbers + offset) / (NUMBERS + 1)).astype(np.int64)
            keys = mixed(prints.hashes, *cells.T)
            waiting = np.flatnonzero(leader == np.arange(len(leader)))
            for _ in range(MOST_ALIKE):
                heads, waiting = _heads(keys, waiting)
                codes = heads * len(leader) + waiting
                is_near = (np.abs(prints.numbers[heads] - prints.numbers[waiting]) <= 1).all(1)
                chosen = is_near & ~np.isin(codes, tried)
                pairs = np.stack([heads, waiting])[:, chosen]
                tried = np.union1d(tried, codes[chosen])
                matches = match(samples, factors, *originals[pairs])
                leader[pairs[1, matches.found]] = pairs[0, matches.found]
                links.append(originals[pairs[:, matches.found]])
                undecided[originals[pairs[1, matches.undecided]]] = True
                waiting = waiting[leader[waiting] == waiting]
                if not len(waiting):
                    break
            undecided[originals[_heads(keys, waiting)[1]]] = True
    while (leader[leader] != leader).any():
        leader = leader[leader]
    orbit_of = np.zeros(dataset.num_samples, int)
    orbit_of[originals] = originals[leader]
    return OrbitPartition(
        orbit_of[original_of], original_of, is_disputed, np.hstack(links), undecided[original_of]
    )


def labelled_samples(dataset: Dataset) -> Array:
    is_labelled = np.zeros(dataset.num_samples, bool)
    for output in dataset.outputs:
        is_labelled[dataset.sample_of[output.rows][dataset.labelled[output.name]]] = True
    return is_labelled


def _heads(keys: Array, members: Array) -> tuple[Array, Array]:
    """The first member with its key, for each member that is not that first; and those members."""
    _, firsts, classes = np.unique(keys[members], return_index=True, return_inverse=True)
    heads = members[firsts[classes]]
    return heads[heads != members], members[heads != members]


def _originals(samples: Samples, is_labelled: Array) -> tuple[Array, Array]:
    inputs, wholes = exact_hashes(samples), exact_hashes(samples, targets=True)
    _, versions, counts = np.unique(wholes, return_inverse=True, return_counts=True)
    votes = counts[versions] * is_labelled
    order = np.argsort(-votes, kind="stable")
    original_of = np.arange(len(order))
    heads, repeats = _heads(inputs, order)
    original_of[repeats] = heads
    rivals = (votes[repeats] == votes[heads]) & (wholes[repeats] != wholes[heads])
    return original_of, np.isin(original_of, heads[rivals])

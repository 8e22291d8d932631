"""Which samples are copies or images of each other, across files and shards.

Samples count as such when their fingerprints agree. No move is searched for, so the cost is linear,
and the rare mistake is on the safe side: it joins samples that the model can hardly tell apart.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import Local
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.fingerprints import ROUNDS, fingerprints, walk_hashes
from gdldsl.check.orbits.hashing import bits, mixed
from gdldsl.check.orbits.samples import FieldScale, Samples, copy_scales, in_space
from gdldsl.data.arrays import Array, in_blocks
from gdldsl.data.dataset import Dataset
from gdldsl.data.shards import parts_of

WAVES = 8  # more than a search needs, since nothing here parts two samples that agree by chance
GRIDS = 6
COMMON_SHARE = 1 / 30  # what more rows than this have in common identifies none of them


def sample_groups(datasets: Sequence[Dataset]) -> tuple[list[Array], list[str]]:
    """For each data set, each sample's group [samples], numbered over all of them; and notes."""
    keys = np.concatenate([contents(part) for part in _parts(datasets)])
    suspects, notes = np.flatnonzero(_is_repeated(keys)), []
    factors = Factors(datasets[0].blueprint) if len(suspects) else None
    if factors and factors.unsearched:
        # Such images have no fingerprint in common, but they do have their contents.
        suspects = np.flatnonzero(commoner_than(COMMON_SHARE * len(keys), keys))
        notes = [
            f"images under one `symmetry` line may lie on two sides of the split: {reason}"
            for reason in dict.fromkeys(factors.unsearched.values())
            if len(suspects)
        ]
    if factors and len(suspects):
        hashes, numbers = _fingerprints(datasets, factors, suspects)
        keys[suspects] = joined_if_near(mixed(keys[suspects], hashes), numbers)
    ends = np.cumsum([dataset.num_samples for dataset in datasets])
    return np.split(numbered(keys), ends[:-1]), notes


def numbered(keys: Array) -> Array:
    """For each of the hashes `keys`, the first place that has the same."""
    numbers, repeated = np.arange(len(keys)), np.flatnonzero(_is_repeated(keys))
    codes, distinct = pd.factorize(keys[repeated])
    firsts = np.full(len(distinct), len(keys))
    np.minimum.at(firsts, codes, repeated)
    numbers[repeated] = firsts[codes]
    return numbers


def commoner_than(most: float, keys: Array) -> Array:
    """Which of the hashes `keys` occur more than `most` times, and more than once."""
    numbers = numbered(keys)
    return np.bincount(numbers)[numbers] > max(most, 1)


def hops(blueprint: Blueprint) -> int:
    """Rounds of colour refinement that see at least as far along edges as the layers do."""
    operations = blueprint.operations.values()
    return ROUNDS + sum(each.depth for each in operations if isinstance(each, Local))


def _is_repeated(keys: Array) -> Array:
    """True for all hashes that occur again, and for a few others.

    Each one's place replaces its lowest bits, since a plain sort is far quicker than an `argsort`.
    """
    shift = np.uint64(len(keys).bit_length())
    ordered = np.sort(keys >> shift << shift | np.arange(len(keys), dtype=np.uint64))
    ties = np.flatnonzero((ordered[1:] ^ ordered[:-1]) >> shift == 0)
    is_repeated = np.zeros(len(keys), bool)
    is_repeated[ordered[np.concatenate([ties, ties + 1])] % (np.uint64(1) << shift)] = True
    return is_repeated


def _parts(datasets: Sequence[Dataset]) -> Iterator[Dataset]:
    return (part for dataset in datasets for part in parts_of(dataset))


def contents(dataset: Dataset) -> Array:
    """[samples]: a hash of the multiset of values that no move changes but in place or sign."""
    blueprint, hashes = dataset.blueprint, np.zeros(dataset.num_samples, np.uint64)
    for rows, samples in dataset.sample_of.items():
        np.add.at(hashes, samples, mixed(rows or "")[0])
    for field in blueprint.inputs:
        kind = field.typed.type
        if in_space(blueprint, field) or (isinstance(kind, Category) and kind.domain):
            continue
        for places, block in in_blocks(dataset.arrays[field.name]):
            entries = mixed(field.name, bits(np.abs(block.astype(float))))
            owners = dataset.sample_of[field.site.rows][places]
            np.add.at(hashes, owners, entries.reshape(len(places), -1).sum(1))
    return hashes


def _fingerprints(
    datasets: Sequence[Dataset], factors: Factors, chosen: Array
) -> tuple[Array, Array]:
    """Of the `chosen` among all samples: hashes [chosen], and numbers [chosen, waves]."""
    first, prints = 0, []
    scales: dict[str, FieldScale] | None = None
    for part in _parts(datasets):
        scales = scales or copy_scales(part)  # those of the first part, so that all compare
        own = chosen[(chosen >= first) & (chosen < first + part.num_samples)] - first
        first += part.num_samples
        if len(own):
            prints.append(fingerprints_of(part, factors, own, scales))
    hashes, numbers = map(np.concatenate, zip(*prints, strict=True))
    return hashes, numbers


def fingerprints_of(
    part: Dataset, factors: Factors, chosen: Array, scales: dict[str, FieldScale]
) -> tuple[Array, Array]:
    """The same for data in memory. Only those that were taken at the same `scales` compare."""
    blueprint, samples = factors.blueprint, Samples(part, scales=scales)
    rounds = 2 * hops(blueprint) if blueprint.edges else ROUNDS
    waves = WAVES if any(in_space(blueprint, field) for field in blueprint.inputs) else 0
    prints = fingerprints(samples, factors, chosen, rounds, waves)
    return prints.hashes + walk_hashes(samples, chosen), prints.numbers


def joined_if_near(hashes: Array, numbers: Array) -> Array:
    """New hashes, equal where the `hashes` are and steps of at most 1 join the `numbers`.

    Near samples share a cell in one of several shifted grids, and stand side by side within it.
    """
    if not numbers.any():
        return hashes
    pairs, weights = [], mixed(np.arange(numbers.shape[1]))
    for grid in range(GRIDS):
        cells = hashes.copy()
        for rows, block in in_blocks(numbers):
            cells[rows] += (
                np.floor((block + grid) / GRIDS).astype(np.int64).view(np.uint64) @ weights
            )
        shared = np.flatnonzero(_is_repeated(cells))
        order = shared[np.lexsort((numbers[shared, grid], cells[shared]))]
        is_near = (np.abs(np.diff(numbers[order], axis=0)) <= 1).all(1)
        is_near &= hashes[order[1:]] == hashes[order[:-1]]
        pairs.append(np.stack([order[:-1], order[1:]])[:, is_near])
    ends = np.hstack(pairs)
    links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (len(hashes), len(hashes)))
    return mixed(hashes, connected_components(links, directed=False)[1])

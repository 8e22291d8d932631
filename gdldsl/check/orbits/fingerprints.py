"""What all samples of an orbit share: a hash, and a few numbers that agree within a tolerance."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from gdldsl.check.orbits.colouring import Vertices
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.hashing import bits, mixed, totals, uniform
from gdldsl.check.orbits.samples import Samples
from gdldsl.check.orbits.spaces import QUADRATIC_SLOPE
from gdldsl.data.arrays import Array

NUMBERS = 5
ROUNDS = 3  # of refinement, and as many again with edges
LONGEST_WALK = 32


@dataclass(frozen=True)
class Fingerprints:
    hashes: Array  # [samples]
    numbers: Array  # [samples, count], within 1 of each other in an orbit


def fingerprints(
    samples: Samples, factors: Factors, chosen: Array, rounds: int = 0, count: int = NUMBERS
) -> Fingerprints:
    """Sums over the listed moves of what the other factors leave alone.

    A number is the mean over a field's entries of a wave in their values, whose phase and
    direction follow from the entry's hash.
    """
    hashes, numbers = np.zeros(len(chosen), np.uint64), np.zeros((len(chosen), count))
    slack = 0.0
    for places in samples.chunks(chosen):
        batch = samples.batch(chosen[places])
        for element in factors.listed:
            vertices = Vertices(element.on_batch(batch), samples, factors)
            colours = vertices.first_colours()
            for _ in range(rounds or ROUNDS * (1 + bool(batch.edges))):
                vertices.refine(colours, vertices.facts)
            hashes[places] += vertices.hashes(colours, vertices.facts)
            waves, slack = _waves(vertices, colours, count)
            numbers[places] += waves / len(factors.listed)
    return Fingerprints(hashes, numbers / (slack or 1))


def walk_hashes(samples: Samples, chosen: Array) -> Array:
    """[chosen]: a hash of the numbers of walks between all pairs, of the sets under `order=2`.

    It tells apart most of the regular graphs that such a model does, and colours do not.
    """
    blueprint, hashes = samples.dataset.blueprint, np.zeros(len(chosen), np.uint64)
    for name, edges in blueprint.edges.items():
        if edges.ends[0] != edges.ends[1] or edges.source not in blueprint.paired_sets:
            continue
        for place in range(len(chosen)):
            batch = samples.batch(chosen[place : place + 1])
            size, ends = batch.count(edges.source), batch.edges[name].numpy()
            steps = csr_array((np.ones(ends.shape[1], np.uint64), tuple(ends)), (size, size))
            walks = np.zeros((size, size), np.uint64)
            for length in range(min(size, LONGEST_WALK)):
                walks = steps @ walks + mixed(length) * np.eye(size, dtype=np.uint64)
            hashes[place : place + 1] += mixed(name, mixed(walks).sum(1)).sum()
    return hashes


def exact_hashes(samples: Samples, targets: bool = False) -> Array:
    """[samples]: equal where the inputs, or the inputs and `targets`, are written alike."""
    everything = np.arange(samples.dataset.num_samples)
    hashes = np.zeros(len(everything), np.uint64)
    for places in samples.chunks(everything):
        batch = samples.batch(places, targets)
        owners = {rows: batch.sample_of(rows).numpy() for rows in batch.row_domains}
        ranks = {rows: batch.places(rows).numpy() for rows in batch.row_domains}
        blueprint = batch.blueprint
        columns = [(f.site.rows, bits(batch.fields[f.name].numpy())) for f in blueprint.inputs]
        for name, elements in blueprint.sets.items():
            columns.append((name, ranks[elements.within][batch.parents[name].numpy()]))
        for name, edges in blueprint.edges.items():
            ends = zip(edges.ends, batch.edges[name].numpy(), strict=True)
            columns += [(name, ranks[rows][end]) for rows, end in ends]
        for rows, values in columns:
            entries = mixed(*np.indices(values.shape, sparse=True)[1:], values)
            by_row = mixed(ranks[rows], entries.sum(tuple(range(1, values.ndim))))
            hashes[places] = mixed(hashes[places], totals(owners[rows], by_row, len(places)))
    return hashes


def _waves(vertices: Vertices, colours: Array, count: int) -> tuple[Array, float]:
    """[samples, count], and how much they can differ between samples that count as equal."""
    numbers, slack = np.zeros((vertices.count, count)), 0.0
    references = vertices.references(colours)
    for facts in vertices.facts:
        table, scale = facts.table, facts.table.scale
        if scale is None or scale.is_discrete:
            continue
        values, hashes = facts.invariants(references), facts.hashes(colours)
        size = values.shape[-1]
        for index in range(count):
            slopes = 2 * uniform(mixed(table.name, index, np.arange(size))) - 1
            angles = values @ slopes[:, None] + 2 * np.pi * uniform(mixed(index, hashes))
            sums = table.sums(np.cos(angles), vertices.count)
            numbers[:, index] += (sums / table.counts(vertices.count).clip(1))[:, 0]
        slope = size**0.5 * (QUADRATIC_SLOPE if facts.motions else 1)
        slack += slope * float((scale.tolerance / scale.spread).max())
    return numbers, slack

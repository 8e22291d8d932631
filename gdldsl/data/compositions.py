"""How many elements of each kind the samples have, and which samples the offsets rest on.

A sum's offsets are fitted on the compositions of the training data, so they are known only for
linear combinations of those. Frames of ethanol alone fix 2 C + 6 H + O, and nothing about water.
"""

from collections.abc import Mapping

import numpy as np

from gdldsl.blueprint.derived import derived_outputs
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.offsets import Kinds, kinds_of, offset_kinds
from gdldsl.blueprint.scales import Combination, Pool
from gdldsl.data.arrays import Array, in_blocks
from gdldsl.data.dataset import Dataset, Selection
from gdldsl.data.fields import Field

Counts = Mapping[str, Array]
"""For each output that depends on the composition: int [samples, kinds].
For each input that may be absent, in how many rows it is: int [samples, 1]."""

FEW = 8  # a draw that holds out 30 % takes all of this many samples once in 15,000 times
ROUNDS = 4
ROUNDING = 1e-9  # of a composition's length


def counted_kinds(blueprint: Blueprint) -> dict[str, Kinds]:
    """For the outputs with offsets, and for energies whose network has to learn them."""
    found = offset_kinds(blueprint)
    points = {f.name: f.site.rows for f in blueprint.inputs if isinstance(f.typed.type, Point)}
    for each in derived_outputs(blueprint):
        energy, rows = blueprint.output(each.of), points.get(each.by)
        if rows and each.of not in found and not energy.site.domains:
            found[each.of] = kinds_of(blueprint, energy, rows)
    return found


def compositions(dataset: Dataset) -> dict[str, Array]:
    """The `Counts` of a data set in memory. It need not have targets."""
    found: dict[str, Array] = {}
    for name, kinds in counted_kinds(dataset.blueprint).items():
        owners = dataset.sample_of[kinds.rows].astype(np.int64) * kinds.count
        places = [owners + first + dataset.dense(each) for each, first in kinds.firsts.items()]
        counts = np.bincount(
            np.concatenate(places or [owners]), minlength=dataset.num_samples * kinds.count
        )
        found[name] = counts.astype(np.int32).reshape(-1, kinds.count)
    for field in (field for field in dataset.inputs if field.is_optional):
        owners = dataset.sample_of[field.rows][lacking_rows(dataset, field)]
        found[field.name] = np.bincount(owners, minlength=dataset.num_samples)[:, None]
    return found


def lacking_rows(dataset: Dataset, field: Field) -> Array:
    """bool [rows]: those in which a value of the input `field` is absent."""
    found = np.zeros(len(dataset.sample_of[field.rows]), bool)
    for rows, block in in_blocks(dataset.arrays[field.name]):
        found[rows] = ~field.known(block).reshape(len(rows), -1).all(1)
    return found


def terms(blueprint: Blueprint, output: str, counts: Array) -> Array:
    """What the level of `output` is fitted on: `counts`, and a 1 unless it is purely a sum.

    An energy that is read out after the sum has a constant, and does not double for two molecules.
    """
    operations = blueprint.operations

    def is_sum(name: str) -> bool:
        operation = operations.get(name)
        if isinstance(operation, Combination):
            return not operation.constant and all(map(is_sum, operation.operands))
        return isinstance(operation, Pool) and operation.by == "sum"

    source = blueprint.output(output).source
    return counts if is_sum(source) else np.pad(counts, [(0, 0), (0, 1)], constant_values=1)


def sizes(kinds: Kinds, counts: Array) -> Array:
    """Each sample's elements: each of them is counted once for each category."""
    return counts.sum(1) // max(len(kinds.classes), 1)


def must_train(dataset: Dataset, counts: Counts, pool: Selection) -> Array:
    """bool [samples]: those of `pool` that alone determine an offset, and so cannot be held out."""
    kept = np.zeros(dataset.num_samples, dtype=bool)
    for name, kinds in counted_kinds(dataset.blueprint).items():
        samples = np.flatnonzero(pool[name])
        own = counts[name][samples]
        kept[samples] |= _beyond_the_bulk(terms(dataset.blueprint, name, own))
        kept[samples] |= _rare_singles(own, sizes(kinds, own) == 1)
    return kept


def independent(counts: Array) -> Array:
    """Some rows of `counts` that span all: [rank, kinds]."""
    basis = counts[:0]
    for _, block in in_blocks(counts):
        while len(block := block[outside(block, basis)]):
            basis = np.vstack([basis, block[_distances(block, basis).argmax()]])
    return basis


def outside(counts: Array, basis: Array) -> Array:
    """bool [samples]: which compositions are no linear combination of the rows of `basis`."""
    found = np.zeros(len(counts), dtype=bool)
    for rows, block in in_blocks(counts):
        found[rows] = _distances(block, basis) > ROUNDING
    return found


def _distances(counts: Array, basis: Array) -> Array:
    """The sine of each composition's angle to the span of `basis`."""
    axes, directions = np.linalg.qr(_directions(basis).T)[0], _directions(counts)
    return np.linalg.norm(directions - directions @ axes @ axes.T, axis=1)


def _directions(counts: Array) -> Array:
    return counts / np.linalg.norm(counts, axis=1, keepdims=True).clip(1)


def _beyond_the_bulk(counts: Array) -> Array:
    """The compositions that the bulk of the samples does not span.

    The bulk is what remains without the samples of high leverage. Three isolated atoms share two
    offsets among them, so one may show its leverage only once the others are gone.
    """
    bulk = counts
    for _ in range(ROUNDS):
        leverages = _leverages(bulk)
        is_usual = leverages <= max(1 / FEW, 2 * leverages.sum() / max(len(bulk), 1)) + ROUNDING
        if is_usual.all() or 2 * is_usual.sum() < len(counts):
            break
        bulk = bulk[is_usual]
    return outside(counts, independent(bulk))


def _leverages(counts: Array) -> Array:
    """`x (X'X)^+ x'` for each row's direction `x`: its share in the fit of its own value."""
    triangle = np.zeros((0, counts.shape[1]))
    for _, block in in_blocks(counts):
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, _directions(block)]), mode="r"))
    inverse, found = np.linalg.pinv(triangle, ROUNDING), np.zeros(len(counts))
    for rows, block in in_blocks(counts):
        found[rows] = np.square(_directions(block) @ inverse).sum(1)
    return found


def _rare_singles(counts: Array, is_single: Array) -> Array:
    """Isolated atoms, which alone tell an atom's own energy from that of its bonds."""
    if 2 * is_single.sum() > len(counts):
        return np.zeros_like(is_single)
    return is_single & counts[:, counts[is_single].sum(0) < FEW].any(1)

"""Whether the move that a colouring suggests does take one sample to the other."""

from dataclasses import dataclass

import numpy as np

from gdldsl.check.orbits.colouring import Facts, Vertices
from gdldsl.check.orbits.spaces import TensorPairs, turned
from gdldsl.check.orbits.tables import shifted
from gdldsl.data.arrays import Array
from gdldsl.data.fields import NO_CLASS

SHOWN_LABELS = 12


@dataclass(frozen=True)
class Attempt:
    """One move for each pair of samples. `vertices` has all first ones, and then all second."""

    vertices: Vertices
    partners: Array  # of each vertex of a first sample
    turns: dict[str, Array]  # [pairs, n, n] for each space that flows
    errors: dict[str, Array]  # [pairs]: each table's largest, in tolerances; infinite for a class
    fits: Array  # [pairs]

    def describe(self, pair: int) -> list[str]:
        """The parts of one pair's move, in words."""
        vertices, words = self.vertices, []
        other = pair + vertices.count // 2
        for name, span in vertices.spans.items():
            images = self.partners[span][vertices.sample_of[span] == pair]
            images = images - images.min(initial=len(self.partners))
            if (images == np.arange(len(images))).all():
                continue
            if name in vertices.factors.rings:
                by = np.unravel_index(images[0], vertices.shape(name))
                words.append(f"a shift of {name} by {_vector(np.array(by))}")
            elif name in vertices.sizes and len(images) <= SHOWN_LABELS:
                labels = vertices.domains.axis(name).labels
                moved = (f"{labels[a]} -> {labels[b]}" for a, b in enumerate(images) if a != b)
                words.append(f"{name} {', '.join(moved)}")
            else:
                words.append(f"another order of {name}")
        for name, turns in self.turns.items():
            if not np.allclose(turns[pair], np.eye(turns.shape[-1]), atol=1e-4):
                words.append(f"the matrix [{', '.join(map(_vector, turns[pair]))}] on {name}")
        for name, origins in vertices.origins.items():
            start = self.turns[name][pair] @ origins[pair] if name in self.turns else origins[pair]
            if not np.allclose(origins[other], start, atol=1e-4):
                words.append(f"a shift of {name} by {_vector(origins[other] - start)}")
        return words


def attempt(vertices: Vertices, colours: Array, open_pairs: Array, with_targets: bool) -> Attempt:
    """Pairs off vertices of equal colour in their order, and measures what is left between them."""
    count = vertices.count // 2
    partners, fits = _partners(vertices, colours), open_pairs.copy()
    compared = [(facts, *_side_by_side(vertices, facts, partners)) for facts in vertices.facts]
    errors: dict[str, Array] = {}

    def measure(facts: Facts, first: Array, second: Array) -> None:
        table = facts.table
        if table.scale:
            gaps = np.nan_to_num(np.abs(first - second) / table.scale.tolerance)
        else:
            gaps = np.where(
                (first == second) | (first == NO_CLASS) | (second == NO_CLASS), 0, np.inf
            )
        errors[table.name] = worst = np.zeros(count)
        np.maximum.at(worst, table.owners[: len(gaps)], gaps.max(tuple(range(1, gaps.ndim))))
        if with_targets or not table.is_target:
            fits[worst > 1] = False

    for facts, first, second in compared:
        if not facts.motions:
            measure(facts, first, second)
    for group in vertices.factors.label_groups:
        images = vertices.on_labels(group, partners).argsort(1).argsort(1)
        for pair in np.flatnonzero(fits):
            fits[pair] = group.has(images[pair])
    turns = {}
    for space, motions in vertices.factors.spaces.items():
        if continuous := [each for each in compared if each[0].motions is motions]:
            guides = (each for each in continuous if with_targets or not each[0].table.is_target)
            turns[space] = motions.align([_paired(*each, fits) for each in guides], count)
            for facts, first, second in continuous:
                table = facts.table
                matrices = turns[space][table.owners[: len(first)]]
                matrices = np.expand_dims(matrices, tuple(range(1, first.ndim - 1)))
                measure(facts, turned(first, matrices, table.rank), second)
    return Attempt(vertices, partners, turns, errors, fits)


def _partners(vertices: Vertices, colours: Array) -> Array:
    order = np.lexsort((colours, vertices.domain_of, vertices.sample_of))
    partners = np.arange(len(order))
    partners[order[: len(order) // 2]] = order[len(order) // 2 :]
    for name in vertices.factors.rings:
        # The first cell's partner fixes the shift.
        count, shape = vertices.count // 2, vertices.shape(name)
        cells = vertices.of(name, partners)
        starts = vertices.of(name, np.arange(len(order)))[count:, :1]
        by = np.stack(np.unravel_index(cells[:count, 0] - starts[:, 0], shape), 1)
        cells[:count] = starts + shifted(shape, by)
    return partners


def _side_by_side(vertices: Vertices, facts: Facts, partners: Array) -> tuple[Array, Array]:
    """The first samples' values, and the second samples' at the partners of their places."""
    table, half = facts.table, len(facts.table.values) // 2
    values = table.values if facts.named is None else facts.named
    first = values[:half]
    along: list[Array] = list(np.indices(first.shape, sparse=True))
    along[0] = along[0] + half
    for axis, (name, places) in enumerate(
        zip((table.rows, *table.axes), facts.places, strict=True)
    ):
        if name and places is not None:
            images = partners[places[:half]] - vertices.spans[name].start
            along[axis] = images % vertices.sizes[name] if axis else images
    if facts.named is not None:
        first = np.where(first < 0, first, partners[first.clip(0)])
    return first, values[tuple(along)]


def _paired(facts: Facts, first: Array, second: Array, chosen: Array) -> TensorPairs:
    table = facts.table
    assert table.scale
    owners = table.owners[: len(first)].reshape(-1, *[1] * (first.ndim - 2))
    pairs = np.broadcast_to(owners, first.shape[:-1])
    kept = chosen[pairs] & ~np.isnan(first + second).any(-1)
    moving, wanted = (each / table.scale.tolerance for each in (first, second))
    return TensorPairs(pairs[kept], moving[kept], wanted[kept], table.rank)


def _vector(values: Array) -> str:
    return f"[{', '.join(f'{round(value, 3) + 0:g}' for value in values.tolist())}]"

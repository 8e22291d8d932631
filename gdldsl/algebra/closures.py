"""Whether shared weights have no more symmetry than the permutation group that they are tied by.

A tied map knows only the orbits of its entries. The permutations that keep all of these are the
group's closure, and may be more: the even ones of 8 labels have the same orbits as all of them.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from gdldsl.algebra import permutations
from gdldsl.algebra.generators import Permutation
from gdldsl.runtime.stabilizers import Chain, stabilizer_chain

Action = tuple[Permutation, ...]
"""How each generator permutes some points."""

CHAIN_STEPS = 12_000_000
MOST_BLOCKS = 1_024


def chain_of(action: Action) -> Chain:
    """Empty where that is too costly."""
    return stabilizer_chain(action, CHAIN_STEPS)


def factors(action: Action) -> list[list[int]]:
    """The moved points, in as many sets as leave no generator that moves points of two."""
    found: list[set[int]] = []
    for images in action:
        if moved := {point for point, image in enumerate(images) if point != image}:
            joined = moved.union(*(each for each in found if each & moved))
            found = [*(each for each in found if not each & moved), joined]
    return sorted(map(sorted, found))


def restricted(action: Sequence[Permutation], points: Sequence[int]) -> Action:
    place = {point: i for i, point in enumerate(points)}
    return tuple(tuple(place[images[point]] for point in points) for images in action)


def on_sets(action: Action, seeds: Iterable[Iterable[int]], most: float = math.inf) -> Action:
    """The action on the images of some sets of points. It is empty if they are more than `most`."""
    numbers = {frozenset(seed): i for i, seed in enumerate(seeds)}
    found, tables = list(numbers), [list[int]() for _ in action]
    for members in found:
        for images, table in zip(action, tables, strict=True):
            image = frozenset(map(images.__getitem__, members))
            if numbers.setdefault(image, len(found)) == len(found):
                found.append(image)
            table.append(numbers[image])
        if len(found) > most:
            return ()
    return tuple(map(tuple, tables))


def triples(action: Action) -> Action:
    return on_sets(action, itertools.combinations(range(len(action[0])), 3))


@functools.lru_cache(maxsize=4)
def _entry_orbits(*actions: Action) -> Any:
    """The least entry in the orbit of each entry of a tensor with these indices, as a matrix."""
    import numpy as np

    moves = np.zeros((len(actions[0]), 1), dtype=np.int64)
    for action in actions:
        moves = (moves[:, :, None] * len(action[0]) + np.array(action)[:, None]).reshape(
            len(moves), -1
        )
    root, before, both = np.arange(moves.shape[1]), None, [*moves, *moves.argsort(1)]
    while before is None or (root != before).any():
        before = root
        for move in both:
            root = np.minimum(root, root[move])
        root = root[root]
    return root.reshape(len(actions[0][0]), -1)


@functools.lru_cache(maxsize=64)
def tells_points_apart(points: Action, *state: Action) -> bool:
    """Whether no two `points` have the same weights in each map from a tensor of these indices."""
    return len({row.tobytes() for row in _entry_orbits(points, *state)}) == len(points[0])


@functools.lru_cache(maxsize=64)
def is_closed(points: Action, *state: Action) -> bool:
    """Whether the maps from `points` to a tensor of these indices show that they keep no more.

    With the points of a base marked one by one, colour refinement along the entries must single out
    the orbit of each next one, and at last every point. No larger group has those orbits.
    """
    import numpy as np

    orbits, rng = _entry_orbits(points, *state), np.random.default_rng(0)
    salt = rng.integers(2**63, size=(2, orbits.size), dtype=np.uint64)
    entries, colours = salt[0][orbits], np.zeros(len(orbits), dtype=np.int64)

    def numbered(values: Any) -> Any:
        return np.unique(values, return_inverse=True)[1]

    def refined(colours: Any) -> tuple[Any, bytes]:
        """The stable colours, and a trace of them that no automorphism changes."""
        while True:
            hashes = salt[1][colours] + entries @ salt[1][numbered(salt[1][colours] @ entries)]
            if (finer := numbered(hashes)).max() == colours.max():
                return colours, np.sort(hashes).tobytes()
            colours = finer

    def marked(colours: Any, point: int) -> Any:
        return np.where(np.arange(len(colours)) == point, colours.max() + 1, colours)

    for base, level in chain_of(points).items():
        colours, _ = refined(colours)
        if (colours == colours[base]).sum() != len(level):
            return False
        colours = marked(colours, base)
    colours, _ = refined(colours)
    # Refinement stalls on regular structures, which one more mark may still tell apart.
    alike = np.flatnonzero(np.bincount(colours)[colours] > 1).tolist()
    return len({(colours[p], refined(marked(colours, p))[1]) for p in alike}) == len(alike)


@functools.lru_cache(maxsize=16)
def blocks(points: Action) -> Action:
    """The action on a small orbit of subsets that no larger group keeps; empty if none is found.

    It tries some points of a base with an orbit of their stabilizer. Five points of M24 and the
    three that they determine are an octad.
    """
    chain, found = chain_of(points), set[Action]()
    same, bases = tuple(range(len(points[0]))), list(chain)
    for depth in range(1, len(bases) + 1):
        stabilizer = [same, *(g for base in bases[depth:] for g in chain[base].values())]
        for orbit in permutations.point_orbits(stabilizer):
            found.add(on_sets(points, [{*bases[:depth], *orbit}], MOST_BLOCKS))
    by_size = sorted(filter(None, found), key=lambda each: (len(each[0]), each))
    return next((each for each in by_size if is_closed(points, each)), ())

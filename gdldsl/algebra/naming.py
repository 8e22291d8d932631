"""A group's order, and its name where it has a common one."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence

from gdldsl.algebra import matrices, permutations
from gdldsl.algebra.generators import Permutation, compose
from gdldsl.algebra.grids import ConvolvedGrid, common_stride
from gdldsl.algebra.group import Group
from gdldsl.blueprint.moves import Approx, Shift, translated_spaces
from gdldsl.runtime.layouts import Index

LISTED_ORDER = 10_000
SCHREIER_SIMS_POINTS = 64  # beyond this, finding the order of a large group takes too long

TRIED_PRODUCTS = 500
# No other group has the same number of elements of each order as one of these.
_BY_ELEMENT_ORDERS = {
    ((1, 1), (2, 1), (4, 6)): "Q8",
    ((1, 1), (2, 3), (3, 8)): "A4",
    ((1, 1), (2, 11), (4, 4)): "D4 x C2",
    ((1, 1), (2, 15), (3, 2), (6, 6)): "D6 x C2",
    ((1, 1), (2, 7), (3, 8), (6, 8)): "A4 x C2",
    ((1, 1), (2, 9), (3, 8), (4, 6)): "S4",
    ((1, 1), (2, 19), (3, 8), (4, 12), (6, 8)): "S4 x C2",
    ((1, 1), (2, 15), (3, 20), (5, 24)): "A5",
    ((1, 1), (2, 31), (3, 20), (5, 24), (6, 20), (10, 24)): "A5 x C2",
    ((1, 1), (2, 25), (3, 20), (4, 30), (5, 24), (6, 20)): "S5",
}


def describe(group: Group) -> str:
    """Such as "D4, of order 8; permutations of `atoms`"."""
    blueprint = group.blueprint
    sizes = [group.axis(name).size for name in blueprint.domains if name in group.free]
    # The sign of a determinant belongs to a continuous group's name.
    mirrors = [tuple((d,) for d in group.kind(name, 1).orientations) for name in group.continuous]
    indices = [
        index for index in group.all_indices() if not index.signs or index.signs not in mirrors
    ]
    name, order = identify(permutations.joint_cover(beside_rotations(group, indices)))
    factors = [*(f"S{size}" for size in sizes), *([name] if order != 1 else [])]
    if len(factors) > 1 and not name:
        factors[-1] = f"a group of order {order:,}" if order else "a large group"
    parts = [f"permutations of `{name}`" for name in blueprint.sets]
    lattices = translated_spaces(blueprint.symmetries).difference(group.sliding)
    parts += [f"a lattice in `{name}`" for name in sorted(lattices)]
    parts += [
        _motion_words(group, name) for name in dict.fromkeys([*group.continuous, *group.sliding])
    ]
    parts += [words for grid in group.grids.values() for words in _grid_words(group, grid)]
    if factors:
        parts.insert(0, " x ".join(factors) or "a finite group")
        if order and max(sizes, default=0) <= 20:
            parts[0] += f", of order {order * math.prod(map(math.factorial, sizes)):,}"
    return "; ".join(parts) or "none"


def _motion_words(group: Group, name: str) -> str:
    motions, slides = group.continuous.get(name), name in group.sliding
    if motions is None:
        return f"translations of `{name}`"
    words = f"a continuous group of dimension {len(motions.flows)}"
    if motions.is_complete:
        space, special = motions.space, -1 not in map(matrices.orientation, motions.turns)
        if slides and not space.minus:
            return f"{'SE' if special else 'E'}({space.plus}) on `{name}`"
        signature = f"{space.plus}, {space.minus}" if space.minus else space.plus
        words = f"{'SO' if special else 'O'}({signature})"
    return f"{words} on `{name}`" + (", and its translations" if slides else "")


def beside_rotations(group: Group, indices: Sequence[Index]) -> list[Index]:
    """Without those that only the rotations and mirrors of a sphere move."""
    spheres = (name for name, grid in group.grids.items() if grid.is_isotropic)
    mirrors = [tuple(each[1:] for each in group.potentials(name).signs) for name in spheres]
    kept = (index for index in indices if not index.signs or index.signs not in mirrors)
    return [index for index in kept if group.undirected(index) == index]


def rotation_words(group: Group, sphere: str) -> str:
    return f"{'O' if group.potentials(sphere).signs else 'SO'}(3) on `{sphere}`"


def _grid_words(group: Group, grid: ConvolvedGrid) -> Iterator[str]:
    if grid.is_isotropic:
        yield f"{rotation_words(group, grid.name)}, exact where it takes cells to cells"
        return
    blueprint = group.blueprint
    approximate = [
        m.move for m in blueprint.moves if isinstance(m, Approx) and m.domain == grid.name
    ]
    if grid.turns_approximately:
        yield f"its turns of `{grid.name}` are exact only where they take cells to cells"
    along = f"shifts of `{grid.name}`"
    if grid.is_partly_shifted:
        along += f" along axis {' and '.join(map(str, grid.shifted))}"
    if any(isinstance(move, Shift) for move in approximate):
        yield f"{along}, exact by {shift_words(grid, common_stride(blueprint, grid))}"
    elif grid.is_shifted:
        step = f" by {shift_words(grid, grid.periods)}" if max(grid.periods) > 1 else ""
        yield along + step + (", joined to other moves" if grid.cycle else "")


def shift_words(grid: ConvolvedGrid, steps: Sequence[int]) -> str:
    """Those of the axes that shift: one number, if they are alike."""
    own = [str(steps[axis]) for axis in grid.shifted]
    return own[0] if len(set(own)) == 1 else " and ".join(own)


def identify(generators: Sequence[Permutation]) -> tuple[str, int | None]:
    """The name, or "" without a common one, and the order, or None if it is too costly to find."""
    listed = permutations.elements(generators, LISTED_ORDER)
    orbits = [orbit for orbit in permutations.point_orbits(generators) if len(orbit) > 1]
    points = sum(map(len, orbits))
    if listed:
        order = len(listed[0])
        if name := _small_name(generators, listed[0]):
            return name, order
    elif points > SCHREIER_SIMS_POINTS:
        return "", None
    elif len(orbits) == 1 and _has_long_prime_cycle(generators, points):
        lengths = (permutations.cycle_lengths(generator) for generator in generators)
        is_even = all((sum(each) - len(each)) % 2 == 0 for each in lengths)
        order = math.factorial(points) // (1 + is_even)
    else:
        from sympy import combinatorics

        members = [combinatorics.Permutation(list(generator)) for generator in generators]
        order = int(combinatorics.PermutationGroup(members).order())
    share = math.factorial(min(points, 100)) // order if len(orbits) == 1 else 0
    return {1: f"S{points}", 2: f"A{points}"}.get(share, ""), order


def _has_long_prime_cycle(generators: Sequence[Permutation], points: int) -> bool:
    """Whether a few products show a cycle of a prime length between points / 2 and points - 2.

    By Jordan's theorem, a transitive group with one holds all even permutations. Those groups are
    the ones that Schreier-Sims takes longest over.
    """
    primes = {p for p in range(points // 2 + 1, points - 2) if all(p % d for d in range(2, p))}
    rng, products = random.Random(0), list(generators) * 5
    for _ in range(TRIED_PRODUCTS):
        i, j = rng.sample(range(len(products)), 2)
        products[i] = compose(products[i], products[j])
        if primes.intersection(permutations.cycle_lengths(products[i])):
            return True
    return False


def _small_name(generators: Sequence[Permutation], members: Sequence[Permutation]) -> str:
    orders = Counter(map(permutations.element_order, members))
    if all(compose(a, b) == compose(b, a) for a in generators for b in generators):
        return " x ".join(f"C{size}" for size in _cyclic_factors(orders)) or "C1"
    half = len(members) // 2
    # Half of the elements form a cyclic group, and all the others are reflections.
    if half in orders and orders[2] == half + (half % 2 == 0):
        return f"D{half}"
    return _BY_ELEMENT_ORDERS.get(tuple(sorted(orders.items())), "")


def _cyclic_factors(orders: Counter[int]) -> list[int]:
    """The invariant factors of an abelian group, from the number of elements of each order."""
    # x^d = 1 has gcd(d, n) solutions in each factor Cn, so factors can be divided out in turn.
    solutions = {d: sum(count for o, count in orders.items() if d % o == 0) for d in orders}
    factors = []
    while (remaining := max(solutions.values())) > 1:
        factors.append(min(d for d, count in solutions.items() if count == remaining))
        solutions = {d: count // math.gcd(d, factors[-1]) for d, count in solutions.items()}
    return factors

"""Chooses the representation of learned features.

It is always a permutation, so that any elementwise nonlinearity commutes with the group. For a
small group it is the regular one, with which an element can compute any equivariant function.
For a large one it is the orbit of a tuple of labels, as long a tuple as is affordable.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence

from gdldsl.algebra import permutations
from gdldsl.algebra.generators import Permutation
from gdldsl.algebra.group import Group
from gdldsl.algebra.permutations import acting
from gdldsl.runtime.layouts import Index, Layout

DEFAULT_WIDTH = 64
REGULAR_ORDER = 120
SINGLE_ORBIT = 256  # the largest set of labels that the features hold one copy of
MIXED_POSITIONS = 1_200  # elements times fibre, where all elements read each other
TRIED_POINTS = 200


def channels(width: int | None, fibre: Sequence[Index], convolved: bool = False) -> int:
    """Enough channels for `width` numbers; by default, enough to train well.

    A state that is `convolved` gets fewer, since each cell and tap pays for them.
    """
    size = math.prod(index.size for index in fibre)
    if width:
        return -(-width // size)
    generated = math.prod(index.size for index in fibre if not index.free)
    wanted = max(-(-DEFAULT_WIDTH // generated), 4 if convolved else 16)
    return min(wanted, max(4 * DEFAULT_WIDTH // size, 4 if generated == size else 8))


def free_copies(read: Iterable[Layout], axes: Sequence[Index]) -> tuple[Index, ...]:
    """The free indices that a state on `axes` needs in its fibre to hold what it reads."""
    needed: dict[Index, int] = {}
    for layout in read:
        for index in layout.indices:
            if index.free:
                needed[index] = max(needed.get(index, 0), layout.indices.count(index))
    return tuple(i for i in sorted(needed) for _ in range(needed[i] - axes.count(i)))


def generated_fibre(
    group: Group, read: Sequence[Layout], whole: Collection[str] = ()
) -> tuple[Index, ...]:
    """The fibre for the part of the group that has generators. `whole` axes are fully mixed."""
    # Under all rotations of a sphere, learned features are scalars.
    read = [_undirected(group, layout) for layout in read]
    types = acting(i for layout in read for i in layout.fibre)
    types += acting(axis for layout in read for axis in layout.axes if axis.signs)
    axes = acting(axis._replace(signs=()) for layout in read for axis in layout.axes)
    if not types and not axes:
        return ()
    most = REGULAR_ORDER
    if axes and all(axis.name in whole for axis in axes):
        positions = max(math.prod(axis.size for axis in layout.axes) for layout in read)
        # Where the group acts freely, the elements are copies of the regular representation.
        most = 1 if _acts_freely(axes) else min(most, MIXED_POSITIONS // positions)
    if regular := permutations.elements(permutations.joint_cover(types + axes), most):
        return _index(regular[1])
    wanted = acting(group.undirected(i) for layout in group.output_layouts() for i in layout.fibre)
    return _tuple_orbits(types, [index for index in wanted if index not in axes], axes, most)


def _undirected(group: Group, layout: Layout) -> Layout:
    axes, fibre = (tuple(map(group.undirected, each)) for each in (layout.axes, layout.fibre))
    return layout._replace(axes=axes, fibre=fibre)


def _acts_freely(axes: Sequence[Index]) -> bool:
    if len(axes) > 1:
        return False
    generators = permutations.cover(axes[0])
    smallest = min(map(len, permutations.point_orbits(generators)))
    return permutations.elements(generators, smallest) is not None


def _index(images: Sequence[Permutation]) -> tuple[Index, ...]:
    return (Index("fibre", len(images[0]), tuple(images)),) if images and len(images[0]) > 1 else ()


def _tuple_orbits(
    read: list[Index], written: list[Index], axes: list[Index], most: int
) -> tuple[Index, ...]:
    """Every type must fit into the features; the axes then refine them, up to `most` points."""
    on_types = permutations.joint_cover(read + written)
    on_axes = permutations.joint_cover(axes)
    generators = permutations.side_by_side([on_types, on_axes])
    points: tuple[int, ...] = ()
    size, beside = 1, []

    def lengthen(point: int, limit: int) -> bool:
        nonlocal points, size
        found = permutations.orbit((*points, point), generators, max(limit, size))
        if found and len(found[0]) > size:
            points, size = (*points, point), len(found[0])
        return found is not None

    for first, *others in permutations.point_orbits(on_types):
        if not lengthen(first, REGULAR_ORDER):
            beside.append(permutations.orbit((first,), generators, len(others) + 1))
    start = len(on_types[0]) if on_types else 0
    on_axis = range(start, len(generators[0]))[:TRIED_POINTS] if most > 1 else ()
    for point in itertools.chain(range(min(start, TRIED_POINTS)), on_axis):
        limit = SINGLE_ORBIT if size == 1 and most == REGULAR_ORDER else most
        lengthen(point, REGULAR_ORDER if point < start else limit)
    orbits = [permutations.orbit(points, generators, size), *beside]
    tables = dict.fromkeys(tuple(found[1]) for found in orbits if found and len(found[0]) > 1)
    return _index(permutations.side_by_side(tables))

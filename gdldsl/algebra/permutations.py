"""Any finite action as permutations of points, and the groups that these generate."""

import functools
import math
from collections.abc import Iterable, Sequence

from gdldsl.algebra import matrices
from gdldsl.algebra.generators import Permutation, compose
from gdldsl.runtime.layouts import Index, Layout

LISTED_NUMBERS = 5_000_000  # elements times points, when a group is listed


class Cells(Index):
    """The cells of a convolved grid, for the compiler alone.

    Its images permute a stand-in on which the group acts as faithfully: the grid's directions and
    phases. As an axis it has the size 1, so that a layout's size is that of one cell.
    """


def is_moved(index: Index) -> bool:
    tables = index.images or index.signs or index.matrices or index.flows
    return bool(index.free or tables or isinstance(index, Cells))


def has_continuous_action(*layouts: Layout) -> bool:
    """Whether a continuous group moves any of them."""
    return any(index.flows for layout in layouts for index in layout.fibre)


def unmoved(index: Index) -> Index:
    return type(index)(index.name, index.size)


def is_permuted(index: Index) -> bool:
    """Whether the group does no more than reorder the numbers along `index`."""
    return not (index.signs or index.matrices or index.flows)


@functools.lru_cache(maxsize=64)
def cover(index: Index) -> list[Permutation]:
    """How each generator permutes the images of the basis vectors, which come first.

    What a continuous group moves has no finite set of images, and gets none.
    """
    if index.flows:
        return []
    if index.matrices:
        found = matrices.orbit(matrices.identity(index.size), index.matrices)
        assert found is not None
        return found[1]
    if not index.signs:
        return list(index.images)
    size, result = index.size, []
    for g, signs in enumerate(index.signs):
        images = index.images[g] if index.images else range(size)
        plus = [image + size * (sign < 0) for image, sign in zip(images, signs, strict=True)]
        result.append((*plus, *((point + size) % (2 * size) for point in plus)))
    return result


def acting(indices: Iterable[Index]) -> list[Index]:
    """The distinct ones among `indices` that the generators move."""
    return [index for index in dict.fromkeys(indices) if cover(index)]


def side_by_side(actions: Iterable[Sequence[Permutation]]) -> list[Permutation]:
    """The generators' action on the disjoint union of the points."""
    joined: list[Permutation] = []
    for action in filter(None, actions):
        start = len(joined[0]) if joined else 0
        before = joined or [()] * len(action)
        joined = [(*a, *(start + p for p in b)) for a, b in zip(before, action, strict=True)]
    return joined


def joint_cover(indices: Iterable[Index]) -> list[Permutation]:
    """The generators' action on all of `indices`. Free ones play no part."""
    return side_by_side(map(cover, dict.fromkeys(indices)))


def orbit(
    points: tuple[int, ...], generators: Sequence[Permutation], most: int
) -> tuple[list[tuple[int, ...]], list[Permutation]] | None:
    """The images of a tuple and how the generators permute them, or None if more than `most`."""
    found, numbers = [points], {points: 0}
    tables: list[list[int]] = [[] for _ in generators]
    for known in found:
        for generator, table in zip(generators, tables, strict=True):
            image = compose(generator, known)
            if image not in numbers:
                if len(found) >= most:
                    return None
                numbers[image] = len(found)
                found.append(image)
            table.append(numbers[image])
    return found, list(map(tuple, tables))


def elements(
    generators: Sequence[Permutation], most: int
) -> tuple[list[Permutation], list[Permutation]] | None:
    """The group and its regular representation, or None if it is too large to list."""
    degree = len(generators[0]) if generators else 0
    return orbit(tuple(range(degree)), generators, min(most, LISTED_NUMBERS // (degree or 1)))


def cycle_lengths(element: Permutation) -> list[int]:
    lengths, seen = [], bytearray(len(element))
    for start in range(len(element)):
        length, point = 0, start
        while not seen[point]:
            seen[point], point, length = 1, element[point], length + 1
        if length:
            lengths.append(length)
    return lengths


def element_order(element: Permutation) -> int:
    return math.lcm(*set(cycle_lengths(element)))


def point_orbits(generators: Sequence[Permutation]) -> list[list[int]]:
    orbits, seen = [], set[int]()
    for point in range(len(generators[0]) if generators else 0):
        if point not in seen:
            found = orbit((point,), generators, len(generators[0]))
            assert found is not None
            orbits.append([image for (image,) in found[0]])
            seen.update(orbits[-1])
    return orbits


def order_on(indices: Iterable[Index], most: int) -> int | None:
    """How many ways the whole group has to act on `indices`, or None if more than `most`."""
    distinct = set(indices)
    # 20! is past any limit, so larger factorials need not be computed.
    free = math.prod(math.factorial(min(index.size, 20)) for index in distinct if index.free)
    listed = elements(joint_cover(distinct), most // free) if free <= most else None
    return free * len(listed[0]) if listed else None

"""Whether a symmetry leaves room for a value other than zero."""

import functools
import math
from collections.abc import Iterable, Sequence

from gdldsl.algebra import couplings, matrices, permutations
from gdldsl.algebra.generators import Permutation, compose
from gdldsl.runtime.layouts import Index, Layout

LISTED_ORDER = 2_000


def _listed(indices: Sequence[Index], only: Sequence[int] | None = None) -> list[Permutation]:
    generators = permutations.joint_cover(indices)
    chosen = generators if only is None else [generators[g] for g in only]
    found = permutations.elements(chosen, LISTED_ORDER) if chosen else None
    return found[0] if found else []


def _blocks(indices: Sequence[Index], element: Permutation) -> dict[Index, Permutation]:
    """Splits an element of `joint_cover(indices)` into its action on each cover."""
    blocks, start = {}, 0
    for index in indices:
        size = len(permutations.cover(index)[0])
        blocks[index] = tuple(point - start for point in element[start : start + size])
        start += size
    return blocks


@functools.lru_cache(maxsize=16)
def _points(index: Index) -> list[matrices.Vector]:
    found = matrices.orbit(matrices.identity(index.size), index.matrices)
    assert found is not None
    return found[0]


def _trace(index: Index, element: Permutation, power: int = 1) -> float:
    """The character of a power of `element`, which permutes the cover of `index`."""
    if isinstance(index, permutations.Cells):
        # A large grid holds many orbits on which the group acts freely.
        return len(element) ** 2 * (element == tuple(range(len(element))))
    images = tuple(range(index.size))
    for _ in range(power):
        images = compose(element, images)
    if index.matrices:
        return sum(_points(index)[image][i] for i, image in enumerate(images))
    return sum((image == i) - (image == i + index.size) for i, image in enumerate(images))


def _character(layout: Layout, element: dict[Index, Permutation]) -> float:
    """The trace on one channel of `layout`, the free indices aside."""
    indices = [*layout.axes, *layout.fibre][: -layout.symmetric or None]
    trace = math.prod(_trace(i, element[i]) if i in element else 1 for i in indices)
    if layout.symmetric and (last := layout.fibre[-1]) in element:
        # Newton's identities give a symmetric power's character from those of the powers.
        sums = [_trace(last, element[last], k) for k in range(1, layout.symmetric + 1)]
        complete = [1.0]
        for k in range(1, layout.symmetric + 1):
            complete.append(sum(sums[i] * complete[k - 1 - i] for i in range(k)) / k)
        trace *= complete[-1]
    return trace


def _acting(layouts: Iterable[Layout]) -> list[Index]:
    return permutations.acting(index for layout in layouts for index in layout.indices)


def unseen_elements(inputs: Iterable[Layout], output: Layout) -> list[dict[Index, Permutation]]:
    """A subgroup that changes none of `inputs`: the largest, if the group can be listed."""
    seen = _acting(inputs)
    indices = list(dict.fromkeys([*seen, *_acting([output])]))
    on_inputs = permutations.joint_cover(seen)
    still = tuple(range(len(on_inputs[0]))) if on_inputs else ()
    quiet = [g for g, generator in enumerate(on_inputs) if generator == still]
    members = _listed(indices) or _listed(indices, quiet)
    kept = (member for member in members if member[: len(still)] == still)
    return [_blocks(indices, member) for member in kept]


def fixed_dimension(layout: Layout, subgroup: Sequence[dict[Index, Permutation]]) -> int:
    """The dimension that `subgroup` fixes in the indices that it moves: the mean character."""
    return round(sum(_character(layout, element) for element in subgroup) / len(subgroup))


def has_maps(source: Layout, target: Layout) -> bool:
    """Whether some equivariant map is not zero. True if the group is too large to tell."""
    if permutations.has_continuous_action(source, target):
        return couplings.has_continuous_maps(source, target)
    indices = _acting([source, target])
    if all(map(permutations.is_permuted, indices)):
        return True
    members = [_blocks(indices, member) for member in _listed(indices)]
    # A real representation of a finite group is equivalent to its dual.
    return not members or sum(_character(source, m) * _character(target, m) for m in members) > 0.5

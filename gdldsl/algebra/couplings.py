"""The kinds of feature that a continuous group moves, and the invariant maps between them."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gdldsl.algebra import harmonics, lie, matrices, permutations
from gdldsl.runtime.layouts import Index, Layout

SOLVED_ENTRIES = 1_296  # the compiler solves no larger problem itself
MOST_COUPLINGS = 8  # of three kinds, under a group so small that it allows many

Terms = tuple[tuple[int, int, int, float], ...]


class Kind(NamedTuple):
    """Harmonics of a degree under all rotations in 3-D, and otherwise tensors of that rank."""

    space: str
    degree: int
    components: Index
    is_irreducible: bool = False
    orientations: tuple[int, ...] = ()  # the determinant of each single move on its space

    @property
    def name(self) -> str:
        return ("scalars", "vectors", f"degree_{self.degree}")[min(self.degree, 2)]


SCALARS = Kind("", 0, Index("", 1))


@functools.lru_cache(maxsize=64)
def kind_of(space: str, degree: int, vectors: Index, is_irreducible: bool) -> Kind:
    import numpy as np

    name, index = f"{space}_degree_{degree}", vectors
    if degree > 1 and is_irreducible:
        index = harmonics.irreducible(name, degree, vectors)
    elif degree > 1:
        lower, unit = kind_of(space, degree - 1, vectors, False).components, np.eye
        turns = map(np.kron, lower.matrices, vectors.matrices)
        pairs = zip(lower.flows, vectors.flows, strict=True)
        flows = (np.kron(a, unit(vectors.size)) + np.kron(unit(lower.size), b) for a, b in pairs)
        tables = tuple(map(lie.tidy, turns)), tuple(map(lie.tidy, flows))
        index = Index(name, lower.size * vectors.size, matrices=tables[0], flows=tables[1])
    return Kind(
        space, degree, index, is_irreducible, tuple(map(matrices.orientation, vectors.matrices))
    )


@functools.lru_cache(maxsize=1024)
def invariant_maps(
    sources: tuple[Index, ...],
    targets: tuple[Index, ...],
    signs: tuple[int, ...] | None,
    swaps: tuple[int, ...] = (),
) -> Any:
    """A basis [n, *sources, *targets] of the maps that commute with the flows.

    They also commute with each single move, up to its entry in `signs`, unless that is None. They
    are symmetric in each index of `swaps` and the next.
    """
    import numpy as np

    indices = [*sources, *targets]
    sizes = [index.size for index in indices]
    basis = np.eye(math.prod(sizes)).reshape(-1, *sizes)

    def along(x: Any, position: int, matrix: Any) -> Any:
        return np.moveaxis(np.tensordot(x, matrix, (1 + position, 1)), -1, 1 + position)

    def solve(residual: Any) -> Any:
        left, values, _ = np.linalg.svd(residual.reshape(len(basis), math.prod(sizes)), False)
        return np.tensordot(left[:, values < 1e-9].T, basis, 1)

    for g in range(max(len(index.flows) for index in indices)):
        flows = ((i, np.array(index.flows[g])) for i, index in enumerate(indices) if index.flows)
        basis = solve(sum(along(basis, i, -a.T if i < len(sources) else a) for i, a in flows))
    for g, sign in enumerate(signs or ()):
        moved = sign * basis
        for i, turn in ((i, np.array(x.matrices[g])) for i, x in enumerate(indices) if x.matrices):
            moved = along(moved, i, np.linalg.inv(turn).T if i < len(sources) else turn)
        basis = solve(moved - basis)
    for i in swaps:
        basis = solve(basis.swapaxes(1 + i, 2 + i) - basis)
    return lie.canonical(basis.reshape(len(basis), math.prod(sizes))).reshape(-1, *sizes)


def has_continuous_maps(source: Layout, target: Layout) -> bool:
    """Whether some equivariant map is not zero. True where that is costly to tell."""
    sources, targets = (side.fibre[len(side.fibre) - side.dense :] for side in (source, target))
    if math.prod(index.size for index in (*sources, *targets)) > SOLVED_ENTRIES:
        return True
    indices = [index for side in (source, target) for index in side.indices]
    others = [i for i in indices if permutations.is_moved(i) and not i.matrices and not i.flows]
    signs = None
    if all(index.size == 1 and not index.images for index in others):
        count = max(len(index.matrices or index.signs) for index in indices)
        signs = tuple(math.prod(i.signs[g][0] for i in others if i.signs) for g in range(count))
    swaps = [*range(source.symmetric - 1), *(len(sources) + i for i in range(target.symmetric - 1))]
    return len(invariant_maps(sources, targets, signs, tuple(swaps))) > 0


def only_map(source: Layout, target: Layout) -> tuple[float, ...]:
    """The unit vector [source * target] that spans the maps, where the flows leave just one.

    It is empty for layouts that have permuted indices, or where that is costly to tell.
    """
    indices = source.fibre + target.fibre
    is_small = math.prod(index.size for index in indices) <= SOLVED_ENTRIES
    is_continuous = indices and all(index.flows for index in indices)
    if source.axes or target.axes or not (is_small and is_continuous):
        return ()
    found = invariant_maps(source.fibre, target.fibre, None)
    if len(found) != 1 or not has_continuous_maps(source, target):
        return ()
    return tuple(map(lie.snapped, found.ravel().tolist()))


def couplings(left: Kind, right: Kind, result: Kind, odd: bool = False) -> list[Terms]:
    """Equivariant products, as their terms. With `odd`, those that a mirror negates.

    For harmonics these are the Clebsch-Gordan coefficients. Tensors get their outer product, and
    all contractions of up to four indices.
    """
    import numpy as np

    kinds = [kind for kind in (left, right, result) if kind.degree]
    a, b, c = (kind.components.size for kind in (left, right, result))
    is_outer = left.degree + right.degree == result.degree
    is_tensor = not all(kind.is_irreducible for kind in kinds)
    if len({kind.space for kind in kinds}) > 1:
        return []
    if not kinds or (is_tensor and is_outer and result.degree > 1):
        found = np.eye(c).reshape(1, a, b, c)[: not odd]
    elif is_tensor and (sum(kind.degree for kind in kinds) > 4 or a * b * c > SOLVED_ENTRIES):
        return []
    else:
        signs = tuple(each if odd else 1 for each in kinds[0].orientations)
        found = invariant_maps(
            (left.components, right.components), (result.components,), signs
        ) * math.sqrt(c)
    return [
        tuple(
            (int(i), int(j), int(k), lie.snapped(float(each[i, j, k])))
            for i, j, k in np.argwhere(abs(each) > 1e-13)
        )
        for each in found[:MOST_COUPLINGS]
    ]


def fibre_signs(fibre: Sequence[Index], kind: Kind) -> tuple[int, ...]:
    """A sign for each place of `fibre` that each mirror of the space reverses, if any can."""
    tables = fibre[-1].images if fibre else ()
    if -1 not in kind.orientations or not tables:
        return ()
    signs: dict[int, int] = {}
    for first, *others in permutations.point_orbits(tables):
        signs[first] = 1
        for point in (first, *others):
            for images, orientation in zip(tables, kind.orientations, strict=True):
                if (
                    signs.setdefault(images[point], orientation * signs[point])
                    != orientation * signs[point]
                ):
                    return ()
    return tuple(sign for _, sign in sorted(signs.items())) * math.prod(i.size for i in fibre[:-1])

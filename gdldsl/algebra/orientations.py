"""The invariants of a continuous group that products of two or three vectors do not give.

Alternating forms tell SO(n) from O(n), SU(n) from U(n) and SL(n) from GL(n). The two sheets of a
cone tell the future from the past, which no polynomial does.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gdldsl import limits
from gdldsl.algebra import lie
from gdldsl.algebra.couplings import SOLVED_ENTRIES, invariant_maps
from gdldsl.algebra.matrices import Matrix
from gdldsl.runtime.layouts import Index


class Forms(NamedTuple):
    """Alternating forms of `degree` vectors, as `rows` of coefficients of their minors.

    The flows keep each. The single moves permute them, with signs, as `action` says.
    """

    degree: int
    action: Index
    rows: Matrix


class Cones(NamedTuple):
    """Indefinite `metrics`, each with `degree` positive `axes`. They move as `Forms` do."""

    degree: int
    action: Index
    metrics: tuple[Matrix, ...]
    axes: tuple[Matrix, ...]


def _subsets(axes: Sequence[int], degree: int) -> dict[tuple[int, ...], int]:
    return {each: i for i, each in enumerate(itertools.combinations(axes, degree))}


def _parity(order: Sequence[int]) -> int:
    return -1 if sum(a > b for a, b in itertools.combinations(order, 2)) % 2 else 1


def _rank(rows: Any) -> int:
    import numpy as np

    return int(np.linalg.matrix_rank(rows, tol=1e-8)) if len(rows) else 0


def _null_space(basis: Any, residuals: Any) -> Any:
    """The orthonormal combinations of `basis` whose `residuals` add up to zero."""
    import numpy as np

    values, vectors = np.linalg.eigh(residuals @ residuals.T)
    return vectors[:, values < 1e-10].T @ basis


def moved_axes(vectors: Index) -> list[int]:
    flows, span = vectors.flows, range(vectors.size)
    return [i for i in span if any(a[i][j] or a[j][i] for a in flows for j in span)]


def is_self_dual(vectors: Index) -> bool:
    """Whether a bilinear form turns a form of three vectors into a product of two."""
    import numpy as np

    found = invariant_maps((vectors, vectors), (), None)
    generic = np.tensordot(np.random.default_rng(0).normal(size=len(found)), found, 1)
    return _rank(generic) == vectors.size


@functools.lru_cache(maxsize=64)
def _invariant_forms(vectors: Index, degree: int) -> Any:
    """A basis [count, minors] of those that the flows keep, on the axes that they move."""
    import numpy as np

    subsets = _subsets(axes := moved_axes(vectors), degree)
    steps = [
        (place, subsets[tuple(sorted(other))], i, j, _parity(other))
        for each, place in subsets.items()
        for j in each
        for i in axes
        if i == j or i not in each
        for other in [[i if axis == j else axis for axis in each]]
    ]
    (here, there, rows, columns, signs), basis = np.array(steps).T, np.eye(len(subsets))
    for flow in vectors.flows:
        rate = np.zeros((len(subsets),) * 2)
        np.add.at(rate, (there, here), signs * np.array(flow)[rows, columns])
        basis = _null_space(basis, basis @ rate)
    return lie.canonical(basis)


@functools.lru_cache(maxsize=64)
def has_new_forms(vectors: Index, degree: int) -> bool:
    """Whether an invariant form of that degree is no sum of wedge products of lower ones."""
    import numpy as np

    if not (count := len(_invariant_forms(vectors, degree))):
        return False
    axes, rng, products = moved_axes(vectors), np.random.default_rng(0), []
    for part in range(1, degree // 2 + 1):
        bases = [_invariant_forms(vectors, each) for each in (part, degree - part)]
        a, b = (rng.normal(size=(count, len(basis))) @ basis for basis in bases)
        firsts, seconds = _subsets(axes, part), _subsets(axes, degree - part)
        columns = []
        for each in _subsets(axes, degree):
            heads = itertools.combinations(each, part)
            splits = [(head, tuple(i for i in each if i not in head)) for head in heads]
            terms = (_parity(s + t) * a[:, firsts[s]] * b[:, seconds[t]] for s, t in splits)
            columns.append(sum(terms))
        products += list(np.array(columns).T)
    return _rank(products) < count


def _signed_orbit(
    name: str,
    seeds: Sequence[Any],
    moves: Sequence[Callable[[Any], Any]],
    sign_between: Callable[[Any, Any], int],
) -> tuple[Index, list[Any]]:
    """The images of `seeds` up to their sign, and how the `moves` permute them."""
    found = list(seeds)
    images, signs = ([list[int]() for _ in moves] for _ in range(2))
    for known in found:
        for move, places, own_signs in zip(moves, images, signs, strict=True):
            image = move(known)
            matches = ((i, sign_between(image, other)) for i, other in enumerate(found))
            place, sign = next((each for each in matches if each[1]), (len(found), 1))
            if place == len(found):
                found.append(image)
            places.append(place)
            own_signs.append(sign)
    is_permuted = any(row != sorted(row) for row in images)
    is_signed = any(-1 in row for row in signs)
    tables = tuple(map(tuple, images)) * is_permuted, tuple(map(tuple, signs)) * is_signed
    return Index(name, len(found), *tables), found


def _is_close(one: Any, other: Any) -> bool:
    return bool(abs(one - other).max() < 1e-9)


@functools.lru_cache(maxsize=64)
def forms(vectors: Index, degree: int) -> Forms:
    """All invariant ones of that degree."""
    import numpy as np

    subsets, basis = _subsets(range(vectors.size), degree), _invariant_forms(vectors, degree)
    seeds = np.zeros((len(basis), len(subsets)))
    seeds[:, [subsets[each] for each in _subsets(moved_axes(vectors), degree)]] = basis
    axes = np.array(list(subsets))

    def moved(inverse: Any, form: Any) -> Any:
        used = np.flatnonzero(abs(form) > 1e-13)
        return form[used] @ np.linalg.det(inverse[axes[used, None, :, None], axes[None, :, None]])

    index, rows = _signed_orbit(
        "volumes",
        list(seeds / abs(seeds).max(1, keepdims=True)),
        [functools.partial(moved, np.linalg.inv(turn)) for turn in vectors.matrices],
        lambda one, other: _is_close(one, other) - _is_close(one, -other),
    )
    return Forms(degree, index, lie.tidy(np.array(rows)))


def normals(found: Forms, signs: Sequence[int]) -> Matrix:
    """[forms * n, minors]: each form on one vector less, with its last index raised by `signs`."""
    span = range(len(signs))
    subsets, faces = (_subsets(span, degree) for degree in (found.degree, found.degree - 1))
    return tuple(
        tuple(
            0.0
            if i in face
            else signs[i] * _parity((*face, i)) * row[subsets[tuple(sorted((*face, i)))]] + 0.0
            for face in faces
        )
        for row in found.rows
        for i in span
    )


@functools.lru_cache(maxsize=16)
def cones(vectors: Index) -> list[Cones]:
    """Both cones of each indefinite metric that a boost or squeeze among the flows keeps."""
    import numpy as np

    flows = np.array(vectors.flows)
    rates, mixtures = np.linalg.eigh(np.einsum("aij,bji->ab", flows, flows))
    boosts = np.tensordot(mixtures[:, rates > 1e-9].T, flows, 1)  # tr(A A) < 0 for a rotation
    if not len(boosts):
        return []

    def moved(inverse: Any, cone: Any) -> Any:
        return inverse.T @ cone[0] @ inverse, cone[1] @ inverse

    def sign_between(one: Any, other: Any) -> int:
        if not _is_close(one[0], other[0]):
            return 0
        frame = _positive_axes(one[0]).T
        return int(np.sign(np.linalg.det(one[1] @ frame) * np.linalg.det(other[1] @ frame)))

    found = []
    moves = [functools.partial(moved, np.linalg.inv(turn)) for turn in vectors.matrices]
    for metric in invariant_maps((vectors, vectors), (), None, (0,)):
        sides = [(each, _positive_axes(each)) for each in (metric, -metric)]
        if all(len(axes) for _, axes in sides) and abs(metric @ boosts).max() > 1e-9:
            for each, axes in sides:
                index, images = _signed_orbit(
                    "cones", [(each / abs(each).max(), axes)], moves, sign_between
                )
                metrics, frames = (tuple(map(lie.tidy, side)) for side in zip(*images, strict=True))
                found.append(Cones(len(axes), index, metrics, frames))
    return [each for each in found if each.degree <= limits.ORIENTED_DIMENSIONS]


def _positive_axes(metric: Any) -> Any:
    import numpy as np

    values, vectors = np.linalg.eigh(metric)
    return lie.canonical(vectors[:, values > 1e-9].T)


@functools.lru_cache(maxsize=64)
def has_further_flows(vectors: Index, count: int, order: int, built: tuple[Forms, ...]) -> bool:
    """Whether `count` vectors can flow out of their orbit, and change nothing that a layer has.

    That is the `built` forms, and the invariant tensors with up to `order` indices.
    """
    import numpy as np

    size, rng = vectors.size, np.random.default_rng(0)
    basis, kept = np.eye(size * size), (1,) * len(vectors.matrices)
    shapes = [(1, 0), (0, 1), (1, 1), (2, 0), (2, 1), (3, 1), (4, 0)]
    for lower, upper in (s for s in shapes if sum(s) <= order and size ** sum(s) <= SOLVED_ENTRIES):
        for tensor in invariant_maps((vectors,) * lower, (vectors,) * upper, kept):
            flows = basis.reshape(-1, size, size)
            rates = (
                np.moveaxis(
                    np.tensordot(flows.mT if i < lower else -flows, tensor, (2, i)), 1, 1 + i
                )
                for i in range(tensor.ndim)
            )
            basis = _null_space(basis, sum(rates, np.zeros(())).reshape(len(basis), tensor.size))
    for found in built:
        axes = np.array(list(_subsets(range(size), found.degree)))
        for _ in range(math.ceil(len(basis) / len(found.rows)) + 2):
            frame = np.linalg.qr(rng.normal(size=(size, found.degree))).Q
            steps = (basis.reshape(-1, size, size) @ frame)[:, axes]
            # The derivative of a determinant, by Jacobi's formula.
            minors = frame[axes]
            rates = np.einsum("sij,asji->as", np.linalg.inv(minors), steps) * np.linalg.det(minors)
            basis = _null_space(basis, rates @ np.array(found.rows).T)
    sample = rng.normal(size=(size, min(count, size)))
    own, further = (
        (np.reshape(each, (-1, size, size)) @ sample).reshape(-1, sample.size)
        for each in (vectors.flows, basis)
    )
    return _rank(np.concatenate([own, further])) > _rank(own)

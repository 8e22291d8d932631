"""The lattice that `translate` moves generate, and the waves that it leaves unchanged."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from gdldsl import limits
from gdldsl.algebra import matrices
from gdldsl.algebra.generators import Permutation
from gdldsl.algebra.matrices import Matrix, Vector

LARGEST_DENOMINATOR = 1000


class Lattice(NamedTuple):
    """`waves` are covectors `k` with `k . t` whole for each translation `t`.

    Their phases `k . x` modulo 1, with `across @ x`, tell any two orbits of points apart.
    """

    waves: list[Vector]  # closed under the group and under negation
    images: list[Permutation]  # of the waves, under each generator
    across: Matrix | None  # the equivariant projection along the lattice; None where it is zero

    def delayed(self, wave: int, phase: Fraction) -> Vector:
        """A wave at a phase, as a sum of all: w(t + p) = cos p w(t) + sin p w(-t) for cos + sin."""
        opposite = tuple(-x for x in self.waves[wave])
        other = min(range(len(self.waves)), key=lambda i: math.dist(self.waves[i], opposite))
        terms = {wave: math.cos(math.tau * phase), other: math.sin(math.tau * phase)}
        return tuple(terms.get(i, 0.0) for i in range(len(self.waves)))


def invariant_metric(size: int, generators: Sequence[Matrix]) -> Matrix:
    """`M` with `R^T M R = M` for a finite group: the identity if it is orthogonal."""
    transposes = list(map(matrices.transposed, generators))
    unit = matrices.identity(size)
    products = (matrices.multiply(t, g) for t, g in zip(transposes, generators, strict=True))
    if all(matrices.close(product, unit) for product in products):
        return unit
    found = matrices.orbit(unit, transposes)
    assert found is not None
    covectors = tuple(found[0])
    gram = matrices.multiply(matrices.transposed(covectors), covectors)
    return tuple(tuple(value * size / len(covectors) for value in row) for row in gram)


def lattice(
    translations: Sequence[Vector], generators: Sequence[Matrix], flows: Sequence[Matrix] = ()
) -> Lattice | None:
    """None if the translations and their images under the group are not discrete.

    The `flows` must move neither the translations nor the waves.
    """
    import numpy

    found = matrices.orbit(list(dict.fromkeys(translations)), generators)
    if found is None or (
        generators and not matrices.orbit(matrices.identity(len(generators[0])), generators)
    ):
        return None
    steps = numpy.array(found[0])
    directions = steps / numpy.linalg.norm(steps, axis=1, keepdims=True)
    chosen: list[int] = []
    for row in range(len(steps)):
        if numpy.linalg.matrix_rank(directions[[*chosen, row]], tol=1e-9) > len(chosen):
            chosen.append(row)
    coordinates = numpy.linalg.lstsq(steps[chosen].T, steps.T, rcond=None)[0].T
    exact = [[Fraction(x).limit_denominator(LARGEST_DENOMINATOR) for x in c] for c in coordinates]
    if not numpy.allclose(numpy.array(exact, dtype=float), coordinates, rtol=1e-13, atol=1e-13):
        return None
    basis = numpy.array(_integer_basis(exact), dtype=float) @ steps[chosen]

    size = steps.shape[1]
    lowered = basis @ numpy.array(invariant_metric(size, generators))
    duals = numpy.linalg.solve(lowered @ basis.T, lowered)
    inverses = [numpy.linalg.inv(generator).T.tolist() for generator in generators]
    waves = matrices.orbit(numpy.concatenate([duals, 0.0 - duals]).tolist(), inverses)
    stirred = (numpy.concatenate([basis @ numpy.array(a).T, duals @ numpy.array(a)]) for a in flows)
    if waves is None or any(numpy.abs(each).max() > matrices.TOLERANCE for each in stirred):
        return None
    across = (numpy.eye(size) - basis.T @ duals).tolist()
    return Lattice(*waves, tuple(map(tuple, across)) if len(basis) < size else None)


def phased(
    lattice: Lattice, steps: Sequence[Vector]
) -> tuple[list[tuple[int, Fraction]], list[Permutation]] | None:
    """Each wave at the phases that generators which also make `steps` give it; None if too many.

    Such a generator takes the wave `k` at the phase `p` to its image `k'` at `p - k' . step`.
    """
    found = [(wave, Fraction(0)) for wave in range(len(lattice.waves))]
    numbers, tables = {pair: i for i, pair in enumerate(found)}, [list[int]() for _ in steps]
    for wave, phase in found:
        for images, step, table in zip(lattice.images, steps, tables, strict=True):
            (delay,) = matrices.apply((lattice.waves[images[wave]],), step)
            image = images[wave], (phase - Fraction(delay).limit_denominator(10**6)) % 1
            if numbers.setdefault(image, len(found)) == len(found):
                found.append(image)
            table.append(numbers[image])
        if len(found) > limits.MATRIX_GROUP_POINTS:
            return None
    return found, list(map(tuple, tables))


def _integer_basis(rows: list[list[Fraction]]) -> list[list[Fraction]]:
    """A basis for the whole-number combinations of `rows`, by Euclid's algorithm on each column."""
    basis = []
    for column in range(len(rows[0])):
        pivot, *others = sorted(rows, key=lambda row: not row[column])
        rows = []
        for row in others:
            while row[column]:
                times = math.floor(pivot[column] / row[column])
                pivot, row = row, [a - times * b for a, b in zip(pivot, row, strict=True)]
            rows.append(row)
        basis.append(pivot)
    return basis

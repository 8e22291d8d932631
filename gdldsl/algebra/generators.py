"""The generators that a spec's moves stand for."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gdldsl.algebra import matrices
from gdldsl.algebra.matrices import Matrix
from gdldsl.blueprint import moves
from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.moves import Move, Symmetry
from gdldsl.blueprint.parts import Domains

Permutation = tuple[int, ...]
"""Position `i` goes to `permutation[i]`."""


def compose(after: Permutation, before: Permutation) -> Permutation:
    return tuple(map(after.__getitem__, before))


class Generator(NamedTuple):
    """One element of the finite group. What it does not list stays put.

    The sign changes of fields are their `Flip`s with the same `line`.
    """

    permutations: dict[str, Permutation]  # of labels and of a grid's cells
    matrices: dict[str, Matrix]  # on the vectors of a space or grid
    line: int = -1

    def then(self, other: "Generator") -> "Generator":
        permutations, linear = dict(self.permutations), dict(self.matrices)
        for name, after in other.permutations.items():
            permutations[name] = (
                compose(after, permutations[name]) if name in permutations else after
            )
        for name, matrix in other.matrices.items():
            linear[name] = matrices.multiply(matrix, linear[name]) if name in linear else matrix
        return Generator(permutations, linear, self.line)

    def commutes_with(self, other: "Generator") -> bool:
        one, two = self.then(other), other.then(self)
        return one.permutations == two.permutations and all(
            matrices.close(matrix, two.matrices[name]) for name, matrix in one.matrices.items()
        )


def of_lines(
    symmetries: Sequence[Symmetry], domains: Domains, listed: Collection[str] = ()
) -> Iterator[Generator]:
    for line, symmetry in enumerate(symmetries):
        families = (of_move(move, domains, listed) for move in symmetry.moves)
        for together in itertools.product(*families):
            generator = Generator({}, {}, line)
            for single in together:
                generator = generator.then(single)
            yield generator


def commute(one: Move, other: Move, domains: Domains) -> bool:
    """Whether two single moves of one domain do."""
    assert not isinstance(one, moves.Negate)
    if isinstance(domains.by_name[one.domain], Grid) and moves.Shift in (type(one), type(other)):
        shift, move = (one, other) if isinstance(one, moves.Shift) else (other, one)
        assert isinstance(shift, moves.Shift)
        axes = shift.axes(domains.dimensions(shift.domain))
        return all(m[a][a] == 1 for m in of_move(move, domains)[0].matrices.values() for a in axes)
    for step, turn in ((one, other), (other, one)):
        if isinstance(step, moves.Translate) and step.by:
            linear = of_move(turn, domains)[0].matrices.values()
            size = max(map(abs, step.by))
            unit = tuple(x / size for x in step.by)
            return all(matrices.close((matrices.apply(m, unit),), (unit,)) for m in linear)
    return of_move(one, domains)[0].commutes_with(of_move(other, domains)[0])


def of_move(move: Move, domains: Domains, listed: Collection[str] = ()) -> list[Generator]:
    """One generator for a single move, several for a family, none for an infinite one.

    They permute the cells of the `listed` grids only.
    """
    move = moves.unwrapped(move)
    if isinstance(move, moves.Negate):
        return [Generator({}, {})]
    name, domain = move.domain, domains.by_name[move.domain]
    if isinstance(move, moves.Shift) and isinstance(domain, Grid) and name not in listed:
        return [Generator({}, {})] * len(move.axes(domain.dimensions))
    if isinstance(move, moves.Permute | moves.Cycle | moves.Shift):
        if not domains.is_axis(name):
            return []
        return [Generator({name: images}, {}) for images in _permutations(move, domains)]
    if moves.is_continuous(move, domains.by_name):
        return []
    if isinstance(move, moves.Translate):
        return [Generator({}, {})] if move.by else []
    linear = _matrices(move, domains.dimensions(name))
    if isinstance(domain, Grid) and name in listed:
        return [Generator({name: cells(domain, m)}, {name: m}) for m in linear]
    return [Generator({}, {name: matrix}) for matrix in linear]


def _permutations(
    move: moves.Permute | moves.Cycle | moves.Shift, domains: Domains
) -> list[Permutation]:
    domain = domains.axis(move.domain)
    size = domain.size
    if isinstance(move, moves.Permute):
        rotation = (*range(1, size), 0)
        return [rotation, (1, 0, *range(2, size))] if size > 2 else [rotation]
    if isinstance(move, moves.Cycle):
        position = {label: i for i, label in enumerate(domain.labels)}
        follows = {a: b for c in move.cycles for a, b in zip(c, c[1:] + c[:1], strict=True)}
        return [tuple(position[follows.get(label, label)] for label in domain.labels)]
    shifts, stride = [], size
    for length in domain.shape if isinstance(domain, Grid) else (size,):
        stride //= length
        along = ((cell, cell // stride % length) for cell in range(size))
        shifts.append(tuple(cell + ((i + move.by) % length - i) * stride for cell, i in along))
    return [shifts[axis] for axis in move.axes(len(shifts))]


def _matrices(move: Move, size: int) -> list[Matrix]:
    match move:
        case moves.Rotate(order=None, plane=None):
            return [matrices.turn(size, (axis, axis + 1), 4) for axis in range(size - 1)]
        case moves.Rotate(plane=plane, order=order):
            return [matrices.turn(size, plane or (0, 1), order or 4)]
        case moves.Mirror(axis=axis):
            return [matrices.with_entries(size, {(axis % size, axis % size): -1.0})]
        case moves.Transpose():
            *rest, second_last, last = matrices.identity(size)
            return [(*rest, last, second_last)]
        case moves.Matrix(rows=rows):
            return [tuple(tuple(map(float, row)) for row in rows)]
    raise NotImplementedError(f"`{move.call}` has no matrices")


def cells(grid: Grid, matrix: Matrix) -> Permutation:
    """Where a signed permutation of the axes, about the centre, takes each cell."""
    sources = [next((j, value) for j, value in enumerate(row) if value) for row in matrix]
    images = []
    for cell in itertools.product(*map(range, grid.shape)):
        image = 0
        for length, (axis, sign) in zip(grid.shape, sources, strict=True):
            image = image * length + (cell[axis] if sign > 0 else length - 1 - cell[axis])
        images.append(image)
    return tuple(images)

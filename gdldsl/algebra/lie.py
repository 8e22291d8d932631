"""The continuous part of a space's group, as the matrices A of its flows exp(tA)."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

from gdldsl.algebra import generators, matrices
from gdldsl.algebra.matrices import Matrix
from gdldsl.blueprint.domains import Space
from gdldsl.blueprint.moves import Boost, Flow, Move, Rotate, Symmetry, is_continuous
from gdldsl.blueprint.parts import Domains

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

    Array = NDArray[float64]


class Motions(NamedTuple):
    """All linear moves of one space. `flows` is a basis of their Lie algebra."""

    space: Space
    flows: tuple[Matrix, ...]
    turns: tuple[Matrix, ...]  # the single moves

    @property
    def keeps_metric(self) -> bool:
        return self._keeps(self.space.signs)

    @property
    def keeps_lengths(self) -> bool:
        return self._keeps((1,) * self.space.dimensions)

    @property
    def is_complete(self) -> bool:
        """Whether it has every rotation and boost of the space, and no other flow."""
        return self.keeps_metric and len(self.flows) == math.comb(self.space.dimensions, 2) > 0

    def _keeps(self, signs: Sequence[int]) -> bool:
        span = range(len(signs))
        metric = matrices.diagonal(signs)
        return all(
            abs(signs[i] * flow[i][j] + signs[j] * flow[j][i]) < matrices.TOLERANCE
            for flow in self.flows
            for i, j in itertools.product(span, span)
        ) and all(
            matrices.close(
                matrices.multiply(matrices.transposed(turn), matrices.multiply(metric, turn)),
                metric,
            )
            for turn in self.turns
        )


def motions(symmetries: Sequence[Symmetry], domains: Domains, name: str) -> Motions:
    space = domains.by_name[name]
    assert isinstance(space, Space)
    turns = [
        g.matrices[name] for g in generators.of_lines(symmetries, domains) if name in g.matrices
    ]
    moves = (m for line in symmetries for m in line.moves if is_continuous(m, domains.by_name))
    flows = [
        a for move in moves if getattr(move, "domain", "") == name for a in flows_of(move, space)
    ]
    return Motions(space, _closed(flows, turns) if flows else (), tuple(turns))


def flows_of(move: Move, space: Space) -> Iterator[Matrix]:
    size, signs = space.dimensions, space.signs
    if isinstance(move, Flow):
        yield move.rows
    planes = list(itertools.combinations(range(size), 2))
    if isinstance(move, Rotate):
        planes = [move.plane] if move.plane else [(i, j) for i, j in planes if signs[i] == signs[j]]
    else:
        planes = [(i, j) for i, j in planes if signs[i] != signs[j] and isinstance(move, Boost)]
    for i, j in planes:
        entries = {(i, j): -signs[i] * signs[j], (j, i): 1}
        yield tuple(tuple(float(entries.get((a, b), 0)) for b in range(size)) for a in range(size))


def _closed(flows: list[Matrix], turns: Sequence[Matrix]) -> tuple[Matrix, ...]:
    """The flows that brackets and the single moves make of `flows`, in a canonical basis."""
    import numpy as np

    size, pairs = len(flows[0]), [(np.array(turn), np.linalg.inv(turn)) for turn in turns]
    basis = np.zeros((0, size * size))
    found: list[Array] = []

    def add(flow: "Array") -> None:
        nonlocal basis
        rest = flow.flatten()
        for _ in range(2):
            rest = rest - rest @ basis.T @ basis
        if np.linalg.norm(rest) > 1e-9:
            basis = np.concatenate([basis, rest[None] / np.linalg.norm(rest)])
            found.append(basis[-1].reshape(size, size))

    for flow in flows:
        add(np.array(flow) / np.abs(flow).max())
    for position, one in enumerate(found):
        for other in found[:position]:
            add(one @ other - other @ one)
        for turn, inverse in pairs:
            add(turn @ one @ inverse)
    return tuple(tidy(row.reshape(size, size) / np.abs(row).max()) for row in canonical(basis))


def canonical(rows: "Array") -> "Array":
    """Orthonormal `rows` with the same span, by Gram-Schmidt on its projection's columns.

    So they do not depend on which basis a machine happens to find, and tend to be sparse.
    """
    import numpy as np

    rest, found = rows.copy(), []
    for column in range(rows.shape[1]):
        if (length := np.linalg.norm(rest[:, column])) > 1e-3:
            direction = rest[:, column] / length
            found.append(direction @ rest)
            rest -= np.outer(direction, found[-1])
    return np.array(found).reshape(-1, rows.shape[1])


def snapped(value: float) -> float:
    """The root of a simple fraction that `value` stands for, so that it prints alike everywhere."""
    root = math.sqrt(Fraction(value * value).limit_denominator(20_000))
    return math.copysign(root, value) + 0.0 if abs(root - abs(value)) < 1e-13 else value


def tidy(array: Any) -> Matrix:
    return tuple(tuple(map(snapped, row)) for row in array.tolist())

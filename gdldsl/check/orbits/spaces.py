"""The endless part of a space's group: translations, and the flows exp(A) of a Lie algebra."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import null_space

from gdldsl.algebra import lattices, lie
from gdldsl.algebra.grids import order_beside_steps
from gdldsl.algebra.matrices import orbit
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Symmetry, Translate
from gdldsl.check.orbits.hashing import totals
from gdldsl.data.arrays import Array

STARTS = 4  # a half turn is a saddle of the error, so one start is not enough
STEPS = 30
QUADRATIC_SLOPE = 4.0  # the most that an invariant grows by for a step at arguments of size 1


@dataclass(frozen=True)
class TensorPairs:
    """Tensors of one rank that are to be moved onto others, in units of their tolerance."""

    pairs: Array  # [entries]
    moving: Array  # [entries, components]
    wanted: Array
    rank: int


class SpaceGroup:
    """What `lines` do to the space `name`, apart from their single linear moves."""

    def __init__(self, blueprint: Blueprint, lines: Sequence[Symmetry], name: str) -> None:
        self.size = size = blueprint.lookup.dimensions(name)
        motions = lie.motions(lines, blueprint.lookup, name)
        self.flows = np.array(motions.flows).reshape(-1, size, size)
        moves = {
            line: own
            for line in lines
            if (own := [m for m in line.moves if isinstance(m, Translate) and m.domain == name])
        }
        self.is_translated, self.lattice = bool(moves), None
        if moves and all(move.by for own in moves.values() for move in own):
            # Of a translation that is joined to other moves, the power that does nothing else.
            steps = [
                tuple(order_beside_steps(blueprint, line) * np.sum([m.by or () for m in own], 0))
                for line, own in moves.items()
            ]
            self.lattice = lattices.lattice(steps, motions.turns, motions.flows)
            images = orbit(steps, motions.turns)
            self.steps = np.array(images[0] if images else steps)  # they generate the lattice
        if len(self.flows):
            # One generic covector and one generic bilinear form that the flows leave alone.
            unit = np.eye(size)
            self.covector = _generic([flow.T for flow in self.flows])
            forms = [np.kron(flow.T, unit) + np.kron(unit, flow.T) for flow in self.flows]
            self.form = _generic(forms).reshape(size, size)

    def waves(self, points: Array) -> Array:
        """[..., n] -> the cosines and sines of their phases, which the lattice leaves alone."""
        assert self.lattice
        phases = 2 * np.pi * points @ np.array(self.lattice.waves).T
        return np.concatenate([np.cos(phases), np.sin(phases)], -1)

    def invariants(self, values: Array, rank: int, reference: Array | None = None) -> Array:
        """[..., components] -> [..., invariants]. A `reference` vector moves with the `values`."""
        lowered = turned(values, self.form, rank)
        found = [(values * lowered).sum(-1)]
        if rank == 1:
            found.append(values @ self.covector)
            found += [] if reference is None else [(reference * lowered).sum(-1)]
        return np.stack(found, -1)

    def align(self, parts: Sequence[TensorPairs], count: int) -> Array:
        """For each of `count` pairs, the element that moves its parts closest: [count, n, n].

        Gauss-Newton steps stay within the group, whichever it is.
        """
        random = np.random.default_rng(0)
        best, least = np.tile(np.eye(self.size), (count, 1, 1)), np.full(count, np.inf)
        for start in range(STARTS):
            pairs = np.flatnonzero(least > 1)
            own = [_of_pairs(part, least > 1) for part in parts]
            matrices = self._exp(random.normal(size=(len(pairs), len(self.flows))) * min(start, 1))
            # Tensors give the error false minima, which vectors alone do not have.
            vectors = [part for part in own if part.rank == 1]
            for _ in range(STEPS // 2 if start % 2 and 0 < len(vectors) < len(own) else 0):
                matrices = self._exp(self._step(vectors, matrices)[0]) @ matrices
            for _ in range(STEPS):
                if not len(pairs):
                    break
                step, error = self._step(own, matrices)
                better = error < least[pairs]
                best[pairs[better]], least[pairs[better]] = matrices[better], error[better]
                goes_on = np.abs(step).max(1) > 1e-8
                pairs, own = pairs[goes_on], [_of_pairs(part, goes_on) for part in own]
                matrices = self._exp(step[goes_on]) @ matrices[goes_on]
        return best

    def _step(self, parts: Sequence[TensorPairs], matrices: Array) -> tuple[Array, Array]:
        """The next step in the algebra, and the mean squared error before it."""
        count, flows = len(matrices), len(self.flows)
        products, entries = np.zeros((count, flows + 1, flows + 1)), np.zeros(count)
        for part in parts:
            moved = turned(part.moving, matrices[part.pairs], part.rank)
            slopes = [
                sum(_on_index(moved, flow, index) for index in range(part.rank))
                for flow in self.flows
            ]
            columns = np.stack([*slopes, part.wanted - moved], 1)
            products += totals(part.pairs, columns @ columns.swapaxes(1, 2), count)
            entries += np.bincount(part.pairs, minlength=count)
        inverse = np.linalg.pinv(products[:, :-1, :-1], 1e-12, hermitian=True)
        step = (inverse @ products[:, :-1, -1:])[..., 0]
        step /= np.linalg.norm(step, axis=1, keepdims=True).clip(1)
        return step, products[:, -1, -1] / entries.clip(1)

    def _exp(self, coordinates: Array) -> Array:
        return torch.matrix_exp(torch.from_numpy(np.tensordot(coordinates, self.flows, 1))).numpy()


def turned(values: Array, matrices: Array, rank: int) -> Array:
    """Applies `matrices` [..., n, n] to each index of the flat tensors `values` [..., n^rank]."""
    for index in range(rank):
        values = _on_index(values, matrices, index)
    return values


def _on_index(values: Array, matrices: Array, index: int) -> Array:
    size = matrices.shape[-1]
    after = values.shape[-1] // size ** (index + 1)
    split = values.reshape(*values.shape[:-1], size**index, size, after)
    return np.einsum("...ij,...ajb->...aib", matrices, split).reshape(values.shape)


def _generic(conditions: Sequence[Array]) -> Array:
    """A unit vector that all `conditions` take to zero, or zero if there is none."""
    basis = null_space(np.concatenate(conditions))
    vector = basis @ np.random.default_rng(0).uniform(1, 2, basis.shape[1])
    return vector / (math.hypot(*vector) or 1)


def _of_pairs(part: TensorPairs, chosen: Array) -> TensorPairs:
    """The entries of the `chosen` pairs, which are numbered anew."""
    kept, numbers = chosen[part.pairs], chosen.cumsum() - 1
    return TensorPairs(numbers[part.pairs[kept]], part.moving[kept], part.wanted[kept], part.rank)

"""Whether the declared moves of a space do to a sample what another matrix does.

It searches the group numerically, and knows none of its invariants.
"""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from gdldsl.blueprint import moves
from gdldsl.blueprint.domains import Space
from gdldsl.blueprint.field_types import Point, Vector
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.check.samples.actions import Motion
from gdldsl.check.samples.generators import exact_actions
from gdldsl.check.samples.layout import label_axes

STARTS, STEPS = 16, 30


class DeclaredFlows:
    """The linear moves of one space: `flows` span their Lie algebra, and `starts` are elements."""

    def __init__(self, blueprint: Blueprint, name: str, space: Space) -> None:
        self.size = size = space.dimensions
        alone = (
            line
            for line in blueprint.symmetries
            if all(getattr(move, "domain", None) == name for move in line.moves)
        )
        words = [action.steps for line in alone for action in exact_actions(blueprint, line)]
        self.starts = torch.eye(size, dtype=torch.float64).repeat(STARTS, 1, 1)
        for word in words * 3:
            chosen = torch.rand(STARTS) < 0.5
            for step in word:
                if isinstance(step, Motion) and step.matrix is not None:
                    self.starts[chosen] = step.matrix @ self.starts[chosen]
        given = torch.stack(list(_rates(blueprint, name, space)))
        self.flows = _basis(given)
        for _ in range(3):
            brackets = self.flows[:, None] @ given - given @ self.flows[:, None]
            images = self.starts[:, None] @ given @ self.starts[:, None].inverse()
            self.flows = _basis(torch.cat([self.flows, *brackets, *images]))
        steps = torch.randn(STARTS, len(self.flows), dtype=torch.float64) * (2 / size) ** 0.5
        self.starts = torch.tensordot(steps, self.flows, 1).matrix_exp() @ self.starts
        self.vectors = _vector_count(blueprint, name, size)

    def imitate(self, matrix: Tensor) -> bool:
        """Whether for each sample some declared move takes its vectors where `matrix` does.

        The samples lie near the first axes and near the last, which in a metric have either sign.
        """
        axes = torch.eye(self.size, dtype=torch.float64)
        samples = (each[:, : self.vectors] for each in (axes, axes.flip(1)))
        return all(self._reach(matrix, x + 0.05 * torch.randn_like(x)) for x in samples)

    def _reach(self, matrix: Tensor, x: Tensor) -> bool:
        """By Gauss and Newton's method, from all starts at once."""
        goal, images = matrix @ x, self.starts @ x
        for _ in range(STEPS):
            rest = (goal - images).flatten(1)
            if rest.norm(dim=1).min() < 1e-6:
                return True
            tangents = (self.flows @ images[:, None]).flatten(2)
            steps = (rest[:, None] @ torch.linalg.pinv(tangents, rtol=1e-9))[:, 0]
            steps = steps / steps.norm(dim=1, keepdim=True).clamp(min=1)
            images = torch.tensordot(steps, self.flows, 1).matrix_exp() @ images
        return False


def _rates(blueprint: Blueprint, name: str, space: Space) -> Iterator[Tensor]:
    size, signs = space.dimensions, space.signs
    for move in (each for each in blueprint.moves if getattr(each, "domain", None) == name):
        if isinstance(move, moves.Flow):
            yield torch.tensor(move.rows, dtype=torch.float64)
        elif moves.is_continuous(move, blueprint.domains):
            plane, turns = getattr(move, "plane", None), isinstance(move, moves.Rotate)
            for i, j in [plane] if plane else itertools.combinations(range(size), 2):
                if (signs[i] == signs[j]) == turns:
                    rate = torch.zeros(size, size, dtype=torch.float64)
                    rate[j, i], rate[i, j] = 1, -1 if turns else 1
                    yield rate


def _basis(matrices: Tensor) -> Tensor:
    _, values, rows = torch.linalg.svd(matrices.flatten(1), full_matrices=False)
    return rows[values > 1e-9 * values[0]].unflatten(1, matrices.shape[1:])


def _vector_count(blueprint: Blueprint, name: str, size: int) -> int:
    """How many independent vectors a sample has. An output counts too, since it must move along."""
    domains = blueprint.lookup

    def count(field: Input | Output) -> int:
        is_many = field.site.rows or domains.grid_of(field.site)
        if is_many or not isinstance(field.typed.type, Point | Vector):
            return size + 1
        labels = math.prod(domains.axis(axis).size for axis in label_axes(domains, field))
        return labels * (field.typed.channels or 1)

    fields = [f for f in blueprint.fields if getattr(f.typed.type, "space", None) == name]
    has_points = any(isinstance(field.typed.type, Point) for field in fields)
    slides = has_points and moves.Translate(domain=name) in blueprint.moves
    return min(sum(map(count, fields)) - slides, size)

"""A move or a family of moves to judge, as some elements that act on samples."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.linalg import expm

from gdldsl.algebra import lie
from gdldsl.blueprint.domains import Grid, Space
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.moves import (
    Boost,
    Flow,
    Negate,
    Permute,
    Rotate,
    Shift,
    Symmetry,
    Translate,
    unwrapped,
)
from gdldsl.check.samples.actions import Action, CellMotion, Motion, Step
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.families import is_family
from gdldsl.check.samples.generators import exact_actions, line_text
from gdldsl.data.arrays import Array
from gdldsl.studies.ablation.moves import FLOW_ROUNDS, inverse, period_of
from gdldsl.studies.discovery.groups import is_finite
from gdldsl.studies.discovery.pool import CHUNKS, Pool, Results

STEP = 0.5  # of a translation on average, in spreads of the samples' centres
LEAST_SPREAD = 0.3  # of those centres, in spreads of the points
STRETCH = 0.4  # a boost's rapidity
SLID_SHARE = 1 / 16  # of an open grid's side
MOST_PERIODS = 4


@dataclass(frozen=True)
class Candidate:
    """Without a `line`, the `obstacle` says why the language has none.

    `edit` does to the inputs what no action can. `flows` are the affine generators of a family
    on its space, [count, n + 1, n + 1]. A candidate `is_endless` if repeating it leaves any data.
    In the spaces that are `translated`, it does not matter where an image lies. `far` are longer
    shifts of an open grid.
    """

    name: str
    actions: Sequence[Action]
    line: Symmetry | None = None
    obstacle: str = ""
    edit: Callable[[Batch], Batch] | None = None
    flows: tuple[str, Array] | None = None
    is_endless: bool = False
    translated: frozenset[str] = frozenset()
    far: Sequence[Action] = ()

    @property
    def domains(self) -> set[str]:
        steps = (step for action in self.actions for step in action.steps)
        return {step.domain for step in steps if isinstance(step, Motion | CellMotion)}

    @property
    def is_oblique(self) -> bool:
        """Whether it takes an axis of a space off the axes, and so corners out of a box."""
        steps = (step for action in self.actions for step in action.steps)
        matrices = (s.matrix for s in steps if isinstance(s, Motion) and s.matrix is not None)
        return any(bool(((matrix.abs() > 1e-9).sum(0) > 1).any()) for matrix in matrices)

    def moved(self, number: int, batch: Batch) -> Batch:
        """By that one of its elements, which take turns."""
        batch = self.actions[number % len(self.actions)].on_batch(batch)
        return self.edit(batch) if self.edit else batch

    def back(self, number: int, batch: Batch, results: Results) -> Results:
        """Undoes that element on the results for the moved `batch`."""
        action, blueprint = inverse(self.actions[number % len(self.actions)]), batch.blueprint
        return {f.name: action.on_field(blueprint, f, results[f.name]) for f in blueprint.outputs}


class Candidates:
    """Draws their elements, at sizes that suit the pool."""

    def __init__(self, pool: Pool, random: np.random.Generator) -> None:
        self.pool, self.blueprint, self.random = pool, pool.opened.blueprint, random
        self.translated = frozenset[str]()  # spaces that turn about the data's centre

    def of_line(self, line: Symmetry) -> Candidate:
        name, first, domains = line_text(line), unwrapped(line.moves[0]), self.blueprint.domains
        if len(line.moves) == 1 and not isinstance(first, Negate):
            if is_family(self.blueprint, first):
                return replace(self.of_flows(first.domain, self.flows(first), name), line=line)
            if isinstance(first, Permute):
                return Candidate(name, self._permutations(first.domain), line)
            if isinstance(first, Shift) and isinstance(grid := domains[first.domain], Grid):
                return self._shifts(line, first, grid)
        actions = exact_actions(self.blueprint, line)
        steps = [m for m in line.moves if isinstance(m, Translate) and m.by]
        if steps:
            extent = float(np.ptp(self.points(steps[0].domain)[0], axis=0).max())
            count = np.clip(extent / math.hypot(*steps[0].by or ()) / 6, 1, MOST_PERIODS)
            actions = [Action("", a.steps * (1 + k)) for a in actions for k in range(int(count))]
            actions = [each for action in actions for each in (action, inverse(action))]
        elif all(map(is_finite, actions)):
            actions = [self._centred(power) for a in actions for power in self._powers(a)]
        is_endless = bool(steps) or any(action.slides(self.blueprint) for action in actions)
        return Candidate(name, actions, line, is_endless=is_endless, translated=self.translated)

    def flows(self, move: object) -> Array:
        """The generators of a family: [count, n + 1, n + 1]."""
        assert isinstance(move, Rotate | Boost | Flow | Translate)
        space = self.blueprint.domains[move.domain]
        assert isinstance(space, Space)
        size = space.dimensions
        if isinstance(move, Translate):
            return np.eye((size + 1) ** 2).reshape(-1, size + 1, size + 1)[size :: size + 1][:size]
        linear = np.array([*lie.flows_of(move, space)]).reshape(-1, size, size)
        return np.pad(linear, ((0, 0), (0, 1), (0, 1)))

    def of_flows(self, space: str, flows: Array, name: str) -> Candidate:
        """Rotations go all the way round. Other flows go a short way, to stay within the data."""
        periods = [period_of(flow[:-1, :-1]) for flow in flows]
        actions = []
        for number in range(CHUNKS if len(flows) else 0):
            if all(periods):
                matrix = np.eye(flows.shape[1])
                for flow, period in [*zip(flows, periods, strict=True)] * FLOW_ROUNDS:
                    matrix = expm(self.random.uniform(0, period) * flow) @ matrix
            else:
                weights = (
                    self.random.normal(size=len(flows)) if len(flows) > 1 else [(-1) ** number]
                )
                flow = np.tensordot(weights, flows, 1)
                rate = np.linalg.norm(flow[:-1, :-1], 2) / STRETCH
                if not rate:  # steps of one length could be a period
                    length = STEP * self.spread(space) * self.random.uniform(0.5, 1.5)
                    rate = np.linalg.norm(flow) / length
                elif len(flows) == 1 and np.linalg.eigvals(flow).imag.any():  # and so could turns
                    rate /= self.random.uniform(0.25, 1.5)
                matrix = expm(flow / rate)
            actions.append(self._centred(affine(space, matrix)))
        translated = self.translated if flows[:, :-1, :-1].any() else frozenset()
        return Candidate(
            name, actions, flows=(space, flows), is_endless=not all(periods), translated=translated
        )

    def points(self, space: str) -> tuple[Array, Array]:
        """Those of the confirming samples, [points, n], and the sample of each."""
        points, owners = (
            [np.zeros((0, self.blueprint.lookup.dimensions(space)))],
            [np.zeros(0, int)],
        )
        for chunk, field in itertools.product(self.pool.confirming, self.blueprint.inputs):
            if field.typed.type == Point(space=space) and len(x := chunk.batch.fields[field.name]):
                x = x.movedim(self.pool.class_axis(self.pool.opened.fields[field.name]), -1)
                points.append(x.reshape(-1, x.shape[-1]).numpy())
                samples = chunk.places[chunk.batch.sample_of(field.site.rows).numpy()]
                owners.append(samples.repeat(len(points[-1]) // len(x)))
        return np.concatenate(points), np.concatenate(owners)

    def spread(self, space: str) -> float:
        """Of the samples' centres along an axis; if they are alike, a part of the points'."""
        points, owners = self.points(space)
        if not len(points):
            return 1.0
        owners = np.unique(owners, return_inverse=True)[1]
        centres = np.stack([np.bincount(owners, x) / np.bincount(owners) for x in points.T])
        return (
            float(max(centres.var(1).mean(), LEAST_SPREAD**2 * points.var(0).mean()) ** 0.5) or 1.0
        )

    def _centred(self, action: Action) -> Action:
        """Where translations hold, a turn may as well be about the middle of the data."""
        steps = action.steps
        for space in self.translated:
            if any(isinstance(s, Motion) and s.domain == space for s in action.steps):
                centre = torch.from_numpy(self.points(space)[0].mean(0))
                steps = (Motion(space, offset=-centre), *steps, Motion(space, offset=centre))
        return Action("", steps)

    def _permutations(self, labels: str) -> list[Action]:
        if labels in self.blueprint.sets:
            return []
        size = self.pool.opened.size(labels)
        orders = (torch.from_numpy(self.random.permutation(size)) for _ in range(8 * CHUNKS))
        own = (order for order in orders if (order != torch.arange(size)).any())
        return [Action("", (Motion(labels, order),)) for order in own][: 1 if size == 2 else CHUNKS]

    def _shifts(self, line: Symmetry, shift: Shift, grid: Grid) -> Candidate:
        """Along an open axis they are short, and what leaves at one side enters at the other."""
        shapes, axes = self.pool.dataset.shapes, tuple(range(grid.dimensions))
        sides = shapes[shift.domain].min(0) if shift.domain in shapes else grid.shape

        def along(axis: int, steps: int) -> Action:
            by = tuple(steps * shift.by * (each == axis) for each in axes)
            return Action("", (CellMotion(shift.domain, axes, by=by),))

        near, far = [], []
        for number, axis in zip(range(CHUNKS), itertools.cycle(shift.axes(grid.dimensions))):
            most = int(sides[axis] * (1 / 2 if grid.wraps[axis] else SLID_SHARE) / shift.by)
            near.append(along(axis, int(self.random.integers(1, max(most, 1) + 1))))
            if not grid.wraps[axis]:
                share = (1 + number / CHUNKS) / 4
                far.append(along(axis, math.ceil(sides[axis] * share / shift.by)))
        return Candidate(line_text(line), near, line, is_endless=bool(far), far=far)

    def _powers(self, action: Action) -> list[Action]:
        """A fine turn changes little, and its powers more."""
        batch = moved = self.pool.searched[0].batch
        powers: list[tuple[Step, ...]] = []
        while len(powers) < CHUNKS:
            moved = action.on_batch(moved)
            pairs = ((moved.fields[name], x) for name, x in batch.fields.items())
            if all(a.shape == b.shape and a.allclose(b, equal_nan=True) for a, b in pairs):
                break
            powers.append(action.steps * (len(powers) + 1))
        return [Action("", steps) for steps in powers] or [action]


def affine(space: str, matrix: Array) -> Action:
    """x -> Rx + t, for the matrix [[R, t], [0, 1]]."""
    linear, offset = torch.from_numpy(matrix[:-1, :-1]), torch.from_numpy(matrix[:-1, -1])
    return Action("", (Motion(space, matrix=linear, offset=offset if offset.any() else None),))

"""Elements of a spec's group, drawn at random, and what they do to a model's fields."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from scipy.linalg import expm
from torch import Tensor

from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Input, Output
from gdldsl.blueprint.names import batch_argument
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.spaces import SpaceGroup
from gdldsl.check.samples.actions import Action, CellMotion, Motion, Step
from gdldsl.check.samples.generators import exact_actions
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import input_fields
from gdldsl.diagnostics import Code, Span, error

SLID_SHARE = 1 / 8  # of an open grid's side
FLOW_ROUNDS = 3  # through a basis of the flows; their product is then close to uniform
STRETCH = 0.3  # the deviation of a boost's rapidity in each round
MIXING_ROUNDS = 16  # for lines whose group is known only by its generators
MOST_EXACT = 1024

Arguments = dict[str, Any]


class Moves:
    """Uniform on a compact group. Translations stay within the extent of `dataset`.

    `places` are inputs that number the elements of sets, and that every move shuffles.
    """

    def __init__(self, dataset: Dataset, places: Mapping[str, str]) -> None:
        self.blueprint = blueprint = dataset.blueprint
        for field in (*input_fields(blueprint), *dataset.outputs):
            if field.class_grid:
                message = f"the classes of `{field.name}` are the cells of a grid of any size"
                remedy = f"to ablate this spec, give `{field.class_grid}` its sizes"
                raise error(Code.NOT_SUPPORTED, message, Span(dataset.path), remedy)
        self.places, self.factors = places, Factors(blueprint)
        self._reach = {
            name: _extent(dataset, name)
            for name, motions in self.factors.spaces.items()
            if motions.is_translated
        }
        self._sides = {
            name: dataset.shapes[name].min(0) if name in dataset.shapes else domain.shape
            for name, domain in blueprint.domains.items()
            if isinstance(domain, Grid)
        }
        self._loose = [
            action
            for line in self.factors.unsearched
            for action in exact_actions(blueprint, line)
            if not any(isinstance(step, CellMotion) and step.by for step in action.steps)
        ]
        self.all = self._all()

    def draw(self, random: np.random.Generator, slides: bool = True) -> Action:
        """`slides` also shifts open grids, by a little; what leaves at one side enters opposite."""
        steps: list[Step] = []
        for _ in range(MIXING_ROUNDS if self._loose else 1):
            steps += [s for action in self._loose if random.integers(2) for s in action.steps]
            steps += self.factors.listed[random.integers(len(self.factors.listed))].steps
            steps += self._on_labels(random)
        steps += self._shifts(random, slides)
        for name, motions in self.factors.spaces.items():
            steps += self._on_space(name, motions, random)
        return Action("", tuple(steps))

    def copies(self, random: np.random.Generator, most: int) -> list[Action]:
        """The whole group if it has at most `most` elements, else that many at random."""
        if self.all and len(self.all) <= most:
            return self.all
        return [self.draw(random, slides=False) for _ in range(most)]

    def on_arguments(
        self, action: Action, arguments: Arguments, random: np.random.Generator
    ) -> Arguments:
        inputs = self.blueprint.inputs
        moved = arguments | {f.name: self.on_field(action, f, arguments[f.name]) for f in inputs}
        return self.with_shuffled_places(moved, random)

    def on_field(self, action: Action, field: Input | Output, values: Tensor) -> Tensor:
        return action.on_field(self.blueprint, field, values.cpu()).to(values)

    def with_shuffled_places(self, arguments: Arguments, random: np.random.Generator) -> Arguments:
        for name, rows in self.places.items():
            owners = np.arange(len(arguments[name]))
            for level in filter(None, self.blueprint.lookup.lineage(rows)):
                owners = arguments[batch_argument(level)].cpu().numpy()[owners]
            order = np.lexsort((random.random(len(owners)), owners))
            arguments = arguments | {name: arguments[name][torch.from_numpy(order)]}
        return arguments

    def _all(self) -> list[Action] | None:
        """The elements of a small group. The shifts of an open grid do not count."""
        factors, blueprint = self.factors, self.blueprint
        is_endless = any(m.is_translated or len(m.flows) for m in factors.spaces.values())
        if is_endless or self.places or any(map(blueprint.lookup.is_any_size, factors.rings)):
            return None
        generators = [
            action
            for line in blueprint.symmetries
            for action in exact_actions(blueprint, line)
            if not action.slides(blueprint)
        ]
        return factors.elements(generators, MOST_EXACT)

    def _on_labels(self, random: np.random.Generator) -> Iterator[Step]:
        domains = self.blueprint.lookup
        for name in self.factors.free:
            yield Motion(name, torch.from_numpy(random.permutation(domains.axis(name).size)))
        for group in self.factors.label_groups:
            image = group.draw(int(random.integers(2**62)))
            for name, start in group.starts.items():
                yield Motion(name, torch.tensor(image[start:][: domains.axis(name).size]) - start)

    def _shifts(self, random: np.random.Generator, slides: bool) -> Iterator[Step]:
        for name, steps in self.factors.rings.items():
            if name in self._sides:
                yield _shift(name, random.integers(0, np.array(self._sides[name])) * steps)
            else:
                size = self.blueprint.lookup.axis(name).size
                yield Motion(name, torch.arange(size).roll(steps[0] * int(random.integers(size))))
        for name, steps in self.factors.slides.items() if slides else ():
            share = np.array(self._sides[name]) * SLID_SHARE
            most = np.maximum(np.round(share / np.maximum(steps, 1)), 1)
            yield _shift(name, random.integers(-most, most + 1) * steps)

    def _on_space(
        self, name: str, motions: SpaceGroup, random: np.random.Generator
    ) -> Iterator[Step]:
        if len(motions.flows):
            matrix = np.eye(motions.size)
            for flow in [*motions.flows] * FLOW_ROUNDS:
                matrix = expm(_time(flow, random) * flow) @ matrix
            yield Motion(name, matrix=torch.from_numpy(matrix))
        if motions.is_translated:
            offset = random.uniform(-1, 1, motions.size) * self._reach[name]
            if motions.lattice:
                offset = _on_lattice(offset, motions)
            yield Motion(name, offset=torch.from_numpy(offset))


def _shift(grid: str, by: Array) -> CellMotion:
    return CellMotion(grid, tuple(range(len(by))), by=tuple(by.tolist()))


def inverse(action: Action) -> Action:
    steps: list[Step] = []
    for step in reversed(action.steps):
        if isinstance(step, CellMotion):
            same = tuple(range(len(step.order)))
            steps.append(CellMotion(step.domain, same, by=tuple(-by for by in step.by)))
            steps.append(CellMotion(step.domain, same, step.flips))
            steps.append(CellMotion(step.domain, tuple(np.argsort(step.order).tolist())))
        elif isinstance(step, Motion):
            if step.offset is not None:
                steps.append(Motion(step.domain, offset=-step.offset))
            source = None if step.source is None else step.source.argsort()
            matrix = None if step.matrix is None else step.matrix.inverse()
            steps.append(Motion(step.domain, source, matrix))
        else:
            steps.append(step)  # a change of sign
    return Action(action.name, tuple(steps))


def _extent(dataset: Dataset, space: str) -> float:
    """Half the width of a uniform spread with the deviation of the points' coordinates."""
    fields = (f for f in dataset.blueprint.inputs if f.typed.type == Point(space=space))
    return max((3**0.5 * float(dataset.dense(f.name).std()) for f in fields), default=0.0)


def _on_lattice(offset: Array, motions: SpaceGroup) -> Array:
    """A lattice vector near `offset`, as a whole combination of the lattice's steps."""
    return np.round(np.linalg.lstsq(motions.steps.T, offset, rcond=None)[0]) @ motions.steps


def period_of(flow: Array) -> float:
    """That of its slowest rotation; 0 for a flow that is no rotation."""
    rates = np.linalg.eigvals(flow)
    turning = np.abs(rates.imag)[np.abs(rates.imag) > 1e-6]
    is_rotation = len(turning) and np.abs(rates.real).max() < 1e-6
    return float(2 * np.pi / turning.min()) if is_rotation else 0.0


def _time(flow: Array, random: np.random.Generator) -> float:
    """Anywhere in the period of a rotation, or a short way along any other flow."""
    period = period_of(flow)
    return random.uniform(-0.5, 0.5) * period if period else random.normal(0, STRETCH)

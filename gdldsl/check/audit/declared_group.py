"""Whether the declared moves may imply another one."""

import itertools

from sympy.combinatorics import Permutation, PermutationGroup

from gdldsl.blueprint.domains import Grid, Labels, Space
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Negate
from gdldsl.check.samples.actions import Action, CellMotion, Motion
from gdldsl.check.samples.generators import exact_actions

MOST_LABELS = 64  # in a domain whose permutations are tried


class DeclaredGroup:
    """What the declared moves do to labels, to the axes of grids, to signs and to orientations.

    It is the group's image in a permutation group, so a move outside it is surely not declared.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self.starts: dict[str, int] = {}
        self.size = 0
        sizes = {field.name: 2 for field in blueprint.inputs}
        for name, domain in blueprint.domains.items():
            if isinstance(domain, Labels) and domain.size <= MOST_LABELS:
                sizes[name] = domain.size
            elif isinstance(domain, Grid | Space):
                sizes[name] = 2 * domain.dimensions if isinstance(domain, Grid) else 2
        # Where signs change at single labels, each label of the field has a sign of its own.
        self.signed: dict[str, tuple[str, Labels]] = {}
        for field in blueprint.inputs:
            axis, *others = {flip.axis for flip in field.typed.flips if flip.axis} or {""}
            labels = blueprint.domains.get(axis)
            if isinstance(labels, Labels) and axis in sizes and not others:
                self.signed[field.name], sizes[field.name] = (axis, labels), 2 * labels.size
        for name, size in sizes.items():
            self.starts[name], self.size = self.size, self.size + size
        actions = (a for line in blueprint.symmetries for a in exact_actions(blueprint, line))
        # Any other sign that changes at some labels may be completed to the whole field.
        signs = (n for m in blueprint.moves if isinstance(m, Negate) and m.at for n in m.fields)
        whole = (Action("", (Negate(fields=(name,)),)) for name in signs if name not in self.signed)
        self.group = PermutationGroup([self._image(a) for a in (Action("", ()), *actions, *whole)])

    def may_hold(self, action: Action) -> bool:
        return bool(self.group.contains(self._image(action)))

    def pair_orbits(self, labels: str, size: int) -> list[list[tuple[int, int]]]:
        """For each ordered pair of labels, the first one in its orbit."""
        start, span = self.starts[labels], range(size)
        moves = [[g(start + i) - start for i in span] for g in self.group.generators]
        first: dict[tuple[int, int], tuple[int, int]] = {}
        for pair in itertools.product(span, span):
            found = [pair]
            for i, j in found:
                if (i, j) not in first:
                    first[i, j] = pair
                    found += [(move[i], move[j]) for move in moves]
        return [[first[i, j] for j in span] for i in span]

    def _image(self, action: Action) -> Permutation:
        image = list(range(max(self.size, 1)))

        def reorder(name: str, order: list[int]) -> None:
            if (start := self.starts.get(name)) is not None:
                image[start : start + len(order)] = [image[start + index] for index in order]

        for step in action.steps:
            if isinstance(step, Negate):
                for name in step.fields:
                    labels = self.signed[name][1].labels if name in self.signed else (None,)
                    flips = [label is None or label in (step.at or labels) for label in labels]
                    reorder(name, [point ^ flips[point // 2] for point in range(2 * len(labels))])
            elif isinstance(step, CellMotion):
                sides = (
                    (old, side ^ (new in step.flips))
                    for new, old in enumerate(step.order)
                    for side in (0, 1)
                )
                reorder(step.domain, [2 * axis + side for axis, side in sides])
            elif isinstance(step, Motion) and step.source is not None:
                reorder(step.domain, source := step.source.tolist())
                for name in (n for n, (axis, _) in self.signed.items() if axis == step.domain):
                    reorder(name, [2 * label + sign for label in source for sign in (0, 1)])
            elif isinstance(step, Motion) and step.matrix is not None and step.matrix.det() < 0:
                reorder(step.domain, [1, 0])
        return Permutation(image)

"""Whether the declared moves may imply another one."""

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
        for name, size in sizes.items():
            self.starts[name], self.size = self.size, self.size + size
        actions = (a for line in blueprint.symmetries for a in exact_actions(blueprint, line))
        # A sign that changes at some labels may be completed to the whole field by other moves.
        signs = (m for m in blueprint.moves if isinstance(m, Negate) and m.at)
        whole = (Action("", (Negate(fields=(name,)),)) for move in signs for name in move.fields)
        self.group = PermutationGroup([self._image(a) for a in (Action("", ()), *actions, *whole)])

    def may_hold(self, action: Action) -> bool:
        return bool(self.group.contains(self._image(action)))

    def _image(self, action: Action) -> Permutation:
        image = list(range(max(self.size, 1)))

        def reorder(name: str, order: list[int]) -> None:
            if (start := self.starts.get(name)) is not None:
                image[start : start + len(order)] = [image[start + index] for index in order]

        for step in action.steps:
            if isinstance(step, Negate):
                for name in step.fields:
                    reorder(name, [1, 0])
            elif isinstance(step, CellMotion):
                sides = (
                    (old, side ^ (new in step.flips))
                    for new, old in enumerate(step.order)
                    for side in (0, 1)
                )
                reorder(step.domain, [2 * axis + side for axis, side in sides])
            elif isinstance(step, Motion) and step.source is not None:
                reorder(step.domain, step.source.tolist())
            elif isinstance(step, Motion) and step.matrix is not None and step.matrix.det() < 0:
                reorder(step.domain, [1, 0])
        return Permutation(image)

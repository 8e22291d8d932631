"""A group in factors, each of which has its own way to be searched."""

import itertools
import math
import random
from collections.abc import Sequence

import networkx
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gdldsl.blueprint.domains import Grid, Labels, Space
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Negate, Permute, Shift, Symmetry, Translate, unwrapped
from gdldsl.blueprint.moves import is_continuous as is_flow
from gdldsl.check.orbits import enumeration
from gdldsl.check.orbits.hashing import mixed
from gdldsl.check.orbits.spaces import SpaceGroup
from gdldsl.check.samples.actions import Action, Motion
from gdldsl.check.samples.generators import exact_actions, exact_power
from gdldsl.data.arrays import Array

MOST_LISTED = 1024
MOST_LISTED_ON_LABELS = 24
MOST_GROUP_LABELS = 512
MOST_SIGNED_LABELS = 4  # under `permute` and `negate(at=)`, whose group has 2^n n! elements

Steps = tuple[int, ...]  # along each axis; 0 where it does not shift


class LabelGroup:
    """A large group of permutations of the labels of `domains`, laid end to end."""

    def __init__(self, sizes: dict[str, int], generators: Sequence[Action]) -> None:
        from sympy.combinatorics import Permutation, PermutationGroup

        self.domains, size = list(sizes), sum(sizes.values())
        self.starts = dict(
            zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False)
        )
        images = np.tile(np.arange(size), (len(generators), 1))
        for image, generator in zip(images, generators, strict=True):
            for step in generator.steps:
                assert isinstance(step, Motion) and step.source is not None
                own = image[self.starts[step.domain] :][: len(step.source)]
                own[:] = own[step.source.numpy()]
        self._permutation = Permutation
        self._group = PermutationGroup([Permutation(image) for image in images.tolist()])
        pairs = (images[:, :, None] * size + images[:, None]).ravel()
        links = coo_array((np.ones(len(pairs)), (np.arange(len(pairs)) % size**2, pairs)))
        orbits = connected_components(links, directed=False)[1].reshape(size, size)
        self.relations = mixed(orbits) | np.uint64(1)  # the orbit of each pair of labels

    def draw(self, seed: int) -> list[int]:
        """A uniformly random element."""
        rank = random.Random(seed).randrange(int(self._group.order()))
        return list(self._group.coset_unrank(rank, af=True))

    def least(self, keys: Array) -> Array:
        """The element `g` for which `keys[g]` is the same for all images of distinct `keys`."""
        image = np.arange(len(keys))
        for cosets in self._group.basic_transversals:
            image = image[cosets[min(cosets, key=keys[image].__getitem__)].array_form]
        return image

    def has(self, image: Array) -> bool:
        return bool(self._group.contains(self._permutation(image.tolist())))


class Factors:
    """The group that `lines` generate, with the order of each set.

    Each element is one of the `listed`, and then a move of the other factors. These are normal
    subgroups that are never listed.
    """

    def __init__(self, blueprint: Blueprint, lines: Sequence[Symmetry] | None = None) -> None:
        self.blueprint = blueprint
        lines = blueprint.symmetries if lines is None else lines
        self.free: list[str] = []  # labels under every permutation
        self.rings: dict[str, Steps] = {}  # of the cyclic shifts
        self.slides: dict[str, Steps] = {}  # of those along open axes
        self.label_groups: list[LabelGroup] = []
        self.unsearched: dict[Symmetry, str] = {}  # lines that are left out, and why
        spaces = (name for name, domain in blueprint.domains.items() if isinstance(domain, Space))
        self.spaces = {name: SpaceGroup(blueprint, lines, name) for name in spaces}
        self._flips = [
            (blueprint.symmetries[flip.line], flip.axis)
            for typed in [f.typed for f in blueprint.inputs] + [f.typed for f in blueprint.outputs]
            for flip in typed.flips
            if flip.axis and blueprint.symmetries[flip.line] in lines
        ]
        rest = [line for line in lines if not self._takes_whole(line, lines)]
        self.listed = self._list(self._without_label_groups(rest))

    @property
    def axes(self) -> list[str]:
        """The labels and grids whose elements are searched for their places."""
        return [*self.free, *self.rings, *(name for g in self.label_groups for name in g.domains)]

    def elements(self, generators: Sequence[Action], most: int) -> list[Action] | None:
        return enumeration.elements(self.blueprint, generators, most, self.spaces)

    def _takes_whole(self, line: Symmetry, lines: Sequence[Symmetry]) -> bool:
        """Gives the line to the factor that it generates, if there is one."""
        move, domains = unwrapped(line.moves[0]), self.blueprint.domains
        if len(line.moves) > 1 or isinstance(move, Negate):
            shifts = ((domains[m.domain], m) for m in line.moves if isinstance(m, Shift))
            grids = ((grid, shift) for grid, shift in shifts if isinstance(grid, Grid))
            if not all(g.shape and g.wraps[shift.axis or 0] for g, shift in grids):
                self.unsearched[line] = "a joined shift is searched only on a torus of fixed size"
            return line in self.unsearched
        name, domain = move.domain, domains[move.domain]
        is_signed = any(axis == name for _, axis in self._flips)
        if isinstance(move, Permute) and isinstance(domain, Labels):
            if is_signed and domain.size <= MOST_SIGNED_LABELS:
                return False
            self.free += [] if name in self.free else [name]
        elif isinstance(move, Shift):
            alone = all(
                len(other.moves) == 1 and isinstance(other.moves[0], Shift)
                for other in lines
                if name in _named(other)
            )
            if isinstance(domain, Labels) and (is_signed or not alone):
                return False
            wraps = domain.wraps if isinstance(domain, Grid) else (True,)
            by = move.by * exact_power(self.blueprint, line)
            for axis in move.axes(len(wraps)):
                steps = self.rings if wraps[axis] else self.slides
                known = enumerate(steps.get(name, (0,) * len(wraps)))
                steps[name] = tuple(math.gcd(step, by * (a == axis)) for a, step in known)
        return isinstance(move, Permute | Shift | Translate) or is_flow(move, domains)

    def _generators(self, lines: Sequence[Symmetry]) -> list[Action]:
        """Less what they do to labels that are permuted freely anyway."""
        return [
            Action(a.name, tuple(s for s in a.steps if getattr(s, "domain", "") not in self.free))
            for line in lines
            for a in exact_actions(self.blueprint, line)
        ]

    def _without_label_groups(self, lines: list[Symmetry]) -> list[Symmetry]:
        """Takes out the lines that generate large groups on labels alone."""
        domains, joined = self.blueprint.domains, networkx.Graph()
        named = {line: [n for n in _named(line) if n not in self.free] for line in lines}
        for names in named.values():
            networkx.add_path(joined, names)
        for names in map(sorted, networkx.connected_components(joined)):
            own = [line for line in lines if set(named[line]) & set(names)]
            sizes = {n: d.size for n in names if isinstance(d := domains.get(n), Labels)}
            is_plain = len(sizes) == len(names) and all(a not in names for _, a in self._flips)
            if is_plain and sum(sizes.values()) <= MOST_GROUP_LABELS:
                generators = self._generators(own)
                if self.elements(generators, MOST_LISTED_ON_LABELS) is None:
                    self.label_groups.append(LabelGroup(sizes, generators))
                    lines = [line for line in lines if line not in own]
        return lines

    def _list(self, lines: list[Symmetry]) -> list[Action]:
        large = f"with it, the moves that must be tried in turn are over {MOST_LISTED:,}"
        self.unsearched |= {line: large for line, axis in self._flips if axis in self.free}
        lines = [line for line in lines if line not in self.unsearched]
        while (found := self.elements(self._generators(lines), MOST_LISTED)) is None:
            self.unsearched[lines.pop()] = large
        return found


def _named(line: Symmetry) -> list[str]:
    """Its domains, and "" for a change of sign."""
    return ["" if isinstance(move, Negate) else move.domain for move in line.moves]

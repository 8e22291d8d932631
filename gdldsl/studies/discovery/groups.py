"""The finite group that some moves generate, as permutations."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import torch
from sympy.combinatorics import Permutation, PermutationGroup

from gdldsl.algebra import matrices
from gdldsl.blueprint.domains import Grid, Space
from gdldsl.blueprint.model import Blueprint, Output
from gdldsl.check.samples.actions import Action, CellMotion, Motion
from gdldsl.data.arrays import Array
from gdldsl.studies.discovery.opening import Opened

STAND_IN_SIDE = 2  # turns and mirrors act faithfully on a grid of this side


def signed_places(action: Action, blueprint: Blueprint, fields: Iterable[Output]) -> Array | None:
    """p, such that number i of the moved `fields` is sign(p[i]) times number |p[i]| - 1.

    None if the action is no signed permutation of them.
    """
    moved, start = [], 1
    for field in fields:
        shape = blueprint.lookup.shape(field.site, field.typed, logits=True)
        places = torch.arange(start, start + math.prod(shape), dtype=torch.float64)
        moved.append(action.on_field(blueprint, field, places.view(1, *shape)).flatten().numpy())
        start += len(places)
    found = np.concatenate(moved)
    is_signed = np.allclose(np.sort(np.abs(found)), np.arange(1, start), rtol=0, atol=1e-6)
    return found.round().astype(np.int64) if is_signed else None


def listed(generators: Sequence[Array], size: int, most: int) -> Array:
    """[elements, size]: the `signed_places` of the group's elements, or of `most` of them."""
    found = [np.arange(1, size + 1)]
    seen = {found[0].tobytes()}
    for known in found:
        for generator in generators:
            image = np.sign(generator) * known[np.abs(generator) - 1]
            if len(found) < most and image.tobytes() not in seen:
                seen.add(image.tobytes())
                found.append(image)
    return np.stack(found)


def is_finite(action: Action) -> bool:
    """Whether it neither translates a space nor shifts a grid."""
    return not any(
        (isinstance(step, Motion) and step.offset is not None)
        or (isinstance(step, CellMotion) and step.by)
        for step in action.steps
    )


class FiniteGroup:
    """What the finite ones of `actions` generate, with all permutations of the `free` labels.

    It permutes the fields' numbers and their negatives, and the images of each space's axes.
    """

    def __init__(self, opened: Opened, actions: Iterable[Action], free: Collection[str]) -> None:
        domains = opened.blueprint.domains.items()
        grids = {n: [STAND_IN_SIDE] * d.dimensions for n, d in domains if isinstance(d, Grid)}
        self._blueprint, self._fields = opened.blueprint.sized(grids), opened.fields.values()
        self._spaces = {name: d.dimensions for name, d in domains if isinstance(d, Space)}
        self._free, own = free, list(filter(is_finite, actions))
        self._orbits = {}
        for name, size in self._spaces.items():
            turns = [tuple(map(tuple, self._matrix(each, name).tolist())) for each in own]
            orbit = matrices.orbit(matrices.identity(size), turns)
            self._orbits[name] = np.array(orbit[0]) if orbit else np.eye(size)
        images = [each for each in map(self._images, [Action("", ()), *own]) if each is not None]
        self._is_moved = (np.array(images) != images[0]).any(0)
        self._group = PermutationGroup([self._permutation(each) for each in images])

    def __contains__(self, action: Action) -> bool:
        images = self._images(action) if is_finite(action) else None
        if images is None or ((images != np.arange(len(images))) & ~self._is_moved).any():
            return False
        return bool(self._group.contains(self._permutation(images)))

    def _permutation(self, images: Array) -> Permutation:
        return Permutation((self._is_moved.cumsum() - 1)[images[self._is_moved]].tolist() or [0])

    def _matrix(self, action: Action, space: str) -> Array:
        matrix = np.eye(self._spaces[space])
        for step in action.steps:
            if isinstance(step, Motion) and step.domain == space and step.matrix is not None:
                matrix = step.matrix.numpy() @ matrix
        return matrix

    def _images(self, action: Action) -> Array | None:
        """None if it takes an axis to where no known move does."""
        apart = {*self._free, *self._spaces}
        steps = tuple(s for s in action.steps if not (isinstance(s, Motion) and s.domain in apart))
        places = signed_places(Action("", steps), self._blueprint, self._fields)
        if places is None:
            return None
        sources = np.abs(places) - 1 + len(places) * (places < 0)
        images = [np.concatenate([sources, (sources + len(places)) % (2 * len(places))]).argsort()]
        for name, points in self._orbits.items():
            distances = np.abs((points @ self._matrix(action, name).T)[:, None] - points).max(2)
            if distances.min(1).max() > 1e-6:
                return None
            images.append(distances.argmin(1) + sum(map(len, images)))
        return np.concatenate(images)

"""The elements of a small group, as words in its generators."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint, Output
from gdldsl.check.orbits.spaces import SpaceGroup
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.layout import first_component
from gdldsl.data.arrays import Array

PROBE_SIDE = 3  # of a grid of any size


def elements(
    blueprint: Blueprint, generators: Sequence[Action], most: int, spaces: Mapping[str, SpaceGroup]
) -> list[Action] | None:
    """One shortest word for each thing that the group does to the fields, the empty word first.

    None if there are more than `most`. Words are told apart by what they do to random values, up
    to the translations of the `spaces`.
    """
    if not generators:
        return [Action("", ())]
    grids = blueprint.any_size_grids
    sized = blueprint.sized({name: [PROBE_SIDE] * grids[name].dimensions for name in grids})
    fields = [Output(name=f.name, site=f.site, typed=f.typed, source=f.name) for f in sized.inputs]
    fields += sized.outputs

    def features(field: Output, moved: Tensor) -> Array:
        values, kind = moved.numpy(), field.typed.type
        if not (isinstance(kind, Point) and spaces[kind.space].is_translated):
            return values.ravel()
        motions, steps = spaces[kind.space], np.diff(values, axis=0).ravel()
        points = np.moveaxis(values, first_component(sized.lookup, field), -1)
        return np.append(steps, motions.waves(points)) if motions.lattice else steps

    def key(values: Sequence[Tensor]) -> float:
        joined = np.concatenate(list(map(features, fields, values)))
        return round(float(joined @ np.cos(np.arange(len(joined)) ** 1.5)), 8)

    random = np.random.default_rng(0)
    shapes = (sized.lookup.shape(field.site, field.typed, logits=True) for field in fields)
    probes = [torch.from_numpy(random.normal(size=(2, *shape))) for shape in shapes]
    words, seen, frontier = [Action("", ())], {key(probes)}, [(Action("", ()), probes)]
    while frontier:
        word, values = frontier.pop(0)
        for generator in generators:
            moved = [generator.on_field(sized, f, x) for f, x in zip(fields, values, strict=True)]
            if (found := key(moved)) not in seen:
                seen.add(found)
                name = f"{word.name}, then {generator.name}" if word.name else generator.name
                words.append(Action(name, word.steps + generator.steps))
                frontier.append((words[-1], moved))
        if len(words) > most:
            return None
    return words

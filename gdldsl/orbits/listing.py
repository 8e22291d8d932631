"""The elements of a small group, as words in its generators."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint, Output
from gdldsl.verify.actions import Action

PROBE_SIDE = 3  # of a grid of any size


def elements(blueprint: Blueprint, generators: Sequence[Action], most: int) -> list[Action] | None:
    """One shortest word for each thing that the group does to the fields, the empty word first.

    None if there are more than `most`. Words are told apart by what they do to random values.
    """
    if not generators:
        return [Action("", ())]
    grids = blueprint.any_size_grids
    sized = blueprint.sized({name: [PROBE_SIDE] * grids[name].dimensions for name in grids})
    fields = [
        Output(name=field.name, site=field.site, typed=field.typed, source=field.name)
        for field in (*blueprint.inputs, *blueprint.outputs)
    ]
    random = torch.Generator().manual_seed(0)
    shapes = [sized.lookup.shape(field.site, field.typed, logits=True) for field in fields]
    probes, weights = (
        [torch.randn(1, *shape, generator=random, dtype=torch.float64) for shape in shapes]
        for _ in range(2)
    )

    def key(values: Sequence[Tensor]) -> float:
        return round(sum(float((x * w).sum()) for x, w in zip(values, weights, strict=True)), 8)

    words, seen, frontier = [Action("", ())], {key(probes)}, [(Action("", ()), probes)]
    while frontier:
        word, values = frontier.pop(0)
        for generator in generators:
            moved = [generator.on_output(sized, f, x) for f, x in zip(fields, values, strict=True)]
            if key(moved) not in seen:
                seen.add(key(moved))
                name = f"{word.name}, then {generator.name}" if word.name else generator.name
                words.append(Action(name, word.steps + generator.steps))
                frontier.append((words[-1], moved))
        if len(words) > most:
            return None
    return words

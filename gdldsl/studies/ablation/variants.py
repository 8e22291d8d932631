"""Two ways to give a symmetry to a network that lacks it: moved data, and a mean over moves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Input
from gdldsl.check.orbits.samples import as_input
from gdldsl.check.samples.actions import Action
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Subset
from gdldsl.data.fields import NO_CLASS
from gdldsl.studies.ablation.moves import Arguments, Moves, inverse
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import Feed

MOVES_IN_A_BATCH = 8
EXACT_IN_TRAINING = 8  # a larger group is sampled
SAMPLED_IN_TRAINING = 4
JOINED_NUMBERS = 2**17  # copies with inputs up to this size run as one batch


class MovedFeed(Feed):
    """Each batch comes in parts, and each part is moved by a fresh element, targets and all."""

    def __init__(self, subset: Subset, device: torch.device, moves: Moves, seed: int) -> None:
        super().__init__(subset, device)
        self.moves, self.random = moves, np.random.default_rng(seed)
        count = self.dataset.num_samples
        self._rows = {n: np.bincount(o, minlength=count) for n, o in self.dataset.sample_of.items()}

    def batch(self, samples: Array) -> DeviceBatch:
        batch, moves, blueprint = super().batch(samples), self.moves, self.moves.blueprint
        # Turned oblongs have another shape, and so cannot share a batch with unturned ones.
        is_oblong = any(np.ptp(sides[samples[0]]) for sides in self.dataset.shapes.values())
        parts = np.array_split(samples, 1 if is_oblong else min(len(samples), MOVES_IN_A_BATCH))
        actions = [moves.draw(self.random) for _ in parts]

        def moved(field: Input, values: Any) -> Tensor:
            pieces = values.split([int(self._rows[field.site.rows][p].sum()) for p in parts])
            pairs = zip(actions, pieces, strict=True)
            return torch.cat([moves.on_field(action, field, piece) for action, piece in pairs])

        inputs = {f.name: moved(f, batch.arguments[f.name]) for f in blueprint.inputs}
        targets = {o.name: moved(as_input(o), batch.targets[o.name]) for o in blueprint.outputs}
        for output in blueprint.outputs:
            if isinstance(kind := output.typed.type, Category):
                (classes,) = blueprint.lookup.components(kind)
                targets[output.name][targets[output.name] == classes] = NO_CLASS
        arguments = batch.arguments | inputs
        if moves.places.keys() <= arguments.keys():
            arguments = moves.with_shuffled_places(arguments, self.random)
        return replace(batch, arguments=arguments, targets=targets)


class Averaged(nn.Module):
    """The mean of `g^-1 f(g x)`: over a small group exactly, and over a sample of any other.

    Training draws a new sample at each step. Evaluation keeps one, of `copies` elements.
    """

    def __init__(self, network: nn.Module, moves: Moves, copies: int, seed: int) -> None:
        super().__init__()
        self.network, self.moves, self.random = network, moves, np.random.default_rng(seed)
        self.kept = moves.copies(self.random, copies)

    def forward(self, **arguments: Any) -> Any:
        actions = self.kept
        if self.training and (len(actions) > EXACT_IN_TRAINING or actions is not self.moves.all):
            actions = self.moves.copies(self.random, SAMPLED_IN_TRAINING)
        copies = moved_back(self.network, self.moves, actions, arguments, self.random)
        # A sum of masked logits may overflow.
        means = [
            (torch.stack(ys) / len(ys)).sum(0).clamp(min=torch.finfo(ys[0].dtype).min)
            for ys in zip(*copies, strict=True)
        ]
        return means if len(means) > 1 else means[0]


def moved_back(
    network: nn.Module,
    moves: Moves,
    actions: Sequence[Action],
    arguments: Arguments,
    random: np.random.Generator,
) -> list[list[Tensor]]:
    """The outputs `g^-1 f(g x)` for each of the `actions`."""
    blueprint = moves.blueprint
    copies = [moves.on_arguments(action, arguments, random) for action in actions]

    def run(each: Arguments) -> list[Tensor]:
        result = network(**each)
        return [result] if isinstance(result, Tensor) else list(result)

    is_joinable = not blueprint.sets and all(
        len({copy[name].shape for copy in copies}) == 1
        and len(copies) * values.numel() <= JOINED_NUMBERS
        for name, values in arguments.items()
    )
    if is_joinable:
        joined = run({name: torch.cat([copy[name] for copy in copies]) for name in arguments})
        results = list(map(list, zip(*(y.chunk(len(copies)) for y in joined), strict=True)))
    else:
        results = list(map(run, copies))
    return [
        [moves.on_field(back, f, y) for f, y in zip(blueprint.outputs, ys, strict=True)]
        for back, ys in zip(map(inverse, actions), results, strict=True)
    ]

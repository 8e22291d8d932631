"""Symmetry in distribution, for a module that draws random numbers while training.

If `g f(x)` and `f(g x)` have one distribution, the differences `d_i` between independent draws of
any statistic of them are symmetric about 0. Then `t = sum d_i / sqrt(sum d_i^2)` obeys Hoeffding's
bound `P(|t| > s) <= 2 exp(-s^2 / 2)`, however heavy the tails are. The statistics here are each
entry of the output and its squared deviation, so the test sees means and variances.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint, Output
from gdldsl.check import measures
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.measures import TOLERANCE
from gdldsl.check.samples import draws
from gdldsl.check.samples.actions import Action, Rows, move_field, reshaped
from gdldsl.check.samples.batches import Batch, concatenate
from gdldsl.check.samples.generators import generators
from gdldsl.check.symmetry.report import Finding

SIGNIFICANT = 7.0
"""A right model passes this with probability above `1 - 5e-11` for each statistic."""


def symmetry_in_distribution(
    model: ModelUnderTest, blueprint: Blueprint, copies: int, at_once: int
) -> Iterator[Finding]:
    """Compares `copies` runs on one sample with as many on each of its images, `at_once` in a call.

    It finds nothing where the copies in a batch share their random numbers, as they then are not
    independent draws.
    """

    def run(sample: Batch) -> dict[str, Tensor]:
        batch = concatenate([sample] * at_once)
        calls = [model(batch) for _ in range(math.ceil(copies / at_once))]
        return {
            name: measures.zeroed(torch.cat([c[name].unflatten(0, (at_once, -1)) for c in calls]))
            for name in calls[0]
        }

    sample = draws.draw_batch(blueprint, draws.ORDINARY, 1)
    reference = run(sample)
    outputs = [output for output in blueprint.outputs if measures.varies(reference[output.name])]
    for action in generators(sample) if outputs else []:
        found = run(action.on_batch(sample))
        model.budget.count_group_element()
        for output in outputs:
            expected = _moved(blueprint, action, output, reference[output.name])
            score = _score(found[output.name], expected)
            gap = f"{score:.1f} standard errors off"
            yield Finding(
                "symmetry in distribution",
                score <= SIGNIFICANT,
                action.name,
                output=output.name,
                mode="training",
                detail=f"a mean or variance of {len(expected)} draws is {gap}",
            )


def _moved(blueprint: Blueprint, action: Action, output: Output, values: Tensor) -> Tensor:
    """Acts on each copy in `[copies, rows, ...]`."""
    for step in action.steps:
        domains, blueprint = blueprint.lookup, reshaped(blueprint, step)
        if isinstance(step, Rows):
            values = move_field(domains, step, output, values.transpose(0, 1)).transpose(0, 1)
        else:
            moved = move_field(domains, step, output, values.flatten(0, 1))
            values = moved.unflatten(0, values.shape[:2])
    return values


def _score(found: Tensor, expected: Tensor) -> float:
    """The largest `|t|`, for two tensors `[copies, ...]`."""
    pair = torch.stack([found, expected])
    pair = (pair - pair.mean((0, 1))) / (measures.magnitude(pair) or 1.0)
    differences = torch.stack([pair[0] - pair[1], pair[0] ** 2 - pair[1] ** 2])
    # The floor keeps entries that differ by the same rounding in every draw from counting.
    spread = (differences**2 + TOLERANCE**2).sum(1).sqrt()
    return float((differences.sum(1).abs() / spread).max())

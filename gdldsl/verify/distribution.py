"""Symmetry in distribution, for a module that draws random numbers while training.

If `g f(x)` and `f(g x)` have one distribution, the differences `d_i` between independent draws of
any statistic of them are symmetric about 0. Then `t = sum d_i / sqrt(sum d_i^2)` obeys Hoeffding's
bound `P(|t| > s) <= 2 exp(-s^2 / 2)`, however heavy the tails are. The statistics here are each
entry of the output and its squared deviation, so the test sees means and variances.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from gdldsl.blueprint.model import Output
from gdldsl.blueprint.parts import Domains
from gdldsl.verify import draws, measures
from gdldsl.verify.actions import Action, Rows, move_field
from gdldsl.verify.batches import Batch, concatenate
from gdldsl.verify.generators import generators
from gdldsl.verify.report import TOLERANCE, Finding
from gdldsl.verify.subject import Subject

SIGNIFICANT = 7.0
"""A right model passes this with probability above `1 - 5e-11` for each statistic."""


def symmetry_in_distribution(subject: Subject, copies: int) -> Iterator[Finding]:
    """Compares `copies` runs on one sample with as many on each of its images.

    It finds nothing where the copies in a batch share their random numbers, as they then are not
    independent draws.
    """

    def run(sample: Batch) -> dict[str, Tensor]:
        outputs = subject(concatenate([sample] * copies)).items()
        return {name: measures.zeroed(v).unflatten(0, (copies, -1)) for name, v in outputs}

    blueprint = subject.blueprint
    sample = draws.draw_batch(blueprint, draws.ORDINARY, 1)
    reference = run(sample)
    outputs = [output for output in blueprint.outputs if measures.varies(reference[output.name])]
    for action in generators(sample) if outputs else []:
        found = run(action.on_batch(sample))
        for output in outputs:
            expected = _moved(blueprint.lookup, action, output, reference[output.name])
            score = _score(found[output.name], expected)
            yield Finding(
                "symmetry in distribution",
                score <= SIGNIFICANT,
                action.name,
                output=output.name,
                mode="training",
                detail=f"a mean or variance of {copies} draws is {score:.1f} standard errors off",
            )


def _moved(domains: Domains, action: Action, output: Output, values: Tensor) -> Tensor:
    """Acts on each copy in `[copies, rows, ...]`."""
    for step in action.steps:
        if isinstance(step, Rows):
            values = move_field(domains, step, output, values.transpose(0, 1)).transpose(0, 1)
        else:
            values = move_field(domains, step, output, values.flatten(0, 1)).reshape(values.shape)
    return values


def _score(found: Tensor, expected: Tensor) -> float:
    """The largest `|t|`, for two tensors `[copies, ...]`."""
    pair = torch.stack([found, expected])
    pair = (pair - pair.mean((0, 1))) / (measures.magnitude(pair) or 1.0)
    differences = torch.stack([pair[0] - pair[1], pair[0] ** 2 - pair[1] ** 2])
    # The floor keeps entries that differ by the same rounding in every draw from counting.
    spread = (differences**2 + TOLERANCE**2).sum(1).sqrt()
    return float((differences.sum(1).abs() / spread).max())

"""A generated model has tuned kernels that start only at some size, and must change no result."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from gdldsl.blueprint.model import Blueprint
from gdldsl.verify import costs, draws, measures
from gdldsl.verify.batches import Batch, concatenate
from gdldsl.verify.numerics import pulled_back
from gdldsl.verify.report import Finding
from gdldsl.verify.subject import Subject
from gdldsl.verify.trial import Trial

NAME = "samples in a very large batch"
NUMBERS = 2**21  # in its largest intermediate result
WORK = 6e9
MOST_SAMPLES = 2048
MISMATCH = 1e-7  # of the largest gradient
FEW = 3  # samples at its end, which are also run without the rest


def draw(subject: Subject, sized: Blueprint) -> Batch | None:
    """None if no batch that is worth the name is affordable."""
    most = int(WORK / costs.work(subject, sized))
    if most < 2 * FEW:
        return None
    growth = costs.growth(subject, draws.draw_batch(sized, draws.DENSE, 1))
    count = min(math.ceil(NUMBERS / growth.numbers), int(WORK / growth.work), most, MOST_SAMPLES)
    styles = {draws.DENSE: count, draws.SPARSE: 1, draws.ORDINARY: 1}
    return (
        concatenate([draws.draw_batch(sized, *each) for each in styles.items()]) if count else None
    )


def same_results(trial: Trial) -> Iterator[Finding]:
    """There is no counterexample, since a smaller input would not fail."""
    found = trial.apart(NAME, trial.batch.rows_in(_last(trial.batch)))
    return (replace(finding, case=None) for finding in found)


def same_gradients(subject: Subject, batch: Batch) -> Iterator[Finding]:
    weights = [weight for weight in subject.module.parameters() if weight.requires_grad]
    rows, outputs = batch.rows_in(_last(batch)), batch.blueprint.outputs
    few, many = subject.differentiable(batch.take(rows)), subject.differentiable(batch)
    factors = [torch.randn_like(few[output.name]) for output in outputs]
    expected = pulled_back([few[o.name] for o in outputs], weights, factors)
    found = pulled_back([many[o.name][rows[o.site.rows]] for o in outputs], weights, factors)
    scale = max([measures.NOISE / MISMATCH, *map(measures.magnitude, expected)])
    pairs = zip(found, expected, strict=True)
    error = max((measures.magnitude(a - b) / scale for a, b in pairs), default=0.0)
    if error > MISMATCH:
        detail = f"their derivatives by the weights are {error:.0e} off those without the rest"
        yield Finding("right derivatives", False, NAME, error, mode=subject.mode, detail=detail)


def _last(batch: Batch) -> torch.Tensor:
    return torch.arange(batch.count(None))[-FEW:]

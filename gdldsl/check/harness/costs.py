"""What a sample costs. It is counted, not timed, so that a seed repeats."""

import math
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from gdldsl.blueprint.model import Blueprint, Input, Output, Stage
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.parts import Site
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest
from gdldsl.check.harness.watching import Written
from gdldsl.check.isolation import seeded
from gdldsl.check.samples import draws, reach
from gdldsl.check.samples.batches import Batch, concatenate
from gdldsl.check.samples.lookups import depth, grid_names

WORK = 4e7  # multiplications in one call, which sets how many samples it gets
MOST_SAMPLES = 512
WORK_A_NUMBER = 60  # writing one number to memory takes about as long as this many multiplications


class Growth(NamedTuple):
    """What one more copy of a batch adds to a call."""

    work: float
    numbers: int  # in the largest result that grows


def written_work(model: ModelUnderTest, batch: Batch) -> tuple[float, Counter[int]]:
    """By what a call writes and multiplies, which shows the products that no weight does.

    Also how many results of each size it has.
    """
    with Written() as written:
        model(batch)
    return WORK_A_NUMBER * sum(written.sizes.elements()) + written.multiplications, written.sizes


def growth(model: ModelUnderTest, batch: Batch) -> Growth:
    once, sizes = written_work(model, batch)
    twice, more = written_work(model, concatenate([batch, batch]))
    return Growth(max(twice - once, 1), max(max(more - sizes, default=0) // 2, 1))


def sample_growth(model: ModelUnderTest, blueprint: Blueprint) -> float:
    """The written work of one ordinary sample, or 0 if the call fails. Draws no random number."""
    with suppress(CallFailed), seeded(0):
        return growth(model, draws.draw_batch(blueprint, draws.ORDINARY, 1)).work
    return 0.0


def work(model: ModelUnderTest, blueprint: Blueprint) -> float:
    """About how many multiplications one sample takes, at the sizes of `blueprint`."""
    domains, generated = blueprint.lookup, model.stage_modules()
    stages = [s for s in blueprint.stages if s.name in generated and isinstance(s.operation, Wired)]
    parameters = sum(parameter.numel() for parameter in model.module.parameters())
    fields: list[Input | Output] = [*blueprint.inputs, *blueprint.outputs]
    if any(reach.window(stage, grid) > 1 for stage in stages for grid in grid_names(blueprint)):
        by_site = (_on_site(blueprint, stage, site) for stage in stages for site in stage.built)
        products = max(sum(by_site), parameters)
    else:
        # Shared weights do more work than their number shows.
        weights = max(4 * sum(map(_dense, stages)), parameters)
        sites = [field.site for field in fields] + [s for st in blueprint.stages for s in st.built]
        products = max(map(domains.elements, sites)) * weights
    numbers = sum(math.prod(domains.shape(f.site, f.typed, logits=True)) for f in fields)
    rows = max(5 * (len(blueprint.sets) + len(blueprint.edges)), 1)
    rows *= 5 if blueprint.paired_sets else 1
    return rows * (products + 100 * numbers)


def affordable_samples(model: ModelUnderTest, blueprint: Blueprint, budget: float = WORK) -> int:
    """Many for a small model, to meet rare faults."""
    most = MOST_SAMPLES if model.takes_batches else 16
    return min(int(budget / work(model, blueprint)), most)


def _dense(stage: Stage) -> int:
    """The multiplications of one plain map in each of the stage's layers."""
    operation = stage.operation
    assert isinstance(operation, Wired)
    return (operation.width or 64) ** 2 * depth(operation)


def _on_site(blueprint: Blueprint, stage: Stage, site: Site) -> float:
    elements = blueprint.lookup.elements(site)
    grid = blueprint.lookup.grid_of(site)
    if grid is None:
        return elements * 4 * _dense(stage)
    dimensions = blueprint.lookup.dimensions(grid)
    stride = math.gcd(reach.scale(stage, grid), reach.stride(blueprint, grid))
    offsets: int = reach.window(stage, grid) ** dimensions
    return elements / math.pow(stride, dimensions) * (offsets + 3) * _dense(stage)

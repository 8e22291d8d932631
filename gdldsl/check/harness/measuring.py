"""Measures a model's cost, by counting the aten operations of a call on one small sample."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.harness import costs
from gdldsl.check.harness.budget import Budget, TooCostly
from gdldsl.check.harness.costs import Cost, Usage
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest
from gdldsl.check.isolation import seeded
from gdldsl.check.samples import draws, sizes
from gdldsl.check.samples.batches import Batch
from gdldsl.torch_internals import Watcher, aten, storage_id

MOST_WORK = 6 * costs.SECOND
SHORTER_SIDES = (24, 16, 12, 8, 4)  # for a grid of any size
PASSES = 8  # that the checker makes over a call's inputs and outputs, to move and compare them
WORK_A_WEIGHT = 10  # to read it
LEAST_SETUP = 2e7  # below this, it does not matter whether a model keeps it
# Nearly all points of either are neighbours, so the second has more pairs for each point.
USUAL = draws.Style("a measured sample", sizes=(5, 5), degrees=(2, 2), arrangement="crowd")
LARGER = replace(USUAL, sizes=(9, 9))
PRODUCTS = (aten.mm, aten.addmm, aten.addmm_, aten.bmm, aten.baddbmm, aten.baddbmm_)


class Meter(Watcher):
    """Keeps the operations that depend on `inputs` apart from those on the weights alone.

    Kernels give way to it, so it counts the plain formulas. Raises TooCostly past either limit.
    """

    def __init__(self, inputs: Iterable[Tensor], most_work: float, most_bytes: float) -> None:
        super().__init__()
        self.varying = set(map(storage_id, inputs))
        self.most_work, self.most_bytes = most_work, most_bytes
        self.growing, self.setup, self.operations = Usage(), Usage(), 0

    @property
    def work(self) -> float:
        return self.growing.work + self.setup.work + costs.WORK_AN_OPERATION * self.operations

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += 1
        if func.is_view:
            return func(*args, **(kwargs or {}))
        varies = any(storage_id(operand) in self.varying for operand in _tensors(args))
        usage = self.growing if varies else self.setup
        if func.overloadpacket in PRODUCTS:
            usage.multiplications += args[-2].numel() * args[-1].shape[-1]
        elif func.overloadpacket is aten.convolution:
            # In float64, it copies the weights, and writes out the window of every cell.
            image, weight, _, stride, padding, dilation = args[:6]
            sides = zip(image.shape[2:], weight.shape[2:], stride, padding, dilation, strict=False)
            cells = torch.Size((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in sides)
            cells_in_all = len(image) * (image.shape[2:] if args[6] else cells).numel()
            usage.multiplications += cells_in_all * weight.numel()
            self.setup.written += weight.numel()
            windows = cells_in_all * image.shape[1] * weight.shape[2:].numel()
            usage.written += windows  # scattered writes, which take twice as long
            self._count(usage, windows, live=1)
        self._count(usage, 0)
        result = func(*args, **(kwargs or {}))
        for values in _tensors([result]):
            if values.layout == torch.strided:
                self._count(usage, values.numel())
            (self.varying.add if varies else self.varying.discard)(storage_id(values))
        return result

    def _count(self, usage: Usage, numbers: int, live: int = costs.LIVE_RESULTS) -> None:
        usage.written += numbers
        usage.largest = max(usage.largest, numbers * live / costs.LIVE_RESULTS)
        if self.work > self.most_work or costs.BYTES * usage.held(False) > self.most_bytes:
            raise TooCostly("one sample is more than a check can run")


def measure(model: ModelUnderTest, given: sizes.Sizes) -> None:
    """Gives `model` its cost, and what a first call shows of its needs. Draws no random number.

    A copy is called where one can be made. If no call returns, the trials will say why.
    """
    called, weights = copy.copy(model), list(model.module.parameters())
    called.cost, called.budget = Cost(), Budget()
    with suppress(Exception):
        called.module = copy.deepcopy(model.module, {id(weight): weight for weight in weights})
    called.module.eval()
    count = sum(weight.numel() for weight in weights)
    model.cost = Cost(count, growing=Usage(count))
    with seeded(0):
        for sized in _sizes(model.blueprint, given):
            try:
                model.cost = _cost(called, model, sized, count)
            except CallFailed as failure:
                if isinstance(failure.__cause__, TooCostly):
                    model.cost = costs.BEYOND_MEASURE
                    return
            else:
                # So no trial runs under a watch, from which kernels would step aside.
                model.is_promoted = called.is_promoted
                model.needs_gradients = called.needs_gradients
                model.is_watched = False
                return


def affordable_sizes(
    model: ModelUnderTest, given: sizes.Sizes, work: float, most: float
) -> list[Blueprint]:
    """`sized_blueprints`, with shorter sides while a sample takes more than that much `work`.

    Sides at which some weights meet no cell are taken only while it takes more than `most`.
    """
    found = sizes.sized_blueprints(model.blueprint, given)
    for side in SHORTER_SIDES:
        own = model.cost.of_sample(found[0]) / model.budget.effort
        if own <= work:
            break
        shorter = sizes.sized_blueprints(model.blueprint, given, side)
        if own > most or sizes.fits_windows(shorter[0]):
            found = shorter
    return found


def _cost(called: ModelUnderTest, model: ModelUnderTest, sized: Blueprint, weights: int) -> Cost:
    def metered(batch: Batch) -> Meter:
        inputs = [*batch.fields.values(), *batch.edges.values(), *batch.parents.values()]
        with Meter(inputs, MOST_WORK * model.budget.effort, model.budget.memory) as meter:
            outputs = called(batch)
        numbers = [values.numel() for values in (*inputs, *outputs.values())]
        meter.growing.written += PASSES * sum(numbers)
        meter.growing.largest = max(meter.growing.largest, 2 * max(numbers))
        return meter

    batch = draws.draw_batch(sized, USUAL, 1)
    meter = first = metered(batch)
    if first.setup.work > max(first.work / 2, LEAST_SETUP):
        meter = metered(batch)  # what it sets up again, it sets up in every call
    overhead = meter.work - meter.growing.work + WORK_A_WEIGHT * weights
    setup = Usage(largest=first.setup.largest) if meter is first else first.setup
    rows = {name: batch.count(name) for name in batch.row_domains}
    pairs, share = costs.count_pairs(batch), 0.0
    if pairs:
        larger = draws.draw_batch(sized, LARGER, 1)
        more_rows, more_pairs = LARGER.sizes[0] / USUAL.sizes[0], costs.count_pairs(larger) / pairs
        share = 1.0
        if more_pairs > 1.2 * more_rows and meter.work < costs.SECOND:
            more_work = metered(larger).growing.work / max(meter.growing.work, 1)
            share = min(max((more_work - more_rows) / (more_pairs - more_rows), 0.1), 1)
    cells, operations = costs.cells_of(sized), meter.operations
    return Cost(weights, overhead, setup, meter.growing, rows, cells, pairs, share, operations)


def _sizes(declared: Blueprint, given: sizes.Sizes) -> Iterator[Blueprint]:
    """A small size, and then those that the trials would take."""
    if declared.any_size_grids:
        yield sizes.sized_blueprints(declared, {}, SHORTER_SIDES[-1])[0]
    yield from sizes.sized_blueprints(declared, given)
    yield from sizes.round_blueprints(declared)


def _tensors(values: Iterable[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from (leaf for leaf in value if isinstance(leaf, Tensor))

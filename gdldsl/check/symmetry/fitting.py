"""Tests whether features move by some affine map, the same in every row, without knowing which."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from gdldsl.check import measures
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.samples import draws
from gdldsl.check.samples.actions import Action, Rows
from gdldsl.check.samples.batches import Batch, concatenate

WORK = 5e9  # spent only on a model that has already failed


def has_enough_rows(values: Tensor) -> bool:
    """With no more rows than features, some map would fit anything."""
    return len(values) >= _rows_needed(values)


def enlarged(
    model: ModelUnderTest, batch: Batch, action: Action, states: Iterable[Tensor]
) -> tuple[Batch, Action]:
    """Adds ordinary samples, as far as affordable, until each of `states` has enough rows."""
    samples = batch.count(None)
    lacking = max((_rows_needed(s) / max(len(s), 1) - 1 for s in states), default=0.0)
    # Twice as many, since ordinary samples have fewer rows than the batch's large one.
    added = min(math.ceil(2 * lacking * samples), model.affordable_samples(batch.blueprint, WORK))
    if added <= 0:
        return batch, action
    larger = concatenate([batch, draws.draw_batch(batch.blueprint, draws.ORDINARY, added)])

    def extended(step: Rows) -> Rows:
        rest = {rows: torch.arange(batch.count(rows), larger.count(rows)) for rows in step.orders}
        return Rows({rows: torch.cat([order, rest[rows]]) for rows, order in step.orders.items()})

    steps = (extended(step) if isinstance(step, Rows) else step for step in action.steps)
    return larger, Action(action.name, tuple(steps))


def nearest_image(values: Tensor, target: Tensor) -> Tensor:
    """The affine image of `values` nearest to `target`, both `[rows, axes..., features]`.

    Each element of the axes gets a map of its own.
    """
    known = measures.zeroed(values).movedim(0, -2)
    basis = torch.linalg.qr(torch.nn.functional.pad(known, (0, 1), value=1.0)).Q
    image: Tensor = basis @ (basis.mT @ measures.zeroed(target).movedim(0, -2))
    return image.movedim(-2, 0).where(values.isfinite(), values)


def _rows_needed(values: Tensor) -> int:
    return 3 * (values.shape[-1] + 1) // 2 + 8

"""A failure with all that it takes to make it happen again."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gdldsl.blueprint.model import Output
from gdldsl.check import measures
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest, Snapshot
from gdldsl.check.harness.replay import change_weights
from gdldsl.check.isolation import seeded
from gdldsl.check.samples import draws
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.batches import Batch, Orders
from gdldsl.check.samples.canvas import Canvas

NO_MOVE = Action("no move", ())
PAST_COPIES = 5  # of the weights: a pristine, a fresh and a used module, and two states


@dataclass(frozen=True)
class Past:
    """A call that a module had before the one under test."""

    name: str
    new_values: bool = False
    new_structure: bool = False
    in_place: bool = False  # both calls get the same tensors
    state: Snapshot | None = None  # the weights that it had then
    change: str = "loaded"  # how those were replaced; see `change_weights`

    def batch(self, later: Batch) -> Batch:
        """Its input, which has the shapes of the `later` one."""
        with seeded(0):
            if self.new_structure:
                later = draws.rewired(later)
            return draws.with_values(later, draws.ORDINARY) if self.new_values else later


@dataclass(frozen=True)
class Case:
    """With a `scale`, `output` does not follow `action`. Without, it is not finite or not there."""

    model: ModelUnderTest
    state: Snapshot
    batch: Batch
    output: str | None = None
    scale: float | None = None
    action: Action = NO_MOVE
    bare: bool = False
    canvas: Canvas | None = None
    past: Past | None = None

    @property
    def field(self) -> Output:
        outputs = self.batch.blueprint.outputs
        return next((output for output in outputs if output.name == self.output), outputs[0])

    @property
    def tolerance(self) -> float:
        return self.model.tolerance_for(self.action)

    def take(self, kept: Orders) -> "Case":
        action = self.action.within(self.batch, kept)
        return replace(self, batch=self.batch.take(kept), action=action)

    def used(self) -> ModelUnderTest:
        """A copy of the module with its past behind it."""
        assert self.past
        self.model.pay_for_copies(PAST_COPIES)
        used = self.model.fresh(self.past.state or self.state)
        used.reused = {} if self.past.in_place else None
        used(self.past.batch(self.batch))
        if self.past.change == "retrained":
            used.restore(self.state)
        elif self.past.state:
            change_weights(used.module, self.state.weights, self.past.change)
        return used

    def models(self) -> tuple[ModelUnderTest, ModelUnderTest]:
        """For the reference and for the moved input. The caller has put `model` in `state`."""
        if self.past:
            return self.model.fresh(self.state), self.used()
        return self.model, self.model

    def outcome(self) -> tuple[str, float]:
        """What goes wrong, and by how much: "error", "not finite", or the kind of exception."""
        field = self.field
        try:
            first, second = self.models()
            reference = None if self.scale is None else first(self.batch)[field.name]
            found = second(self.action.on_batch(self.batch), self.bare)[field.name]
        except CallFailed as failure:
            return type(failure.__cause__).__name__, math.inf
        if measures.non_finite(found, field.typed).any():
            return "not finite", math.inf
        if reference is None:
            return "error", 0.0
        images = compared(self.batch, self.action, field, reference, found, self.canvas)
        return "error", measures.relative_error(*images, self.scale or 0.0)[0]


def compared(
    batch: Batch,
    action: Action,
    output: Output,
    reference: Tensor,
    found: Tensor,
    canvas: Canvas | None = None,
) -> tuple[Tensor, Tensor]:
    """`f(g x)` and `g f(x)`, with zeros where the border of a `canvas` may affect them."""
    expected = action.on_field(batch.blueprint, output, reference)
    mask = canvas.compared(action, output) if canvas else torch.tensor(True)
    return found.where(mask, 0.0), expected.where(mask, 0.0)

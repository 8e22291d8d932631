"""The module under audit: its weights, its results stage by stage, and how many samples it gets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint
from gdldsl.check import measures
from gdldsl.check.audit.composition import is_module
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.measuring import affordable_sizes
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest, Outputs
from gdldsl.check.harness.recording import States, watch_stages
from gdldsl.check.harness.weights import Redraw, kept
from gdldsl.check.samples import draws, sizes
from gdldsl.check.samples.batches import Batch, concatenate
from gdldsl.check.symmetry.rebuilding import Resize

WORK = 2e8  # multiplications in one call, which sets how many samples it gets
MOST_SAMPLES = 8
SLOW_WORK = 3e8  # of a call on one sample, above which searches take fewer steps
HUGE = 1e4  # products of products can swell a result; the weights shrink until it is below this
SAME = 1e-12  # a `largest_difference` up to this is rounding


class Untestable(Exception):
    """Why an experiment cannot be made."""


class Probe:
    """Runs `model` in evaluation mode, at the first size of its grids that it takes.

    With `keeps_weights` they are a trained model's, and else they are drawn. `resize` is there only
    for a generated model.
    """

    def __init__(
        self, model: ModelUnderTest, keeps_weights: bool, resize: Resize | None, given: sizes.Sizes
    ) -> None:
        self.model, self.module, self.resize = model, model.module, resize
        self.declared, self.has_given_sizes = model.blueprint, bool(given)
        self.redraw = None if keeps_weights else Redraw(self.module)
        self.gain = 1.0
        self.new_weights()
        usual = affordable_sizes(model, given, SLOW_WORK, SLOW_WORK)
        self.blueprint = self.first_running([*usual, *sizes.round_blueprints(self.declared)])
        self.samples = min(max(model.affordable_samples(self.blueprint, WORK), 1), MOST_SAMPLES)
        for _ in range(6 if self.redraw else 0):
            outputs = model(self.draw(2)).values()
            is_huge = any(v.isnan().any() or measures.magnitude(v) > HUGE for v in outputs)
            if not is_huge and any(map(measures.varies, outputs)):
                break
            self.gain *= 0.6 if is_huge else 1.25
            self.new_weights()

    def first_running(self, choices: Sequence[Blueprint]) -> Blueprint:
        reason = ""
        for sized in choices:
            try:
                self.model.require_sample(sized)
                self.model(draws.draw_batch(sized, draws.ORDINARY, 1))
            except (CallFailed, TooCostly) as failure:
                reason = str(failure)
            else:
                return sized
        raise Untestable(reason)

    def new_weights(self) -> None:
        if self.redraw:
            self.model.pay_for_copies(0)
            self.redraw(self.gain)
            for name, buffer in self.module.named_buffers():
                if name.endswith("running_mean"):
                    buffer.normal_(0, 0.1)  # a larger one would silence the ReLU behind it
        self.module.eval()

    def steps(self, wanted: int, sized: Blueprint | None = None) -> int:
        """As many of a search's steps as the model's cost allows, on the grids of `sized`."""
        cost, effort = self.model.cost, self.model.budget.effort
        work = cost.overhead + cost.of_sample(sized or self.blueprint)
        return max(round(wanted * min(SLOW_WORK * effort / work, 1)), 2)

    def draw(self, least: int = 1) -> Batch:
        return draws.draw_batch(self.blueprint, draws.ORDINARY, max(self.samples, least))

    def __call__(self, batch: Batch) -> Outputs:
        return _finite(self.model(batch), self.declared)

    def differentiable(self, batch: Batch) -> Outputs:
        return _finite(self.model.differentiable(batch), self.declared)

    def each(self, samples: Sequence[Batch]) -> list[Tensor]:
        """All outputs of each of these single samples, as one vector."""
        batch = concatenate(samples)
        outputs = self(batch)
        owners = {o.name: batch.sample_of(o.site.rows) for o in self.declared.outputs}
        return [
            torch.cat([v[owners[name] == index].flatten() for name, v in outputs.items()])
            for index in range(len(samples))
        ]

    def watch(self, batch: Batch, pinned: States | None = None) -> tuple[States, Outputs]:
        """As `watch_stages`, with zeros for masked logits."""
        states, outputs = watch_stages(self.model, batch, pinned=pinned)
        states = {name: tuple(map(measures.zero_masked, each)) for name, each in states.items()}
        return states, _finite(outputs, self.declared)

    def shows_all_stages(self, states: States) -> bool:
        """Whether the module is composed as a generated one is, so that each stage can be seen."""
        return all(stage.name in states for stage in self.declared.stages if is_module(stage))

    @contextmanager
    def keeping_weights(self) -> Iterator[None]:
        """Puts the weights, the running statistics and evaluation mode back afterwards."""
        self.model.pay_for_copies(3)  # with their gradients, and masks of those
        try:
            with kept([*self.module.parameters(), *self.module.buffers()]):
                yield
        finally:
            self.module.train()  # some layers freeze their weights on entering evaluation mode
            self.module.eval()

    @contextmanager
    def frozen_weights(self) -> Iterator[None]:
        """A model then skips what serves only its weights' gradients, such as finding ties."""
        learned = [weight for weight in self.module.parameters() if weight.requires_grad]
        self.module.requires_grad_(False)
        try:
            yield
        finally:
            for weight in learned:
                weight.requires_grad_()

    @contextmanager
    def scaled_weights(self, factor: float) -> Iterator[None]:
        with self.keeping_weights():
            self.module.train()
            for parameter in self.module.parameters():
                if parameter.is_floating_point():
                    parameter.detach().mul_(factor)
            self.module.eval()
            yield


def differences(before: Tensor, after: Tensor) -> Tensor:
    """The change of each entry, relative to the largest entry of either."""
    scale = max(measures.magnitude(before), measures.magnitude(after), measures.NOISE / 1e-9)
    return (after - before).abs() / scale


def largest_difference(before: Sequence[Tensor], after: Sequence[Tensor]) -> float:
    """The largest relative change in any of these results."""
    pairs = zip(before, after, strict=True)
    return max((measures.magnitude(differences(*pair)) for pair in pairs), default=0.0)


def _finite(outputs: Outputs, blueprint: Blueprint) -> Outputs:
    """Masked logits become zeros, so that they take no part in any size."""
    for output in blueprint.outputs:
        values = outputs[output.name]
        if measures.non_finite(values, output.typed).any():
            raise Untestable(f"`{output.name}` was not finite")
        if measures.has_mask(output.typed):
            outputs[output.name] = measures.zero_masked(values)
    return outputs

"""Compares the path that will run, with gdlc's kernels, with the plain module in float64."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.check import measures
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest, Outputs, describe
from gdldsl.check.harness.plain import plain_twin
from gdldsl.check.isolation import seeded
from gdldsl.check.samples import draws
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.batches import Batch, concatenate
from gdldsl.check.samples.generators import whole_product
from gdldsl.check.samples.lookups import free_reals
from gdldsl.check.symmetry.numerics import GRADIENT_COPIES, pulled_back
from gdldsl.check.symmetry.report import Finding

# A kernel may round differently, and interpolate a table. In float32, it may also err by so many
# times what the plain module does.
TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4}
ROUNDING = 10
DOUBLE, SINGLE = (torch.float64,), (torch.float32,)
LEAST_GRADIENT = 1e-3  # of the largest: a smaller one may be what is left of a cancellation
WORK, MOST_SAMPLES = 3e8, 48  # for the ordinary samples of one call
CALLS = 24  # the work of all comparisons, in calls on one batch

Results = dict[str, Tensor]
"""By what they are, in words."""
Reading = Callable[[ModelUnderTest, Batch], Results]


class Agreement:
    """With the weights and the modes that `model` has now. Its submodules are not hooked."""

    def __init__(self, model: ModelUnderTest, sized: Blueprint) -> None:
        model.pay_for_copies(2)
        self.model, self.sized = model, sized
        self.plain = self._like(plain_twin(model.module), torch.float64)

    @cached_property
    def single(self) -> ModelUnderTest:
        return self._like(copy.deepcopy(self.model.module).float(), torch.float32)

    @cached_property
    def plain_single(self) -> ModelUnderTest:
        return self._like(copy.deepcopy(self.plain.module).float(), torch.float32)

    def findings(self) -> Iterator[Finding]:
        """Outputs first, then derivatives. Raises TooCostly."""
        about = Finding("agreement with the plain module", True, mode=self.model.mode)
        batch = self._generic()
        yield from self._compared(about, _outputs, batch)
        if not self.model.module.training:
            for action in whole_product(batch):
                symmetry = replace(about, property="symmetry in float32", move=action.name)
                moved = partial(self._moved, action)
                yield from self._compared(symmetry, moved, batch, SINGLE)
        self.model.pay_for_copies(GRADIENT_COPIES)
        yield from self._compared(about, _gradients, batch)
        # Rounding decides ties in float32, and at a tie any of several gradients is right.
        awkward = draws.draw_mixture(self.sized, 2, self.model.sees_empties)
        try:
            yield from self._compared(about, _outputs, awkward, DOUBLE)
        except TooCostly as reason:
            self.model.budget.leave_out("the awkward samples", reason)

    def _generic(self) -> Batch:
        """Ordinary samples, and a dense one if that can be paid for."""
        model, sized = self.model, self.sized
        model.require_sample(sized)
        samples = min(max(model.affordable_samples(sized, WORK), 1), MOST_SAMPLES)
        batch = draws.draw_batch(sized, draws.ORDINARY, samples)
        richer = concatenate([batch, draws.draw_batch(sized, draws.DENSE, 1)])
        return richer if model.budget.covers(model.price(richer), CALLS) else batch

    def _compared(
        self,
        about: Finding,
        read: Reading,
        batch: Batch,
        dtypes: tuple[torch.dtype, ...] = SINGLE + DOUBLE,
    ) -> Iterator[Finding]:
        self.model.budget.require(self.model.price(batch, read is _gradients), 2)
        try:
            expected = read(self.plain, batch)
        except CallFailed as failure:
            self.model.budget.shorten(f"in the plain module, {failure}")
            return
        for dtype in dtypes:
            finding = replace(about, move=about.move or str(dtype).removeprefix("torch."))
            if dtype == torch.float64:
                yield _judged(finding, read, self.model, batch, expected, TOLERANCES[dtype])
            elif found := self._in_float32(finding, read, batch, expected):
                yield found

    def _in_float32(
        self, about: Finding, read: Reading, batch: Batch, expected: Results
    ) -> Finding | None:
        """Rounding may cross a kink or a cutoff, so a fault must show on other values too."""
        least = TOLERANCES[torch.float32]
        for is_last in (False, True):
            finding = _judged(about, read, self.single, batch, expected, least)
            if finding.holds:
                break
            self.model.budget.extend_for_failure()
            plain = _judged(about, read, self.plain_single, batch, expected, least)
            if plain.error is None or ROUNDING * plain.error >= 1:
                self.model.budget.shorten("no float32, in which the plain module itself fails")
                return None
            if finding.error is not None and finding.error <= ROUNDING * plain.error:
                return replace(about, error=finding.error)
            if not is_last:
                batch = draws.with_values(batch, draws.ORDINARY)
                expected = read(self.plain, batch)
        return finding

    def _moved(self, action: Action, model: ModelUnderTest, batch: Batch) -> Results:
        """`f(g x)`, but `g f(x)` for the plain module in float64."""
        if model is not self.plain:
            model.budget.count_group_element()
            return _outputs(model, action.on_batch(batch))
        outputs, blueprint = model(batch), batch.blueprint
        return _named(
            {o.name: action.on_field(blueprint, o, outputs[o.name]) for o in blueprint.outputs}
        )

    def _like(self, module: nn.Module, dtype: torch.dtype) -> ModelUnderTest:
        other = copy.copy(self.model)
        other.module, other.dtype, other.adapts = module, dtype, False
        other.is_promoted &= dtype == torch.float64
        return other


def _judged(
    about: Finding,
    read: Reading,
    model: ModelUnderTest,
    batch: Batch,
    expected: Results,
    tolerance: float,
) -> Finding:
    try:
        found = read(model, batch)
    except CallFailed as failure:
        return replace(about, holds=False, detail=f"with kernels, {failure}")
    sizes = {name: measures.magnitude(values) for name, values in expected.items()}
    least = LEAST_GRADIENT * max(sizes.values(), default=0) if read is _gradients else 0
    least = max(least, measures.NOISE / TOLERANCES[torch.float64])
    errors = (
        (measures.relative_error(found[name], values, max(sizes[name], least))[0], name)
        for name, values in expected.items()
    )
    error, name = max(errors, default=(0.0, ""))
    if error <= tolerance:
        return replace(about, error=error)
    detail = f"with kernels, {name} is not that of the plain module, which GDLC_KERNELS=0 runs"
    return replace(about, holds=False, error=error, detail=detail)


def _outputs(model: ModelUnderTest, batch: Batch) -> Results:
    return _named(model(batch))


def _named(outputs: Outputs) -> Results:
    return {f"output `{name}`": values for name, values in outputs.items()}


def _gradients(model: ModelUnderTest, batch: Batch) -> Results:
    """Of the same random sum of the outputs in every model, by the real inputs and the weights."""
    reals = (field.name for field in free_reals(batch.blueprint))
    inputs = {name: batch.fields[name].clone().requires_grad_() for name in reals}
    named = inputs | {n: w for n, w in model.module.named_parameters() if w.requires_grad}
    outputs = model.differentiable(batch.with_fields(inputs)).values()
    with seeded(0):
        # By shape: `randn_like` follows the strides, which a kernel's results need not share.
        factors = [torch.randn(values.shape, dtype=values.dtype) for values in outputs]
    try:
        found = pulled_back(outputs, list(named.values()), factors)
    except RuntimeError as failure:
        raise CallFailed(f"the derivative raised {describe(failure)}") from failure
    return {
        f"the gradient by `{name}`": torch.atleast_1d(values).cpu()
        for name, values in zip(named, found, strict=True)
    }

"""A generated model has tuned kernels that start only at some size, and must change no result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint
from gdldsl.check import measures
from gdldsl.check.harness.model_under_test import ModelUnderTest, Outputs, describe
from gdldsl.check.samples import draws
from gdldsl.check.samples.batches import Batch, Orders, concatenate
from gdldsl.check.symmetry.numerics import GRADIENT_COPIES, pulled_back
from gdldsl.check.symmetry.report import Finding
from gdldsl.check.symmetry.trial import SymmetryTrial

NAME = "samples in a very large batch"
NUMBERS = 2**21  # in its largest intermediate result
WORK = 6e9
MOST_COPIES = 512
MISMATCH = 1e-7  # in training mode, of the largest result or gradient
STYLES = {draws.DENSE: 2, draws.SPARSE: 1, draws.ORDINARY: 1}


@dataclass(frozen=True)
class Bulk:
    """`many` is copies of the samples of `few`, shuffled, so each of its results is known."""

    few: Batch
    many: Batch
    origins: Orders  # the row of `few` that each row of `many` copies
    is_cut_short: bool  # for cost

    def same_results(self, trial: SymmetryTrial) -> Iterator[Finding]:
        """Of a trial of `many`. There is no counterexample, since a smaller input would pass."""
        _, sample = self._worst(trial.reference, trial.model(self.few))
        found = trial.apart(NAME, self.many.rows_of(sample))
        return (replace(finding, case=None) for finding in found)

    def same_step(self, model: ModelUnderTest) -> Finding:
        """The results and their derivatives by the weights. Raises CallFailed."""
        model.pay_for_copies(GRADIENT_COPIES)
        few, many = model.differentiable(self.few), model.differentiable(self.many)
        error, _ = self._worst(many, few)
        if error > MISMATCH:
            return Finding("batch independence", False, NAME, error, mode=model.mode)
        weights = [weight for weight in model.module.parameters() if weight.requires_grad]
        factors = list(map(torch.randn_like, many.values()))
        about = Finding("right derivatives", False, NAME, mode=model.mode)
        try:
            found = pulled_back(many.values(), weights, factors)
        except RuntimeError as failure:
            return replace(about, detail=f"the derivative raised {describe(failure)}")
        expected = pulled_back(self._copied(few).values(), weights, factors)
        error, _ = measures.relative_error(_flat(found), _flat(expected), measures.NOISE / MISMATCH)
        detail = "the derivatives by the weights are not those of the same samples in a small batch"
        return replace(about, holds=error <= MISMATCH, error=error, detail=detail)

    def _copied(self, few: Outputs) -> Outputs:
        return {o.name: few[o.name][self.origins[o.site.rows]] for o in self.few.blueprint.outputs}

    @torch.no_grad()
    def _worst(self, many: Outputs, few: Outputs) -> tuple[float, int]:
        """The largest relative error, and its sample of `many`."""
        worst, expected = (0.0, 0), self._copied(few)
        for output in self.few.blueprint.outputs:
            name, least = output.name, measures.NOISE / MISMATCH
            error, row = measures.relative_error(many[name], expected[name], least)
            if error > worst[0]:
                worst = error, int(self.many.sample_of(output.site.rows)[row])
        return worst


def draw(model: ModelUnderTest, sized: Blueprint) -> Bulk | None:
    """None if not even two copies are affordable."""
    few = concatenate([draws.draw_batch(sized, *each) for each in STYLES.items()])
    growing, times = model.cost.growing, model.cost.growth(few)
    affordable = int(WORK * model.budget.effort / max(growing.work * times, 1))
    if affordable < 2:
        return None
    wanted = min(max(math.ceil(NUMBERS / max(growing.largest * times, 1)), 2), MOST_COPIES)
    copies = concatenate([few] * min(wanted, affordable))
    orders = copies.rows_in(torch.randperm(copies.count(None)))
    origins = {rows: order % max(few.count(rows), 1) for rows, order in orders.items()}
    return Bulk(few, copies.take(orders), origins, affordable < wanted)


def _flat(gradients: list[Tensor]) -> Tensor:
    """[entries + 1], so that there is one even without weights."""
    return torch.cat([torch.zeros(1), *(each.flatten().cpu() for each in gradients)])

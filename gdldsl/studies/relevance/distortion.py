"""How far a mask moves one sample's prediction, and what each unit gains by being kept.

A mask `s` turns numbers into `s x + (1 - s) v`, and their gains are derivatives. What cannot be
blended, as categories and edges, is kept with the chance `s`, and its gain is the covariance of
that coin with the distortion. So no mask enters the model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.model import Output
from gdldsl.check.orbits.factors import Factors
from gdldsl.data.dataset import NEIGHBOURS
from gdldsl.data.record import Record
from gdldsl.diagnostics import Code, Span, error
from gdldsl.studies.relevance.errors import Errors
from gdldsl.studies.relevance.links import posed_links
from gdldsl.studies.relevance.models import Models
from gdldsl.studies.relevance.neighbourhoods import NEAR_OUTPUTS, Neighbourhoods, is_local
from gdldsl.studies.relevance.poses import Pose
from gdldsl.studies.relevance.replacements import Pool, Replacements, laid_out
from gdldsl.studies.relevance.units import ASKED, Block, cell_areas

PASS_ELEMENTS = 2**13
STEP_ELEMENTS = 2**12  # that the draws of one restart hold in a step, if its sample is small
NUMBERS_IN_ELEMENT = 64
DERIVATIVE_COST = 4
LEAST_DRAWS, MOST_DRAWS = 2, 96  # of one restart in a step; coins need twice the least
PROBES = 4  # steps that replace everything
LEAST_VARIANCE = 0.05  # of a coin: a rare outcome is too little to go by


@dataclass(frozen=True)
class Setting:
    """What the samples of one study share."""

    models: Models
    factors: Factors
    pools: Mapping[str, Pool]
    dtypes: Mapping[str, torch.dtype]
    record: Record
    restarts: int
    seed: int


@dataclass(frozen=True)
class Outcome:
    """Of some draws. `coins` is 0 for the units that are blended, or whose replacement is equal."""

    restarts: Tensor  # [draws]
    masks: Tensor  # [draws, units]
    coins: Tensor  # [draws, units]: each coin's deviation from its chance, over its variance
    errors: dict[str, Tensor]  # [draws, rows, labels, cells], NaN where there is no result


class Distortion:
    """The sum over outputs of the mean of `log(1 + |f(x) - f(y)|^2 / scale)` over their entries.

    The scale is the typical error when all is replaced, and `whole` that distortion: 0 if the
    prediction then stays. The logarithm keeps a wild draw, as of two atoms that meet, from
    outweighing the others. `shown` [restarts, units] has the units that the model gets at all,
    and `costs` [units] what each adds to the rate.
    """

    def __init__(self, pose: Pose, blocks: Sequence[Block], setting: Setting, number: int) -> None:
        self.sample, self.blocks, self.setting = pose.batch, blocks, setting
        sample, restarts, self.domains = pose.batch, setting.restarts, pose.batch.blueprint.lookup
        self.random = torch.Generator().manual_seed(setting.seed)
        self.inputs = {name: laid_out(pose, name, setting.dtypes) for name in setting.dtypes}
        self.replacements = Replacements(
            sample.blueprint, self.inputs, setting.pools, setting.factors, self.random
        )
        self._slid = {grid: cells.argsort() for grid, cells in pose.cells().items()}
        wanted = {output.name for output in setting.models.outputs}
        self.outputs = [output for output in sample.blueprint.outputs if output.name in wanted]
        self.present, asked = posed_links(sample, setting.record, restarts)
        self.weights = {
            o.name: self._weights(o, asked.get(o.site.rows or "")) for o in self.outputs
        }
        self.costs = torch.cat(
            [cell_areas(self.domains, b.site).expand(b.shape).flatten() for b in blocks]
        )
        self.shown = torch.ones(restarts, len(self.costs), dtype=torch.bool)
        for block in (block for block in blocks if block.site.rows in self.present):
            own = self.present[block.site.rows or ""][:, block.leaders]
            block.of(self.shown).copy_(own[:, :, None, None, None, None])
        self.has_changed = torch.zeros(len(self.costs), dtype=torch.bool)
        self._plan()
        with torch.no_grad():
            references = self._references(number)
            self.errors = {o.name: Errors(pose, o, references[o.name]) for o in self.outputs}
            self.scales, self.whole = self._probe()

    def _weights(self, output: Output, posed: Tensor | None) -> Tensor:
        """[restarts, rows, 1, cells or 1]: they sum to 1 over an output's entries."""
        rows = torch.ones(self.setting.restarts, self.sample.count(output.site.rows))
        rows = rows * self.sample.fields.get(ASKED, 1) * (1 if posed is None else posed)
        rows = rows / rows.sum(1, keepdim=True).clamp(min=1) / self.domains.elements(output.site)
        return rows.float()[:, :, None, None] * cell_areas(self.domains, output.site)

    def _plan(self) -> None:
        """Chooses the draws of a step and of a pass by the sample's size."""
        sample, blueprint = self.sample, self.sample.blueprint
        sites = (site for stage in blueprint.stages for site in stage.built)
        sizes = [sample.count(site.rows) * self.domains.elements(site) for site in sites]
        sizes += [x.numel() // NUMBERS_IN_ELEMENT for x in self.inputs.values()]
        sizes += [sample.count(name) for name in blueprint.edges]
        sizes += [sample.count(name) ** 2 for name in blueprint.paired_sets]
        points = (len(self.inputs[search.points]) for search in blueprint.searches)
        sizes += [count * min(count, NEIGHBOURS) for count in points]
        size = max([1, *sizes]) * (DERIVATIVE_COST if blueprint.has_derivatives else 1)
        coins = sum(b.span.stop - b.span.start for b in self.blocks if not b.is_blended)
        least = LEAST_DRAWS * (2 if coins else 1)
        self.draws = int(np.clip(min(STEP_ELEMENTS // size, 16 + 3 * coins), least, MOST_DRAWS))
        self._at_once = max(PASS_ELEMENTS // size, 1)
        self._near = None
        rows = [(o.site.rows, self.weights[o.name].any(0).flatten(1)[:, 0]) for o in self.outputs]
        if coins and is_local(blueprint) and sum(own.sum() for _, own in rows) > NEAR_OUTPUTS:
            asked = [(name, own.numpy()) for name, own in rows if name]
            self._near = Neighbourhoods(sample).credits(asked) if len(asked) == len(rows) else None

    def _references(self, number: int) -> dict[str, Tensor]:
        """[restarts, rows, ...]: the prediction, without the links that a restart hides."""
        models, found = self.setting.models, []
        for name, x in (whole := models(self.sample, 1, self.inputs, {})).items():
            if not x.isfinite().all():
                message = f"the model's `{name}` is not finite for sample {number} (from 0)"
                remedy = "look for inputs far larger than those that it was trained on"
                raise error(Code.DATA_VALUE, message, Span(models.path), remedy)
        for restart in range(self.setting.restarts if self.present else 0):
            present = {name: rows[restart, None] for name, rows in self.present.items()}
            found.append(models(self.sample, 1, self.inputs, present))
        joined = {name: torch.cat([each[name] for each in found or [whole]]) for name in whole}
        return {name: x.expand(self.setting.restarts, *x.shape[1:]) for name, x in joined.items()}

    def _probe(self) -> tuple[dict[str, float], float]:
        """The scale of each output that the inputs move, and the distortion at a mask of 0."""
        nothing = torch.zeros(self.shown.shape)
        outcomes = [(o.restarts, o.errors) for _ in range(PROBES) for o in self._outcomes(nothing)]
        restarts, scales = torch.cat([own for own, _ in outcomes]), {}
        errors = {name: torch.cat([own[name] for _, own in outcomes]) for name in self.weights}
        for name, weights in self.weights.items():
            asked = errors[name].where(weights[restarts] > 0, torch.nan)
            if scale := self.errors[name].typical(asked):
                scales[name] = scale
        return scales, float(self._by_row(restarts, errors, scales).sum(1).mean())

    def _by_row(
        self, restarts: Tensor, errors: Mapping[str, Tensor], scales: Mapping[str, float]
    ) -> Tensor:
        """[draws, rows of all outputs]. A result that is lost counts as a typical error."""
        terms = []
        for name, weights in self.weights.items():
            scale = scales.get(name, 0)
            ratios = errors[name].nan_to_num(scale) / (scale or torch.inf)
            terms.append((ratios.log1p().float() * weights[restarts]).sum((2, 3)))
        return torch.cat(terms, 1)

    def __call__(self, masks: Tensor) -> tuple[Tensor, Tensor]:
        """For `masks` [restarts, units]: the distortions [restarts], and minus their gradients."""
        totals = torch.zeros(len(masks))
        slopes, products, credits, coins = torch.zeros(4, *masks.shape)
        with torch.set_grad_enabled(any(block.is_blended for block in self.blocks)):
            for each in self._outcomes(masks):
                by_row = self._by_row(each.restarts, each.errors, self.scales)
                if by_row.requires_grad:
                    (slope,) = torch.autograd.grad(by_row.sum(), each.masks, materialize_grads=True)
                    slopes.index_add_(0, each.restarts, slope.nan_to_num(0, 0, 0))
                credit = self._credits(by_row := by_row.detach())
                totals.index_add_(0, each.restarts, by_row.sum(1))
                products.index_add_(0, each.restarts, credit * each.coins)
                credits.index_add_(0, each.restarts, credit)
                coins.index_add_(0, each.restarts, each.coins)
        covariances = (products - credits * coins / self.draws) / (self.draws - 1)
        return totals / self.draws, -slopes / self.draws - covariances

    def _credits(self, by_row: Tensor) -> Tensor:
        """[draws, units]: the distortion near each unit. That of far outputs is mere noise."""
        credits = by_row.sum(1, keepdim=True).repeat(1, len(self.costs))
        for block in self.blocks:
            if self._near and block.site.rows and not block.is_blended:
                near = torch.from_numpy(self._near[block.site.rows] @ by_row.numpy().T)
                block.of(credits).copy_(near[block.leaders].T[:, :, None, None, None, None])
        return credits

    def _outcomes(self, masks: Tensor) -> Iterator[Outcome]:
        """One step's draws, pass by pass.

        A graph with no edges is unlike any data, and may get this prediction by chance. So each
        restart removes only a random share of the edges that it does not keep.
        """
        count = len(masks)
        shares = (torch.randperm(count, generator=self.random) + self._uniform(count)) / count
        for restarts in torch.arange(count).repeat_interleave(self.draws).split(self._at_once):
            yield self._outcome(restarts, masks[restarts], shares[restarts].sqrt())

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.random)

    def _outcome(self, restarts: Tensor, masks: Tensor, shares: Tensor) -> Outcome:
        draws, coins = len(restarts), torch.zeros_like(masks)
        masks.requires_grad_(torch.is_grad_enabled())
        inputs = {name: x.expand(draws, *x.shape) for name, x in self.inputs.items()}
        present = {name: rows[restarts] for name, rows in self.present.items()}
        drawn = self.replacements.draw(draws)
        for block in self.blocks:
            cells = self._slid.get(self.domains.grid_of(block.site) or "", slice(None))
            kept, differs = block.of(masks), torch.ones(draws, *block.shape, dtype=torch.bool)
            if not block.is_edges:
                x = self.inputs[block.name]
                other = drawn[block.name][:, block.leaders[block.merged]][..., cells]
                differs = _differing(block, x, other)
            block.of(self.has_changed[None])[0] |= differs.any(0)
            if block.is_blended:
                inputs[block.name] = other.lerp(x, kept[:, block.merged].to(x.dtype))
                continue
            share = shares.view(-1, 1, 1, 1, 1, 1) if block.is_edges else 1
            chance = 1 - share * (1 - kept.detach())
            stays = self._uniform(draws, *block.shape)[..., cells] < chance
            variance = (chance * (1 - chance)).clamp(min=LEAST_VARIANCE)
            block.of(coins).copy_(differs * share * (stays.float() - chance) / variance)
            if block.is_edges:
                is_shown = present.get(block.name, True)
                present[block.name] = stays[:, block.merged].flatten(1) & is_shown
            else:
                inputs[block.name] = x.where(stays[:, block.merged], other)
        results = self.setting.models(self.sample, draws, inputs, present)
        errors = {name: own(results[name], restarts) for name, own in self.errors.items()}
        return Outcome(restarts, masks, coins, errors)


def _differing(block: Block, x: Tensor, other: Tensor) -> Tensor:
    """bool [draws, *block.shape]"""
    is_same = (other == x) | (other.isnan() & x.isnan())
    differs = (~is_same).any((4,) if block.shape[2] > 1 else (3, 4), keepdim=True)
    return differs.new_zeros(len(other), *block.shape).index_add(1, block.merged, differs)

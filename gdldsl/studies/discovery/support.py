"""Whether the images of samples lie where data does. A probe is to be trusted only there."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gdldsl.blueprint.field_types import Category, Point
from gdldsl.blueprint.model import Input
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import first_component
from gdldsl.data.arrays import Array
from gdldsl.studies.discovery.flat_probe import flat_inputs
from gdldsl.studies.discovery.opening import dense
from gdldsl.studies.discovery.pool import Pool

USUAL = 0.99  # the share of the data that a measure of strangeness lets pass
LEAST_TOLD = 0.03
PHASE_GAP = 0.2  # radians that a probe may bridge
POOLED_SIDES = {1: 128, 2: 16, 3: 6}
MOST_CLASSES, MOST_FEATURES, RANDOM_FEATURES = 256, 384, 96
MOST_REFERENCES = 1200
RIDGE = 0.01

Ramps = tuple[Tensor, Tensor]


class Support:
    """A sample is strange if it passes nearly all of the data in one of four measures.

    They are its distance from its nearest neighbour; from the range of each number; and the scores
    of a linear and of a nonlinear classifier of data against images, fitted on other samples.
    So a region with less data is within the support, and one with none is not.

    A probe that reads `waves` adds a fifth, the distance in their phases: of a period of 3, whole
    numbers have only three.
    """

    def __init__(self, pool: Pool, waves: Tensor | None) -> None:
        self._chunks, self._ramps = pool.confirming, dict[str | None, Ramps]()
        self._any_size = set(pool.dataset.shapes) if np.ptp(pool.dataset.size_of) else set()
        own = torch.cat([self._summary(chunk.batch) for chunk in pool.confirming])
        self._mean, spread = own.mean(0), own.std(0)
        # What is constant but for rounding must not outweigh the rest, nor count for nothing.
        varies = spread > 1e-9 * torch.maximum(spread.max(), self._mean.abs())
        self._spread = torch.where(varies, spread, spread.mean().clamp(min=1e-12))
        count = own.shape[1]
        is_wide = count > MOST_FEATURES
        self._basis = torch.randn(count, MOST_FEATURES) / count**0.5 if is_wide else None
        self._own = self._scaled(own)
        self._ramps[None] = _ramps(self._own)
        self._bent = _bent(self._own, self._ramps[None])
        groups = torch.from_numpy(pool.groups[np.concatenate([c.places for c in pool.confirming])])
        self._halves = torch.rand(int(groups.max()) + 1)[groups] < 0.5
        self._references, self._waves = torch.randperm(len(own))[:MOST_REFERENCES], waves
        self._is_own = groups[:, None] == groups[self._references]
        self._distances = self._nearest(self._own, self._own)

    def __call__(self, images: Sequence[Batch], translated: Collection[str]) -> tuple[Array, Array]:
        """bool [samples]: which of the confirming samples are strange, and which of their images.

        In a `translated` space, an image counts as lying where its sample does.
        """
        for space in translated:
            images = [
                _put_back(a, b.batch, space) for a, b in zip(images, self._chunks, strict=True)
            ]
        moved = self._scaled(torch.cat(list(map(self._summary, images))))
        bent = _bent(moved, self._ramps[None])
        measures = [
            torch.stack([self._distances, self._nearest(moved, self._own)]),
            *torch.zeros(3, 2, len(moved)),
        ]
        for half in (self._halves, ~self._halves):
            others = self._own[~half]
            low, high = others.amin(0), others.amax(0)
            for row, x in enumerate((self._own[half], moved[half])):
                measures[1][row, half] = torch.maximum(low - x, x - high).clamp(min=0).amax(1)
            measures[2][:, half] = _scores(self._own, moved, half)
            measures[3][:, half] = _scores(self._bent, bent, half)
        flags = [x > x[0].quantile(USUAL) + 1e-2 for x in measures]
        # A classifier that tells nothing apart would still single out one tail of the data.
        flags[2:] = (each for each in flags[2:] if each[1].double().mean() > LEAST_TOLD)
        if self._waves is not None:
            own, phases = (
                _phases(x, self._waves) for x in ([c.batch for c in self._chunks], images)
            )
            gaps = torch.stack([self._nearest(x, own) for x in (own, phases)])
            flags.append(gaps > gaps[0].quantile(USUAL) + PHASE_GAP)
        strange = torch.stack(flags).any(0).numpy()
        return strange[0], strange[1]

    def _scaled(self, summary: Tensor) -> Tensor:
        x = ((summary - self._mean) / self._spread).float()
        return x if self._basis is None else x @ self._basis

    def _nearest(self, x: Tensor, own: Tensor) -> Tensor:
        return torch.cdist(x, own[self._references]).masked_fill_(self._is_own, math.inf).amin(1)

    def _summary(self, batch: Batch) -> Tensor:
        """[samples, numbers]: its own fields, and means over its elements of random features."""
        features, columns = dict[str | None, Tensor](), []
        for rows in batch.row_domains:
            fields = (f for f in batch.blueprint.inputs if f.site.rows == rows)
            own = [torch.ones(batch.count(rows), 1), *(self._numbers(batch, f) for f in fields)]
            if rows in batch.edges:
                ends = zip(batch.blueprint.edges[rows].ends, batch.edges[rows], strict=True)
                own += [features[end][indices] for end, indices in ends]
            x = features[rows] = torch.cat(own, 1).double()
            if rows and len(x):
                if rows not in self._ramps:
                    self._ramps[rows] = _ramps(x)
                x = _means(batch, rows, _bent(x, self._ramps[rows]))
            elif rows:
                x = x.new_zeros(batch.count(None), x.shape[1] + RANDOM_FEATURES)
            columns.append(x)
        return torch.cat(columns, 1)

    def _numbers(self, batch: Batch, field: Input) -> Tensor:
        """[rows, numbers], as many for grids of any size. Points count from their centre too."""
        domains, kind, rows = batch.blueprint.lookup, field.typed.type, field.site.rows
        x = batch.fields[field.name]
        if isinstance(kind, Category) and (
            domains.components(kind)[0] > MOST_CLASSES or kind.domain in self._any_size
        ):
            x = x.double()
        else:
            x = dense(domains, field, x).nan_to_num()
        if grid := domains.grid_of(field.site):
            count = domains.dimensions(grid)
            pool = getattr(functional, f"adaptive_avg_pool{count}d")
            most, sides = POOLED_SIDES[count], x.shape[-count:]
            kept = [most if grid in self._any_size else min(side, most) for side in sides]
            x = pool(x.reshape(len(x), -1, *sides), kept)
        x = x[..., None].flatten(1)
        if isinstance(kind, Point) and rows:
            return torch.cat([x, x - _means(batch, rows, x)[batch.sample_of(rows)]], 1)
        return x


def _phases(batches: Sequence[Batch], waves: Tensor) -> Tensor:
    angles = torch.cat(list(map(flat_inputs, batches))).nan_to_num() @ waves
    return torch.cat([angles.cos(), angles.sin()], 1).float()


def _put_back(images: Batch, batch: Batch, space: str) -> Batch:
    """Translates each image, so that its first field of points has the centre that it had."""
    domains, fields, steps = batch.blueprint.lookup, {}, None
    for field in (f for f in batch.blueprint.inputs if f.typed.type == Point(space=space)):
        axis, rows = first_component(domains, field), field.site.rows
        x, before = (each.fields[field.name].movedim(axis, -1) for each in (images, batch))
        if steps is None:
            steps = _means(batch, rows, (before - x)[:, None].flatten(1, -2).mean(1))
        own = steps[batch.sample_of(rows)].view(len(x), *[1] * (x.dim() - 2), x.shape[-1])
        fields[field.name] = (x + own).movedim(-1, axis)
    return images.with_fields(fields)


def _means(batch: Batch, rows: str | None, x: Tensor) -> Tensor:
    owners, count = batch.sample_of(rows), batch.count(None)
    sums = x.new_zeros(count, x.shape[1]).index_add(0, owners, x)
    return sums / owners.bincount(minlength=count).clamp(min=1)[:, None]


def _ramps(x: Tensor) -> Ramps:
    """Random linear functions, each of which is 0 at some row of `x`."""
    spread = x.std(0).nan_to_num()
    weights = torch.randn(x.shape[1], RANDOM_FEATURES, dtype=x.dtype) / x.shape[1] ** 0.5
    weights /= spread.where(spread > 0, 1)[:, None]
    return weights, -(x[torch.randint(len(x), (RANDOM_FEATURES,))] * weights.T).sum(1)


def _bent(x: Tensor, ramps: Ramps) -> Tensor:
    return torch.cat([x, (x @ ramps[0] + ramps[1]).abs()], 1)


def _scores(own: Tensor, moved: Tensor, half: Tensor) -> Tensor:
    """[2, samples of `half`]: Fisher's discriminant from the other half, in the data's spreads."""
    data, images = own[~half][:MOST_REFERENCES], moved[~half][:MOST_REFERENCES]
    both = torch.cat([data, images])
    both = both - both.mean(0)
    moments = (both.T @ both / len(both)).double()
    moments += (RIDGE * moments.diagonal() + 1e-6).diag()
    direction = torch.linalg.solve(moments, (images.mean(0) - data.mean(0)).double()).float()
    usual = data @ direction
    scores = torch.stack([own[half], moved[half]]) @ direction - usual.mean()
    return scores / usual.std().clamp(min=1e-3)

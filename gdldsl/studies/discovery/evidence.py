"""What a move does to the losses on held-out samples. `verdicts.py` decides what that means."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch

from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array
from gdldsl.data.splits.folds import TEST_SHARE
from gdldsl.studies.discovery.candidates import Candidate
from gdldsl.studies.discovery.flat_probe import side_by_side
from gdldsl.studies.discovery.lookup import Lookup
from gdldsl.studies.discovery.pool import FOLDS, Pool, Results
from gdldsl.studies.discovery.support import Support

FEW_REPEATS = 0.02  # as a share of the samples
SURE, SUSPECT = 3.0, 2.5  # standard errors


class Probe(Protocol):
    def __call__(self, batch: Batch, fold: int | Array) -> Results:
        """The prediction of a network that has not seen that fold."""


class Baseline:
    """A probe's losses on the confirming samples as they are: [samples, parts]."""

    def __init__(self, pool: Pool, probe: Probe, folds: Sequence[int] = range(FOLDS)) -> None:
        self.pool, self.probe = pool, probe
        self.chunks = chunks = [each for each in pool.confirming if pool.fold(each) in folds]
        self.results = [probe(chunk.batch, pool.fold(chunk)) for chunk in chunks]
        self.losses = np.concatenate([*map(pool.losses, chunks, self.results)])
        self.constant = np.concatenate([pool.losses(c, pool.constant(c)) for c in chunks])
        self.misses = np.concatenate([*map(pool.misses, chunks)])

    @cached_property
    def unexplained(self) -> dict[str, tuple[float, float]]:
        """For each output that varies, the share left of a constant's loss, and its error."""
        found = {}
        for field in self.pool.outputs:
            own = [part.output == field.name for part in self.pool.parts]
            losses, constant = self.losses[:, own].sum(1), self.constant[:, own].sum(1)
            if constant.mean() > 1e-3:
                share = losses.sum() / constant.sum()
                found[field.name] = (
                    share,
                    standard_error(losses - share * constant) / constant.mean(),
                )
        return found

    @property
    def gain(self) -> float:
        """The loss that the probe saves: for each output, the share that it explains."""
        return sum(max(1 - share, 0.0) for share, _ in self.unexplained.values())

    @property
    def explained(self) -> float:
        """The mean over the outputs."""
        return self.gain / max(len(self.unexplained), 1)

    @property
    def most_explained(self) -> float:
        return max((1 - share for share, _ in self.unexplained.values()), default=0.0)

    @cached_property
    def missed(self) -> Array:
        """[parts]: about the share of each class that it gets wrong."""
        return self.losses.sum(0) / self.misses.sum(0).clip(1e-30)

    @cached_property
    def counts(self) -> Array:
        """[parts]: the samples that have each."""
        return (self.misses > 0).sum(0)


@dataclass(frozen=True)
class Pairs:
    """[samples, parts]: how far each differs from its matches, 1 for a miss. NaN without any."""

    shares: Array

    @property
    def counts(self) -> Array:
        return np.isfinite(self.shares).sum(0)

    @property
    def conflicts(self) -> Array:
        return np.nansum(self.shares, 0)

    def samples(self, parts: Array | slice = slice(None)) -> int:
        return int(np.isfinite(self.shares[:, parts]).any(1).sum())


def pairs(baseline: Baseline, lookup: Lookup, candidate: Candidate | None) -> Pairs:
    """Of the samples and their images under each element; with no candidate, their repeats."""
    pool, found = baseline.pool, []
    for chunk in baseline.chunks:
        matched, losses = (
            np.zeros(len(chunk.places)),
            np.zeros((len(chunk.places), len(pool.parts))),
        )
        for number in range(len(candidate.actions) if candidate else 1):
            images = candidate.moved(number, chunk.batch) if candidate else chunk.batch
            matches, labels = lookup(chunk, images)
            if (matches >= 0).any():
                labels = candidate.back(number, images, labels) if candidate else labels
                lacks = [labels[name].isnan() & ~y.isnan() for name, y in chunk.targets.items()]
                is_found = (matches >= 0) & ~side_by_side(lacks).any(1).numpy()
                matched += is_found
                losses += pool.losses(chunk, labels) * is_found[:, None]
        found.append(np.where(matched[:, None] > 0, losses / matched.clip(1)[:, None], np.nan))
    misses = baseline.misses
    return Pairs(np.where(misses > 0, np.concatenate(found) / misses.clip(1e-30), np.nan))


class Trial:
    """One candidate on the confirming samples. All arrays begin with those, and are made late.

    The `lookup` knows no moves, so what it finds is the very image.
    """

    def __init__(
        self, baseline: Baseline, support: Support, lookup: Lookup | None, candidate: Candidate
    ) -> None:
        self.baseline, self.pool, self.candidate = baseline, baseline.pool, candidate
        self._support, self._lookup, self._chunks = support, lookup, baseline.chunks
        self._images = [candidate.moved(n, chunk.batch) for n, chunk in enumerate(self._chunks)]

    @property
    def keeps_shapes(self) -> bool:
        both = zip(self._chunks, self._images, strict=True)
        return all(x.shape == b.fields[n].shape for a, b in both for n, x in a.batch.fields.items())

    @cached_property
    def changed(self) -> Array:
        found = []
        for chunk, images in zip(self._chunks, self._images, strict=True):
            found.append(np.zeros(len(chunk.places), bool))
            for field in images.blueprint.inputs:
                entries = _differ(chunk.batch.fields[field.name], images.fields[field.name])
                rows = entries[..., None].flatten(1).any(1)
                found[-1][images.sample_of(field.site.rows)[rows].numpy()] = True
        return np.concatenate(found)

    @cached_property
    def _matches(self) -> list[Array]:
        both = zip(self._chunks, self._images, strict=True)
        lookup = self._lookup
        return [lookup(c, b)[0] if lookup else np.full(len(c.places), -1) for c, b in both]

    @cached_property
    def strange(self) -> tuple[Array, Array]:
        """Which samples lie outside the data, and which images."""
        own, images = self._support(self._images, self.candidate.translated)
        is_unmatched = np.concatenate(self._matches) < 0
        return own & is_unmatched, images & is_unmatched

    @property
    def outside(self) -> float:
        """The share of the changed samples whose images leave the data.

        The test set takes an input with all its repeats, and those images do not count. A step
        must also stay inside by itself: its multiples, or steps along other axes, would hide that.
        """
        candidate = self.candidate
        if not candidate.is_endless or candidate.flows or len(candidate.actions) == 1:
            return self._outside
        step = replace(candidate, actions=candidate.actions[:1])
        return max(self._outside, Trial(self.baseline, self._support, self._lookup, step).outside)

    @property
    def _outside(self) -> float:
        changed = self.changed
        own, images = (strange[changed].sum() / max(changed.sum(), 1) for strange in self.strange)
        tested = self.pool.dataset.blueprint.train.test_share or TEST_SHARE
        usual = min(own + tested * (self._lookup.repeated if self._lookup else 0), 0.9)
        return float((images - usual) / (1 - usual))

    @cached_property
    def _results(self) -> list[Results]:
        """g^-1 f(g x).

        Where no input comes twice, a network has seen no sample that it is judged on. So an image
        that is itself a sample goes to the network that has not seen that.
        """
        found = []
        for number, (images, matches) in enumerate(zip(self._images, self._matches, strict=True)):
            fold: int | Array = self.pool.fold(self._chunks[number])
            if self._lookup and self._lookup.repeated < FEW_REPEATS and (matches >= 0).any():
                fold = np.where(matches >= 0, self.pool.folds[matches], fold)
            found.append(self.candidate.back(number, images, self.baseline.probe(images, fold)))
        return found

    @cached_property
    def excess(self) -> Array:
        """[samples, parts]: the loss that the move adds."""
        losses = map(self.pool.losses, self._chunks, self._results)
        return np.concatenate([*losses]) - self.baseline.losses

    @cached_property
    def stakes(self) -> Array:
        """The loss that it would add to spoil all that the move changes."""
        losses, candidate = [], self.candidate
        by_noise = candidate.is_endless and not candidate.actions[0].slides(
            self.pool.opened.blueprint
        )
        for chunk, images in zip(self._chunks, self._images, strict=True):
            spoilt = spoiled(chunk.batch, images, by_noise)
            losses.append(
                self.pool.losses(chunk, self.baseline.probe(spoilt, self.pool.fold(chunk)))
            )
        return (np.concatenate(losses) - self.baseline.losses).sum(1)

    @property
    def is_built_in(self) -> bool:
        """Whether the probe could not break it, as a `radius` cannot see a translation."""
        distances = map(self.pool.distance, self._results, self.baseline.results)
        return sum(distances) < 1e-7 * len(self.changed)

    def unsureness(self, kept: Array) -> float:
        """How much more the folds' networks disagree on the `kept` images than on their samples."""
        found, probe = [], self.baseline.probe
        for chunk, images in zip(self._chunks, self._images, strict=True):
            spreads = []
            for batch in (images, chunk.batch):
                both = itertools.combinations([probe(batch, fold) for fold in range(FOLDS)], 2)
                distances = [self.pool.losses(chunk._replace(targets=a), b) for a, b in both]
                spreads.append(np.mean(distances, 0).sum(1) / 2)
            found.append(spreads[0] - spreads[1])
        return max(float(np.concatenate(found)[kept].mean()), 0.0)


def spoiled(batch: Batch, images: Batch, by_noise: bool) -> Batch:
    """What differs in the `images` comes from other rows; or `by_noise` as large as the change."""
    fields = {}
    for name, x in batch.fields.items():
        if (differs := _differ(x, images.fields[name])).any():
            if by_noise and x.is_floating_point():
                size = (images.fields[name] - x).square().nanmean().sqrt()
                fields[name] = x + size * torch.randn_like(x)
            else:
                fields[name] = torch.where(differs, x.roll(len(x) // 2, 0), x)
    return batch.with_fields(fields)


def _differ(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return ~x.isclose(y, rtol=1e-12, atol=0, equal_nan=True)


def standard_error(values: Array) -> float:
    return float(values.std() / max(len(values) - 1, 1) ** 0.5)


def is_sure_gain(gains: Array) -> bool:
    return bool(gains.mean() > SURE * standard_error(gains))

"""Keeping the energies of isolated atoms exact, whatever the weights.

Their offsets are then no free constants: each is the atom's target, less what the network gives it.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.blueprint.offsets import Kinds, offset_kinds
from gdldsl.data.arrays import Array
from gdldsl.data.compositions import FEW, sizes
from gdldsl.data.series.dataset import Series
from gdldsl.data.shards import all_compositions
from gdldsl.runtime.geometry.search import within_periodic_radius
from gdldsl.runtime.segments import Segments
from gdldsl.training.batch import DeviceBatch, samples_of
from gdldsl.training.feed import EVALUATED_ELEMENTS, Feed
from gdldsl.training.objectives import Objective, Regression
from gdldsl.training.scaling.offsets import offsets_name

Arguments = Mapping[str, Any]

LEAST_FACTOR, LATE_SHARE = 0.05, 0.3
FULL_SPREAD = 0.3  # in units; energies that vary so much tell what no force does
MOST_SAMPLES = 2048


class IsolatedAtoms:
    """A training sample for each kind of atom that is found alone, with its target of `output`.

    `spread` is how far that of the other samples lies from its best offsets, for each atom.
    """

    def __init__(
        self, blueprint: Blueprint, output: str, kinds: Kinds, batch: DeviceBatch, spread: float
    ) -> None:
        self._spread = spread
        self._early: float | None = None
        self.output, self._blueprint, self._kinds, self._batch = output, blueprint, kinds, batch
        counts = self._counts(batch.arguments)
        inverse = torch.linalg.pinv(counts.cpu())
        self._inverse = inverse.to(counts.device)
        # It projects a change of the offsets onto those that leave these atoms as they are.
        self.freedom = torch.eye(kinds.count, dtype=torch.float64) - inverse @ counts.cpu()

    @torch.no_grad()
    def pin(self, model: nn.Module) -> None:
        """Moves the model's offsets by the least that makes the atoms exact."""
        change = self._change(self._batch.results(model.eval())[self.output])
        offsets: Any = model.get_submodule(offsets_name(self.output))
        offsets.bits.view(torch.float64).add_(change)

    def beside(self, batch: DeviceBatch) -> DeviceBatch:
        """A batch whose results are those after `pin`, with the gradient that passes through it.

        The atoms join its samples, since a pass of their own would cost nearly as much as it does.
        """

        def run(own: DeviceBatch, model: nn.Module) -> dict[str, Tensor]:
            arguments = _joined(self._blueprint, own.arguments, self._batch.arguments)
            both = replace(own, arguments=arguments, ends={}, run=batch.run).results(model)
            ends = {name: len(x) - len(self._batch.targets[name]) for name, x in both.items()}
            results = {name: x[: ends[name]] for name, x in both.items()}
            energy, alone = results[self.output], both[self.output][ends[self.output] :]
            shift = self._counts(own.arguments) @ self._change(alone)
            return results | {self.output: energy + shift.view_as(energy)}

        return replace(batch, run=run)

    def loss_factor(self, objective: Objective, progress: float) -> float:
        """On the loss of `output`: small where that varies little, and 1 when training ends.

        The network then carries the level of the energy, which swings while the learning rate is
        high. At full weight, the gradient of those swings would drown that of the forces.
        """
        assert isinstance(objective, Regression)
        if self._early is None:  # once, since it may wait for a device
            share = self._spread / float(objective.unit.mean()) / FULL_SPREAD
            self._early = min(max(share, LEAST_FACTOR), 1.0)
        return math.pow(self._early, min((1 - progress) / LATE_SHARE, 1))

    def _change(self, energies: Tensor) -> Tensor:
        errors = self._batch.targets[self.output] - energies
        return self._inverse @ errors.reshape(len(errors), -1)

    def _counts(self, given: Arguments) -> Tensor:
        """The atoms of each kind in each sample: float64 [samples, kinds]."""
        kinds, owners = self._kinds, samples_of(self._blueprint, given, self._kinds.rows)
        counts = owners.new_zeros(given["num_samples"] * kinds.count, dtype=torch.float64)
        for kind in [given[name] + first for name, first in kinds.firsts.items()] or [0]:
            counts.index_add_(0, owners * kinds.count + kind, counts.new_ones(len(owners)))
        return counts.view(-1, kinds.count)


def isolated_atoms(feed: Feed) -> dict[str, IsolatedAtoms]:
    """For each output with offsets whose atoms have neighbours, where `feed` has some with none."""
    dataset, blueprint, found = feed.dataset, feed.dataset.blueprint, {}
    if isinstance(dataset, Series) or blueprint.any_size_grids or blueprint.queries:
        return {}  # these samples cannot join any batch
    searched = {_rows_of(blueprint, search.points) for search in blueprint.searches}
    for name, kinds in offset_kinds(blueprint).items():
        if kinds.rows in searched:
            counts, samples = all_compositions(dataset)[name], feed.labelled(name)
            singles = samples[sizes(kinds, counts[samples]) == 1]
            if chosen := _references(feed, name, singles, counts):
                batch = feed.batch(np.array(chosen))
                spread = _spread(feed, name, np.setdiff1d(samples, singles), kinds, counts)
                found[name] = IsolatedAtoms(blueprint, name, kinds, batch, spread)
    return found


def _spread(feed: Feed, output: str, samples: Array, kinds: Kinds, counts: Array) -> float:
    """The mean size of what least squares on the `counts` leaves of the targets, for each atom."""
    if not len(samples := samples[:: len(samples) // MOST_SAMPLES + 1]):
        return math.inf
    batches = map(feed.batch, feed.passes(samples, EVALUATED_ELEMENTS))
    found = [(each.samples[output], each.targets[output].cpu().numpy()) for each in batches]
    samples, targets = map(np.concatenate, zip(*found, strict=True))
    targets = targets.reshape(len(targets), -1)
    known = ~np.isnan(targets).any(1)
    own, targets = counts[samples[known]], targets[known]
    errors = targets - own @ np.linalg.lstsq(own, targets, rcond=None)[0]
    return float(np.abs(errors).sum() / max(sizes(kinds, own).sum() * targets.shape[1], 1))


def _references(feed: Feed, output: str, singles: Array, counts: Array) -> list[int]:
    """The first isolated atom of each kind. Many different targets are data, and no reference."""
    by_kind: dict[bytes, dict[bytes, int]] = {}
    for batch in map(feed.batch, feed.passes(singles, EVALUATED_ELEMENTS) if len(singles) else ()):
        targets = batch.targets[output].cpu().numpy()
        is_alone = _is_alone(feed.dataset.blueprint, batch.arguments)
        for sample, target in zip(batch.samples[output][is_alone], targets[is_alone], strict=True):
            if not np.isnan(target).any():
                by_target = by_kind.setdefault(counts[sample].tobytes(), {})
                by_target.setdefault(target.tobytes(), sample)
    return sorted(min(each.values()) for each in by_kind.values() if len(each) < FEW)


def _is_alone(blueprint: Blueprint, given: Arguments) -> Array:
    """bool [samples]: whether no periodic image is a neighbour, as it is in a primitive cell."""
    is_alone = np.ones(given["num_samples"], dtype=bool)
    for search in blueprint.searches:
        if isinstance(search, Radius) and search.cell:
            owners = samples_of(blueprint, given, _rows_of(blueprint, search.points)).cpu()
            points, cell = (given[name].cpu().flatten(1) for name in search.inputs)
            try:
                samples = Segments(owners, len(cell))
                near = within_periodic_radius(search.points, points, samples, search.r, cell)
            except ValueError:  # the model refuses these too, and says where
                return np.zeros_like(is_alone)
            is_alone[owners[near.graph.target.index].numpy()] = False
    return is_alone


def _rows_of(blueprint: Blueprint, points: str) -> str:
    return next(cast(str, field.site.rows) for field in blueprint.inputs if field.name == points)


def _joined(blueprint: Blueprint, first: Arguments, second: Arguments) -> dict[str, Any]:
    """The arguments for the samples of both."""

    def count(rows: str | None) -> int:
        return len(first[batch_argument(rows)]) if rows else int(first["num_samples"])

    joined = {"num_samples": first["num_samples"] + second["num_samples"]}
    joined |= {f.name: torch.cat([first[f.name], second[f.name]]) for f in blueprint.inputs}
    for rows, each in blueprint.sets.items():
        name = batch_argument(rows)
        joined[name] = torch.cat([first[name], second[name] + count(each.within)])
    for name, edges in blueprint.edges.items():
        ends = [index + count(rows) for index, rows in zip(second[name], edges.ends, strict=True)]
        joined[name] = torch.cat([first[name], torch.stack(ends)], 1)
    return joined

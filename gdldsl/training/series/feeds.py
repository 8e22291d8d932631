"""Batches of a series' windows, which are cut out when they are needed."""

from dataclasses import replace

import numpy as np
import torch

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.series.dataset import Series
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import Feed, Loaded
from gdldsl.training.series.rollout import Rollout, later, never_known


class SeriesFeed(Feed):
    """Its `samples` hold each target once, where windows that overlap would only repeat them.

    One that `trains` moves each window by a random number of moments in each epoch. A sample
    with targets is a rollout: each output has the rows of one step after those of the last.
    """

    dataset: Series

    def __init__(
        self,
        source: Dataset | Subset,
        device: torch.device,
        dtype: torch.dtype,
        *,
        trains: bool = False,
        steps: int | None = None,
    ) -> None:
        super().__init__(source, device, dtype)
        self._tiles, self._trains = self.dataset.tiles(self.samples), trains
        self.samples, self.repeats = self._tiles.samples, False
        self.steps = steps or self.dataset.steps
        self.rollout = Rollout.of(self.dataset) if self.steps > 1 else None

    def stepwise(self) -> Feed:
        if not (self.rollout and self.subset):
            return self
        return SeriesFeed(self.subset, self.device, self.dtype, trains=self._trains, steps=1)

    def shuffled(self, random: np.random.Generator, batch_size: int) -> Array:
        return random.permutation(self._tiles.jittered(random))

    def load(self, samples: Array) -> Loaded:
        first, *others = steps = [self._step(samples, step) for step in range(self.steps)]
        if not others:
            return first
        arguments = first.arguments | self._never_known(samples)
        for step, loaded in enumerate(others, 1):
            own = (name for name in loaded.arguments if name in self.dataset.windows)
            arguments |= {later(name, step): loaded.arguments[name] for name in own}
        return Loaded.of_parts(arguments, steps)

    def _never_known(self, samples: Array) -> dict[str, Array]:
        assert self.rollout
        series = self.dataset
        fed = (series.windows[name].field for name in self.rollout.feeds)
        if not (optional := [field for field in fed if field.is_optional]):
            return {}
        trajectories, moments = series.located(samples)
        rows, owners = series.rows_in(trajectories), series.part(trajectories, moments).sample_of
        starts = moments + self.rollout.present
        return {
            never_known(f.name): series.never_known(f.name, rows[f.rows], starts[owners[f.rows]])
            for f in optional
        }

    def _step(self, samples: Array, step: int) -> Loaded:
        trajectories, moments = self.dataset.located(samples)
        part = self.dataset.part(trajectories, moments + step)
        source: Dataset | Subset = part
        if self.subset:
            chosen = self.subset.selection
            own = {o.name: chosen[o.name][samples][part.sample_of[o.rows]] for o in part.outputs}
            source = Subset(part, own)
        loaded = Feed(source, self.device).load(np.arange(len(samples)))
        owners = {name: samples[places] for name, places in loaded.samples.items()}
        if self._tiles.stride > 1 and not self._trains:
            self._leave_out_repeats(loaded.targets, owners)
        return replace(loaded, rows=owners, samples=owners)

    def _leave_out_repeats(self, targets: dict[str, Array], owners: dict[str, Array]) -> None:
        """The last window of a stretch ends with it, and so overlaps the one before."""
        repeated = self._tiles.repeated
        for name, values in targets.items():
            window, counts = (
                self.dataset.windows[name],
                repeated[self.samples.searchsorted(owners[name])],
            )
            cells = np.moveaxis(values, window.axis, 1)
            cells[np.arange(cells.shape[1]) < counts[:, None]] = window.field.absent

    def _sent(self, samples: Array) -> DeviceBatch:
        return replace(super()._sent(samples), run=self.rollout)

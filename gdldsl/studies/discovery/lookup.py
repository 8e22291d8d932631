"""The strongest evidence: the label of a sample that is itself the image of another."""

from collections.abc import Sequence

import numpy as np
import torch

from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array
from gdldsl.studies.discovery.flat_probe import apart, flat_inputs, side_by_side
from gdldsl.studies.discovery.groups import is_finite, listed, signed_places
from gdldsl.studies.discovery.pool import Chunk, Pool, Results

MOST_ELEMENTS, MOST_PRODUCTS = 3000, 10**10
TOLERANCE = 5e-14  # of a key; sums in another order differ by less
BLOCK = 512


class Lookup:
    """Finds samples among those of the pool, `whole`, up to the moves that are known to hold.

    A sample's key is the least of w . g x over those moves g, for one random w.
    """

    def __init__(self, pool: Pool, whole: Chunk, moves: Sequence[Action]) -> None:
        x, y = flat_inputs(whole.batch), side_by_side(list(whole.targets.values()))
        blueprint, fields, count = whole.batch.blueprint, pool.opened.fields.values(), x.shape[1]
        found = (signed_places(move, blueprint, fields) for move in moves if is_finite(move))
        most = min(MOST_ELEMENTS, MOST_PRODUCTS // x.numel())
        generators = [each for each in found if each is not None]
        elements = torch.from_numpy(listed(generators, count + y.shape[1], most))
        signs, sources = elements.sign().double(), elements.abs() - 1
        sizes = x.abs().nanmean(0).nan_to_num()
        sizes = sizes[sources[:, :count]].amax(0).clamp(min=1e-30)
        weights = torch.randn(count, dtype=torch.float64) / sizes / count**0.5 * signs[:, :count]
        self._weights = torch.zeros_like(weights).scatter(1, sources[:, :count], weights).T
        self._signs, self._sources = signs[:, count:], sources[:, count:] - count
        keys, chosen = self._keys(whole.batch)
        self._labels = y.gather(1, self._sources[chosen]) * self._signs[chosen]
        self._key_of, self._order, self._shapes = keys, keys.argsort(), whole.targets
        self._sorted = keys[self._order]
        is_tied = np.diff(self._sorted) <= TOLERANCE
        self.repeated = float((np.r_[is_tied, False] | np.r_[False, is_tied]).mean())  # their share

    def _keys(self, batch: Batch) -> tuple[Array, torch.Tensor]:
        """Each sample's key, and the element that gives it."""
        blocks = flat_inputs(batch).nan_to_num(np.pi).split(BLOCK)
        keys, chosen = zip(*((block @ self._weights).min(1) for block in blocks), strict=True)
        return torch.cat(keys).numpy(), torch.cat(chosen)

    def __call__(self, chunk: Chunk, images: Batch) -> tuple[Array, Results]:
        """For each of the `images` of a chunk: its match in the pool or -1, and that one's labels.

        An image in its sample's own orbit has none, unless the images are the chunk itself. Then
        the matches are repeats.
        """
        keys, chosen = self._keys(images)
        first, last = (np.searchsorted(self._sorted, keys + by) for by in (-TOLERANCE, TOLERANCE))
        counts, turn = (last - first).clip(1), chunk.places
        one, next_ = (self._order.take(first + (turn + k) % counts, mode="clip") for k in (0, 1))
        matches = np.where(one == chunk.places, next_, one)
        is_found = (last > first) & (matches != chunk.places)
        if images is not chunk.batch:
            is_found &= np.abs(keys - self._key_of[chunk.places]) > TOLERANCE
        labels = self._labels[matches] * self._signs[chosen]
        labels = torch.empty_like(labels).scatter(1, self._sources[chosen], labels)
        return np.where(is_found, matches, -1), apart(labels, self._shapes)

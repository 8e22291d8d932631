"""Hashes that tell where a series repeats another: whole trajectories, or passages of them."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gdldsl.check.orbits.hashing import bits, mixed, totals
from gdldsl.data.arrays import Array, in_blocks
from gdldsl.data.dataset import Selection, Subset
from gdldsl.data.series.dataset import Series
from gdldsl.data.series.windows import FrameWindow

# So many values in a row do not recur by chance.
TELLING_NUMBERS = 16
TELLING_CLASSES = 64


def trajectory_hashes(series: Series) -> Array:
    """[trajectories]: equal for copies, and for images under moves that reorder and negate."""
    hashes = (_whole(series, window) for window in series.windows.values())
    return mixed(*hashes)


def seen_passages(subsets: Sequence[Subset], most: float = math.inf) -> Array:
    """Of the moments that their samples hold. More than `most` of one series are thinned out."""
    found = []
    for series in {id(subset.dataset): subset.dataset for subset in subsets}.values():
        assert isinstance(series, Series)
        held = series.held([subset for subset in subsets if subset.dataset is series])
        for window in {w.framing.series: w for w in _judged(series).values()}.values():
            hashes, length = _passages(series, window)
            running = np.pad(held.cumsum(1), [(0, 0), (1, 0)])
            is_held = running[:, length:] - running[:, :-length] == length
            count = min(hashes.shape[1], is_held.shape[1])
            own = hashes[:, :count][is_held[:, :count]]
            if len(own) > most:  # those that lie end to end still cover all but the ends
                own = own[np.nonzero(is_held[:, :count])[1] % length == 0]
            found += [own, _whole(series, window)[held.all(1)]]
    return np.unique(np.concatenate(found))


def repeats_of(series: Series, seen: Array) -> Selection:
    """For each output, the samples with a target in one of the `seen_passages`."""
    found = {}
    for name, window in _judged(series).items():
        hashes, length = _passages(series, window)
        starts = np.pad(np.isin(hashes, seen).cumsum(1), [(0, 0), (1, 0)])
        moments = np.arange(series.moments.start, series.moments.stop)
        first, stop = moments + window.offsets.min(), moments + window.offsets.max() + series.steps
        earliest, latest = (x.clip(0, hashes.shape[1]) for x in (first - length + 1, stop))
        is_copy = np.isin(_whole(series, window), seen)[:, None]
        found[name] = ((starts[:, latest] > starts[:, earliest]) | is_copy).ravel()
    return found


def _judged(series: Series) -> dict[str, FrameWindow]:
    """An output that does not change in time is known by the first input that does."""
    first = next(iter(series.windows.values()))
    return {output.name: series.windows.get(output.name, first) for output in series.outputs}


def _whole(series: Series, window: FrameWindow) -> Array:
    hashes = _by_moment(series, window, is_placed=False)
    return mixed(np.arange(hashes.shape[1]), hashes).sum(1)


def _passages(series: Series, window: FrameWindow) -> tuple[Array, int]:
    """[trajectories, first moments], and their length, which is a power of two."""
    values, hashes = series.whole.dense(window.field.name), _by_moment(series, window, True)
    telling, length = TELLING_CLASSES if window.field.classes else TELLING_NUMBERS, 1
    while length * values[:, 0].size < telling * len(hashes):
        hashes, length = mixed(hashes[:, :-length], hashes[:, length:]), 2 * length
    return hashes, length


def _by_moment(series: Series, window: FrameWindow, is_placed: bool) -> Array:
    """[trajectories, moments]. Classes count by their words, and numbers as float32 holds them."""
    field, whole = window.field, series.whole
    values, words = whole.dense(field.name), field.classes
    if coded := whole.coded.get(field.name):
        values, words = np.asarray(coded.codes), tuple(coded.words)
    table = np.concatenate([mixed(str(word)) for word in (*(words or ()), "")])
    flat = values.reshape(values.shape[0] * values.shape[1], -1)
    hashes = np.empty(len(flat), np.uint64)
    for rows, block in in_blocks(flat):
        if words:
            entries = table[block]
        else:
            numbers = np.nan_to_num(block.astype(np.float32).astype(float), nan=np.inf)
            entries = bits(numbers if is_placed else np.abs(numbers))
        hashes[rows] = mixed(np.arange(flat.shape[1]) * is_placed, entries).sum(1)
    owners = whole.sample_of[field.rows]
    ranks = pd.Series(owners).groupby(owners).cumcount().to_numpy()[:, None] * is_placed
    return totals(owners, mixed(ranks, hashes.reshape(values.shape[:2])), whole.num_samples)

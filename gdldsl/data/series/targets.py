"""The `Targets` of a series' samples, at a cost that does not grow with their windows."""

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Targets, summary_of
from gdldsl.data.fields import Field


def summarized(values: Array, output: Field, owners: Array, trajectories: int) -> Targets:
    """[rows, moments, ...] -> each [trajectories, moments]. `owners` has each row's trajectory."""
    by_row = summary_of(values.reshape(-1, *values.shape[2:]), output)
    counts, sums, maxima = (x.reshape(values.shape[:2]) for x in vars(by_row).values())
    if not output.rows:
        return Targets(counts, sums, maxima)
    shape = trajectories, values.shape[1]
    found = Targets(np.zeros(shape, np.int64), np.zeros(shape), np.full(shape, -np.inf))
    np.add.at(found.counts, owners, counts)
    np.add.at(found.sums, owners, sums)
    np.maximum.at(found.maxima, owners, maxima)
    return found


def over_windows(by_moment: Targets, offsets: Array, moments: range, steps: int) -> Targets:
    """For each trajectory and each of its `moments`, over the `offsets` of all `steps`.

    A run of consecutive offsets is a difference of running sums.
    """
    from scipy.ndimage import maximum_filter1d  # slow to import

    counts, sums = (
        np.pad(x, [(0, 0), (1, 0)]).cumsum(1) for x in (by_moment.counts, by_moment.sums)
    )
    shape, offsets = (len(counts), len(moments)), np.sort(offsets)
    found = Targets(np.zeros(shape, np.int64), np.zeros(shape), np.full(shape, -np.inf))
    for run in np.split(offsets, 1 + np.flatnonzero(np.diff(offsets) > 1)):
        highest = maximum_filter1d(by_moment.maxima, len(run), axis=1, origin=-(len(run) // 2))
        for first in moments.start + run[0] + np.arange(steps):
            starts, stops = (np.s_[:, at : at + len(moments)] for at in (first, first + len(run)))
            for total, running in ((found.counts, counts), (found.sums, sums)):
                total += running[stops]
                total -= running[starts]
            np.maximum(found.maxima, highest[starts], out=found.maxima)
    return Targets(*(x.ravel() for x in vars(found).values()))

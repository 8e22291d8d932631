"""A probe for the detail that a network smooths over, such as the teeth of a gear."""

import numpy as np
import torch
from scipy.spatial import KDTree

from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array
from gdldsl.studies.discovery.evidence import Baseline, is_sure_gain
from gdldsl.studies.discovery.flat_probe import FlatProbe, apart, flat_inputs, side_by_side
from gdldsl.studies.discovery.pool import FOLDS, Results

MOST_NUMBERS = 8  # in more dimensions, no sample has near neighbours
NEIGHBOURS = 3


class NeighbourProbe:
    """f(x), plus the mean of y - f over the samples nearest to x that f was fitted to."""

    def __init__(self, network: FlatProbe) -> None:
        self._network, whole = network, network.all
        x, y = flat_inputs(whole.batch), side_by_side(list(whole.targets.values()))
        self._unit = x.nan_to_num().std(0).clamp(min=1e-30)
        self._folds = []
        for fold in range(FOLDS):
            seen = network.pool.folds != fold
            residuals = y - side_by_side(list(network(whole.batch, fold).values()))
            self._folds.append((KDTree(self._points(x)[seen]), residuals.nan_to_num()[seen]))

    def _points(self, flat: torch.Tensor) -> Array:
        return (flat / self._unit).nan_to_num(0, 0, 0).numpy()

    def __call__(self, batch: Batch, fold: int | Array) -> Results:
        results, points = self._network(batch, fold), self._points(flat_inputs(batch))
        y = side_by_side(list(results.values()))
        for number, (tree, residuals) in enumerate(self._folds):
            own = np.flatnonzero(np.broadcast_to(fold, len(y)) == number)
            y[own] += residuals[tree.query(points[own], NEIGHBOURS)[1]].mean(1)
        return apart(y, results)


def sharpened(baseline: Baseline) -> Baseline | None:
    """That of a `NeighbourProbe`, if it predicts some output better. Noise would make it worse."""
    probe, pool = baseline.probe, baseline.pool
    if not isinstance(probe, FlatProbe) or flat_inputs(probe.all.batch).shape[1] > MOST_NUMBERS:
        return None
    sharp = Baseline(pool, NeighbourProbe(probe))
    for field in pool.outputs:
        own = [part.output == field.name for part in pool.parts]
        if is_sure_gain((baseline.losses - sharp.losses)[:, own].sum(1)):
            return sharp
    return None

"""Data that the model cannot take all at once, tried on small hand-written models."""

import numpy as np
import pytest
import torch
from torch import nn

from gdldsl.compiler import analyse_text
from gdldsl.data.arrays import Ragged
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.splits.folds import make_folds
from gdldsl.diagnostics import GdlError
from gdldsl.runtime import scaling
from gdldsl.training.evaluation import evaluate
from gdldsl.training.feed import Feed
from gdldsl.training.loop import Trainer
from gdldsl.training.objectives import Regression
from gdldsl.training.runs.prediction import predict_dataset
from gdldsl.training.scaling import calibration, sample
from gdldsl.training.step import backpropagate
from gdldsl.training.team import Team
from tests.support import CPU

BLUEPRINT = analyse_text(
    "model M { domain g = grid(dims=1)  input x: scalar on g  output y: scalar on g }"
)


class Standardize(scaling.Standardize):
    """As in a generated model, it is defined beside the model. No other is calibrated."""


class Line(nn.Module):
    def __init__(self):
        super().__init__()
        self.y = nn.Identity()  # the stage of the output
        self.standardize, self.slope = Standardize(1, centre=True), nn.Parameter(torch.ones(()))

    def forward(self, x):
        if x.shape[1] == 13:
            raise ValueError("x: a side of 13 cells cannot work")
        return self.slope * self.standardize(x[..., None])[..., 0]


def signals(lengths, path="data"):
    """Each row's values lie about its length. Every third target is missing."""
    lengths = np.array(lengths)
    x = lengths.repeat(lengths) + np.random.default_rng(0).normal(size=lengths.sum())
    y = np.where(np.arange(len(x)) % 3, 3 * x, np.nan)
    arrays = {"x": Ragged(x, lengths), "y": Ragged(y, lengths)}
    return Dataset(path, BLUEPRINT, len(lengths), arrays, shapes={"g": lengths[:, None]})


def feed_of(dataset):
    return Feed(Subset(dataset, dataset.labelled), CPU)


def test_passes_give_the_gradient_and_metrics_of_all_cells_together():
    dataset, model = signals([3, 9, 3, 20, 9, 3]), Line()
    feed, objectives = feed_of(dataset), [Regression(dataset.outputs[0], torch.ones(1, 1))]
    passes = feed.passes(feed.samples, 12)
    assert [samples.tolist() for samples in passes] == [[0, 2, 5], [1], [4], [3]]
    loss = backpropagate(model, list(map(feed.batch, passes)), objectives)
    x = dataset.arrays["x"].values[~np.isnan(dataset.arrays["y"].values)]
    assert loss.item() == pytest.approx(np.mean((x - 3 * x) ** 2), rel=1e-5)
    assert model.slope.grad.item() == pytest.approx(np.mean(2 * (x - 3 * x) * x), rel=1e-5)
    judged = evaluate(model, feed, objectives)
    assert judged.metrics["y"]["mae"] == pytest.approx(np.abs(2 * x).mean(), rel=1e-5)
    assert len(judged.errors["y"]) == 6
    assert judged.errors["y"].mean().item() == pytest.approx(loss.item(), rel=1e-5)


def test_an_epoch_has_each_sample_once_and_few_changes_of_length():
    lengths = np.tile([3, 4, 5], 40)
    order = feed_of(signals(lengths)).shuffled(np.random.default_rng(0), 10)
    assert sorted(order) == list(range(120))
    assert 2 < np.count_nonzero(np.diff(lengths[order])) < 12


@pytest.mark.parametrize(("kept", "tolerance"), [(2**20, 1e-5), (1000, 0.1)])
def test_scalings_come_from_all_lengths(monkeypatch, kept, tolerance):
    monkeypatch.setattr(sample, "KEPT_ELEMENTS", kept)
    monkeypatch.setattr(sample, "SAMPLED_ELEMENTS", 50)  # less than one sample
    dataset, model = signals([100, 200, 300] * 8), Line()
    (objective,) = calibration.calibrate(model, feed_of(dataset), np.random.default_rng(0))
    x, y = dataset.arrays["x"].values, dataset.arrays["y"].values
    assert model.standardize.shift.item() == pytest.approx(x.mean(), rel=tolerance)
    assert 1 / model.standardize.scale.item() == pytest.approx(x.std(), rel=tolerance)
    assert objective.unit.item() == pytest.approx(np.nanstd(y), rel=tolerance)


def test_predictions_keep_the_order_of_the_file():
    dataset = signals([5, 2, 5, 3])
    found = predict_dataset([Line()], dataset, dataset.outputs)["y"]
    assert found.lengths.tolist() == [5, 2, 5, 3]
    assert found.values == pytest.approx(dataset.arrays["x"].values, rel=1e-6)


def test_a_refused_test_size_is_reported_before_any_step():
    (fold,), _ = make_folds(signals([4] * 20), test=signals([4, 6, 13], "other"))
    with pytest.raises(GdlError, match=r"other: error\[E402\].*sample 2 .*side of 13"):
        Trainer(Line, fold, 0, team=Team(CPU))

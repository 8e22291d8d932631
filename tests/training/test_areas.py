"""On a sphere, losses, metrics, baselines and fitted scales weigh each cell by its area."""

import numpy as np
import pytest
import torch

from gdldsl.compiler import analyse_text
from gdldsl.data.dataset import Subset
from gdldsl.data.reading import read_dataset
from gdldsl.training import evaluation
from gdldsl.training.answers import Constant
from gdldsl.training.feed import Feed
from gdldsl.training.losses import total_loss
from gdldsl.training.scaling.calibration import calibrate
from gdldsl.training.weighting import objectives_of
from tests.support import build, spec

RANDOM = np.random.default_rng(0)
# With a row at each pole and one at the equator, the bands meet at 45 degrees.
AREAS = np.array([1 - 0.5**0.5, 2**0.5, 1 - 0.5**0.5])[:, None] * np.ones((2, 3, 5))
VALUES, TARGETS = RANDOM.normal(size=(2, *AREAS.shape))
TARGETS[0, 1, :3] = np.nan
KNOWN = ~np.isnan(TARGETS)


def fed(tmp_path, body, x, y):
    np.savez(tmp_path / "d.npz", x=x, y=y)
    data = read_dataset(tmp_path / "d.npz", analyse_text(spec(body)), wide=True)
    return Feed(Subset(data, data.labelled), torch.device("cpu"), torch.float64)


def judged(tmp_path, kind, values, y, options=""):
    body = 'domain G = sphere(latitudes="poles")  input x: scalar on G  '
    feed = fed(
        tmp_path, body + f"output y: {kind} on G = local(x)  train {{ {options} }}", VALUES, y
    )
    objectives = objectives_of(feed, {"y": torch.ones(1, 1)})
    if values is None:
        return evaluation.judge(Constant(objectives, feed), feed, objectives).metrics["y"]
    metrics = evaluation.judge(lambda _: {"y": torch.tensor(values)}, feed, objectives).metrics["y"]
    loss = total_loss(feed.batch(feed.samples), objectives[0], torch.tensor(values))
    assert loss.item() / feed.counts(feed.samples)["y"] == pytest.approx(metrics["loss"])
    return metrics


def mean(x, known=KNOWN):
    return np.average(x[known], weights=AREAS[known])


def test_numbers(tmp_path):
    squares, spread = (VALUES - TARGETS) ** 2, mean((TARGETS - mean(TARGETS)) ** 2)
    sums = [np.nansum(AREAS * x, (1, 2)) for x in (squares, TARGETS**2)]
    expected = {
        "mae": mean(squares**0.5),
        "rmse": mean(squares) ** 0.5,
        "r2": 1 - mean(squares) / spread,
        "relative": np.sqrt(sums[0] / sums[1]).mean(),
        "loss": mean(squares),
    }
    assert judged(tmp_path, "scalar", VALUES, TARGETS) == pytest.approx(expected)
    relative = judged(tmp_path, "scalar", VALUES, TARGETS, 'y_loss = "relative"')
    assert relative["loss"] == pytest.approx(expected["relative"])
    assert judged(tmp_path, "scalar", None, TARGETS)["rmse"] == pytest.approx(spread**0.5)


def test_classes(tmp_path):
    classes, logits = np.where(KNOWN, TARGETS > 0, -1), np.stack([0 * VALUES, VALUES], 1)
    found = judged(tmp_path, "category(2)", logits, classes)
    yes, no = classes == 1, classes == 0
    pairs = VALUES[yes][:, None] > VALUES[no]
    precisions = [mean(yes, KNOWN & (each <= VALUES)) for each in VALUES[yes]]
    expected = {
        "accuracy": mean(yes == (VALUES > 0)),
        "loss": mean(np.log1p(np.exp(np.where(yes, -VALUES, VALUES)))),
        "auc": np.average(pairs, weights=np.outer(AREAS[yes], AREAS[no])),
        "average_precision": np.average(precisions, weights=AREAS[yes]),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_fitted_scales(tmp_path):
    body = "domain G = sphere(30, 20)  symmetry shift(G, axis=1)  input x: scalar on G  "
    body += "output y: scalar on G = local(x, width=2, depth=1)"
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 61)[1::2, None]
    x, model = np.sin(latitudes) ** 2 * np.ones((2, 30, 20)), build(body)
    calibrate(model, fed(tmp_path, body, x, 3 * x), RANDOM)
    # Over the cells alike, the mean would be 1/2 and the deviation 0.354.
    assert model.y.standardize_x.shift.item() == pytest.approx(1 / 3, abs=3e-3)
    assert model.y.rescale.shift.item() == pytest.approx(1, abs=1e-2)
    assert model.y.rescale.scale.item() == pytest.approx(3 * (4 / 45) ** 0.5, abs=1e-2)

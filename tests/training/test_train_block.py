"""The options of the `train` block, and Python's hooks, in whole runs."""

import random
import signal

import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl
from gdldsl.training.runs.scores import score_lines
from tests.training.test_resuming import results

SPEC = """model M {
  input x: scalar
  stage h = local(x, depth=1, width=8)
  output y: scalar = linear(h)
  output kind: category(2) = linear(h)
  train { epochs = 2  batch_size = 16  learning_rate = 0.03 }
}"""
X = np.linspace(-2, 2, 40)
TABLE = pd.DataFrame({"x": X, "y": X**2, "kind": (X > 1).astype(int), "w": np.arange(40) % 3})


@pytest.fixture
def train(tmp_path):
    def train(out="run", data=TABLE, spec=SPEC, **options):
        return gdldsl.train(spec, data, tmp_path / out, device="cpu", **options)

    return train


def test_a_run_with_all_options_resumes_bit_for_bit(train, tmp_path):
    calls = []

    def noise(batch):
        calls.append(None)
        if len(calls) == 14:  # in the second model of the second run
            signal.raise_signal(signal.SIGINT)
        batch["x"] += 0.1 * (random.random() + np.random.rand() + torch.rand(()))
        return batch

    settings = {"ensemble": 2, "weight_by": "w", "kind_balance": True, "monitor": "y/r2"}
    options = {"settings": settings, "losses": {"y": lambda a, b: (a - b).abs()}}
    train("unbroken", transform=noise, **options)
    with pytest.raises(KeyboardInterrupt, match="model 2 of 2"):
        train(transform=noise, **options)
    with pytest.raises(gdldsl.GdlError, match="`transform` as noise, not none"):
        train(resume=True, **options)
    train(resume=True, transform=noise, **options)
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")


def test_an_ensemble_is_scored_as_it_predicts(train, capsys):
    test = TABLE[::5].assign(x=X[::5] + 0.01)
    run = train(test=test, settings={"ensemble": 3})
    found, x = run.predict(test), torch.tensor(test.x.to_numpy(), dtype=torch.float32)
    each = torch.stack([model(x)[0] for model in run.models]).detach()
    assert len(each.unique(dim=0)) == 3
    torch.testing.assert_close(found["y"], each.mean(0))
    torch.testing.assert_close(found["y.spread"], each.std(0, correction=0))
    firsts = torch.stack([model(x)[1].softmax(1)[:, 0] for model in run.models]).detach()
    torch.testing.assert_close(found["kind.spread"], firsts.std(0, correction=0))
    assert {"y.spread", "kind.spread"} < set(run.table(test))
    assert run.model is run.models[0] and "the first of 3" in capsys.readouterr().err
    assert run.metrics["test"]["y"]["mae"] == pytest.approx(
        np.abs(found["y"].numpy() - test.y).mean(), rel=1e-5
    )
    chances = found["kind"][range(8), test.kind.tolist()]
    assert run.metrics["test"]["kind"]["loss"] == pytest.approx(
        -chances.log().mean().item(), rel=1e-5
    )
    trained = np.load(run.folder / "splits.npz")["1/train"]
    constant = np.abs(test.y - TABLE.y[trained].mean()).mean()
    assert run.metrics["baseline"]["y"]["mae"] == pytest.approx(constant, rel=1e-5)
    assert f"y mae {constant:.4g}" in score_lines(run.metrics)[-1]


@pytest.mark.parametrize(("monitor", "best"), [("y/mae", "idxmin"), ("y/r2", "idxmax")])
def test_the_monitor_chooses_the_epoch_and_patience_stops(train, monitor, best):
    options = {"monitor": monitor, "patience": 2, "epochs": 50, "learning_rate": 0.5}
    run = train(settings=options)
    log, (fold,) = pd.read_csv(run.folder / "log.csv", index_col="epoch"), run.metrics["folds"]
    assert fold["epoch"] == getattr(log[f"valid/{monitor}"], best)()
    assert fold["epoch"] + 2 == fold["epochs"] == len(log) < 50


def test_a_monitor_that_the_data_leaves_undefined_is_refused(train):
    with pytest.raises(gdldsl.GdlError, match="`kind/auc` is not defined"):
        train(valid=TABLE[:5].assign(x=X[:5] - 1), settings={"monitor": "kind/auc"})


def test_counts_get_a_positive_mean(train):
    spec = 'model M { input x: scalar  output n: scalar  train { n_loss = "poisson" } }'
    counts = np.random.default_rng(0).poisson(np.exp(3 * X))
    run = train(data=TABLE.assign(n=counts), spec=spec, epochs=25)
    assert run.predict(pd.DataFrame({"x": [-9, 0]}))["n"].min() >= 0
    assert run.metrics["test"]["n"]["loss"] < run.metrics["baseline"]["n"]["loss"] / 4


def test_probabilities_in_columns_and_in_shards_are_learned(train, tmp_path):
    spec = "model M { input x: scalar  output y: category(2) = linear(x) }"
    options = {"spec": spec, "epochs": 30, "settings": {"learning_rate": 0.1}}
    run = train(data=TABLE.assign(p=0.8, q=0.2), bind={"y": ["p", "q"]}, **options)
    assert run.predict(TABLE)["y"][:, 1].mean() == pytest.approx(0.2, abs=0.02)
    (shards := tmp_path / "shards").mkdir()
    np.savez(shards / "0.npz", x=X[::2], y=np.zeros(20, int))
    np.savez(shards / "1.npz", x=X[1::2], y=np.tile([0.6, 0.4], (20, 1)))
    options["epochs"] = 80
    run = train("sharded", shards, valid=shards, test=TABLE[:2].assign(x=[3, 4], y=1), **options)
    assert run.predict(TABLE)["y"][:, 1].mean() == pytest.approx(0.2, abs=0.02)

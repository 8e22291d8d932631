import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl
from gdldsl import GdlError
from gdldsl.training.streaming import feed_of
from tests.editor.pages import gdlc
from tests.series.support import ROADS, saved, split, text_spec
from tests.support import CPU, spec

RANDOM = np.random.default_rng(0)
DRIVEN = """input now: scalar[2]  input force: scalar  output next: scalar = linear(now, force)
data { now = frames("u", [-2, 0])  force = frames("f", 1)  next = frames("u", 1) }
train { rollout = 3 }"""
U, FORCE = RANDOM.normal(size=(2, 60)).astype("f")


def by_hand(model, start, steps):
    known = list(torch.from_numpy(U[: start + 1]))
    for moment in range(start, start + steps):
        now = torch.stack([known[moment - 2], known[moment]])[None]
        known.append(model(now=now, force=torch.from_numpy(FORCE[moment + 1 :][:1]))[0])
    return torch.stack(known[start + 1 :])


@pytest.fixture(scope="module")
def driven(tmp_path_factory):
    out = tmp_path_factory.mktemp("driven") / "run"
    return gdldsl.train(spec(DRIVEN), {"u": U, "f": FORCE}, out, epochs=1)


def test_a_training_rollout_and_its_gradient_are_those_of_a_loop_by_hand(driven, tmp_path):
    (fold,) = split(saved(tmp_path, u=U, f=FORCE), DRIVEN)
    batch, model = feed_of(fold.train, CPU).batch(np.array([5])), driven.model
    found, expected = batch.results(model)["next"], by_hand(model, 7, 3)
    assert torch.allclose(found, expected) and np.array_equal(batch.targets["next"], U[8:11])
    slopes = (torch.autograd.grad(x[-1], list(model.parameters())) for x in (found, expected))
    assert all(map(torch.allclose, *slopes))


def test_the_scores_are_of_rollouts_beside_the_last_value(driven):
    starts = range(47, 57)
    truth = np.array([U[start + 1 : start + 4] for start in starts])
    found = np.array([by_hand(driven.model, start, 3).tolist() for start in starts])
    assert driven.metrics["steps"] == 3
    assert driven.metrics["test"]["next"]["mae"] == pytest.approx(np.abs(found - truth).mean())
    last = np.abs(U[starts, None] - truth).mean()
    assert driven.metrics["last_value"]["next"]["mae"] == pytest.approx(last)


def test_steps_follow_a_start_and_are_scored_against_the_data(driven):
    data, expected = {"u": U, "f": FORCE}, by_hand(driven.model, 20, 6).detach()
    assert torch.allclose(driven.predict(data, steps=6, start=20)["next"][0], expected)
    scores, size = driven.score_rollout(data, 6, start=20), np.linalg.norm(U[21:27])
    for name, answer in (("rollout", expected.numpy()), ("last_value", U[20])):
        relative = np.linalg.norm(answer - U[21:27]) / size
        assert scores[name]["next"]["relative"] == pytest.approx(relative)


def test_a_series_that_is_known_ahead_lets_the_other_end_sooner(driven):
    frame = pd.DataFrame({"u": [*U[:21], *[np.nan] * 4], "f": FORCE[:25]})
    table = driven.table(frame, steps=4)
    assert np.allclose(table["next"], by_hand(driven.model, 20, 4).detach())
    assert driven.table(frame)["moment"].tolist() == list(range(2, 21))
    with pytest.raises(GdlError, match="no output foretells `force`, which has 25 moments"):
        driven.predict(frame, steps=5)


def test_held_out_moments_shape_no_weight(driven, tmp_path):
    changed = {"u": np.r_[U[:48], 100 * U[48:]], "f": np.r_[FORCE[:43], FORCE[43:] + 9]}
    other = gdldsl.train(spec(DRIVEN), changed, tmp_path / "run", epochs=1)
    assert all(map(torch.equal, *(run.model.state_dict().values() for run in (driven, other))))
    assert other.metrics["test"] != driven.metrics["test"]


def test_a_run_knows_the_moments_that_an_earlier_one_trained_on(driven, tmp_path):
    earlier = {"u": U[:40], "f": FORCE[:40]}
    run = gdldsl.train(spec(DRIVEN), earlier, tmp_path / "run", epochs=1, init=driven)
    assert run.metrics["repeats"] == run.metrics["tested"]


def test_random_walks_are_foretold_no_better_than_by_their_last_value(tmp_path):
    body = (
        text_spec("scalar", 8).replace('text("a.txt")', '"u"').replace("= local", "= seen + local")
    )
    walk = RANDOM.normal(size=(12, 60)).cumsum(1)
    metrics = gdldsl.train(spec(body), walk, tmp_path / "run", epochs=5).metrics
    assert 0.98 < metrics["test"]["next"]["rmse"] / metrics["last_value"]["next"]["rmse"] < 1.1


def test_a_table_has_each_element_at_each_time_up_to_the_last(tmp_path):
    days = pd.date_range("2024-01-01", periods=30)
    data = {
        "speed": pd.DataFrame(RANDOM.normal(size=(30, 2)), days, ["a", "=b"]),
        "roads": np.eye(2),
    }
    run = gdldsl.train(spec(ROADS), data, tmp_path / "run", epochs=1, settings={"ensemble": 2})
    table = run.table(data)
    assert (
        list(table) == ["id", "time", "target_time", "ahead", "ahead.spread"]
        and len(table) == 2 * 29
    )
    last = table[table["time"] == "2024-01-30"]
    assert last["id"].tolist() == ["a", "=b"]
    assert np.allclose(last["ahead"], run.predict(data, steps=1)["ahead"][:, 0])


def test_a_text_goes_on_from_a_short_prompt_with_seeded_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = text_spec() + "train { learning_rate = 0.05 }"
    run = gdldsl.train(spec(body), {"a.txt": "ab\nB" * 100}, "run", epochs=5)
    (tmp_path / "prompt.txt").write_text("ab")
    assert gdlc("gdlc predict run --data prompt.txt --steps 7 --temperature 0 -o out.txt")[0] == 0
    assert (tmp_path / "out.txt").read_text() == "\nBab\nBa"
    drawn = [run.predict("prompt.txt", steps=12, temperature=50, seed=s)["next"] for s in (1, 1, 2)]
    assert torch.equal(*drawn[:2]) and not torch.equal(*drawn[1:])
    with pytest.raises(GdlError, match="character 2 of the text, 'x', is none of the 4"):
        run.predict({"a.txt": "ax"}, steps=1)


def test_training_keeps_absent_what_a_prediction_does(tmp_path):
    body = """input now: scalar(missing=true)[3]  output next: scalar[3] = linear(now)
    data { now = frames("u", 0)  next = frames("u", 1) }  train { rollout = 3 }"""
    u = np.random.default_rng(0).normal(size=(40, 3)).astype("f")
    u[:7, 1] = u[4:7, 2] = np.nan
    run = gdldsl.train(spec(body), u, tmp_path / "run", epochs=1)
    (fold,) = split(saved(tmp_path, u=u), body)
    found = feed_of(fold.train, CPU).batch(np.array([5, 7])).results(run.model)["next"]
    for row, start in enumerate([5, 7]):
        predicted = run.predict(u[: start + 1], steps=3)["next"][0]
        assert torch.allclose(found[row::2], predicted, atol=1e-6)
        assert torch.equal(run.predict(u, steps=3, start=start)["next"][0], predicted)
    assert torch.allclose(found[2], run.model(found[:1] * torch.tensor([1, torch.nan, 1]))[0])
    slopes = torch.autograd.grad(found[4:].sum(), list(run.model.parameters()))
    assert all(each.isfinite().all() for each in slopes)

"""Whole runs on tasks whose answers are known."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gdldsl
from gdldsl.compiler import compile_text
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.diagnostics import GdlError
from gdldsl.training.feed import Feed
from gdldsl.training.scaling.calibration import calibrate

SETS = """model M {
  domain items = set()
  input x: scalar on items
  stage each = local(x, width=16)
  output y: scalar[2] = EXPRESSION
  train { learning_rate = 0.01 }
}"""

ONE_GRAPH = """model M {
  domain nodes = set()
  domain links = edges(nodes)
  domain pairs = edges(nodes)
  input x: scalar on nodes
  stage state = local(x, within=along(links), depth=1, width=16)
  output positive: category(2) on nodes = state
  output total: scalar on pairs = local(x, width=16)
  train { learning_rate = 0.02 }
}"""


def sets(count=200):
    """Sums over sets in shuffled rows, with inputs and targets in awkward units."""
    random = np.random.default_rng(0)
    sizes = random.integers(2, 9, count)
    batch = random.permutation(np.repeat(np.arange(count), sizes))
    noise = random.normal(size=len(batch))
    sums = np.bincount(batch, noise)
    y = np.stack([5000 * sizes + 300 * sums, 1e-3 * sums], 1)
    return {"x": 1000 + 50 * noise, "items_batch": batch, "y": y}


@pytest.mark.parametrize(
    "expression", ["pool(local(each), over=items)", "pool(3 * local(each) - local(x), over=items)"]
)
def test_calibration_finds_the_offset_of_each_element(expression):
    compiled, arrays = compile_text(SETS.replace("EXPRESSION", expression)), sets()
    dataset = Dataset("", compiled.blueprint, 200, arrays, {"items": arrays["items_batch"]})
    training = np.arange(200) < 150
    arrays["y"][~training] = 1e9  # held out, so it must have no effect
    feed = Feed(Subset(dataset, {"y": training}), torch.device("cpu"))
    torch.manual_seed(0)
    model = compiled.model_class()()
    (objective,) = calibrate(model, feed, np.random.default_rng(0))
    # Beside the offsets, a target is a sum of 5 standard normal numbers on average.
    assert objective.unit.flatten().tolist() == pytest.approx([300 * 5**0.5, 1e-3 * 5**0.5], 0.2)
    batch = feed.batch(feed.samples)
    assert objective.errors(batch.results(model)["y"], batch.targets["y"]).mean() < 10


def test_targets_in_any_unit_are_learned_and_predicted_in_order(fit, gdlc):
    arrays = sets() | {"test_mask": np.arange(200) < 40}
    metrics = fit(SETS.replace("EXPRESSION", "pool(each, over=items)"), arrays, "--epochs 25")
    np.savez("new.npz", x=arrays["x"], items_batch=arrays["items_batch"])
    gdlc("predict run --data new.npz -o out.npz")
    errors = np.abs(np.load("out.npz")["y"] - arrays["y"])[:40].mean(0)
    assert (errors < 0.1 * np.array([300, 1e-3])).all()  # a tenth of one element's noise
    assert metrics["test"]["y"]["mae"] == pytest.approx(errors.mean(), rel=1e-3)


def one_graph():
    """Each node hears one other, whose sign is its class. A pair's target is its ends' sum."""
    random = np.random.default_rng(0)
    x, heard = random.normal(size=300), random.permutation(300)
    pairs = random.integers(300, size=(2, 200))
    arrays = {"x": x, "links": np.stack([heard, np.arange(300)]), "pairs": pairs}
    arrays |= {"positive": (x[heard] > 0).astype(int), "total": x[pairs].sum(0)}
    for name, rows in (("positive", 300), ("total", 200)):
        arrays[f"{name}_test_mask"] = np.arange(rows) < 50
    return arrays


def test_nodes_and_edges_of_one_graph(fit, gdlc):
    arrays = one_graph()
    metrics = fit(ONE_GRAPH, arrays, "--epochs 60")["test"]
    assert metrics["positive"]["accuracy"] > 0.9
    assert metrics["positive"]["auc"] > 0.95
    assert metrics["total"]["rmse"] < 0.3
    gdlc("predict run --data data.npz -o out.npz")
    out = np.load("out.npz")
    assert metrics["positive"]["accuracy"] == (out["positive"] == arrays["positive"])[:50].mean()
    assert metrics["total"]["mae"] == pytest.approx(
        np.abs(out["total"] - arrays["total"])[:50].mean(), rel=1e-4
    )


def test_weights_follow_the_seed_and_never_the_test_targets(fit):
    def weights(arrays, seed):
        fit(ONE_GRAPH, arrays, f"--epochs 3 --seed {seed} --overwrite")
        return torch.cat([w.flatten() for w in load_file("run/weights.safetensors").values()])

    changed = one_graph()
    changed["positive"][:50] ^= 1
    changed["total"][:50] *= 1000
    first = weights(one_graph(), 1)
    assert torch.equal(first, weights(changed, 1))
    assert not torch.equal(first, weights(one_graph(), 2))


def test_a_diverging_loss_stops_and_keeps_a_finite_checkpoint(fit):
    with pytest.raises(GdlError, match=r"(?s)is not finite.*learning_rate.*last good checkpoint"):
        fit(ONE_GRAPH, one_graph(), "--epochs 20 --set learning_rate=1e14")
    run = gdldsl.open_run("run")
    assert run.metrics == {}
    assert all(weight.isfinite().all() for weight in run.model.parameters())


MASKED = """model M {
  domain moves = labels(3)
  symmetry permute(moves)
  input gain: scalar on moves
  input legal: scalar on moves
  output best: category(moves, mask=legal) = local(gain, width=8)
  train { learning_rate = 0.02 }
}"""


def masked():
    random = np.random.default_rng(0)
    gain, legal = random.normal(size=(200, 3)), 1 - np.eye(3)[random.integers(3, size=200)]
    return {"gain": gain, "legal": legal, "best": np.where(legal, gain, -np.inf).argmax(1)}


def test_a_masked_choice_is_learned(fit):
    assert fit(MASKED, masked(), "--epochs 10")["test"]["best"]["accuracy"] > 0.9


def test_a_target_that_its_mask_rules_out_is_refused(fit):
    arrays = masked() | {"valid_mask": np.arange(200) < 9, "test_mask": np.arange(200) > 190}
    arrays["best"][77] = arrays["legal"][77].argmin()
    with pytest.raises(GdlError, match="`best` in row 77"):
        fit(MASKED, arrays)

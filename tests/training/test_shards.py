"""A folder of NPZ shards, against the same data in one file."""

import json
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from gdldsl.compiler import analyse_text
from gdldsl.data import shards
from gdldsl.data.splits.folds import make_folds
from gdldsl.diagnostics import GdlError
from gdldsl.training import streaming
from tests.training import cases

BLUEPRINT = analyse_text(cases.GRAPHS)
SAMPLES = cases.graphs(36)


def save(path, samples, masks=False):
    sizes = [len(sample["x"]) for sample in samples]
    firsts = np.cumsum([0, *sizes])
    arrays = {name: np.concatenate([s[name] for s in samples]) for name in ("x", "side")}
    arrays["links"] = np.hstack([s["links"] + n for s, n in zip(samples, firsts, strict=False)])
    arrays["total"] = np.array([sample["total"] for sample in samples])
    arrays["nodes_batch"] = np.arange(len(samples)).repeat(sizes)
    if masks:  # they cut through the samples
        arrays |= {
            "side_test_mask": arrays["x"][:, 1] > 0.7,
            "total_test_mask": np.array(sizes) < 2,
        }
    Path(path).parent.mkdir(exist_ok=True)
    np.savez(path, **arrays)


@pytest.fixture
def folder(gdlc):
    Path("spec.gdl").write_text(cases.GRAPHS)
    for index in range(12):
        save(f"shards/part-{index}.npz", SAMPLES[3 * index : 3 * index + 3], masks=True)
    Path("shards/README.txt").write_text("not a shard")
    Path("shards/._part-0.npz").write_text("nor this")
    save("all.npz", SAMPLES, masks=True)
    return Path("shards")


def test_shards_train_and_predict_as_one_file_does(gdlc, folder):
    for data, out in (("all.npz", "one"), (folder, "many")):
        gdlc(f"train spec.gdl --data {data} --out {out} --precision 64 --epochs 2 --device cpu")
    one, many = (load_file(f"{out}/weights.safetensors") for out in ("one", "many"))
    torch.testing.assert_close(many, one, rtol=0, atol=1e-9)
    one, many = (json.loads(Path(out, "metrics.json").read_text()) for out in ("one", "many"))
    assert many["test"]["side"] == pytest.approx(one["test"]["side"])

    for data, out in (("all.npz", "one.npz"), (folder, "many.npz"), (folder, "each")):
        gdlc(f"predict one --data {data} -o {out}")
    for name, expected in np.load("one.npz").items():
        np.testing.assert_allclose(np.load("many.npz")[name], expected, atol=1e-12)
    np.testing.assert_allclose(np.load("each/part-10.npz")["total"], expected[30:33])
    with pytest.raises(GdlError, match="outside the data's folder"):
        gdlc("predict one --data shards -o shards")


def test_tables_of_shards_have_one_header(fit, gdlc):
    x = np.linspace(-1, 1, 30)
    fit("model M { input x: scalar  output y: scalar }", {"x": x, "y": x}, "--epochs 1")
    Path("shards").mkdir()
    for index, part in enumerate(np.split(x, [20, 29])):
        np.savez(f"shards/{index}.npz", x=part)
    gdlc("predict run --data data.npz -o one.csv")
    gdlc("predict run --data shards -o many.csv")
    one, many = (np.loadtxt(name, skiprows=1) for name in ("one.csv", "many.csv"))
    np.testing.assert_allclose(many, one, atol=1e-5)


def test_an_epoch_reads_each_shard_once_and_holds_a_window_of_them(folder, monkeypatch):
    def watched(path, *arguments, **options):
        dataset = read(path, *arguments, **options)
        loaded.append(weakref.ref(dataset))
        assert sum(each() is not None for each in loaded) <= 2
        return dataset

    read, loaded = shards.read_dataset, []
    monkeypatch.setattr(shards, "read_dataset", watched)
    monkeypatch.setattr(streaming, "WINDOW_BYTES", 1)
    (fold,), _ = make_folds(shards.read_for_training(folder, BLUEPRINT))
    feed = streaming.feed_of(fold.train, torch.device("cpu"))
    order = feed.shuffled(np.random.default_rng(0), 4)
    assert sorted(order) == feed.samples.tolist() != order.tolist()
    for samples in np.array_split(order, 8):
        batch = feed.batch(np.sort(samples))
        x = np.concatenate([SAMPLES[sample]["x"] for sample in np.sort(samples)])
        assert np.array_equal(batch.arguments["x"], x)
        assert (batch.targets["side"][x[:, 1] > 0.7] == -1).all()  # those are for the test
        assert (batch.targets["side"] >= 0).sum() == feed.counts(samples)["side"]
    assert len(loaded) == 12 + 12


def test_a_bad_shard_is_named_before_training(gdlc, folder):
    save(folder / "part-7.npz", SAMPLES[:3])
    with pytest.raises(GdlError, match=r"part-7\.npz: error.*no masks"):
        gdlc("train spec.gdl --data shards --out run")
    (folder / "part-5.npz").write_bytes(Path("all.npz").read_bytes()[:100])
    with pytest.raises(GdlError, match=r"part-5\.npz: error.*cut short"):
        gdlc("train spec.gdl --data shards --out run")
    assert not Path("run").exists()

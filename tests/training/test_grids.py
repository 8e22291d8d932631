"""Whole runs on images and sequences."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from gdldsl.diagnostics import GdlError

IMAGES = """model M {
  domain g = grid(dims=2, wrap=true)
  symmetry shift(g, by=2)
  symmetry rotate(g)
  input image: scalar[2] on g
  input wind: vector(g) on g
  stage fine = local(image, wind, width=16)
  output bright: category(2) on g = local(fine, refine(coarsen(fine, by=2)), width=16)
  output gust: vector(g) on g = fine
  train { learning_rate = 0.02  batch_size = 8 }
}"""


def images(count, height, width):
    """Bytes with the channels last, and a wind that blows mostly one way."""
    random = np.random.default_rng(count)
    image = random.integers(256, size=(count, height, width, 2), dtype=np.uint8)
    wind = 50 + 10 * random.normal(size=(count, height, width, 2))
    bright = (image[..., 1] > 127).astype(np.int8)
    bright[:, 0] = -1
    return {"image": image, "wind": wind, "bright": bright, "gust": 3 * wind}


def test_a_model_serves_another_size_and_keeps_its_symmetry(fit, gdlc):
    other = images(5, 4, 8)
    np.savez("other.npz", **other)
    metrics = fit(IMAGES, images(60, 6, 6), "--test other.npz --epochs 12")["test"]
    assert metrics["bright"]["accuracy"] > 0.9
    assert metrics["gust"]["rmse"] < 20
    turned = {name: np.rot90(other[name], 1, (1, 2)) for name in ("image", "wind")}
    np.savez("turned.npz", image=turned["image"], wind=turned["wind"][..., ::-1] * [-1, 1])
    for name in ("other", "turned"):
        gdlc(f"predict run --data {name}.npz -o {name}.out.npz")
    upright, after = np.load("other.out.npz"), np.load("turned.out.npz")
    assert metrics["bright"]["accuracy"] == (upright["bright"] == other["bright"])[:, 1:].mean()
    chances, gust = (np.rot90(upright[n], 1, (2, 3)) for n in ("bright.probabilities", "gust"))
    assert after["bright.probabilities"] == pytest.approx(chances, abs=1e-4)
    assert after["gust"] == pytest.approx(np.stack([-gust[:, 1], gust[:, 0]], 1), abs=1e-2)


def test_a_size_that_the_model_refuses(fit, gdlc):
    np.savez("odd.npz", **images(2, 6, 7))
    with pytest.raises(GdlError, match=r"odd\.npz: error\[E402\].*7 cells"):
        fit(IMAGES, images(20, 4, 4), "--test odd.npz")
    fit(IMAGES, images(20, 4, 4), "--epochs 1")
    with pytest.raises(GdlError, match=r"odd\.npz: error\[E402\].*7 cells"):
        gdlc("predict run --data odd.npz -o out.npz")


SEQUENCES = """model M {
  domain g = grid(dims=1)
  symmetry shift(g)
  input seq: category(["A", "C", "G"]) on g
  stage each = local(seq, width=8)
  output where: category(g, extra=["nowhere"]) = each
  output is_a: category(["n", "y"]) on g = each
  train { learning_rate = 0.05 }
}"""


def test_sequences_of_many_lengths(gdlc):
    random, rows = np.random.default_rng(0), []
    for length in random.integers(2, 7, 120):
        letters, where = random.choice(["A", "C"], length), random.integers(length)
        letters[where] = "G"
        rows.append(["".join(letters), str(where), "".join(np.where(letters == "A", "y", "n"))])
    Path("spec.gdl").write_text(SEQUENCES)
    Path("data.csv").write_text("seq,where,is_a\n" + "".join(",".join(r) + "\n" for r in rows))
    gdlc("train spec.gdl --data data.csv --out run --epochs 10 --device cpu")
    assert json.loads(Path("run/metrics.json").read_text())["test"]["where"]["accuracy"] == 1
    gdlc("predict run --data data.csv -o out.csv")
    found = csv.DictReader(Path("out.csv").read_text().splitlines())
    for (_, where, is_a), row in zip(rows, found, strict=True):
        assert (row["where"], "".join(row[f"is_a[{i}]"] for i in range(6))) == (where, is_a)

"""Training leaves no mode of a spectrum with its random weights."""

import re

import numpy as np
import pytest

import gdldsl
from gdldsl import GdlError
from gdldsl.compiler import analyse_text
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.training.preflight.resolution import check_modes
from tests.support import spec

RING = "grid(dims=1, wrap=true)"


def body(domain, modes, x="x"):
    return f"""domain G = {domain}  input x: scalar on G
    output y: scalar = linear(pool(linear({x}, within=spectrum(G, {modes}), width=2), G, "mean"))"""


def check(text, *shapes):
    """The last of the `shapes` is held out."""
    data = Dataset("d", analyse_text(spec(text)), len(shapes), {}, shapes={"G": np.array(shapes)})
    check_modes(Subset(data, {"y": np.arange(len(shapes)) < len(shapes) - 1}), None)


@pytest.mark.parametrize(
    ("domain", "modes", "x", "shapes", "fitting"),
    [
        (RING, 5, "x", [[8]], 4),  # the mode at half the period
        (RING, 9, "x", [[4], [9]], 5),
        (RING, 5, "coarsen(x, by=2)", [[12]], 3),
        ("grid(dims=1)", 9, "x", [[8]], 8),
        ("grid(dims=2, wrap=true)", 4, "x", [[8, 4], [4, 8]], 2),
        ("grid(dims=2, wrap=[true, false])", [6, 2], "x", [[8, 4]], [4, 2]),
        ('sphere(latitudes="poles")', 6, "x", [[5, 12]], 4),
    ],
)
def test_the_refusal_names_the_modes_that_fit(domain, modes, x, shapes, fitting):
    fine = [64] * len(shapes[0])
    with pytest.raises(GdlError, match=re.escape(f"write `modes={fitting}`")):
        check(body(domain, modes, x), *shapes, fine)
    check(body(domain, fitting, x), *shapes, fine)
    check(body(domain, modes, x), *shapes, fine, fine)


def test_only_modes_that_a_run_has_learned_go_on_with_coarser_data(tmp_path):
    text = f"""domain G = {RING}  input x: scalar on G
    output y: scalar on G = linear(x, within=spectrum(G, 4))"""

    def train(name, side, **options):
        x, y = np.random.default_rng(side).normal(size=(2, 10, side))
        np.savez(path := tmp_path / f"{side}.npz", x=x, y=y)
        return gdldsl.train(spec(text), path, tmp_path / name, epochs=1, **options)

    train("fine", 7)
    train("tuned", 4, init=tmp_path / "fine")
    for options in ({}, {"init": tmp_path / "fine", "settings": {"optimizer": "soap"}}):
        with pytest.raises(GdlError, match="write `modes=2`"):
            train("refused", 4, **options)

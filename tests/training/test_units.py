"""The loss counts each orbit of an output in its own units, however its axes are arranged."""

import numpy as np
import pytest
import torch

import gdldsl
from gdldsl.compiler import analyse_text
from gdldsl.data.dataset import Subset
from gdldsl.data.reading import read_dataset
from gdldsl.training.feed import Feed
from gdldsl.training.scaling.calibration import calibrate

DOMAINS = "domain z = labels(2)  domain a = labels(3)  domain s = space(2)"


@pytest.mark.parametrize(
    ("more", "kind", "body", "shape", "shared"),
    [
        ("", "vector(s)[2] on z, a", "linear(x)", (2, 3, 2, 2), ()),
        ("symmetry permute(a)", "scalar on z, a", "linear(x)", (2, 3), (1,)),
        ("domain g = grid(2, 3)", "scalar[2] on g, z", "linear(x)", (2, 2, 2, 3), ()),
        ("domain g = grid(dims=1)", "scalar on z, g", "local(x, width=4)", (2, 5), (1,)),
        ("", "scalar on a", "x", (3,), ()),
    ],
)
def test_each_entry_has_the_spread_of_its_orbit(tmp_path, more, kind, body, shape, shared):
    spec = f"model M {{ {DOMAINS}  {more}  input x: {kind}  output y: {kind} = {body} }}"
    random = np.random.default_rng(0)
    sizes = [1 if axis in shared else size for axis, size in enumerate(shape)]
    spreads = 10.0 ** random.uniform(-2, 2, sizes)
    y = spreads * (random.normal(size=(300, *shape)) + 1e6 * random.normal(size=sizes))
    np.savez(tmp_path / "d.npz", x=y, y=y)
    dataset, model = read_dataset(tmp_path / "d.npz", analyse_text(spec)), gdldsl.load(spec)()
    feed = Feed(Subset(dataset, dataset.labelled), torch.device("cpu"))
    (objective,) = calibrate(model, feed, random)
    np.testing.assert_allclose(objective.unit[0].numpy() / spreads, 1, atol=0.2)
    errors = objective.in_units(model(torch.tensor(y)) - torch.tensor(y))
    assert errors.abs().max() < 20

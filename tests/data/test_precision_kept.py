"""Data is held in float64 only where float32 would lose something."""

import numpy as np
import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.precision import lost_in_float32
from gdldsl.data.reading import read_dataset

IMAGES = np.random.default_rng(0).integers(256, size=(20, 2, 2)) * [0, 1]
TIMES = 1.7e9 + IMAGES[:, :, 1:] / 4 + np.zeros(2)


@pytest.mark.parametrize(
    ("x", "dtype", "lost"),
    [
        (IMAGES.astype(np.uint8), np.uint8, []),
        (IMAGES, np.float32, []),
        (IMAGES / 255, np.float32, []),
        (TIMES, np.float64, ["x"]),
        (TIMES * (IMAGES > 0), np.float64, ["x"]),
    ],
    ids=["bytes", "int64", "shares", "times", "times, and 0 where unknown"],
)
def test_only_what_lies_far_from_0_stays_in_float64(tmp_path, x, dtype, lost):
    spec = "model M { domain g = grid(2, 2)  input x: scalar on g  output y: scalar }"
    np.savez(tmp_path / "d.npz", x=x, y=np.arange(20) / 10)
    dataset = read_dataset(tmp_path / "d.npz", analyse_text(spec))
    assert (dataset.arrays["x"].dtype, dataset.arrays["y"].dtype) == (dtype, np.float32)
    assert lost_in_float32(dataset) == lost

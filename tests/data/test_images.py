"""Grids in NPZ files."""

import numpy as np
import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.batches import Gatherer
from gdldsl.data.dataset import Subset
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError

GRIDS = pytest.mark.parametrize("grid", ["4, 5", "dims=2"])
PLANES = np.arange(6 * 3 * 4 * 5).reshape(6, 3, 4, 5) % 251
LAST = PLANES.transpose(0, 2, 3, 1)
MAPS = PLANES[:, 0] % 3


@pytest.fixture
def read(tmp_path):
    def read(grid, x_type, y_type="category(3) on g", more="", **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        spec = f"model M {{ domain g = grid({grid}) {more} input x: {x_type} output y: {y_type} }}"
        return read_dataset(tmp_path / "data.npz", analyse_text(spec), targets="y" in arrays)

    return read


@GRIDS
@pytest.mark.parametrize(
    ("x_type", "stored", "expected"),
    [
        ("scalar[3]", PLANES, PLANES),
        ("scalar[3]", LAST, PLANES),
        ("scalar[1]", PLANES[:, 0], PLANES[:, :1]),
        ("scalar[1]", LAST[..., :1], PLANES[:, :1]),
        ("scalar", PLANES[:, :1], PLANES[:, 0]),
        ("scalar", LAST[..., :1], PLANES[:, 0]),
        ("vector(g)", LAST[..., :2], PLANES[:, :2]),
    ],
)
def test_layouts_of_an_image(read, grid, x_type, stored, expected):
    dataset = read(grid, f"{x_type} on g", x=stored.astype(np.uint8), y=MAPS[..., None])
    assert np.array_equal(dataset.arrays["x"], expected)
    assert np.array_equal(dataset.arrays["y"], MAPS)
    assert ("channels last" in str(dataset.notes)) == (stored.shape[-1] in (2, 3))


@pytest.mark.parametrize(
    ("channels", "stored"),
    [(1, PLANES[:, 0].reshape(6, 20)), (3, PLANES.reshape(6, 3, 20)), (3, LAST.reshape(6, 20, 3))],
)
def test_flattened_cells(read, channels, stored):
    dataset = read("4, 5", f"scalar[{channels}] on g", x=stored)
    assert np.array_equal(dataset.arrays["x"], PLANES[:, :channels])


@pytest.mark.parametrize("grid", ["3, 3", "dims=2"])
def test_the_models_own_layout_wins(read, grid):
    cube = PLANES[:, :, :3, :3]
    assert np.array_equal(read(grid, "scalar[3] on g", x=cube).arrays["x"], cube)


def test_a_volume_at_each_label_with_channels_last(read):
    x = np.random.default_rng(0).integers(99, size=(2, 7, 4, 5, 6, 3))
    dataset = read("dims=3", "scalar[3] on times, g", more="domain times = labels(7)", x=x)
    assert np.array_equal(dataset.arrays["x"], x.transpose(0, 1, 5, 2, 3, 4))


@GRIDS
def test_several_arrays_give_the_channels_each_in_its_own_layout(read, grid):
    more = 'data { x = ["colour", "depth"] }'
    dataset = read(grid, "scalar[3] on g", more=more, colour=LAST[..., :2], depth=PLANES[:, 2])
    assert np.array_equal(dataset.arrays["x"], PLANES)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f2"])
def test_small_types_stay_small_until_a_batch_needs_them(read, dtype):
    images = LAST.astype(dtype)
    dataset = read("dims=2", "scalar[3] on g", "scalar[3] on g", x=images, y=images)
    assert dataset.arrays["x"].nbytes == dataset.arrays["y"].nbytes == images.nbytes
    rows = np.array([4, 1])
    x = Gatherer(dataset)(rows).arguments["x"]
    assert x.dtype == np.float32 and np.array_equal(x, PLANES[rows])
    y = Subset(dataset, {"y": np.arange(6) < 2}).targets(dataset.outputs[0], rows)
    assert np.isnan(y[0]).all() and np.array_equal(y[1], PLANES[1])


def test_cells_without_a_target(read):
    y = MAPS.astype(float)
    y[0], y[1, :2], y[2, 0, 0] = np.nan, -1, np.nan
    dataset = read("dims=2", "scalar[3] on g", x=PLANES, y=y)
    assert dataset.targets["y"].counts.tolist() == [0, 10, 19, 20, 20, 20]
    assert dataset.arrays["y"].itemsize == 1


def test_a_set_of_images(read):
    batch = [1, 0, 1, 1, 0, 1]
    arrays = {"x": LAST, "views_batch": batch, "y": [0.5, 2]}
    dataset = read("dims=2", "scalar[3] on views, g", "scalar", "domain views = set()", **arrays)
    assert np.array_equal(Gatherer(dataset)(np.array([0])).arguments["x"], PLANES[[1, 4]])
    assert dataset.elements.tolist() == [60, 60]


def test_a_category_of_cells_has_the_size_of_the_data(read):
    y_type = 'category(g, extra=["pass"])'
    assert read("dims=2", "scalar[3] on g", y_type, x=PLANES, y=[20] * 6).arrays["y"][0] == 20
    with pytest.raises(GdlError, match=r"(?s)`y\[0\]` is 21.*0 to 20"):
        read("dims=2", "scalar[3] on g", y_type, x=PLANES, y=[21] * 6)


@pytest.mark.parametrize(
    ("grid", "arrays", "message"),
    [
        ("4, 5", {"x": PLANES.reshape(6, 60)}, "whether channels or cells come first"),
        ("dims=2", {"x": PLANES.reshape(6, 60)}, "unflatten"),
        ("4, 5", {"x": PLANES.swapaxes(2, 3)}, r"(?s)needs \[samples, 3, 4, 5\].*crop"),
        ("dims=2", {"x": PLANES[:, :2]}, r"needs \[samples, 3, side 0, side 1\]"),
        ("dims=2", {"x": PLANES[:, :, :0]}, "has the shape"),
        ("dims=2", {"x": LAST[0]}, r"array\[None\]"),
        ("dims=2", {"x": PLANES, "y": MAPS[:, :3]}, "since `x` gives `g` that size"),
        ("dims=2", {"x": PLANES, "y": np.eye(3)[MAPS]}, "not one-hot"),
        ("dims=2", {"x": PLANES, "y": (MAPS - 1).astype("u1")}, "(?s)is 255.*signed type"),
        ("dims=2", {"x": np.where(LAST == 21, np.nan, LAST)}, r"`x\[0, 0, 1, 1\]` is nan"),
        ("dims=2", {"x": np.array([PLANES[0], None], dtype=object)}, "have the same size"),
    ],
)
def test_what_does_not_fit_names_its_cause(read, grid, arrays, message):
    with pytest.raises(GdlError, match=message):
        read(grid, "scalar[3] on g", **arrays)

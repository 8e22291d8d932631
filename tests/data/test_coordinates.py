"""Files with coordinates, NetCDF and NPZ: however they are laid out, a model sees the same."""

import numpy as np
import pytest
import torch

import gdldsl
from gdldsl import GdlError
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from tests.editor.pages import gdlc
from tests.support import spec

xarray = pytest.importorskip("xarray")
pytest.importorskip("netCDF4")

WINDS = (
    "domain G = sphere(4, 6)  input t: scalar on G  "
    "output wind: vector(G) on G = local(t, width=4, depth=1)  "
    'data { t = "tas"  wind = ["vas", "uas"] }  train { order_by = "time" }'
)
FLAT = "domain G = grid(dims=2)  input tas: scalar on G  output uas: scalar on G = local(tas)"
DIMS = ("time", "lat", "lon")
VALUES = np.random.default_rng(0).normal(size=(3, 10, 4, 6)).astype(np.float32)
CLEAN = xarray.Dataset(
    {name: (DIMS, x) for name, x in zip(["tas", "vas", "uas"], VALUES, strict=True)},
    {
        "time": ("time", np.arange(10.0), {"units": "days since 2005-01-01"}),
        "lat": [-67.5, -22.5, 22.5, 67.5],
        "lon": np.arange(0.0, 360, 60),
    },
)
BACKWARDS = slice(None, None, -1)
FOREIGN = CLEAN.isel(lat=BACKWARDS, lon=[3, 4, 5, 0, 1, 2, 3])
FOREIGN = FOREIGN.assign_coords(lon=np.arange(-180.0, 181, 60))


def saved(data, path, **options):
    if path.suffix == ".npz":
        np.savez(path, **{name: each.values for name, each in data.variables.items()})
    else:
        data.to_netcdf(path, **options)
    return path


def read(path, body=WINDS, **options):
    return read_dataset(path, analyse_text(spec(body)), **options)


@pytest.mark.parametrize("source", ['["uas", "vas"]', 'frames(["tau_east", "tau_north"], 0)'])
def test_a_wind_that_is_listed_east_first_is_refused(source):
    with pytest.raises(GdlError, match=r"north and then east, but `(uas|tau_east)` is east"):
        analyse_text(spec(WINDS.replace('["vas", "uas"]', source)))


def assert_clean(dataset):
    assert np.array_equal(dataset.arrays["t"], VALUES[0])
    assert np.array_equal(dataset.arrays["wind"], VALUES[1:].swapaxes(0, 1))
    assert (np.diff(dataset.annotations["order_by"].values[:, 0]) > 0).all()


@pytest.mark.parametrize("suffix", [".nc", ".npz"])
@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        FOREIGN,
        FOREIGN.transpose("time", "lon", "lat"),
        CLEAN.isel(lon=BACKWARDS).rename(lat="Latitude", lon="LONGITUDE"),
        CLEAN.assign_coords(lat=CLEAN.lat.round(), lon=(CLEAN.lon - 1e-5).astype(np.float32)),
    ],
)
def test_any_order_of_the_cells_reads_the_same(tmp_path, data, suffix):
    assert_clean(read(saved(data, tmp_path / f"d{suffix}")))


def test_dimensions_are_known_by_their_names_or_attributes(tmp_path):
    data = FOREIGN.rename(lat="j", lon="i", time="valid_time").expand_dims("height")
    data.j.attrs["units"], data.i.attrs["axis"] = "degrees_north", "X"
    data["uas"] = data.uas.transpose("i", "valid_time", "height", "j")
    dataset = read(saved(data, tmp_path / "d.NC", format="NETCDF3_CLASSIC"))
    assert_clean(dataset)
    assert not dataset.masks and len(dataset.notes) == 1


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_folder_is_joined_by_variable_and_by_time(tmp_path, calendar):
    for name, height in [("tas", 2), ("uas", 10), ("vas", 10)]:
        for first in (0, 5):
            part = FOREIGN[[name]].isel(time=slice(first, first + 5))
            stated = {"units": f"hours since 2005-01-0{first + 1}", "calendar": calendar}
            part = part.assign_coords(time=("time", np.arange(5) * 24, stated), height=height)
            saved(part, tmp_path / f"{name}_{9 - first}.nc")
    assert_clean(read(tmp_path))
    saved(part, tmp_path / "again.nc")
    with pytest.raises(GdlError, match="do not fit together"):
        read(tmp_path)


def test_fill_values_are_missing_and_packed_ones_unpacked(tmp_path):
    data = CLEAN.copy(deep=True)
    data.uas[1, 2, 3], data.vas[0, 0, 0] = np.nan, 9.969209968386869e36
    packed = {"dtype": "int16", "scale_factor": 1e-3, "add_offset": 1.0, "_FillValue": -32767}
    wind = read(saved(data, tmp_path / "d.nc", encoding={"uas": packed})).arrays["wind"]
    assert np.argwhere(np.isnan(wind)).tolist() == [[0, 0, 0, 0], [1, 1, 2, 3]]
    assert np.nanmax(np.abs(wind - VALUES[1:].swapaxes(0, 1))) < 1e-3


def test_what_has_no_time_holds_for_each_sample(tmp_path):
    data = CLEAN.assign(tas=CLEAN.tas.isel(time=0, drop=True))
    assert np.array_equal(read(saved(data, tmp_path / "d.nc")).arrays["t"], VALUES[0, [0] * 10])


def test_levels_are_matched_to_those_of_training(tmp_path):
    body = WINDS.replace("scalar", "scalar[2]")
    levels = xarray.concat([CLEAN.tas, CLEAN.uas], "plev").assign_coords(plev=[850, 500])
    data = CLEAN.assign(tas=levels)
    first = read(saved(data, tmp_path / "a.nc"), body)
    later = read(saved(data.isel(plev=BACKWARDS), tmp_path / "b.nc"), body, record=first.record)
    assert np.array_equal(first.arrays["t"], VALUES[[0, 2]].swapaxes(0, 1))
    assert np.array_equal(later.arrays["t"], first.arrays["t"])
    other = saved(data.assign_coords(plev=[850, 250]), tmp_path / "c.nc")
    with pytest.raises(GdlError, match="`plev` at"):
        read(other, body, record=first.record)


@pytest.mark.parametrize("names", [{"lat": "y", "lon": "x"}, {"time": "case"}])
def test_a_flat_grid_has_y_before_x_and_both_increasing(tmp_path, names):
    data = CLEAN.drop_vars("time").isel(lat=BACKWARDS).transpose("lon", "time", "lat")
    dataset = read(saved(data.rename(names), tmp_path / "d.nc"), FLAT)
    assert np.array_equal(dataset.arrays["tas"], VALUES[0])


def test_unknown_dimensions_keep_the_order_of_training(tmp_path):
    data = xarray.Dataset(dict.fromkeys(["tas", "uas"], (("n", "j", "i"), VALUES[0])))
    record = read(saved(data, tmp_path / "a.nc"), FLAT).record
    later = read(saved(data.transpose("i", "n", "j"), tmp_path / "b.nc"), FLAT, record=record)
    assert np.array_equal(later.arrays["tas"], VALUES[0])


@pytest.mark.parametrize("dims", [("a", "b", "c"), ("x", "t", "case"), ("member", "x", "time")])
def test_trajectories_come_before_their_moments(tmp_path, dims):
    body = (
        FLAT.replace("dims=2", "dims=1") + '  data { tas = frames("u", 0)  uas = frames("u", 1) }'
    )
    order = {"a": (0, 1, 2), "x": (2, 1, 0), "member": (0, 2, 1)}[dims[0]]
    path = saved(xarray.Dataset({"u": (dims, VALUES[0].transpose(order))}), tmp_path / "d.nc")
    assert np.array_equal(read(path, body).whole.arrays["tas"], VALUES[0])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CLEAN.assign_coords(lat=[-90, -30, 30, 90]), 'latitudes="poles"'),
        (CLEAN.assign_coords(lat=[-59.44, -19.88, 19.88, 59.44]), 'latitudes="gauss"'),
        (CLEAN.assign_coords(lat=[10, 20, 30, 40]), "do not cover the sphere"),
        (CLEAN.assign_coords(lon=np.arange(6.0)), "go round the sphere"),
        (CLEAN.assign_coords(lon=[0, 60, 120, 180, 240, np.nan]), "go round the sphere"),
        (CLEAN.assign(uas=CLEAN.uas.assign_coords(lon=CLEAN.lon + 30).rename(lon="x")), "30 deg"),
        (CLEAN.assign(tas=CLEAN.tas.where(CLEAN.lat > 0)), "missing=true"),
        (CLEAN.drop_vars("uas"), "no array `uas`"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, data, words):
    with pytest.raises(GdlError) as raised:
        read(saved(data, tmp_path / "d.nc"))
    assert words in raised.value.diagnostics[0].message + raised.value.diagnostics[0].remedy


def test_a_damaged_file_is_refused(tmp_path):
    path = saved(CLEAN, tmp_path / "d.nc")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(GdlError, match="cut short"):
        read(path)


def like_foreign(x):
    return x.flip(-2)[..., [3, 4, 5, 0, 1, 2, 3]]


def test_a_prediction_reads_as_training_did_and_comes_in_the_files_order(tmp_path):
    foreign = saved(FOREIGN, tmp_path / "foreign.nc")
    run = gdldsl.train(spec(WINDS), foreign, tmp_path / "run", epochs=1)
    expected = run.model(torch.tensor(VALUES[0])).detach()
    bare = saved(FOREIGN.drop_vars(["lat", "lon"]), tmp_path / "bare.npz")
    samples = [{"tas": x, "lat": CLEAN.lat.values, "lon": CLEAN.lon.values} for x in VALUES[0]]
    for data in (saved(CLEAN[["tas"]], tmp_path / "clean.nc"), samples):
        assert torch.allclose(run.predict(data)["wind"], expected, atol=1e-6)
    for data in (foreign, bare):
        assert torch.allclose(run.predict(data)["wind"], like_foreign(expected), atol=1e-6)
    with pytest.raises(GdlError, match="the training data at 0"):
        run.predict(saved(CLEAN.assign_coords(lon=CLEAN.lon + 30), tmp_path / "off.nc"))


def test_a_rollout_comes_in_the_files_order(tmp_path):
    body = (
        "domain G = sphere(4, 6)  input now: vector(G) on G  "
        "output next: vector(G) on G = now + linear(now, within=spectrum(G, 2))  "
        'data { now = frames(["vas", "uas"], 0)  next = frames(["vas", "uas"], 1) }'
    )
    clean, foreign = saved(CLEAN, tmp_path / "a.nc"), saved(FOREIGN, tmp_path / "b.nc")
    run = gdldsl.train(spec(body), foreign, tmp_path / "run", epochs=1)
    expected = run.model(run.model(torch.tensor(VALUES[None, 1:, -1]))).detach()
    assert torch.allclose(run.predict(clean, steps=2)["next"][:, 1], expected, atol=1e-6)
    found = run.predict(foreign, steps=2)["next"][:, 1]
    assert torch.allclose(found, like_foreign(expected), atol=1e-6)
    assert (
        gdlc(f"gdlc predict {tmp_path}/run --data {foreign} --steps 2 -o {tmp_path}/x.nc")[0] == 0
    )
    written = xarray.load_dataset(tmp_path / "x.nc")
    assert written["next"].dims == ("step", "next_0", "lat", "lon")
    assert np.allclose(written["next"].sel(step=2, lat=CLEAN.lat, lon=0), expected[0, ..., 0], 1e-4)
    assert written.target_time[-1] == np.datetime64("2005-01-12")
    with pytest.raises(GdlError, match="gap"):
        run.predict(saved(CLEAN.drop_isel(time=4), tmp_path / "c.nc"))


def test_predictions_in_netcdf_have_the_files_coordinates(tmp_path):
    data, out = saved(FOREIGN.transpose("lon", "time", "lat"), tmp_path / "d.nc"), tmp_path / "x.nc"
    run = gdldsl.train(spec(WINDS), data, tmp_path / "run", epochs=1)
    command = f"gdlc predict {tmp_path}/run -o {out} --data"
    assert [gdlc(f"{command} {data}")[0] for _ in range(2)] == [0, 0]
    wind = xarray.load_dataset(out).wind.sel(time="2005-01-03", lat=CLEAN.lat, lon=[0, 60])
    assert np.allclose(wind, run.model(torch.tensor(VALUES[0])).detach()[2, ..., :2], atol=1e-6)
    assert "another format" in gdlc(f"{command} {saved(CLEAN, tmp_path / 'd.npz')}")[1]
    assert "already exists" in gdlc(f"{command} {data} -o {saved(CLEAN, tmp_path / 'c.nc')}")[1]

"""Samples that are moments are split in time, unless the spec says otherwise."""

import numpy as np
import pytest

from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import analyse_text
from gdldsl.data.shards import read_for_training
from tests.support import spec

BODY = "input a: scalar  output b: scalar = linear(a)"
A, B = np.random.default_rng(0).normal(size=(2, 20))
RISING, MIXED = np.arange(20.0), A.argsort()


def follows(times, path, body=BODY, **options):
    data = read_for_training(path, analyse_text(spec(body)))
    folds, notes = split_data(data, **options)
    roles = [[times[each.samples()] for each in fold.roles.values()] for fold in folds]
    is_timed = all(a.max() < b.min() and b.max() < c.min() for a, b, c in roles)
    assert is_timed == any("the samples are moments" in note for note in notes)
    return is_timed


@pytest.mark.parametrize(
    ("times", "more", "is_timed"),
    [
        (RISING, "", True),
        (-RISING // 2, "", True),
        (np.datetime64("2020-01-01") + MIXED, "", True),
        (RISING, 'train { split_by = "time" }', False),
        (RISING, 'data { b = "time" }', False),
        (MIXED, "", False),
        (MIXED.astype(object), "", False),
    ],
)
def test_an_array_of_times(tmp_path, times, more, is_timed):
    np.savez(path := tmp_path / "d.npz", a=A, b=B, time=times)
    assert follows(times, path, f"{BODY}  {more}") == is_timed


def test_shards_follow_time_if_all_have_it(tmp_path):
    np.savez(tmp_path / "1.npz", a=A[:10], b=B[:10], time=-RISING[:10])
    np.savez(tmp_path / "2.npz", a=A[10:], b=B[10:], time=-RISING[10:])
    assert follows(-RISING, tmp_path, folds=2)
    np.savez(tmp_path / "2.npz", a=A[10:], b=B[10:])
    assert not follows(-RISING, tmp_path)


def test_the_time_of_a_netcdf_file_counts_where_the_samples_lie_along_it(tmp_path):
    xarray, path = pytest.importorskip("xarray"), tmp_path / "d.nc"
    pytest.importorskip("netCDF4")
    times = {"t": ("t", MIXED, {"units": "days since 2005-01-01", "calendar": "360_day"})}
    xarray.Dataset({"a": ("t", A), "b": ("t", B)}, times).to_netcdf(path)
    assert follows(MIXED, path)
    within = {"a": (("run", "time"), np.outer(A, B)), "b": ("run", B)}
    xarray.Dataset(within, {"time": RISING}).to_netcdf(path)
    assert not follows(RISING, path, BODY.replace("a: scalar", "a: scalar[20]"))

import numpy as np
import pytest

from gdldsl import GdlError
from gdldsl.compiler import analyse_file
from gdldsl.data.reading import read_dataset
from tests.support import SPECS


def test_points_whose_phase_float32_would_lose_are_refused(tmp_path):
    blueprint, path = analyse_file(SPECS / "periodic.gdl").blueprint, tmp_path / "x.npz"
    np.savez(path, x=[[1100.5]], above=[1])
    assert read_dataset(path, blueprint).arrays["x"].item() == 1100.5
    np.savez(path, x=[[1.7e9]], above=[1])
    with pytest.raises(GdlError, match="subtract a multiple"):
        read_dataset(path, blueprint)

import numpy as np
import pytest

from gdldsl import GdlError
from gdldsl.compiler import analyse_file
from gdldsl.data.reading import read_dataset
from tests.support import SPECS


def test_points_whose_phase_the_file_has_lost_are_refused(tmp_path):
    blueprint, path = analyse_file(SPECS / "periodic.gdl").blueprint, tmp_path / "x.npz"
    for x in (np.float32(1100.5), 1.7e9 + 0.5):
        np.savez(path, x=[[x]], above=[1])
        assert read_dataset(path, blueprint).arrays["x"].item() == x
    for x, remedy in ((np.float32(1.7e9), "store it in float64"), (1e17, "subtract a multiple")):
        np.savez(path, x=[[x]], above=[1])
        with pytest.raises(GdlError, match=remedy):
            read_dataset(path, blueprint)

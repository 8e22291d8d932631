import csv

import numpy as np
import pytest

from gdldsl.data.fields import Field
from gdldsl.data.predictions.files import checked_kind, write_predictions
from gdldsl.diagnostics import GdlError
from gdldsl.files import Writer


def output(name, shape=(), classes=None, rows=None):
    return Field(name, rows, shape, classes, None, 1, is_target=True)


def test_a_table_has_declared_values_and_no_formulas(tmp_path):
    outputs = [output("kind", classes=("=1+1", -1, "a,b", "@x")), output("size", (2,))]
    values = {"kind": np.eye(4) / 2 + 0.125, "size": -np.arange(8.0).reshape(4, 2)}
    write_predictions(tmp_path / "out.csv", outputs, values, Writer())
    assert [row[:4] for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())] == [
        ["kind", "size[0]", "size[1]", "kind.probability"],
        ["'=1+1", "-0.0", "-1.0", "0.625"],
        ["-1", "-2.0", "-3.0", "0.625"],
        ["a,b", "-4.0", "-5.0", "0.625"],
        ["'@x", "-6.0", "-7.0", "0.625"],
    ]


def test_npz_has_positions_and_probabilities(tmp_path):
    on_grid = np.array([[[0.9, 0.2, 0.4], [0.1, 0.8, 0.6]]])  # [samples, classes, cells]
    write_predictions(
        tmp_path / "out.npz", [output("file", (3,), ("a", "b"))], {"file": on_grid}, Writer()
    )
    with np.load(tmp_path / "out.npz") as written:
        assert written["file"].tolist() == [[0, 1, 1]]
        assert np.array_equal(written["file.probabilities"], on_grid)


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.xlsx", "which format"), ("out.csv", "different rows")],
)
def test_unfit_destinations(tmp_path, name, message):
    outputs = [output("y"), output("z", rows="nodes")]
    with pytest.raises(GdlError, match=message):
        checked_kind(tmp_path / name, outputs)

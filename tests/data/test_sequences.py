"""Text columns on grids of any size."""

import csv

import numpy as np
import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.arrays import Ragged
from gdldsl.data.batches import Gatherer
from gdldsl.data.fields import output_fields
from gdldsl.data.predictions.files import write_predictions
from gdldsl.data.reading import read_dataset
from gdldsl.data.splits.folds import make_folds
from gdldsl.diagnostics import GdlError
from gdldsl.files import Writer


@pytest.fixture
def read(tmp_path):
    def read(text, y_type="category(2)", more="", grid="dims=1"):
        (tmp_path / "data.csv").write_text(text)
        return read_dataset(tmp_path / "data.csv", blueprint(y_type, more, grid))

    return read


def blueprint(y_type, more="", grid="dims=1"):
    return analyse_text(f"""model M {{
      domain g = grid({grid})
      input seq: category(["A", "C", "G", "N"]) on g
      output y: {y_type}
      {more}
    }}""")


def rows(dataset, name):
    return [dataset.arrays[name][np.array([row])][0].tolist() for row in range(dataset.num_samples)]


@pytest.mark.parametrize("more", ["", "data { seq = 0  y = 1 }"], ids=["names", "numbers"])
@pytest.mark.parametrize(
    "text", ["seq,y\nACG,1\nNA,0\nGGC,\n", 'Title\nSEQ;Y\n acG\t;1\n"na ";0\n\nggc;NA\n']
)
def test_each_row_keeps_its_length(read, text, more):
    dataset = read(text, more=more)
    assert rows(dataset, "seq") == [[0, 1, 2], [3, 0], [2, 2, 1]]
    assert rows(dataset, "y") == [1, 0, -1]
    assert Gatherer(dataset)(np.array([2, 0])).arguments["seq"].tolist() == [[2, 2, 1], [0, 1, 2]]


def test_a_first_sequence_is_no_header(read):
    dataset = read("ACG,1\nAC,0\n", more="data { seq = 0  y = 1 }")
    assert (dataset.num_samples, dataset.notes) == (2, ())


def test_a_target_for_each_character(read):
    dataset = read("seq,y\nACG,HE?\nAC,\nAC,NA\nG,e\n", 'category(["H", "E"]) on g')
    assert rows(dataset, "y") == [[0, 1, -1], [-1, -1], [-1, -1], [1]]
    assert dataset.labelled["y"].tolist() == [True, False, False, True]


def test_extra_classes_follow_each_rows_own_cells(read):
    dataset = read("seq,y\nACGA,3\nAC,none\nACGA,none\nAC,\n", 'category(g, extra=["none"])')
    assert rows(dataset, "y") == [3, 2, 4, -1]


def test_columns_give_a_length_too(read):
    dataset = read("A,C,1,2,3,4\n", "scalar[2] on g", "data { seq = [0, 1]  y = range(2, 6) }")
    assert rows(dataset, "y") == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ("AC GA,1", {}, "row 3, column `seq`: character 3, a space, is not"),
        ("AC--,1", {}, "row 3, column `seq`: character 3, `-`, is not"),
        (",1", {}, "row 3, column `seq`: `seq` finds an empty cell"),
        ("ACG,1", {"grid": "1, 4"}, "row 2, column `seq`: `A` has 1 characters, but `seq` needs 4"),
        ("ACG,10", {"y_type": "category(2) on g"}, "row 3, column `y`: .*but `y` needs 3"),
        ("ACG,1", {"y_type": "scalar on g"}, "row 3, column `y`: `y` has 1 columns, but needs 3"),
        ("ACG,1", {"y_type": "category(g)"}, "row 2, column `y`: there is no cell 1"),
        ("ACGA,1", {"grid": "dims=2"}, "cannot tell the shape of `seq`"),
    ],
)
def test_faults_are_located(read, last, options, message):
    with pytest.raises(GdlError, match=message):
        read(f"seq,y\nA,1\n{last}\n", **options)


def test_positives_alone_cannot_be_trained_on(read):
    positives = read("seq,y\n" + "ACG,1\n" * 20)
    with pytest.raises(GdlError, match="every training target of `y` is `1`"):
        make_folds(positives)
    make_folds(read("seq,y\n" + "ACG,1\nAAA,0\n" * 20), test=positives)


def test_one_class_is_enough_where_a_symmetry_moves_it(read):
    make_folds(read("seq,y\n" + "ACG,0\n" * 20, "category(g)", "symmetry mirror(g)", "3"))


def written(tmp_path, y_type, values):
    for name in ("out.csv", "out.npz"):
        write_predictions(
            tmp_path / name, output_fields(blueprint(y_type)), {"y": values}, Writer()
        )
    with np.load(tmp_path / "out.npz") as arrays:
        table = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
        return table, {name: array.tolist() for name, array in arrays.items()}


def test_predictions_for_each_character(tmp_path):
    chances = [[0.75, 0.0, 0.625], [0.25, 1.0, 0.375]]
    values = Ragged(np.array(chances), np.array([1, 2]))
    table, arrays = written(tmp_path, 'category(["H", "E"]) on g', values)
    assert [row[-2:] for row in table] == [
        ["y[0].probability[E]", "y[1].probability[E]"],
        ["0.25", ""],
        ["1.0", "0.375"],
    ]
    assert [row[:4] for row in table] == [
        ["y[0]", "y[1]", "y[0].probability", "y[1].probability"],
        ["H", "", "0.75", ""],
        ["E", "H", "1.0", "0.625"],
    ]
    assert arrays == {"g_size": [1, 2], "y": [0, 1, 0], "y.probabilities": chances}


def test_predictions_of_a_cell(tmp_path):
    values = Ragged(np.array([0.25, 0.75, 0.125, 0.5, 0.375]), np.array([2, 3]))
    table, arrays = written(tmp_path, 'category(g, extra=["none"])', values)
    assert table == [["y", "y.probability"], ["none", "0.75"], ["1", "0.5"]]
    assert (arrays["y"], arrays["g_size"]) == ([1, 1], [1, 2])

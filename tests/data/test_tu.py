import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError

SPEC = """model M {
  domain atoms = set()
  domain bonds = edges(atoms)
  input element: category([1, 2, 3]) on atoms
  input place: scalar[2] on atoms
  input length: scalar on bonds
  locality near = along(bonds)
  output toxic: category([-1, 1])
  data {
    element = "node_labels"
    place = "node_attributes"
    length = "edge_attributes"
    toxic = "graph_labels"
  }
}"""

FILES = {
    "A": "1, 2\n2, 1\n4, 3\n",
    "graph_indicator": "1\n1\n2\n2\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "3\n1\n1\n2\n3\n",
    "node_attributes": "  1.5,2\n -3,  4\n5,6\n7,8\n9,1e1\n",
    "edge_attributes": "0.5\n0.5\n2\n",
}


@pytest.fixture
def read(tmp_path):
    def read(spec=SPEC, targets=True, **changes):
        for name, text in (FILES | changes).items():
            if text is not None:
                (tmp_path / f"TOY_{name}.txt").write_bytes(text.encode())
        return read_dataset(tmp_path, analyse_text(spec), targets=targets)

    return read


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n\r\n"), ("", ",\n")])
def test_indices_count_from_zero_and_labels_become_positions(read, start, end):
    dataset = read(**{name: start + text.replace("\n", end) for name, text in FILES.items()})
    assert dataset.num_samples == 2
    assert dataset.parents["atoms"].tolist() == [0, 0, 1, 1, 1]
    assert {name: array.tolist() for name, array in dataset.arrays.items()} == {
        "bonds": [[0, 1, 3], [1, 0, 2]],
        "element": [2, 0, 0, 1, 2],
        "place": [[1.5, 2], [-3, 4], [5, 6], [7, 8], [9, 10]],
        "length": [0.5, 0.5, 2],
        "toxic": [1, 0],
    }


def test_several_files_fill_one_field(read):
    spec = SPEC.replace("[2]", "[3]").replace(
        '"node_attributes"', '["node_labels", "node_attributes"]'
    )
    assert read(spec).arrays["place"][0].tolist() == [3, 1.5, 2]


def test_no_edges_and_no_targets(read):
    dataset = read(targets=False, A="", edge_attributes="", graph_labels=None)
    assert dataset.arrays["bonds"].shape == (2, 0)
    assert dataset.notes == ("the data has no `bonds`",)
    assert "toxic" not in dataset.arrays


def test_an_unbound_field_lists_the_files(read):
    with pytest.raises(GdlError, match=r"(?s)`node_labels`.*--bind toxic=graph_labels"):
        read(SPEC.replace('toxic = "graph_labels"', ""))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph_indicator": None}, "one file `NAME_graph_indicator.txt`"),
        ({"graph_indicator": "0\n0\n1\n1\n1\n"}, "indicator.txt:1:1: .*`0` is not the number"),
        ({"A": None}, "there is no `A` for `bonds`"),
        ({"A": "1, 2\n2, 6\n4, 3\n"}, "TOY_A.txt:2:3: .*`6` is not the number of a node"),
        ({"A": "1, 2\n2\n4, 3\n"}, "row 2 has 1 cells"),
        ({"A": "1, 2\n2, 3\n4, 3\n"}, "joins sample 0 to sample 1"),
        ({"node_labels": "3\n1\n\n0\n2\n3\n"}, r"(?s)labels.txt:4:1: .*`1`, `2` and `3`"),
        ({"node_labels": "3\n1\n"}, "has 2 rows, but the data set has 5 nodes"),
        ({"node_attributes": "1\n2\n3\n4\n5\n"}, "has 1 values, but `place` holds 2"),
    ],
)
def test_bad_files_are_located(read, change, message):
    with pytest.raises(GdlError, match=message):
        read(**change)

import numpy as np
import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError

SPEC = """model M {
  domain nodes = set()
  domain links = edges(nodes)
  output kind: category([3, 5]) = local(pool(local(within=along(links)), over=nodes))
}"""
COLOURED = SPEC.replace("output", "input colour: category(2) on nodes output").replace(
    "local(within", "local(colour, within"
)
PAIRED = SPEC.replace("along(links)", "along(links), order=2")
# The path 0 - 1 - 2 has the bits 101, so the character 63 + 0b101000. Then an edge and a lone node.
GRAPH6 = "Bg\nB_\n"
LISTS = "2\n3 5\n0 1 1\n1 2 0 2\n0 1 1\n3 3\n1 1 1\n1 1 0\n0 0\n"
LINKS = {(0, 1), (1, 0), (1, 2), (2, 1), (3, 4), (4, 3)}


@pytest.fixture
def read(tmp_path):
    def read(files, spec=SPEC, path="", **options):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        return read_dataset(tmp_path / path, analyse_text(spec), **options)

    return read


@pytest.mark.parametrize(
    ("files", "path"),
    [
        ({"a.g6": GRAPH6, "labels.txt": "5\n3\n", "README.txt": "Two graphs"}, ""),
        ({"a.g6": ">>graph6<<Bg\r\n\r\nB_", "a_labels.csv": "n,kind\n1,5\n2,3\n"}, "a.g6"),
        ({"a.g6": GRAPH6, "a_labels.txt": "5\n3", "b.g6": "B_", "b_labels.txt": "3"}, "a.g6"),
        ({"all.txt": LISTS, "README.txt": "Two graphs"}, ""),
        ({"all.txt": LISTS.replace("\n", " \r\n\r\n")}, "all.txt"),
    ],
)
def test_both_formats_give_the_same_graphs(read, files, path):
    dataset = read(files, path=path)
    assert sorted(map(tuple, dataset.arrays["links"].T.tolist())) == sorted(LINKS)
    assert dataset.parents["nodes"].tolist() == [0, 0, 0, 1, 1, 1]
    assert dataset.arrays["kind"].tolist() == [1, 0]


def test_adjacency_lists_have_node_labels(read):
    assert read({"all.txt": LISTS}, COLOURED).arrays["colour"].tolist() == [0, 1, 0, 1, 1, 0]


def test_graph6_needs_labels_only_to_train(read):
    assert read({"a.g6": GRAPH6}, targets=False).num_samples == 2
    with pytest.raises(GdlError, match=r"add `a_labels\.txt`"):
        read({})


@pytest.mark.parametrize(
    ("files", "spec", "message"),
    [
        ({"a.g6": "Bg\nBgg\n"}, SPEC, "a.g6:2: .*length does not fit"),
        ({"a.g6": ":Fa@x^\n"}, SPEC, "sparse6"),
        ({"a.g6": GRAPH6, "labels.txt": "5\n"}, SPEC, "has 1 rows, but `a.g6` has 2"),
        ({"a.g6": GRAPH6}, COLOURED, "no values on nodes"),
        ({"a.txt": LISTS.replace("0 2\n", "0 3\n")}, SPEC, "a.txt:4: .*no node 3"),
        ({"a.txt": LISTS.replace("1 2 0", "1 3 0")}, SPEC, "a.txt:4: "),
        ({"a.txt": LISTS[:-4]}, SPEC, "ends before"),
        ({"a.txt": LISTS + "1 3\n0 0\n"}, SPEC, "goes on after its 2 graphs"),
        ({"a.txt": LISTS.replace("3 5", "3 4")}, SPEC, "graph 0 .* has 4"),
        ({"a.txt": "1\n257 3\n" + "0 0\n" * 257}, PAIRED, "has 257 `nodes`"),
    ],
)
def test_bad_files_are_located(read, files, spec, message):
    with pytest.raises(GdlError, match=message):
        read(files, spec)


def test_pairs_count_towards_a_batch_and_have_the_models_limit(read):
    assert read({"a.txt": LISTS}, PAIRED).elements.tolist() == [9, 9]
    with pytest.raises(GdlError, match="takes at most 256"):
        read({"a.txt": "1\n257 3\n" + "0 0\n" * 257}, PAIRED)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"links": [[0, 1], [1, 1]]}, "1 -> 0 weighs 0"), ({"m": [1, 0]}, "`m`.*got 0 in row 1")],
)
def test_npz_is_held_to_a_spectrums_demands(tmp_path, change, message):
    blueprint = analyse_text("""model M {
      domain nodes = set()  domain links = edges(nodes)  input m: scalar on nodes
      output y: scalar on nodes = local(within=spectrum(links, mass=m, filter="rational"))
    }""")
    arrays = {"links": [[0, 1], [1, 0]], "m": [1, 2], "y": [0, 1], "train_mask": [True]}
    np.savez(tmp_path / "good.npz", **arrays)
    assert read_dataset(tmp_path / "good.npz", blueprint).masks["train"]["y"].tolist() == [1, 1]
    np.savez(tmp_path / "bad.npz", **arrays | change)
    with pytest.raises(GdlError, match=message):
        read_dataset(tmp_path / "bad.npz", blueprint)

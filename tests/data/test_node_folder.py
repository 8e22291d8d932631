import gzip

import numpy as np
import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.formats.shard_files import shard_files
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError

SPEC = """model M {
  domain papers = set()
  domain citations = edges(papers)
  input words: scalar[2] on papers
  locality near = along(citations)
  output topic: category(2) on papers
}"""
SPECTRAL = SPEC.replace("along(citations)", "spectrum(citations)")
WEIGHTED = SPEC.replace("locality", "input strength: scalar on citations locality").replace(
    "along(citations)", "spectrum(citations, weights=strength)"
)
NODES = "31\t1\t0\t1\n7\t0\t2.5\t0\n12\t3\t1\t1\n"
FILES = {"g.content": NODES, "g.edges": "31\t7\n12\t7\n"}
WANTED = {
    "words": [[1, 0], [0, 2.5], [3, 1]],
    "topic": [1, 0, 1],
    "citations": [[0, 2, 1, 1], [1, 1, 0, 2]],
}


@pytest.fixture
def read(tmp_path):
    def read(files, spec=SPEC, **options):
        for name, text in files.items():
            content = text.encode()
            (tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
        return read_dataset(tmp_path, analyse_text(spec), **options)

    return read


def lists(dataset):
    return {name: array.tolist() for name, array in dataset.arrays.items()}


@pytest.mark.parametrize(
    "files",
    [
        FILES,
        {"g.content.gz": NODES.replace("\t", " "), "g.cites": "# from to\n31  7\n\n12 7 \n"},
        {
            "Nodes.csv": "\ufeffPapers\r\nID;a;b;Topic\r\nx;1;0;1\r\ny;0;2,5;0\r\nz;3;1;1\r\n",
            "Edges.csv": "Exported today\nTarget,Source\ny,x\ny,z\n",
        },
        {
            "papers.csv": ",topic,a,b\n0,1,1,0\n1,0,0,2.5\n2,1,3,1\n",
            "citations.csv": ",u,v\n0,0,1\n1,2,1\n",
        },
        {"nodes.csv": "topic,a,b\n1,1,0\n0,0,2.5\n1,3,1\n", "edge_list.txt": "0 1\n2.0 1\n"},
        {
            "nodes.csv": "id,label,a,b\n0,1,1,0\n1,0,0,2.5\n2,1,3,1\n",
            "edges.csv": "id,node_1,node_2\n0,0,1\n1,2,1\n",
        },
        FILES | {"g.edges": "year,dst_id,src_id\n12,7,31\n31,7,12\n"},
        {"nodes.csv": "topic,a,b\n1,1,0\n0,0,2.5\n1,3,1\n", "edges.csv": ",0,1\n0,0,1\n1,2,1\n"},
        {"g.content": "p 1 0 Theory\nq 0 2.5 Cases\nr 3 1 Theory", "g.cites": "p q\nr q"},
    ],
)
def test_all_spellings_give_one_graph(read, files):
    dataset = read(files)
    assert lists(dataset) == WANTED
    assert "reverses are added" in dataset.notes[-1]


def test_index_files_hold_ids(read):
    split = {"train.index": "12\n", "val_idx.csv": "id\n31\n", "test.txt": "7\n"}
    masks = read(FILES | split).masks
    assert {role: own["topic"].nonzero()[0].tolist() for role, own in masks.items()} == {
        "train": [2],
        "valid": [0],
        "test": [1],
    }


@pytest.mark.parametrize("nodes", [NODES, "31,1,0\n7,0,2.5\n12,3,1\n"])
def test_targets_may_be_absent_where_they_are_not_read(read, nodes):
    assert lists(read(FILES | {"g.content": nodes}, targets=False))["words"] == WANTED["words"]


@pytest.mark.parametrize(
    ("name", "text", "spec", "count"),
    [
        ("g.edges", "31 7\n7 31\n12 7\n7 7\n", SPEC, 4),
        ("g.edges", "31 7\n7 31\n12 7\n7 7\n", SPECTRAL, 5),
        ("g.edges", "31 7\n31 7\n7 31\n", SPECTRAL, 4),
        ("undirected.edges", "31 7\n7 31\n12 7\n", SPEC, 4),
        ("directed.edges", "31 7\n12 7\n", SPEC, 2),
        ("g.edges", "", SPEC, 0),
    ],
)
def test_reverses_are_added_where_they_are_meant(read, name, text, spec, count):
    assert read({"g.content": NODES, name: text}, spec).arrays["citations"].shape == (2, count)


def test_a_reverse_has_the_weight_but_not_the_target(read):
    spec = WEIGHTED.replace("output", "output flow: scalar on citations output")
    arrays = read(FILES | {"g.edges": "31 7 0.5 8\n12 7 2 9\n"}, spec).arrays
    assert arrays["strength"].tolist() == [0.5, 2, 0.5, 2]
    np.testing.assert_equal(arrays["flow"], [8, 9, np.nan, np.nan])


def test_a_few_citations_may_leave_the_corpus(read):
    dataset = read({"g.content": NODES, "g.cites": "31 7\n" * 150 + "31 99\n"})
    assert dataset.arrays["citations"].shape == (2, 300)
    assert any("left out" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("change", "spec", "message"),
    [
        ({"g.edges": "31,8\n12,7\n"}, SPEC, r"g.edges:1:4: .*`8` is not the id"),
        ({"g.edges": "a,b\nc,d\n31,7\n"}, SPEC, r"g.edges:2:1: .*`c` is not the id"),
        ({"g.edges": "31\n12\n"}, SPEC, "two ends"),
        (
            {"g.content": NODES + "7\t0\t0\t0\n"},
            SPEC,
            "g.content:4:1: .*ids are filled in and differ",
        ),
        ({"g.content": NODES + "8\t0\t0\n"}, SPEC, "row 4 has 3 cells"),
        ({}, SPEC.replace("[2]", "[3]"), "has 3 to spare, not 4"),
        ({"h.edges": ""}, SPEC, "`g.edges` and `h.edges` could each be"),
        ({"train.index": "7\n", "test.index": "12\n7\n"}, SPEC, "`7` is in the train index too"),
        ({"train.index": "7\n0\n"}, SPEC, "train.index:2:1: .*`0` is not the id"),
        ({"g.edges": "31 7 -1\n"}, WEIGHTED, "`strength`.*got -1 in row 0"),
        ({"g.edges": "31 7 1\n7 31 2\n"}, WEIGHTED, "0 -> 1 weighs 1 and 1 -> 0 weighs 2"),
    ],
)
def test_bad_folders_are_located(read, change, spec, message):
    with pytest.raises(GdlError, match=message):
        read(FILES | change, spec)


NUMBERED = {"nodes.csv": "topic,a,b\n" + "1,1,0\n" * 4, "edges.csv": "0,1\n"}


@pytest.mark.parametrize("index", [",0\n0,3\n1,2\n", ",id\n0,3\n1,2\n", "topic,id\n1,3\n0,2\n"])
def test_an_index_is_read_from_its_column_of_ids(read, index):
    masks = read(NUMBERED | {"train.csv": index}).masks
    assert masks["train"]["topic"].tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"edges.csv": "0,1,2,1\n1,2,3,0\n"}, "a row of sources"),
        ({"edges.csv": "0,1,0,0\n1,0,1,0\n0,1,0,1\n0,0,1,0\n"}, "an adjacency matrix"),
        ({"train_mask.txt": "0\n0\n1\n1\n"}, "a mask"),
    ],
)
def test_other_layouts_are_not_read_as_ids(read, files, cause):
    with pytest.raises(GdlError, match=cause):
        read(NUMBERED | files)


@pytest.mark.parametrize(
    "edges",
    [
        "31 7 {'weight': 0.5}\n12 7 {'weight': 2}\n",
        "# networkx\n31,7,{'strength': np.float64(0.5), 'tag': 'a, \"b\"'}\n12,7,{'strength': 2}\n",
    ],
)
def test_the_dicts_of_networkx_are_columns(read, edges):
    arrays = lists(read(FILES | {"g.edges": edges}, WEIGHTED))
    assert arrays == WANTED | {"strength": [0.5, 2, 0.5, 2]}
    assert lists(read(FILES | {"g.edges": "31 7 {}\n12 7 {}\n"})) == WANTED


@pytest.mark.parametrize(
    ("line", "message"), [("12 7 {}", "finds an empty cell"), ("12 7 {'weight': f()}", "plain")]
)
def test_a_bad_dict_is_located(read, line, message):
    with pytest.raises(GdlError, match=f"g.edges:2.*{message}"):
        read(FILES | {"g.edges": f"31 7 {{'weight': 1}}\n{line}\n"}, WEIGHTED)


def test_a_first_row_that_counts_is_a_header_or_an_edge_or_in_doubt(read, tmp_path):
    assert lists(read({"g.content": NODES, "edges.csv": "0,1\n31,7\n12,7\n"})) == WANTED
    (tmp_path / "g.content").unlink()
    for edges, is_in_doubt in (("0,1\n2,3\n", True), ("0,1\n1,0\n", False), ("1,0\n2,3\n", False)):
        notes = read(NUMBERED | {"edges.csv": edges}).notes
        assert any("row 1 of `edges.csv` is read as an edge" in n for n in notes) == is_in_doubt


def test_only_arrays_of_the_inputs_make_shards_of_a_folder_with_a_table(tmp_path):
    (tmp_path / "node_names.txt").write_text("a\nb\n")
    (tmp_path / "old.npz").mkdir()
    shards = [tmp_path / "1.npz", tmp_path / "2.npz"]
    for names, expected in ((["topic"], []), (["words", "citations"], shards)):
        for shard in shards:
            np.savez(shard, **dict.fromkeys(names, 0))
        assert shard_files(tmp_path, analyse_text(SPEC)) == expected


def test_a_model_in_float64_gets_the_same_columns(read):
    words = read(FILES | {"g.content": NODES.replace("2.5", "0.1")}, targets=False, wide=True)
    assert lists(words)["words"] == [[1, 0], [0, 0.1], [3, 1]]

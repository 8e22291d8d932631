"""Tables, node folders and meshes: a file is read as it is meant, and as training read its own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from tests.faults.support import gdlc, refusal, train, write

GRAPH = """model G {
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar on nodes
  output y: category(["a", "b"]) on nodes = local(x, within=along(links))
}"""
ON_EDGES = GRAPH.replace("on nodes = local(x, within=along(links))", "on links").replace(
    "output", "locality near = along(links) output"
)
MESH = """model M {
  domain v = set()
  domain e = edges(v)
  input positions: scalar[3] on v
  output t: scalar on v = local(positions, within=along(e))
}"""
TABLE = "model T { input x: scalar  output y: scalar }"
NODES = "id,x,y\n1,1,b\n2,2,a\n3,3,b\n4,4,a\n5,5,b\n"
OFF = "OFF\n4 2 0\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n3 0 1 2\n3 0 1 3\n"


def folder(files, name="data"):
    for file, text in files.items():
        write(f"{name}/{file}", text)
    return Path(name)


def read(files, spec=GRAPH, **options):
    return read_dataset(folder(files), analyse_text(spec), **options)


def graph(edges="1,2\n2,3\n", nodes=NODES, spec=GRAPH, **others):
    others = {name.replace("_", "."): text for name, text in others.items()}
    return read({"nodes.csv": nodes, "edges.txt": edges, **others}, spec)


def table(text, spec=TABLE, **options):
    return read_dataset(write("data.csv", text), analyse_text(spec), **options)


def links(dataset):
    return sorted(map(tuple, dataset.arrays["links"].T.tolist()))


def both_ways(*pairs):
    return sorted([*pairs, *(pair[::-1] for pair in pairs)])


def roles(dataset, output="y"):
    return {role: own[output].nonzero()[0].tolist() for role, own in dataset.masks.items()}


# Prediction reads as training did.

CUSTOMERS = """model C {
  domain nodes = set()
  domain links = edges(nodes)
  input country: category(3) on nodes
  input x: scalar[2] on nodes
  output y: category(2) on nodes = local(country, x, within=along(links), width=4)
}"""


def customers():
    random = np.random.default_rng(0)
    columns = {"id": range(30), "country": ["DE", "FR", "US"] * 10}
    numbers = {name: random.normal(size=30).round(3) for name in ("age", "amount")}
    return pd.DataFrame(columns | numbers | {"y": ["stays", "leaves"] * 15})


def saved(frame, name, edges="source,target\n1,2\n4,5\n"):
    return folder({"nodes.csv": frame.to_csv(index=False), "edges.csv": edges}, name)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    place = tmp_path_factory.mktemp("customers")
    return train(CUSTOMERS, saved(customers(), place / "data"), place / "run")


def test_a_word_that_training_never_saw_is_refused(run):
    frame = customers().replace({"DE": "FR", "FR": "UK"})
    assert "`UK` is not a value of `country`" in refusal(run.predict, saved(frame, "new"))


def test_some_of_the_words_mean_what_they_did_among_all(run):
    frame = customers()
    whole, kept = run.predict(saved(frame, "all"))["y"], frame.country != "DE"
    torch.testing.assert_close(run.predict(saved(frame[kept], "some"))["y"], whole[kept.tolist()])


def test_columns_are_found_by_the_names_that_they_had_in_training(run):
    whole = run.predict(saved(customers(), "all"))["y"]
    swapped = saved(customers()[["amount", "country", "id", "age"]], "swapped")
    assert torch.equal(run.predict(swapped)["y"], whole)


def test_a_renamed_column_is_refused_until_it_is_bound(run):
    renamed = saved(customers().rename(columns={"age": "years"}), "renamed")
    assert "`age`" in refusal(run.predict, renamed)
    bound = run.predict(renamed, bind={"x": ["years", "amount"]})["y"]
    assert torch.equal(bound, run.predict(saved(customers(), "all"))["y"])


def test_predictions_have_the_words_of_the_training_file(run):
    code, output = gdlc(f"gdlc predict {run.folder} --data {saved(customers(), 'all')} -o y.csv")
    assert code == 0, output
    likeliest = run.predict("all")["y"].argmax(1).tolist()
    assert pd.read_csv("y.csv").y.tolist() == [("leaves", "stays")[k] for k in likeliest]


def test_edges_mean_both_directions_if_they_did_in_training(run):
    once = run.predict(saved(customers(), "once"))["y"]
    mixed = saved(customers(), "mixed", "source,target\n1,2\n2,1\n4,5\n")
    torch.testing.assert_close(run.predict(mixed)["y"], once)


# Stated roles.


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("train_mask,test_mask", ["1,0", "1,0", "0,1"]),
        ("Is_Train,testMask", ["True,False", "True,False", "False,True"]),
        ("y_train_mask,train_mask,test", ["1,1,0", "1,0,0", "0,0,1"]),
        ("split", ["train", "train", "test"]),
        ("Fold", ["TRAIN", "Training", "Test"]),
        ("purpose", ["train", "train", "test"]),
    ],
)
def test_columns_of_roles_are_obeyed(header, rows):
    rows = [f"{n},{n},a,{own}" for n, own in enumerate(rows, 1)]
    nodes = "\n".join([f"id,x,y,{header}", *rows])
    assert roles(graph(nodes=nodes)) == {"train": [0, 1], "test": [2]}
    assert roles(table(nodes.replace(",a,", ",7,"))) == {"train": [0, 1], "test": [2]}


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("split", ["train", "holdout", "test"], "`holdout` is no role"),
        ("split", ["0", "1", "2"], "`0` is no role"),
        ("train_mask,test_mask", ["1,0", "1,1", "0,1"], "row 3"),
        ("train_mask", ["1", "2", "0"], "neither true nor false"),
        ("split_0,split_1", ["train,test", "test,train", "test,test"], "one split only"),
    ],
)
def test_roles_that_cannot_be_used_whole_are_refused(header, rows, cause):
    rows = [f"{n},7,{own}" for n, own in enumerate(rows)]
    assert cause in refusal(table, "\n".join([f"x,y,{header}", *rows]))


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("is_valid", "1 0 1"),
        ("job", "dev test dev"),
        ("test", "0.3 0.1 7"),
        ("by", "train car bus"),
    ],
)
def test_other_columns_state_no_roles(header, rows):
    rows = [f"{n},7,{own}" for n, own in enumerate(rows.split())]
    assert table("\n".join([f"x,y,{header}", *rows])).masks == {}


def test_a_column_of_roles_is_never_taken_for_a_field():
    nodes = "id,a,train_mask,y\n1,5,1,a\n2,6,0,b\n3,7,1,a\n"
    assert "1 to spare" in refusal(graph, nodes=nodes, spec=GRAPH.replace("scalar", "scalar[2]"))


def test_the_roles_of_edges_graphs_and_meshes_are_obeyed():
    edges = "source,target,split,y\n1,2,test,a\n2,3,train,b\n3,4,val,a\n"
    found = graph(edges, "id,x\n1,1\n2,2\n3,3\n4,4\n", ON_EDGES)
    assert roles(found) == {"train": [1], "valid": [2], "test": [0]}
    assert len(found.masks["test"]["y"]) == 6
    assert "a column `split`" in refusal(read, {"test_edges.csv": "1,2\n"}, ON_EDGES)
    whole = MESH.replace("on v = local(positions, within=along(e))", "")
    files = {"a.off": OFF, "b.off": OFF, "labels.csv": "file,t,split\nb,1,train\na,2,test\n"}
    found = read_dataset(folder(files, "meshes"), analyse_text(whole))
    assert roles(found, "t") == {"train": [1], "test": [0]}
    bare = whole.replace("input positions: scalar[3] on v", "locality near = along(e)")
    files = {"a.g6": "Bg\nB_\n", "labels.csv": "split,t\ntest,1\ntrain,2\n"}
    found = read_dataset(folder(files, "graphs"), analyse_text(bare))
    assert roles(found, "t") == {"train": [1], "test": [0]}


def test_the_stated_test_rows_are_the_ones_that_are_scored():
    rows = [f"{n % 7},{n % 5 + 1000 * (n > 35)},{'test' if n > 35 else 'train'}" for n in range(40)]
    write("t.gdl", TABLE)
    write("t.csv", "\n".join(["x,y,split", *rows]))
    assert train("t.gdl", "t.csv").metrics["test"]["y"]["mae"] == pytest.approx(1000, abs=10)


@pytest.mark.parametrize("index", ["1,2\n3,4\n", "1\n2 3 4\n", "1 2 3\n4\n", "1\n2\n3\n4\n"])
def test_an_index_is_read_whole(index):
    assert roles(graph(test_txt=index)) == {"test": [0, 1, 2, 3]}


def test_an_index_beside_labels_is_read_by_its_ids_or_refused():
    assert roles(graph(test_txt="1,b\n4,a\n")) == {"test": [0, 3]}
    assert "head the column of ids" in refusal(graph, test_txt="3,1\n4,1\n")
    assert "is empty" in refusal(graph, test_txt="id\n")
    assert "`9` is not the id" in refusal(graph, test_txt="1,2\n3,9\n")


def test_a_table_of_roles_is_obeyed_and_a_packed_index_is_refused():
    assert roles(graph(split_csv="id,split\n4,test\n2,train\n")) == {"train": [1], "test": [3]}
    assert "`test.npy`" in refusal(graph, test_npy="")


# An input that holds its target.

LEAK = "model L { input x: scalar[2]  output y: scalar[%d]  data { x = %s  y = %s } }"


@pytest.mark.parametrize(
    ("x", "y"), [("range(0, 2)", "1"), ('["a", "b"]', "1"), ("[0, 1]", '"B"'), ('[0, "b"]', '"b"')]
)
def test_an_input_may_not_include_the_targets_column(x, y):
    assert "both read column `b`" in refusal(table, "a,b,c\n1,2,3\n", LEAK % (1, x, y))


def test_nor_the_targets_array():
    np.savez("data.npz", a=[1.0, 2.0], b=[3.0, 4.0])
    blueprint = analyse_text(LEAK % (1, '["a", "b"]', '"b"'))
    assert "both read `b`" in refusal(read_dataset, Path("data.npz"), blueprint)


def test_an_autoencoder_reads_its_input_twice():
    arrays = table("a,b\n1,2\n", LEAK % (2, "[0, 1]", '["a", "b"]')).arrays
    assert arrays["x"].tolist() == arrays["y"].tolist() == [[1, 2]]


# Every row is used, counted or refused.


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_a_row_may_start_with_a_hash(separator):
    nodes = "id,x,y\nn1,1,a\n#ai,2,b\n# drawn by hand\nn3,3,a\n".replace(",", separator)
    found = graph("source,target\n#ai,n1\n# n1,n1\nn1,n3\n".replace(",", separator), nodes)
    assert found.arrays["x"].tolist() == [1, 2, 3]
    assert links(found) == both_ways((0, 1), (0, 2))
    assert sum("1 comment line" in note for note in found.notes) == 2


def test_a_comment_with_the_cells_of_a_row_is_refused():
    assert "row 7 starts like a comment" in refusal(graph, nodes=NODES + "# 6,6,a\n")


def test_numpys_header_in_a_comment_names_the_columns():
    found = graph(nodes="# id y x\n1 a 5\n2 b 6\n3 a 7\n")
    assert found.arrays["x"].tolist() == [5, 6, 7]


@pytest.mark.parametrize("last", ['"three', 'three"', '"three"'])
def test_an_unclosed_quote_does_not_swallow_rows(last):
    text = f'x\ty\tremark\n1\t1\t"one\n2\t2\ttwo\n3\t3\t{last}\n4\t4\tfour\n'
    assert "data.csv:2: error[E400]: a quoted cell is never closed" in refusal(table, text)


def test_a_quoted_cell_may_span_lines_and_a_quote_may_mean_inches():
    text = 'x,remark,y\n1,"one, or\ntwo, ""or"", three",1\n2,5" disk,2\n3,3" disk,3\n'
    assert table(text).arrays["y"].tolist() == [1, 2, 3]


def test_an_empty_cell_in_a_single_column_is_a_row():
    assert "row 3, column `x`" in refusal(table, 'x\n1\n""\n3\n', targets=False)
    found = read({"m.off": OFF, "m.csv": 't\n""\n1\n""\n3\n'}, MESH)
    np.testing.assert_equal(found.arrays["t"], [np.nan, 1, np.nan, 3])
    assert "`t` lacks 2 of its 4 targets" in found.notes[-1]


def test_empty_rows_and_titles_are_counted():
    notes = table("Harvest\nx,y\n1,2\n,\n3,4\n,\n").notes
    assert notes == ("the data starts in row 3", "reading skips 1 empty row, from row 4 on")


def test_rows_that_sorting_left_above_the_header_are_refused():
    assert "row 1 reads as data" in refusal(table, "1,2\nx,y\n3,4\n")


@pytest.mark.parametrize("first", ["x,1,a", "1,1,", "1,1,NA"])
def test_an_odd_first_node_is_no_header(first):
    assert graph("2,3\n", f"{first}\n2,2,a\n3,3,b\n").arrays["x"].tolist() == [1, 2, 3]


# Edges.

MATRIX = "%%%%MatrixMarket matrix coordinate real %s\n5 5 3\n2 1 1.0\n3 2 1.0\n5 4 1.0\n"


@pytest.mark.parametrize(
    "edges",
    [
        '"from" "to"\n"1" 1 2\n"2" 2 3\n"3" 4 5\n',
        '"V1" "V2"\n"1" 1 2\n"2" 2 3\n"3" 4 5\n',
        '"","from","to"\n"1",1,2\n"2",2,3\n"3",4,5\n',
        MATRIX % "symmetric",
        "# Undirected graph\n1 2\n2 1\n2 3\n4 5\n",
        "% sym unweighted\n1 2\n2 1\n2 3\n4 5\n",
        "1.0,2.0\n02,3\n4e0,5\n",
    ],
)
def test_other_programs_lists_give_the_same_edges(edges):
    assert links(graph(edges)) == both_ways((0, 1), (1, 2), (3, 4))


@pytest.mark.parametrize(
    ("edges", "cause"),
    [
        ("from to\n1 1 2\n2 2 3\n3 4 5\n", "row 2 has 3 cells"),
        ("V1 V2\n1 1 2\n2 2 3\n3 4 5\n", "a row's number"),
        ((MATRIX % "general")[:-8], "line of sizes"),
        ("# The undirected form of a directed graph\n1 2\n", "both directed and undirected"),
        (MATRIX % "skew-symmetric", "no list of edges"),
    ],
)
def test_lists_that_would_give_wrong_edges_are_refused(edges, cause):
    assert cause in refusal(graph, edges)


def test_matrix_market_counts_from_1_where_the_nodes_count_from_0():
    found = graph(MATRIX % "general", "x,y\n" + "1,a\n" * 5)
    assert links(found) == [(1, 0), (2, 1), (4, 3)]


def test_long_ids_are_not_rounded():
    nodes = "id,x,y\n1234567890123456789,1,a\n5,2,b\n"
    assert "is not the id" in refusal(graph, "source,target\n1234567890123456700,5\n", nodes)
    assert links(graph("source,target\n1234567890123456789.0,5\n", nodes)) == both_ways((0, 1))


@pytest.mark.parametrize(
    ("heading", "is_directed"),
    [
        ("# Directed graph (each unordered pair of nodes is saved once): web.txt", True),
        ("% asym unweighted", True),
        ("# directed: True", True),
        ("# directed=false", False),
        ("# A graph that is not directed", False),
        ("# redirected pages, and films directed by one person", False),
    ],
)
def test_a_list_is_as_directed_as_it_says(heading, is_directed):
    found = graph(f"{heading}\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n")
    assert links(found) == ([(0, 1), (1, 2)] if is_directed else both_ways((0, 1), (1, 2)))


def test_pandas_header_of_numbers_is_no_edge():
    nodes = "x,y\n" + "1,a\n" * 60
    assert links(graph("0,1\n5,7\n7,5\n2,9\n9,2\n", nodes)) == both_ways((5, 7), (2, 9))
    assert links(graph("# saved\n0,1\n0,1\n5,7\n", nodes)) == both_ways((0, 1), (5, 7))
    assert links(graph("u,v,w\nv,t,3\n", "id,x,y\nt,1,a\nu,1,a\nv,1,a\n")) == both_ways((0, 2))
    far = "".join(f"{n},{n + 29}\n" for n in range(2, 30))
    assert "may be an edge, or pandas' header" in refusal(graph, "0,1\n" + far, nodes)
    ring = "".join(f"{n},{(n + 1) % 60}\n" for n in range(60))
    assert len(links(graph(ring, nodes))) == 120


def test_pandas_header_of_numbers_is_no_sample():
    spec = LEAK % (1, "[0, 1]", "2")
    assert table("0,1,2\n0.5,7.0,1.5\n0.25,3.0,1.0\n", spec).num_samples == 2
    labelled = LEAK.replace("[2]", "[3]") % (1, "range(0, 3)", "3")
    assert table("0,1,2,price\n4,4,1,9\n", labelled).num_samples == 1
    assert table("0,1,2\n1,5,3\n2,4,1\n", spec).num_samples == 3
    assert "may be a sample" in refusal(table, "0,1,2\n9,5,3\n4,4,1\n7,7,7\n", spec)


# Meshes, and other content.


@pytest.mark.parametrize(
    "text",
    [
        "id,t\n3,13\n2,12\n1,11\n0,10\n",
        "t,vertex\n12,3\n10,1\n13,4\n11,2\n",
        ",t\n1,11\n0,10\n2,12\n3,13\n",
        "t\n10\n11\n12\n13\n",
    ],
)
def test_a_meshs_table_goes_by_its_ids(text):
    assert read({"m.off": OFF, "m.csv": text}, MESH).arrays["t"].tolist() == [10, 11, 12, 13]


def test_ids_that_are_not_the_vertices_are_refused():
    files = {"m.off": OFF, "m.csv": "id,t\n3,13\n3,12\n1,11\n0,10\n"}
    assert "do not tell which vertex" in refusal(read, files, MESH)


def test_the_meshes_of_a_folder_share_their_columns_and_words():
    spec = MESH.replace("t: scalar", "t: category(3)")
    files = {"a.csv": "t\nleg\nleg\nseat\nseat\n", "b.csv": "t\narm\nleg\nleg\narm\n"}
    found = read(files | {"a.off": OFF, "b.off": OFF}, spec)
    assert found.arrays["t"].tolist() == [1, 1, 2, 2, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("name", "text"),
    [("m.obj", "# Größe\nv 0 0 0\nv 1 0 0\nv 0 1 0\ng tête\nf 1 2 3\n"), ("m.off", "# é\n" + OFF)],
)
def test_a_meshs_comments_may_be_in_any_encoding(name, text):
    Path(name).write_bytes(text.encode("latin-1"))
    found = read_dataset(Path(name), analyse_text(MESH), targets=False)
    assert found.arrays["positions"][:3].tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (["cat/1.png", "cat/2.png", "dog/1.png"], "`cat/` and `dog/`, with 3 images"),
        (["1.jpg"], "1 image"),
        (["prices.csv"], "give a table by its own path"),
        (["MUTAG/raw/MUTAG_A.txt"], "the folder that has the data itself"),
    ],
)
def test_a_folder_of_something_else_is_called_what_it_is(files, said):
    assert said in refusal(read, dict.fromkeys(files, ""), TABLE)

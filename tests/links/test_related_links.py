"""Queries on related tables, whose files of pairs are read as the edges' own table is."""

import numpy as np
import pandas as pd
import pytest

import gdldsl
from gdldsl import GdlError
from tests.editor.pages import gdlc
from tests.links.graphs import rows_of, task_of
from tests.support import spec

BODY = """
domain users = set() domain films = set()
domain rated = edges(users, films) domain asked = queries(rated)
input user: category(3, other=true) on users input year: scalar on films
output stars: scalar on asked = dot(source(linear(user), asked), target(linear(year), asked))
data {
  films = table("films.csv", id="id")
  rated = table("r.dat", source=0, target=1, separator="::", header=false, encoding="cp1252")
  user = 0 stars = 2
}"""
WORDED = BODY.split("output")[0] + "output stars: category(3, other=true) on asked data"
WORDED += BODY.split("data")[1]
FILMS = ["007", "7", "Léon", "@home", *"abcdefgh"]
RATED = {"al": FILMS[:1], "bo": FILMS[1:2], "zoë": FILMS[1:], "yan": FILMS[2:]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ratings")
    pd.DataFrame({"id": FILMS, "year": range(12)}).to_csv(folder / "films.csv", index=False)
    rows = [f"{u}::{f}::{n % 3}::{n}" for u in RATED for n, f in enumerate(RATED[u])]
    (folder / "r.dat").write_text("\n".join(rows), "cp1252")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    return gdldsl.train(spec(BODY), folder, folder / "run", epochs=1, device="cpu")


def written(folder, text):
    (folder / "pairs.dat").write_text(text, "cp1252")
    return folder / "pairs.dat"


def named(subset):
    ids, (users, films) = subset.dataset.ids, rows_of(subset)
    return list(zip(ids["users"][users], ids["films"][films], strict=True))


def test_a_test_file_has_the_tables_form_and_may_name_new_keys(folder, tmp_path):
    test = written(tmp_path, "al::7::5::1\nbo::007::4::1\nnew::Léon::3::1\nbo::::1::1\n")
    fold, _, notes = task_of(BODY, folder, test=test)
    assert named(fold.test) == [("al", "7"), ("bo", "007"), ("new", "Léon")]
    data = fold.test.dataset
    assert data.dense("stars")[-3:].tolist() == [5, 4, 3] and data.dense("stars").dtype == "f4"
    assert any("gains 1 element" in note for note in notes)
    assert any("no edge for 1 row" in note for note in notes)
    # The ids with a class are those that rate the most.
    assert set(data.record.classes["user"]) == {"zoë", "yan", "<other>"}
    assert (data.dense("user") == 2).tolist() == [True, True, False, False, True]


def test_held_out_targets_get_the_classes_of_training(folder, tmp_path):
    test = written(tmp_path, "al::7::9::1\nal::a::9::1\nbo::007::0::1\n")
    data = task_of(WORDED, folder, test=test)[0].test.dataset
    words = np.array(data.record.classes["stars"])[data.dense("stars")[-3:]]
    assert words.tolist() == ["<other>", "<other>", "0"]


def test_held_out_rows_keep_their_weights(folder, tmp_path):
    body = BODY + "train { weight_by = 3 }"
    for text, weight in (("al::7::5::0.5\n", 0.5), ("al::7::5\n", 1)):
        data = task_of(body, folder, test=written(tmp_path, text))[0].test.dataset
        assert data.annotations["weight_by"].values[-1] == weight


@pytest.mark.parametrize(
    ("text", "words"),
    [("al::a::1\nal::07::1\n", r"pairs.dat:2.*`07` is not an id"), ("al::a\n", "for `stars`")],
)
def test_a_bad_pair_is_named_with_its_file(folder, tmp_path, text, words):
    with pytest.raises(GdlError, match=words):
        task_of(BODY, folder, test=written(tmp_path, text))


def test_no_row_is_taken_for_the_header_of_an_output_that_has_no_column(tmp_path):
    body = (
        BODY.split("input")[0] + "locality near = along(rated) output likes: category(2) on asked"
    )
    body += ' data { rated = table("r.csv", source=0, target=1) }'
    (tmp_path / "r.csv").write_text("\n".join(f"{n + 5},{n % 7 + 3}" for n in range(20)))
    assert task_of(body, tmp_path)[0].train.dataset.dense("rated").shape == (2, 20)


def test_the_best_targets_have_ids_and_can_be_asked_again(run, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = f"gdlc predict {run.folder} --data {folder}"
    assert gdlc(f"{command} --top 12 -o top.csv")[0] == 0
    assert gdlc(f"{command} --queries top.csv -o again.csv")[0] == 0
    top, again = (pd.read_csv(f"{name}.csv", dtype={"target": str}) for name in ("top", "again"))
    pd.testing.assert_frame_equal(top, again, atol=1e-5)
    found = set(zip(top["source"], top["target"].str.lstrip("'"), strict=True))
    assert found == {(user, f) for user in RATED for f in FILMS if f not in RATED[user]}


def test_pairs_from_python_are_ids_and_an_array_is_in_doubt(run, folder, tmp_path):
    expected = run.table(folder, queries=written(tmp_path, "zoë::007\nnew::7\n"))
    assert expected[["source", "target"]].values.tolist() == [["zoë", "007"], ["new", "7"]]
    for frame in (expected, pd.DataFrame([["zoë", "007"], ["new", "7"]])):
        pd.testing.assert_frame_equal(run.table(folder, queries=frame), expected)
    with pytest.raises(GdlError, match="positions in `films`, or its ids"):
        run.predict(folder, queries=np.array([[0], [7]]))


def test_python_tells_of_rows_that_get_no_answer(run, folder, capsys):
    frames = {"films": pd.read_csv(folder / "films.csv", dtype={"id": str})}
    frames["r"] = pd.DataFrame([["al", "7"], ["al", None], ["bo", "a"]])
    assert len(run.predict(frames)["stars"]) == 2
    assert "no edge for 1 row" in capsys.readouterr().err


def test_an_ensembles_spread_ranks_no_pairs(folder, tmp_path):
    body = WORDED.replace("on asked", "on asked = local(user, year, depth=1, width=4)")
    run = gdldsl.train(spec(body + "train { ensemble = 2 }"), folder, tmp_path / "run", epochs=1)
    with pytest.raises(GdlError, match="no order to rank pairs by"):
        run.table(folder, top=1)


def test_a_set_with_no_table_has_no_targets(folder):
    body = BODY.replace("data {", "output who: scalar on users = linear(user) data { who = 0")
    with pytest.raises(GdlError, match="`users` has none"):
        task_of(body, folder)

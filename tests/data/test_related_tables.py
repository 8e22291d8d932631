"""`table(...)`: sets and edges from tables with ids and foreign keys."""

import numpy as np
import pandas as pd
import pytest

import gdldsl
from gdldsl.analysis import rebind
from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import analyse_text
from gdldsl.data.footprint import writer_beside
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError
from tests.support import spec

SHOP = """
domain people = set() domain orders = set(within=people) domain boss = edges(people)
input town: category(3, other=true) on people input price: scalar on orders
locality near = along(boss)
output late: category(["no", "yes"]) on orders
data {
  people = table("people.csv", id="Id")
  orders = table("orders.csv", parent="Buyer")
  boss = table("people.csv", source="Id", target="Boss")
}"""
LONG = "9007199254740993"
PEOPLE = f"Id,Town,Boss\n007,Ely,7\n7,Rye,\n1.0,Ely,007\n1,Ely,1.0\n{LONG},Rye,NULL\nAnn,Hay,7.0\n"
ORDERS = f"Buyer,Price,Late\n{LONG},1.5,no\n1.0,2,yes\n1,3,\n007,4,no\nAnn,5,yes\n"
RATINGS = """
domain users = set() domain films = set() domain rated = edges(users, films)
input user: category(9, other=true) on users
output stars: scalar on rated
data { rated = table("r.dat", source=0, target=1 FORM) user = 0 stars = 2 }"""


@pytest.fixture
def read(tmp_path):
    def read(files=None, body=SHOP, encoding="utf-8", **options):
        for name, text in ({"people.csv": PEOPLE, "orders.csv": ORDERS} | (files or {})).items():
            (tmp_path / name).write_text(text, encoding)
        return read_dataset(tmp_path, analyse_text(spec(body)), **options)

    return read


def assert_is_the_shop(data):
    assert data.ids["people"].tolist() == ["007", "7", "1.0", "1", LONG, "Ann"]
    assert data.arrays["boss"].tolist() == [[0, 2, 3, 5], [1, 0, 2, 1]]
    assert data.parents["orders"].tolist() == [4, 2, 3, 0, 5]
    assert data.arrays["price"].tolist() == [1.5, 2, 3, 4, 5]
    assert data.arrays["late"].tolist() == [0, 1, -1, 0, 1]
    assert data.arrays["town"].tolist() == [0, 1, 0, 0, 1, 2]


def test_ids_are_text_and_empty_keys_are_counted(read):
    data = read()
    assert_is_the_shop(data)
    assert "`boss` has no edge for 2 rows with an empty key, from row 3 on" in data.notes[0]


def test_a_file_reads_the_same_however_it_was_saved(read):
    orders = "Orders of May\n\n" + ORDERS.replace(",", ";").replace("1.5", "1,5").upper()
    data = read({"orders.csv": orders, "people.csv": PEOPLE.replace(",", "\t")})
    assert_is_the_shop(data)
    assert any("such as `ANN`" in note for note in data.notes)
    stated = SHOP.replace('id="Id"', 'id="Id", separator="::", encoding="cp1252"')
    files = {"people.csv": PEOPLE.replace(",", "::").replace("Hay", "Häy, Wales")}
    assert_is_the_shop(read(files, stated, "cp1252"))


@pytest.mark.parametrize(
    ("name", "old", "new", "line", "words"),
    [
        ("people.csv", "Rye,NULL", "Rye,8", 6, "`8` is not an id of `people` in `people.csv`"),
        ("people.csv", "Ann,", "007,", 7, "`007` is repeated: row 2"),
        ("people.csv", "Ann,", ",", 7, "has no id"),
        ("people.csv", "Ely,7\n", "Ely,Kent,7\n", 2, "has 4 cells"),
        ("orders.csv", LONG, "9007199254740992.0", 2, "not an id"),
        ("orders.csv", "007,", "07,", 5, "ids are text"),
        ("orders.csv", "Ann,", ",", 6, "has no parent"),
        ("orders.csv", "Buyer", "Buyers", 1, "did you mean `Buyers`"),
    ],
)
def test_a_bad_row_is_named_with_its_file(read, name, old, new, line, words):
    with pytest.raises(GdlError, match=words) as failure:
        read({name: {"people.csv": PEOPLE, "orders.csv": ORDERS}[name].replace(old, new)})
    span = failure.value.diagnostics[0].span
    assert span.path.endswith(name) and span.line == line


def test_a_target_that_is_a_key_is_refused(read):
    with pytest.raises(GdlError, match="`late` and the `parent` of `orders` both read"):
        read(body=SHOP.replace("data {", 'data { late = "Buyer"'))


def test_an_edge_is_given_its_own_target_only_under_queries(read):
    body = RATINGS.replace(" FORM)", ", header=false) given = 2") + "input given: scalar on rated"
    body, files = body + " locality near = along(rated)", {"r.dat": "1,5,3\n2,5,4\n"}
    with pytest.raises(GdlError, match=r"(?s)`stars` and the input `given`.*queries\(rated\)"):
        read(files, body)
    body = body.replace("stars: scalar on rated", "stars: scalar on q  domain q = queries(rated)")
    assert read(files, body).arrays["stars"].tolist() == [3, 4]


def test_a_key_that_is_asked_about_must_not_be_an_input_too(read):
    body = SHOP + "domain asked = queries(boss) output leads: category(2) on asked"
    assert read(body=body.replace("data {", 'data { town = "Id"')).record.drawn == ("leads",)
    with pytest.raises(GdlError, match="asks about, and the input `town` both read column `Boss`"):
        read(body=body.replace("data {", 'data { town = "Boss"'))


def test_a_set_with_no_table_is_its_keys_and_a_doubtful_header_must_be_stated(read):
    files = {"r.dat": "0 1  2\n5 1 4\n0 9 3\n"}
    with pytest.raises(GdlError, match="row 1 may be a header, or data"):
        read(files, RATINGS.replace("FORM", ', separator=" "'))
    data = read(files, RATINGS.replace("FORM", ', separator=" ", header=false'))
    assert {n: ids.tolist() for n, ids in data.ids.items()} == {
        "users": ["0", "5"],
        "films": ["1", "9"],
    }
    assert data.arrays["rated"].tolist() == [[0, 1, 0], [0, 0, 1]]
    assert data.arrays["stars"].tolist() == [2, 4, 3] and data.arrays["user"].tolist() == [0, 1]
    data = read(files, RATINGS.replace("FORM", ', separator=" ", header=true'))
    assert data.arrays["stars"].tolist() == [4, 3]


def test_a_later_file_without_the_target_keeps_its_keys(read):
    body = RATINGS.replace("target=1 FORM", "target=2").replace("stars = 2", "stars = 1")
    record = read({"r.dat": "1,5,7\n2,4,9\n"}, body).record
    data = read({"r.dat": "1,7\n2,9\n"}, body, record=record, targets=False)
    assert data.ids["films"].tolist() == ["7", "9"]
    record = read({"r.dat": "1,5,7,8\n2,4,9,8\n"}, body).record
    with pytest.raises(GdlError, match="its keys cannot be found"):
        read({"r.dat": "1,7,8\n2,9,8\n"}, body, record=record, targets=False)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (', id="Id"', "", "needs `id`, by which `orders` names"),
        ('parent="Buyer"', 'id="Buyer"', "needs `parent`"),
        ('id="Id"', 'id="Id", source="Id"', "no use for `source`"),
        ('id="Id"', 'id="Id", header=false', "its columns have no names"),
        ('id="Id"', 'id="Id", encoding="rot13"', "no encoding"),
        ('"orders.csv"', '"../orders.csv"', "within the data folder"),
        ('orders = table("orders.csv", parent="Buyer")', "", "`orders` has none"),
        ('table("orders.csv", parent="Buyer")', '"orders.csv"', "whose source is a call"),
        ("data {", 'data { price = table("orders.csv")', "`price` is neither"),
        ("data {", "input rate: scalar data {", "no row for `rate`"),
    ],
)
def test_a_table_that_does_not_fit_its_domain_is_refused(old, new, words):
    with pytest.raises(GdlError, match=words):
        analyse_text(spec(SHOP.replace(old, new)))


def test_a_table_can_be_bound_and_no_output_lands_on_one(read, tmp_path):
    blueprint = read({"may.csv": ORDERS.replace("1.5", "9")}).blueprint
    bound = rebind(blueprint, ['orders=table("may.csv", parent="Buyer")'])
    assert read_dataset(tmp_path, bound).arrays["price"][0] == 9
    writer = writer_beside([tmp_path], blueprint, [], overwrite=True)
    with pytest.raises(GdlError):
        writer.check(tmp_path / "orders.csv")
    writer.check(tmp_path / "may.csv")


def test_classes_of_a_parent_leave_out_those_of_held_out_rows(read):
    orders = "Buyer,Price,Late,split\n007,1,no,test\n1.0,2,no,valid\n1,3,no,test\n"
    orders += "7,4,no,train\nAnn,5,yes,train\n"
    (fold,), _ = split_data(read({"orders.csv": orders}))
    assert fold.train.dataset.record.classes["town"] == ("Rye", "Hay", "<other>")


def test_the_train_block_finds_its_column_in_the_tables_that_the_rows_name(read):
    groups = read(body=SHOP + 'train { split_by = "town" }').annotations["split_by"].values
    assert pd.factorize(groups[:, 0])[0].tolist() == [0, 1, 1, 1, 2]
    with pytest.raises(GdlError, match=r"orders.csv:1.*no column `day` for `order_by`"):
        read(body=SHOP + 'train { order_by = "day" }')


def test_a_dict_of_data_frames_is_read_as_the_files_are(tmp_path):
    people = pd.DataFrame({"Id": range(8), "Town": list("aabbccdd"), "Boss": [None, *range(7)]})
    orders = pd.DataFrame({"Buyer": [*range(8)] * 2, "Price": np.arange(16) / 4})
    frames = {"people.csv": people, "orders": orders.assign(Late=["no", "yes"] * 8)}
    text = spec(SHOP.replace('id="Id"', 'id="Id", separator=";"'))
    text = text.replace("other=true", "other=true, missing=true")
    run = gdldsl.train(text, frames, tmp_path / "run", epochs=1)
    people.to_csv(tmp_path / "people.csv", sep=";", index=False)
    orders.to_csv(tmp_path / "orders.csv", index=False)
    assert run.predict(frames)["late"].equal(run.predict(tmp_path)["late"])
    with pytest.raises(GdlError, match=r"row 4 of `people` .* id `4`: `town` is absent"):
        run.predict(frames | {"people.csv": people.replace({"Town": {"c": None}})})
    with pytest.raises(GdlError, match=r"<data>.orders.csv:3:1: .*`8` is not an id"):
        run.predict(frames | {"orders": orders.replace({"Buyer": {1: 8}})})

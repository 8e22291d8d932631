import gzip

import numpy as np
import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError

SPEC = """model M {
  input size: scalar[2]
  input colour: category(["red", "Green"])
  output grade: category([1, 2, 3])
  data { SOURCES }
}"""
BY_NAME = SPEC.replace("SOURCES", 'size = ["width", "height"]')
BY_NUMBER = SPEC.replace("SOURCES", "size = [0, 1] colour = 2 grade = 3")

HEADER = "width,height,colour,grade\n"
ROWS = "1.5,20,red,3\n-0.25,1e3,Green,1\n7,8,red,\n"
CLEAN = HEADER + ROWS
EXPECTED = {"size": [[1.5, 20], [-0.25, 1000], [7, 8]], "colour": [0, 1, 0], "grade": [2, 0, -1]}

RESAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "padded": CLEAN.replace(",", " ,\N{NO-BREAK SPACE} "),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n"),
    "title": "Harvest\nExported by Ann, 3 May\n\n" + CLEAN,
    "title from a spreadsheet": "Harvest,,,\n,,,\n" + CLEAN,
    "upper case": CLEAN.upper(),
    "whole numbers as floats": CLEAN.replace(",3", ",3.0").replace(",1\n", ",1.0\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN.rstrip("\n"),
    "a word for the missing target": CLEAN.replace("red,\n", "red,NA\n"),
    "a column of remarks": CLEAN.replace("\n", ',"one;\ntwo, ""three"""\n'),
}


@pytest.fixture
def read(tmp_path):
    def read(content, spec=BY_NAME, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(path, analyse_text(spec), **options)

    return read


def values(dataset):
    return {name: array.tolist() for name, array in dataset.arrays.items()}


@pytest.mark.parametrize("spec", [BY_NAME, BY_NUMBER], ids=["names", "numbers"])
@pytest.mark.parametrize("variant", RESAVED)
def test_every_spelling_gives_the_same_data(read, variant, spec):
    assert values(read(RESAVED[variant], spec)) == EXPECTED


@pytest.mark.parametrize("above", ["", "Harvest\n", "0,1,2,3\n"])
def test_column_numbers_need_no_header(read, above):
    dataset = read(above + ROWS, BY_NUMBER)
    assert values(dataset) == EXPECTED
    assert dataset.notes[:-1] == (("the data starts in row 2",) if above else ())
    assert dataset.notes[-1].startswith("`grade` lacks 1 of its 3 targets")


def test_gzip(read):
    assert values(read(gzip.compress(CLEAN.encode(), mtime=0))) == EXPECTED


def test_prediction_needs_no_target_column(read):
    dataset = read("colour,height,width\nred,1,2\n", targets=False)
    assert values(dataset) == {"size": [[2, 1]], "colour": [0]}


def test_columns_fill_a_field_in_row_major_order(read):
    spec = """model M {
      domain board = grid(2, 3)
      input x: scalar[2] on board
      output y: scalar on board
      data { x = range(0, 12) y = range(12, 18) }
    }"""
    dataset = read(",".join(map(str, range(5, 23))), spec)
    assert np.array_equal(dataset.arrays["x"], np.arange(5, 17).reshape(1, 2, 2, 3))


SEQUENCES = """model M {
  domain places = grid(4)
  input seq: category(["A", "C", "P", "p"]) on places
  output y: scalar on places
}"""


def test_one_text_column_fills_a_grid_and_exact_case_decides_first(read):
    dataset = read("seq\nACPp\npcaA\n", SEQUENCES, targets=False)
    assert values(dataset) == {"seq": [[0, 1, 2, 3], [3, 1, 0, 0]]}


@pytest.mark.parametrize(
    ("text", "message"), [("ACP", "`ACP` has 3 characters"), ("ACXA", "character 3, `X`")]
)
def test_a_bad_sequence_is_located(read, text, message):
    with pytest.raises(GdlError, match=f"row 3, column `seq`: {message}"):
        read(f"seq\nAAAA\n{text}\n", SEQUENCES, targets=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n1,2,blue,1\n", r"(?s)csv:6:5: .*row 6, column `colour`.*`red` and `Green`"),
        (RESAVED["a column of remarks"] + "1,2,blue,1,\n", "row 9, column `colour`"),
        (CLEAN + "1,,red,1\n", "row 5, column `height`: .*an empty cell"),
        (CLEAN + "1,2 kg,red,1\n", "`2 kg`"),
        (CLEAN + "1,inf,red,1\n", "needs a finite number"),
        (CLEAN + "1,2,red,1.5\n", "`1.5` is not a value of `grade`"),
        (CLEAN + "1,red,1\n", "row 5 has 3 cells"),
        (CLEAN + "1,5,2,red,1\n", "row 5 has 5 cells"),
        (CLEAN + '1,"2,red,1\n', "csv:5: .*never closed"),
        (CLEAN + '1,"1,234",red,1\n', "`1,234`: decimals or thousands"),
        (RESAVED["decimal commas"] + "1.234;2;red;1\n", "row 5, column `width`: `1.234`"),
        ("width;height;colour;grade\n35;1.200;red;1\n", "`1.200`: decimals or thousands"),
        (CLEAN.replace("height", "hight"), "(?s)no column `height`.*did you mean `hight`"),
        (CLEAN.replace("grade", "grade,grade"), "all called `grade`"),
        (ROWS, "no column `width`"),
        (HEADER, "no rows of data"),
        ("", "no rows of data"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged or cut short"),
    ],
)
def test_bad_tables_are_located(read, content, message):
    with pytest.raises(GdlError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,blue,1\n" + ROWS, r"row 1, column 2 \(from 0\): `blue`"),
        ("1,2,red\n", "no column 3 for `grade`"),
        (",width,height,colour\n0,1,red,1\n", "may only number the rows"),
    ],
)
def test_a_doubtful_first_row_is_not_skipped(read, content, message):
    with pytest.raises(GdlError, match=message):
        read(content, BY_NUMBER)


def test_one_fields_decimal_comma_casts_doubt_on_anothers_point(read):
    with pytest.raises(GdlError, match="`1,5` has another mark"):
        read("x;y\n1,5;1.200\n", "model M { input x: scalar  output y: scalar }")


def test_a_missing_file(tmp_path):
    with pytest.raises(GdlError, match=r"absent\.csv: error\[E001\]"):
        read_dataset(tmp_path / "absent.csv", analyse_text(BY_NAME))

import itertools
import json

import pytest

from gdldsl.cli import main
from gdldsl.compiler import compile_file

MARKS = ['x"#', "ö\n}", "b"]
SPEC = f"""# Who has more marks?
model Count {{
  domain row = labels(5)  # in a line
  symmetry cycle(row, [0, 1])
    & negate(lead)  # a slip
  input mark: category({json.dumps(MARKS)}) on row
  output lead: scalar = pool(local(mark, width=8, depth=1), over=row)
  data {{ mark = range(0, 5) lead = 5 }}
}}
"""


@pytest.fixture
def gdlc(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.gdl").write_text(SPEC, encoding="utf-8")
    cells = ['"' + mark.replace('"', '""') + '"' for mark in MARKS]
    rows = itertools.product(range(3), repeat=5)
    lines = (",".join([*(cells[i] for i in row), str(row.count(0) - row.count(1))]) for row in rows)
    (tmp_path / "rows.csv").write_text("\n".join(lines), encoding="utf-8")

    def run(arguments):
        monkeypatch.setattr("sys.argv", ["gdlc", "discover", *arguments.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_the_new_spec_keeps_the_old_text_and_a_second_run_agrees(gdlc, tmp_path):
    code, out, _ = gdlc("m.gdl --data rows.csv -o new.gdl --effort 0.2 --json")
    found, new = json.loads(out), (tmp_path / "new.gdl").read_text(encoding="utf-8")
    assert code == 1 and new == found["spec"]
    assert found["lines"] == [
        "permute(row)",
        'cycle(mark_values, ["x\\"#", "\\u00f6\\n}"]) & negate(lead)',
    ]
    assert compile_file(tmp_path / "new.gdl").group == "S5 x C2, of order 240"
    assert all(words in new for words in ("# Who has", "# in a line", "# a slip", "#> holds: "))
    assert [run["variant"] for run in found["worth"]] == ["model", "twin"] * 2

    code, out, _ = gdlc("new.gdl --data rows.csv -o again.gdl --effort 0.2 --no-worth")
    again = (tmp_path / "again.gdl").read_text(encoding="utf-8")
    assert code == 0 and "found no further symmetry" in out and out.count("(declared)") == 2
    assert "cycle(row, [0, 1]) & negate(lead)" not in again


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o other.gdl", "--overwrite"),
        ("-o m.gdl --overwrite", "would replace this input"),
        ("-o rows.csv --overwrite", "would replace this input"),
        ("--effort 0", "`effort` is 0"),
        ("--effort nan", "`effort` is nan"),
    ],
)
def test_bad_arguments_lose_nothing(gdlc, tmp_path, arguments, message):
    (tmp_path / "other.gdl").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, _, err = gdlc(f"m.gdl --data rows.csv {arguments}")
    assert code == 2 and message in err
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}

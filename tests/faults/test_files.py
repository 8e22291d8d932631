"""No command loses an input, or a file that someone else wrote."""

import json
import os
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from tests.faults.support import gdlc, train, write

LINE = "model Line { input x: scalar  output y: scalar }"
GRAPH = """model G {
  domain nodes = set()  domain links = edges(nodes)  input x: scalar on nodes
  output y: category(["a", "b"]) on nodes = local(x, within=along(links), width=4, depth=1)
}"""
MESH = """model M {
  domain v = set()  input positions: scalar[3] on v  output t: scalar on v = linear(positions)
}"""
SHAPES = """model S {
  domain v = set()  domain e = edges(v)
  output label: scalar = pool(local(within=along(e), width=4, depth=1), over=v)
}"""
BRIEFLY = "--data line.csv --seconds 0.01 --seeds 1 --sizes 4"
CUBE = "OFF\n8 1 0\n" + "".join(f"{i & 1} {i >> 1 & 1} {i >> 2}\n" for i in range(8)) + "3 0 1 2\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("trained")
    write(home / "line.gdl", LINE)
    write(home / "line.csv", "x,y\n" + "".join(f"{i},{2 * i}\n" for i in range(20)))
    nodes = "".join(f"{i},{i},{'ab'[i % 2]}\n" for i in range(20))
    write(home / "graph/nodes.csv", "id,x,y\n" + nodes)
    write(home / "graph/edges.csv", "source,target\n" + "".join(f"{i},19\n" for i in range(19)))
    write(home / "cube.off", CUBE)
    write(home / "cube.csv", "t\n" + "".join(f"{i}\n" for i in range(8)))
    write(home / "shapes.g6", "".join(f"C{chr(63 + i)}\n" for i in range(20)))
    write(home / "shapes_labels.csv", "label\n" + "".join(f"{i}\n" for i in range(20)))
    (home / "shards").mkdir()
    for shard in "ab":
        np.savez(home / f"shards/{shard}.npz", x=np.arange(3.0))
    runs = {"line": (LINE, "line.csv"), "graph": (GRAPH, "graph"), "mesh": (MESH, "cube.off")}
    for name, (spec, data) in (runs | {"shapes": (SHAPES, "shapes.g6")}).items():
        train(spec, home / data, home / "runs" / name)
    return home


@pytest.fixture
def home(trained, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(command, words):
    before = contents()
    status, text = gdlc(command)
    assert contents() == before
    assert status == 2
    assert words in text


def assert_done(command):
    status, text = gdlc(command)
    assert status == 0, text
    return text


@pytest.mark.parametrize(
    ("run", "data", "out"),
    [
        ("graph", "graph", "graph/nodes.csv"),
        ("graph", "graph", "nowhere/../graph/edges.csv"),
        ("mesh", "cube.off", "cube.csv"),
        ("shapes", "shapes.g6", "shapes_labels.csv"),
        ("line", "line.csv", "runs/line/log.csv"),
    ],
)
def test_predictions_never_replace_an_input(home, run, data, out):
    for flag in ("", "--overwrite"):
        assert_refused(f"gdlc predict runs/{run} --data {data} -o {out} {flag}", "this input")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_under_any_name(home, link):
    link("graph/nodes.csv", "alias.csv")
    assert_refused("gdlc predict runs/graph --data graph -o alias.csv", "graph/nodes.csv")


def test_what_a_data_folder_links_to_is_an_input(home):
    Path("graph/nodes.csv").rename("raw.csv")
    Path("graph/nodes.csv").symlink_to("../raw.csv")
    assert_refused("gdlc predict runs/graph --data graph -o raw.csv", "this input")


def test_no_file_of_a_run_is_written(home):
    for file in (path for path in Path("runs/line").rglob("*") if path.is_file()):
        assert_refused(f"gdlc export runs/line -o {file} --format pt2 --overwrite", "this input")


@pytest.mark.parametrize(
    ("run", "data", "out"),
    [
        ("graph", "graph", "graph/test_predictions.csv"),
        ("mesh", "cube.off", "cube.tsv"),
        ("mesh", "cube.off", "labels.csv"),
        ("shapes", "shapes.g6", "predicted_labels.csv"),
    ],
)
def test_predictions_never_land_where_they_would_be_read_as_data(home, run, data, out):
    assert_refused(f"gdlc predict runs/{run} --data {data} -o {out}", "part of the data")


@pytest.mark.parametrize(
    ("run", "data", "out"),
    [
        ("graph", "graph", "graph/predictions.csv"),
        ("graph", "graph", "graph/predictions.npz"),
        ("mesh", "cube.off", "cube_predicted.tsv"),
        ("line", "line.csv", "runs/line/predictions.csv"),
        ("line", "shards", "shards/predictions.csv"),
        ("line", "shards", "each"),
    ],
)
def test_predictions_may_lie_beside_the_data_and_replace_earlier_ones(home, run, data, out):
    before = contents()
    for _ in range(2):
        assert_done(f"gdlc predict runs/{run} --data {data} -o {out}")
    assert before.items() < contents().items()


def test_a_link_to_earlier_predictions_stays_a_link(home):
    write("kept.csv", "\ufeffy\r\n1\r\n").chmod(0o600)
    os.symlink("kept.csv", "out.csv")
    assert_done("gdlc predict runs/line --data line.csv -o out.csv")
    assert Path("out.csv").is_symlink()
    assert len(Path("kept.csv").read_text().split()) == 21
    assert Path("kept.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("predict runs/line --data line.csv -o notes.csv", "notes.csv"),
        ("predict runs/line --data line.csv -o notes.npz", "notes.npz"),
        ("predict runs/line --data shards -o each", "each/b.npz"),
        ("compile line.gdl --no-check -o .", "line.py"),
        ("compile line.gdl --no-check -o . --emit ir", "line.json"),
        ("explain line.gdl --no-check --html index.html", "index.html"),
        ("new set notes.gdl", "notes.gdl"),
    ],
)
def test_another_file_is_replaced_only_with_overwrite(home, command, file):
    write(file, "y,remark\n1,mine\n")
    if file.endswith(".npz"):
        np.savez(file, y=[1], remark=[2])
    mine = Path(file).read_bytes()
    assert_refused(f"gdlc {command}", "--overwrite")
    assert_done(f"gdlc {command} --overwrite")
    assert Path(file).read_bytes() != mine


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (f"ablate line.gdl {BRIEFLY} -o out", "out/curves.png"),
        (f"ablate line.gdl {BRIEFLY} -o out", "out/ablated.gdl"),
        ("transfer line.gdl --plot figure.png", "figure.png"),
        ("check line.gdl --save .", "replay.py"),
    ],
)
def test_long_commands_refuse_before_their_work(home, command, file):
    write("line.gdl", LINE.replace("}", "symmetry negate(x) & negate(y) }"))
    write(file, "mine")
    assert_refused(f"gdlc {command}", f"{file}: error[E001]")


def test_a_command_replaces_its_own_output():
    for name in ("Line", "Other"):
        write("m.gdl", LINE.replace("Line", name))
        assert_done("gdlc compile m.gdl --no-check -o . --emit ir")
        assert_done("gdlc explain m.gdl --no-check --html m.html")
    assert json.loads(Path("m.json").read_text())["name"] == "Other"
    assert sorted(map(str, contents())) == ["m.gdl", "m.html", "m.json", "m.py"]


def test_a_spec_is_never_compiled_onto_itself():
    write("m.py", LINE)
    assert_refused("gdlc compile m.py --no-check -o .", "this input")


def test_each_edited_module_is_kept():
    write("m.gdl", LINE)
    assert_done("gdlc compile m.gdl --no-check -o .")
    fresh = Path("m.py").read_text()
    header, rest = fresh.split("\n", 1)
    edits = {"m.py.bak": fresh + "# mine\n", "m.py.2.bak": "import os\n" + fresh}
    edits["m.py.3.bak"] = rest  # as a release without checksums wrote it
    for name, text in edits.items():
        write("m.py", text)
        assert name in assert_done("gdlc compile m.gdl --no-check -o .")
    assert {name: Path(name).read_text() for name in edits} == edits
    assert Path("m.py").read_text() == fresh
    assert f"gdlc {version('gdldsl')}" in header


def test_other_line_ends_are_no_edit():
    write("m.gdl", LINE)
    assert_done("gdlc compile m.gdl --no-check -o .")
    Path("m.py").write_bytes(Path("m.py").read_bytes().replace(b"\n", b"\r\n"))
    assert_done("gdlc compile m.gdl --no-check -o .")
    assert sorted(map(str, contents())) == ["m.gdl", "m.py"]

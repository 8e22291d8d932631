import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import gdldsl
from gdldsl.cli import progress
from gdldsl.studies.relevance import descent, distortion, survey
from tests.editor.pages import gdlc
from tests.studies.relevance.support import run_of, saved
from tests.support import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
COMMAND = "gdlc relevance run --data data.npz --restarts 2 --samples 0 --device cpu"


@pytest.fixture(autouse=True)
def shortest_search(short_search, monkeypatch, tmp_path):
    monkeypatch.setattr(descent, "STEPS", 2)
    monkeypatch.setattr(distortion, "MOST_DRAWS", 4)
    monkeypatch.setattr(survey, "DONORS", 3)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stored():
    shutil.copytree(FIXTURES / "format-1-graph", ".", dirs_exist_ok=True)


def test_it_writes_what_python_returns_and_replaces_only_its_own_files(stored, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    code, printed = gdlc(f"{COMMAND} -o found.npz --html page.html")
    assert code == 0 and "explaining data.npz" in printed and "sample 1 of 1" in printed
    expected = gdldsl.open_run("run").relevance("data.npz", samples=[0], restarts=2)
    np.testing.assert_equal(dict(np.load("found.npz")), {n: x.numpy() for n, x in expected.items()})
    assert gdlc(f"{COMMAND} -o found.npz --html page.html")[0] == 0
    np.savez("inputs.npz", **np.load("found.npz"))  # a user's file, with the same names
    for target in ("-o inputs.npz", "-o found.npz --html inputs.npz", "-o data.npz --overwrite"):
        code, printed = gdlc(f"{COMMAND} {target}")
        assert code == 2 and "E001" in printed and "explaining" not in printed
    assert gdlc(f"{COMMAND} -o inputs.npz --overwrite")[0] == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-o found.csv", "end the name in `.npz`"),
        ("-o a.npz --html a.npz", "the page would replace the arrays"),
        ("-o a.npz --samples 3-1", "is not a list of numbers"),
        ("-o a.npz --samples 0-99999999999", "there is no sample 99999999999"),
        ("-o a.npz --input nothing", "reads no input or edges `nothing`"),
        ("-o a.npz --restarts 0", "from 1 to 1,024"),
    ],
)
def test_a_bad_argument_is_refused(options, words, stored):
    code, printed = gdlc(f"{COMMAND} {options}")
    assert code == 2 and words in printed and not Path("a.npz").exists()


def test_a_sample_past_the_limit_is_refused(tmp_path):
    run = run_of("domain a = set()  input x: scalar on a  output y: scalar")
    with pytest.raises(gdldsl.GdlError, match="8,193 units, and 1,024 restarts may have 8,192"):
        run.relevance(saved(tmp_path, x=np.zeros(8193)), restarts=1024)
    with pytest.raises(gdldsl.GdlError, match="`y` has a row for each sample"):
        run.relevance("data.npz", rows=[0])


@pytest.mark.parametrize("name", ["sequences", "shards"])
def test_a_released_run_is_explained_in_the_layout_of_its_data(name):
    with tarfile.open(FIXTURES / "released" / "archives" / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")
    (new,) = Path().glob("new*")
    if name == "shards":
        owners = [np.load(shard)["items_batch"] for shard in sorted(new.iterdir())]
        sizes, field = np.concatenate(list(map(np.bincount, owners))), "x"
    else:
        sizes, field = np.load("predictions.npz")["positions_size"], "base"
    code, printed = gdlc(f"{COMMAND} --data {new} --samples {len(sizes) - 2} -o found.npz")
    assert code == 0, printed
    found = np.load("found.npz")
    is_explained = np.repeat(np.arange(len(sizes)) == len(sizes) - 2, sizes)
    assert np.array_equal(~np.isnan(found[field]), is_explained)
    assert np.array_equal(found.get("positions_size", sizes), sizes)


def test_a_prediction_that_rests_on_nothing_is_said_to(tmp_path, capsys):
    run = run_of("input x: scalar  input same: scalar  output y: category(2) = linear(x, same)")
    data = saved(tmp_path, x=np.arange(5.0), same=np.ones(5))
    found = run.relevance(data, samples=[0], restarts=2)
    assert (found["x"][0], found["same"][0]) == (1, 0)
    notes = capsys.readouterr().err
    assert "no other values to put in place of `same`" in notes and "nothing" not in notes
    for weight in run.model.parameters():
        weight.data.zero_()
    run.metrics.update({part: {"y": {"loss": 0.7}} for part in ("test", "baseline")})
    found = run.relevance(data, restarts=2, html="page.html")
    assert not found["x"].any()
    for text in (capsys.readouterr().err, Path("page.html").read_text()):
        assert "5 of 5 samples" in text and "rests on nothing" in text
        assert "no better than a constant" in text


def test_the_page_draws_each_kind_loads_nothing_and_keeps_text_as_text(tmp_path):
    run = run_of(
        "domain a = set()  domain e = edges(a)  domain g = grid(2, 2)  "
        'domain k = labels(["<k>", "l"])'
        '  input x: category(["<b>", "c"]) on a  input board: category(["<i>", "o"]) on g'
        '  input z: scalar on k  locality near = along(e)  output y: category(["<u>", "<s>"])'
    )
    torch.manual_seed(0)
    items = [
        {
            "x": torch.arange(3) % 2,
            "e": [[0, 1], [1, 2]],
            "board": (torch.eye(2) == n).long(),
            "z": torch.randn(2),
        }
        for n in (0, 1)
    ]
    run.relevance(items, restarts=2, html="page.html")
    page = Path("page.html").read_text()
    assert page.count("<svg") == 6 and not re.search(r"<script|src=|href=|<(k|i|u|s)>|<b>\]", page)
    assert all(f"&lt;{text}&gt;" in page for text in "kib") and re.search("is &lt;[us]&gt;", page)

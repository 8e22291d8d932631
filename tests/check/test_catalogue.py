"""Every planted fault is caught and replays, and its twin passes."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from gdldsl.check.harness.replay import replay
from gdldsl.check.orbits.check import check_data
from gdldsl.check.symmetry import thorough
from gdldsl.compiler import compile_file
from gdldsl.diagnostics import GdlError
from gdldsl.verify import audit_model, check_model, save_counterexample
from tests.check.catalogue import FAULTS, LEGS, NEAR, bump, others, squares
from tests.check.orbits.support import dataset, final_boards
from tests.check.symmetry.support import Formula, spec

DOC = Path(__file__).parents[2] / "docs/checking.md"


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.row}: {fault.name}")
def test_a_fault_is_caught_and_its_twin_passes(fault, tmp_path, monkeypatch):
    if fault.row != "A rare fault":  # the others must show without the search for those
        monkeypatch.setattr(thorough, "SAMPLES", 16)
    wrong, right = partial(fault.build, True), partial(fault.build, False)
    twin = check_model(spec(fault.body), right, thorough=True)
    assert twin.passed and not twin.warnings and not twin.inconclusive, twin.render()
    report = check_model(spec(fault.body), wrong, thorough=True)
    titles = [finding.title() for finding in report.failures or report.warnings]
    assert any(title.startswith(fault.title) for title in titles), report.render()
    if fault.title.startswith(("symmetry:", "history", "batch", "finite output")):
        save_counterexample(report, tmp_path)
        assert not replay(wrong, tmp_path / "case.safetensors")
        assert replay(right, tmp_path / "case.safetensors")


def test_the_table_in_the_docs_counts_each_row():
    table = DOC.read_text(encoding="utf-8").partition("## What it catches")[2]
    counts = {row: int(n) for row, n in re.findall(r"^\| ([^|]+) \| (\d+) \|", table, re.M)}
    rows = [fault.row for fault in FAULTS] + OTHER_ROWS
    assert counts == {row: rows.count(row) for row in rows}


# These are caught by the compiler, the readers, the test of the data and the audit.
OTHER_ROWS = [
    "Output forced to zero",
    "A wrong declaration",
    "Labels silently unread",
    "Splits that leak",
    "Jumps",
]


def test_output_forced_to_zero(tmp_path):
    path = tmp_path / "zero.gdl"
    text = "model M { domain s = space(3) symmetry rotate(s) input x: %s output v: vector(s) }"
    path.write_text(text % "vector(s)")
    compile_file(path)
    path.write_text(text % "scalar")
    with pytest.raises(GdlError, match="E303"):
        compile_file(path)


def test_a_wrong_declaration(tmp_path):
    random = np.random.default_rng(0)
    angle, roll = random.normal(size=(40, 2)), random.normal(size=40)
    angle, roll = np.concatenate([angle, angle[:, ::-1]]), np.concatenate([roll, -roll])
    arrays = {"angle": angle, "roll": roll, "y": angle + roll[:, None] * [1, -1]}
    assert check_data(dataset(tmp_path, LEGS, **arrays)).passed
    # With the roll at both signs, the mirror without its sign has pairs to compare.
    arrays = {"angle": np.tile(angle, (2, 1)), "roll": np.concatenate([roll, -roll])}
    arrays["y"] = arrays["angle"] + arrays["roll"][:, None] * [1, -1]
    assert not check_data(dataset(tmp_path, LEGS.replace("& negate(roll)", ""), **arrays)).passed


def test_labels_silently_unread(tmp_path):
    body = "input x: scalar output energy: scalar data { energy = %s }"
    arrays = {"x": np.arange(4.0), "total_energy": np.arange(4.0)}
    dataset(tmp_path, body % '"total_energy"', **arrays)
    with pytest.raises(GdlError, match=r"(?s)totl_energy.*total_energy"):
        dataset(tmp_path, body % '"totl_energy"', **arrays)


@pytest.mark.parametrize("leaks", [True, False])
def test_splits_that_leak(tmp_path, leaks):
    body = """domain board = grid(3, 3) symmetry rotate(board) symmetry mirror(board)
    input mark: category(3) on board output wins: category(2)"""
    boards, wins = final_boards()
    # No move changes the centre, so a split by its mark keeps each orbit whole.
    part = np.arange(len(boards)) % 3 if leaks else boards[:, 1, 1]
    masks = {f"{role}_mask": part == n for n, role in enumerate(["train", "valid", "test"])}
    data = dataset(tmp_path, body, mark=boards, wins=wins, **masks)
    splits = [finding for finding in check_data(data).findings if finding.property == "split"]
    assert any(finding.count for finding in splits) == leaks


@pytest.mark.parametrize(("weigh", "verdict"), [(lambda s: s < 4, "warning"), (bump, "holds")])
def test_a_jump_at_the_cutoff(weigh, verdict):
    def build():
        module = Formula(None)
        module.forward = lambda pos: (weigh(squares(pos)) * others(pos) / (1 + squares(pos))).sum(1)
        return module

    checks = (check for each in audit_model(spec(NEAR), build).findings for check in each.checks)
    assert [check.verdict for check in checks if check.name == "jumps"] == [verdict]

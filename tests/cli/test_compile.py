import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gdldsl.blueprint.model import Blueprint
from gdldsl.cli import main
from gdldsl.cli.app import app
from tests.support import ROOT, SPECS, spec


def gdlc(*arguments):
    return CliRunner().invoke(app, ["compile", *map(str, arguments)])


def test_compile_writes_the_module_and_the_blueprint(tmp_path):
    result = gdlc(SPECS / "deep_set.gdl", "-o", tmp_path / "new", "--emit", "ir")
    assert result.exit_code == 0
    assert "passes the check" in result.output
    assert "class DeepSet(nn.Module)" in (tmp_path / "new" / "deep_set.py").read_text()
    assert Blueprint.from_json((tmp_path / "new" / "deep_set.json").read_text()).name == "DeepSet"


def test_no_check_imports_neither_torch_nor_numpy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "gdldsl", "compile", "--no-check"]
    command += [str(SPECS / "sat.gdl"), "-o", str(tmp_path)]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "lark" in imported
    assert not imported & {"torch", "numpy"}


def test_a_failed_check_exits_1_and_keeps_the_old_module(tmp_path):
    # Without edges or fields, attention has nothing to tell the elements apart by.
    body = (
        'domain a = set()  output y: scalar on a = local(within=everywhere(a), message="attention")'
    )
    (tmp_path / "m.gdl").write_text(spec(body))
    (tmp_path / "m.py").write_text("old")
    result = gdlc(tmp_path / "m.gdl", "-o", tmp_path, "--overwrite")
    assert result.exit_code == 1
    assert "non-constant" in result.output
    assert (tmp_path / "m.py").read_text() == "old"


def test_a_bad_spec_exits_2_and_the_others_are_still_written(tmp_path):
    (tmp_path / "bad.gdl").write_text("model Bad {\n  output y: scaler\n}")
    result = gdlc(tmp_path / "bad.gdl", SPECS / "sat.gdl", "--no-check", "-o", tmp_path / "out")
    assert result.exit_code == 2
    assert f"{tmp_path / 'bad.gdl'}:2:13: error[E105]" in result.output
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["sat.py"]


@pytest.mark.parametrize("case", ["missing", "folder", "out is a file", "same stem"])
def test_bad_paths_exit_2(case, tmp_path, monkeypatch, capsys):
    (tmp_path / "sat.gdl").write_text((SPECS / "sat.gdl").read_text())
    arguments = {
        "missing": [tmp_path / "none.gdl", "-o", tmp_path],
        "folder": [tmp_path, "-o", tmp_path],
        "out is a file": [SPECS / "sat.gdl", "-o", tmp_path / "sat.gdl"],
        "same stem": [SPECS / "sat.gdl", tmp_path / "sat.gdl", "-o", tmp_path],
    }[case]
    monkeypatch.setattr(sys, "argv", ["gdlc", "compile", "--no-check", *map(str, arguments)])
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    assert "error[E00" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["sat.gdl"]

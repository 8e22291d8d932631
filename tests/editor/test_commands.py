import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gdldsl.analysis.registry import CALLS
from gdldsl.cli.app import app
from gdldsl.cli.editing import KINDS
from gdldsl.compiler import compile_file, model_of
from gdldsl.editor.starting import STARTERS
from gdldsl.verify import check_model
from tests.support import ROOT

UNTIDY = b"model M{input x:scalar #caf\xe9\noutput y:scalar}"
TIDY = b"model M {\n  input x: scalar  #caf\xe9\n  output y: scalar\n}\n"


def gdlc(*arguments, given=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=given)


def test_check_writes_nothing_and_fmt_satisfies_it(tmp_path):
    (path := tmp_path / "m.gdl").write_bytes(UNTIDY)
    result = gdlc("fmt", "--check", path)
    assert (result.exit_code, path.read_bytes()) == (1, UNTIDY)
    assert str(path) in result.output
    assert (gdlc("fmt", path).exit_code, path.read_bytes()) == (0, TIDY)
    before = path.stat()
    assert gdlc("fmt", "--check", path).exit_code == gdlc("fmt", path).exit_code == 0
    assert path.stat().st_mtime_ns == before.st_mtime_ns


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_standard_input_keeps_its_mark_and_line_ends(mark, newline):
    untidy, tidy = (mark + text.replace(b"\n", newline) for text in (UNTIDY, TIDY))
    assert gdlc("fmt", "-", given=untidy).stdout_bytes == tidy
    assert [gdlc("fmt", "--check", "-", given=t).exit_code for t in (untidy, tidy)] == [1, 0]


def test_a_folder_with_a_bad_spec_a_link_and_other_files(tmp_path):
    contents = {"a/bad.gdl": b"model  M {\n const = }", "a/b/c.gdl": UNTIDY, "elsewhere": UNTIDY}
    contents |= {"a/notes.txt": UNTIDY, "a/.venv/d.gdl": UNTIDY, "a/locked.gdl": UNTIDY}
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "elsewhere").chmod(0o640)
    (tmp_path / "a/locked.gdl").chmod(0o444)
    (tmp_path / "a/link.gdl").symlink_to(tmp_path / "elsewhere")
    result = gdlc("fmt", tmp_path / "a", tmp_path / "missing.gdl")
    assert result.exit_code == 2
    for report in ("bad.gdl:2:8: error[E100]", "missing.gdl: error[E001]", "read-only"):
        assert report in result.output
    expected = contents | {"a/b/c.gdl": TIDY, "elsewhere": TIDY}
    assert {name: (tmp_path / name).read_bytes() for name in contents} == expected
    assert (tmp_path / "a/link.gdl").is_symlink()
    assert (tmp_path / "elsewhere").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("kind", STARTERS)
def test_a_starter_compiles_without_warnings_and_passes_the_check(kind, tmp_path):
    assert gdlc("new", kind, tmp_path / "my-first_try.gdl").exit_code == 0
    compiled = compile_file(tmp_path / "my-first_try.gdl")
    assert (compiled.blueprint.name, compiled.warnings) == ("MyFirstTry", ())
    assert check_model(compiled.blueprint, compiled.model_class(), resize=model_of).passed
    assert kind in KINDS


@pytest.mark.parametrize("domain", CALLS["domain"])
def test_each_kind_of_domain_has_a_starter(domain):
    assert f"= {domain}(" in gdlc("new", domain.upper()).stdout


@pytest.mark.parametrize("stem", ["3d", "none", "---"])
def test_a_file_name_that_gives_no_model_name(stem, tmp_path):
    gdlc("new", "set", tmp_path / f"{stem}.gdl")
    assert compile_file(tmp_path / f"{stem}.gdl").blueprint.name == "SetModel"


def test_new_never_overwrites_and_suggests_a_kind(tmp_path):
    (path := tmp_path / "m.gdl").write_text("mine")
    assert "error[E001]" in str(gdlc("new", "set", path).exception)
    assert path.read_text() == "mine"
    assert "did you mean `graph`?" in str(gdlc("new", "grahp").exception)


@pytest.mark.parametrize("arguments", [["fmt", "-"], ["new", "set"], ["lsp"]], ids=lambda a: a[0])
def test_no_command_imports_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "gdldsl", *arguments]
    given = TIDY if arguments[0] == "fmt" else b""
    run = subprocess.run(command, cwd=ROOT, input=given, capture_output=True, check=True)
    imported = {line.split(b"|")[-1].strip() for line in run.stderr.splitlines()}
    assert b"lark" in imported
    assert b"torch" not in imported

import json
import re
import sys

import pytest

from gdldsl import limits
from gdldsl.analysis.registry import CALLS, parameters
from gdldsl.compiler import compile_text, model_of
from gdldsl.diagnostics import Code
from gdldsl.verify import check_model
from tests.editor.pages import follow, gdlc
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ERRORS, GALLERY = (sorted((ROOT / "docs" / name).glob("*.md")) for name in ("errors", "gallery"))
LANGUAGE = (ROOT / "docs" / "language.md").read_text()


def blocks(language, pages):
    texts = (page.read_text() for page in pages)
    return [block for text in texts for block in re.findall(f"```{language}\n(.*?)```", text, re.S)]


@pytest.mark.parametrize("text", blocks("gdl", PAGES), ids=lambda text: text.split()[1])
def test_specs_in_the_docs_compile_and_pass(text):
    compiled = compile_text(text)
    assert compiled.warnings == ()
    assert check_model(compiled.blueprint, compiled.model_class(), resize=model_of).passed


@pytest.mark.parametrize("code", blocks("python", [ROOT / "docs" / "tutorial.md"]), ids=len)
def test_the_tutorials_python_runs(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "assert" in code
    exec(code, {})


@pytest.mark.parametrize("page", PAGES + ERRORS + GALLERY, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_reference_has_every_call_and_parameter():
    calls = {name: construct for kind in CALLS.values() for name, construct in kind.items()}
    names = list(calls)
    names += [name for c in calls.values() for name in parameters(c)[c.positional :]]
    assert not [
        name for name in names if name != "pairs" and not re.search(rf"\b{name}\b", LANGUAGE)
    ]


def test_the_reference_has_every_limit():
    written = LANGUAGE[LANGUAGE.index("## Limits") :].replace("2^24", f"{2**24:,}")
    values = [value for name, value in vars(limits).items() if name.isupper()]
    assert not [
        v for v in values if v not in (1e15, limits.SHOWN_ERRORS) and f"{v:,}" not in written
    ]


def test_every_error_code_has_a_page_and_the_indexes_list_all_pages():
    assert [page.stem for page in ERRORS] == [code.value for code in Code]
    index = (ROOT / "docs" / "errors.md").read_text()
    for page in ERRORS:
        title = page.read_text().splitlines()[0].removeprefix(f"# {page.stem}: ")
        assert f"| [{page.stem}](errors/{page.name}) | {title}. |" in index
    index = (ROOT / "docs" / "gallery.md").read_text()
    assert sorted(re.findall(r"\(gallery/(.*?)\)", index)) == [page.name for page in GALLERY]


def reported(text, names):
    """The exit code of the last command, and the codes that any reports."""
    results = list(follow(text, names)) or [gdlc("gdlc compile --no-check example.gdl")]
    assert all(status == 0 for status, _ in results[:-1])
    printed = "\n".join(output for _, output in results)
    return results[-1][0], re.findall(r"(?:error|warning)\[(\w+)\]", printed)


@pytest.mark.parametrize("page", ERRORS, ids=lambda page: page.stem)
def test_an_errors_example_gives_just_its_code_and_the_fix_none(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example, fix = page.read_text().split("## Fix")
    names = {}
    if page.stem == "E005":  # its fix is to install a library, which the server's tests need
        monkeypatch.setitem(sys.modules, "pygls", None)
    assert reported(example, names) == (2 if page.stem[0] == "E" else 0, [page.stem])
    assert page.stem == "E005" or reported(fix, names) == (0, [])


@pytest.mark.parametrize("page", GALLERY, ids=lambda page: page.stem)
def test_the_gallery_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = re.sub(r"--epochs \d+", "--epochs 1", page.read_text())
    # The repository has a `generated` of its own.
    text = re.sub(r"from generated\.(\w+) import .*", r"exec(open('generated/\1.py').read())", text)
    assert reported(text, {"__name__": __name__}) == (0, [])
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]

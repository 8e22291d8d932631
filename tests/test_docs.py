import re

import pytest

from gdldsl import limits
from gdldsl.analysis.registry import CALLS, parameters
from gdldsl.compiler import compile_text, model_of
from gdldsl.diagnostics import Code
from gdldsl.verify import check_model
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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


def test_every_error_code_is_explained():
    explained = re.findall(r"^\| ([EW]\d{3}) ", (ROOT / "docs" / "errors.md").read_text(), re.M)
    assert explained == [code.value for code in Code]

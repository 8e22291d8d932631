import json
import re
import sys

import pytest

from gdldsl import GdlError
from gdldsl.analysis.registry import CALLS, parameters
from gdldsl.compiler import analyse_text, compile_text, model_of
from gdldsl.diagnostics import Code
from gdldsl.verify import check_model
from tests.editor.pages import follow, gdlc
from tests.support import ROOT, spec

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


def rows(section):
    """The cells of each row of the first table under a heading of the reference."""
    table = re.search(r"^\|---.*\n((?:\|.*\n)+)", LANGUAGE.split(f"# {section}\n")[1], re.M)[1]
    return [line[2:-2].split(" | ") for line in table.splitlines()]


@pytest.mark.parametrize(
    ("kind", "section"),
    [
        ("domain", "Domains"),
        ("type", "Types"),
        ("move", "Symmetries"),
        ("locality", "Localities"),
        ("operation", "Stages"),
        ("source", "Sources"),
    ],
)
def test_the_references_tables_have_just_the_calls_and_parameters_that_exist(kind, section):
    written = {}
    for first, *others in rows(section):
        for call, arguments in re.findall(r"`(\w+)(\([^`]*\)|(?=`))", first):
            named = re.findall(r"`(\w+)(?:=[^`]*)?`", " ".join(others))
            written.setdefault(call, set()).update(re.findall(r"(\w+)=", arguments), named)
            given = set(re.findall(r"(\w+)=", arguments))
            assert any(given <= set(parameters(form)) for form in CALLS[kind][call])
    assert written.keys() == CALLS[kind].keys()
    written.get("local", set()).update(row[0].strip("`") for row in rows("Options of `local`"))
    for call, forms in CALLS[kind].items():
        for form in forms:
            keywords = set(parameters(form)[form.positional :])
            assert keywords - {form.trailing} - written[call] <= {"extra", "mask"}, call


def test_the_stated_defaults_of_local_are_what_a_spec_gets_without_them():
    def code(options=""):
        stage = f"local(x, within=along(e){options})"
        body = "domain a = set()  domain e = edges(a)  input x: scalar on a  output y: scalar on a"
        return compile_text(spec(f"{body} = {stage}")).code

    stated = {
        row[0].strip("`"): row[1].split(";")[0].strip("`") for row in rows("Options of `local`")
    }
    literal = {
        name: value for name, value in stated.items() if re.fullmatch(r'\d+|"\w+"|true', value)
    }
    assert stated.keys() - literal.keys() == {"aggregate", "bodies", "degree", "lipschitz"}
    assert code("".join(f", {name}={value}" for name, value in literal.items())) == code()
    assert code(", depth=3") != code()


SCALAR = "input x: scalar  output y: scalar"
POINTS = "domain a = set()  domain s = space(2)  input p: point(s) on a  output y: scalar on a"
GRAPH = "domain a = set()  domain e = edges(a)  input x: scalar on a  output y: scalar on a"


@pytest.mark.parametrize(
    ("words", "body"),
    [
        (r"names of (\S+) characters", lambda n: f"input {'x' * n}: scalar  output y: scalar"),
        (r"a stage \| `depth` (\d+)", lambda n: f"{SCALAR} = local(x, depth={n})"),
        (r"`width` ([\d,]+);", lambda n: f"{SCALAR} = local(x, width={n})"),
        (r"or cells \| (\S+)", lambda n: f"input x: category({n})  output y: scalar"),
        (r"(\d+) dimensions;", lambda n: f"domain s = space({n})  {SCALAR}"),
        (r"rank (\d+)", lambda n: f"domain s = space(2)  input t: tensor(s, {n})  {SCALAR}"),
        (r"`degree` (\d+); 256", lambda n: f"{POINTS} = local(p, degree={n})"),
        (r"`bodies` (\d+)", lambda n: f"{POINTS} = local(p, bodies={n})"),
        (r"`nearest` \| (\S+)", lambda n: f"{POINTS} = local(within=nearest(p, {n}))"),
        (
            r"spectrum \| `degree` (\d+)",
            lambda n: f"{GRAPH} = local(x, within=spectrum(e, degree={n}))",
        ),
        (
            r"(\S+) `iterations`",
            lambda n: f'{GRAPH} = local(x, within=spectrum(e, filter="rational", iterations={n}))',
        ),
        (
            r"turn \| (\S+) cells",
            lambda n: (
                f"domain g = grid(dims=1)  input x: scalar on g  output y: scalar on g"
                f"  locality near = window(g, {n})"
            ),
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_stated_limit_is_the_last_value_that_is_accepted(words, body):
    (stated,) = re.findall(words, LANGUAGE[LANGUAGE.index("## Limits") :])
    most = int(stated.replace(",", ""))
    analyse_text(spec(body(most)))
    with pytest.raises(GdlError):
        analyse_text(spec(body(most + 1)))


def test_every_error_code_has_a_page_and_the_indexes_list_all_pages():
    assert [page.stem for page in ERRORS] == [code.value for code in Code]
    index = (ROOT / "docs" / "errors.md").read_text()
    for page in ERRORS:
        title = page.read_text().splitlines()[0].removeprefix(f"# {page.stem}: ")
        assert f"| [{page.stem}](errors/{page.name}) | {title}. |" in index
    index = (ROOT / "docs" / "gallery.md").read_text()
    assert sorted(re.findall(r"\(gallery/(.*?)\)", index)) == [page.name for page in GALLERY]
    listed = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs" / "README.md").read_text())
    assert sorted(listed) == sorted(page.name for page in PAGES if page.name != "README.md")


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
    text = text.replace("gdlc relevance run", "gdlc relevance run --restarts 2")
    # The repository has a `generated` of its own.
    text = re.sub(r"from generated\.(\w+) import .*", r"exec(open('generated/\1.py').read())", text)
    assert reported(text, {"__name__": __name__}) == (0, [])
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]

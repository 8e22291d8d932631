import json
import re
from html.parser import HTMLParser

import pytest
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

from gdldsl import GdlError
from gdldsl.check.audit.findings import Check, Desideratum
from gdldsl.cli.app import app
from gdldsl.explain.page import STAGES, render_page
from gdldsl.explain.pictures import flow, weights
from gdldsl.explain.pictures.gallery import MOST, Gallery
from gdldsl.kernels.grid.convolution import whole_kernel
from tests.explain.support import example, explained
from tests.support import SPECS, spec


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.ids, self.text = [], [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        self.ids |= {value for name, value in attributes if name == "id"}

    def handle_data(self, data):
        self.text += data


def gdlc(*arguments):
    return CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False)


def map_of(text, stage, path):
    built, _ = explained(text)
    return next(m for m in weights.tied_maps(built, stage) if m.path == path)


def test_a_pattern_under_shifts_is_circulant():
    body = """domain L = labels(5)
    symmetry shift(L)
    input x: scalar[2] on L
    output y: scalar[3] on L = linear(x, within=everywhere(L))"""
    each = map_of(body, "y", "from_x")
    entries = weights.tied_entries(each)[:, :, 0, 0]
    assert torch.equal(entries, entries.roll((1, 1), (0, 1))) and len(entries.unique()) == 5
    picture = weights.sharing(each)
    assert len({stroke.colour for stroke in picture.strokes}) == 5
    assert "5 free weights for 25 entries" in picture.caption


def test_kernels_are_those_that_the_model_convolves_with():
    each = map_of(example("digits"), "strokes", "embed_ink")
    drawn = weights.responses(each, each.module.weight, torch.tensor([0]))[:, 0]
    assert torch.allclose(drawn, whole_kernel(each.module)[:, 0, 0].T.view(32, 3, 3))
    first, *others = weights.tied_entries(each)[:, 0]
    turns = [first.rot90(k) for k in (1, 2, 3)]
    assert all(any(torch.equal(kernel, turn) for turn in turns) for kernel in others)


@pytest.mark.parametrize(
    ("name", "stage", "titles", "words"),
    [
        ("digits", "parts", ["Kernels", "Receptive"], "It reaches 14 x 14 cells."),
        ("dna", "hits", ["Weight", "Weight", "Kernels", "Receptive"], "It reaches 21 cells."),
        # Three hops on a triangular lattice: 1 + 6 + 12 + 18.
        ("mutag", "colours", ["Receptive"], "It reaches 37 of these"),
        ("cora", "topic", ["Response", "Response", "Receptive"], "triangular lattice"),
        ("crystal", "environment", ["Radial", "Radial", "Receptive"], "in a plane"),
    ],
)
def test_pictures(name, stage, titles, words):
    built, facts = explained(example(name))
    pictures = Gallery(built, facts.stages).pictures[stage]
    assert [picture.title.split()[0] for picture in pictures] == titles
    assert words in pictures[-1].caption


def test_strings_from_the_spec_stay_text_and_the_page_loads_nothing():
    label, other = "</script><b>", "`<img src=//a.b>`{{7*7}}&amp;"
    body = f"""domain L = labels(["{label}", "{other}"])  # </pre><script>alert(1)</script>
    symmetry cycle(L, ["{label}", "{other}"])
    domain M = labels(["<i>", "<u>"])
    symmetry cycle(M, ["<i>", "<u>"])
    input x: category(L) on M
    output y: category(["{label}", "z"])"""
    verdicts = [Desideratum("<u>", (Check("<u>", "fails", f"at {other}", label),))]
    html = render_page(*explained(body), verdicts)
    page = Page(html)
    assert not {"script", "img", "u", "link", "iframe"} & set(page.tags)
    assert label not in html and spec(body) in page.text
    assert 'cycle(M, ["<i>", "<u>"])' in page.text.replace(spec(body), "")
    assert all(link[0] == "#" and link[1:] in page.ids for link in page.links)
    assert re.findall(r"url\(.|@import", html) == ["url(#"]


def test_a_long_spec_gets_a_small_page_that_says_what_it_lacks():
    lines = ["domain G = grid(6, 6)", "symmetry rotate(G)", "input h0: scalar on G"]
    lines += [
        f"stage h{i + 1} = local(h{i}, h0, within=window(G, 3), depth=1, width=4)"
        for i in range(60)
    ]
    built, facts = explained("\n".join([*lines, "output y: scalar on G = h60"]))
    page = Page(render_page(built, facts, None))
    assert page.tags.count("section") == STAGES and page.tags.count("figure") <= 3 * MOST
    assert "last 13 stages stand in the table only" in page.text and "h60" in page.text
    assert "pictures are left out" in page.text


@pytest.mark.parametrize("name", ["quadruped", "crystal", "segment"])
def test_the_graph_has_each_arrow_and_no_boxes_overlap(name):
    _, facts = explained(example(name))
    drawn = flow.flow(facts, facts.stages)
    assert len(drawn.arrows) == sum(len(s.reads) for s in facts.stages) + len(facts.outputs)
    for a in drawn.boxes:
        assert flow.WIDTH / 2 <= a.x <= drawn.width - flow.WIDTH / 2
        assert [b for b in drawn.boxes if b.y == a.y and abs(b.x - a.x) < flow.WIDTH] == [a]


def test_the_command_prints_text_and_json():
    text = gdlc(SPECS / "mutag.gdl", "--set", "width=8").stdout
    assert "3 hops along `bonds`" in text and "8 invariants" in text
    facts = json.loads(gdlc(SPECS / "mutag.gdl", "--json", "--size", "atoms=7").stdout)
    assert facts["size"]["rows"] == {"atoms": 7, "bonds": 28}
    assert facts["stages"][0]["reach"] == [{"kind": "hops", "domains": ["bonds"], "amount": 3}]


def test_the_page_has_the_check_and_the_given_weights(tmp_path):
    source, page, saved = tmp_path / "m.gdl", tmp_path / "m.html", tmp_path / "w.safetensors"
    source.write_text(
        spec("""domain G = grid(dims=1)
        symmetry mirror(G)
        symmetry shift(G)
        input x: scalar on G
        stage h = local(x, within=window(G, 3), depth=1, width=4)
        output y: scalar on G = linear(external("mine", h, width=4))""")
    )
    assert gdlc(source, "--html", page).exit_code == 0
    random = Page(page.read_text())
    assert "none fails" in random.text and "random initial weights" in random.text

    built, _ = explained(source.read_text())
    state = {key: torch.zeros_like(value) for key, value in built.model.state_dict().items()}
    save_file(state | {"y_external.block.weight": torch.ones(2)}, saved)
    assert gdlc(source, "--html", page, "--weights", saved).exit_code == 0
    assert "the given weights" in page.read_text() and 'class="fails"' in page.read_text()
    assert 'class="cell plus"' not in page.read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--size", "atom=3"], "did you mean `atoms`"),
        (["--size", "atoms=0"], "not a size of `atoms`"),
        (["--size", "atoms=3x3"], "not a size of `atoms`"),
        (["--html", SPECS], "would replace this folder"),
        (["--weights", "missing.safetensors"], "no such file"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(GdlError, match=words):
        gdlc(SPECS / "mutag.gdl", *arguments)


def test_the_page_never_replaces_the_spec(tmp_path):
    source = tmp_path / "m.gdl"
    source.write_text(example("deep_set"))
    with pytest.raises(GdlError, match="would replace this input"):
        gdlc(source, "--html", source)
    assert source.read_text() == example("deep_set")


def test_a_window_of_lookups_gets_no_picture_that_needs_numbers():
    body = """domain g = grid(5, 5)  symmetry shift(g)  input c: category(100) on g
    output y: scalar on g = linear(c, within=window(g, 3))"""
    built, facts = explained(body)
    assert "WindowLookup(" in built.compiled.code
    assert not Gallery(built, facts.stages).pictures.get("y")

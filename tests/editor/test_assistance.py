"""Hover, definitions and completion. `|` marks the cursor."""

import random
import re

import pytest
import torch

from gdldsl.analysis.registry import CALLS, parameters
from gdldsl.compiler import compile_text
from gdldsl.diagnostics import GdlError
from gdldsl.editor.completion import complete
from gdldsl.editor.document import Document
from gdldsl.editor.hover import declaration_at, hover
from gdldsl.editor.reference import call_entry, parameters_of
from gdldsl.syntax.parser import parse
from gdldsl.syntax.source import Source
from tests.support import SPECS, spec

DECLARED = """const width = 8
domain atoms = set()
domain bonds = edges(atoms)
domain sides = labels(["l", "r"])
domain world = space(3)
input x: vector(world)[2] on atoms, sides
locality near = along(bonds)
stage h = local(x, within=near, width=width)
output y: category(5) = local(pool(h, over=[atoms, sides]))
"""
STATEMENTS = {
    "const",
    "domain",
    "symmetry",
    "input",
    "locality",
    "stage",
    "output",
    "data",
    "train",
}
FIELDS = {"x", "h", "y", *CALLS["operation"]}


def placed(marked):
    lines = marked[: marked.index("|")].split("\n")
    document = Document(marked.replace("|", ""))
    return document, document.outline.place((len(lines) - 1, len(lines[-1])))


def offered(marked):
    document, place = placed(marked)
    return {each.text for each in complete(document.outline, place)}


def shown(marked):
    return " ".join(hover(*placed(marked)) or ())


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("|", STATEMENTS),
        ("const c = 1\nout|", STATEMENTS),
        ("train { epochs = 1 }\n|", STATEMENTS),
        ("input |", set()),
        ("input z |", set()),
        ("# local(|", set()),
        ("input z: sca|", set(CALLS["type"])),
        ("input z: scalar |", {"on", *STATEMENTS}),
        ("input z: scalar[|", {"width", "range"}),
        ("input z: point(|", {"world", "space="}),
        ("input z: scalar on sides, |", {"atoms", "bonds", "sides"}),
        ("domain d = |", set(CALLS["domain"])),
        ("domain d = grid(3, wrap=|", {"true", "false"}),
        ("symmetry |", set(CALLS["move"])),
        ("symmetry mirror(world)\n  & |", set(CALLS["move"])),
        ("symmetry approx(rotate(world, |", {"plane=", "order="}),
        ("symmetry permute(|)", {"atoms", "sides", "domain="}),
        ('symmetry cycle(sides, ["l", "|"])', {'"l"', '"r"'}),
        ("symmetry negate(|", {"x", "y", "at="}),
        ("locality l = along(|", {"bonds", "sides", "pairs="}),
        ("domain g = grid(4)  locality l = spectrum(g, |", {"width", "modes="}),
        ("stage s = |", FIELDS),
        ("stage s = -(x + |", FIELDS),
        ("stage s = x * |", {"width", "range", *FIELDS}),
        ("stage s = linear(local(x, depth=2), |", {*FIELDS, "within=", "width=", "bias="}),
        ("stage s = linear(x, width=2,\n  b|", {"within=", "bias="}),
        ("stage s = local(x, within=|", {"near", *CALLS["locality"]}),
        ("stage s = local(x, depth=2 * |", {"width"}),
        ('stage s = local(x, message="|', {'"mlp"', '"linear"', '"attention"'}),
        ("stage s = pool(x, over=[atoms, |", {"atoms", "bonds", "sides"}),
        ("stage s = nonsense(|", set()),
        ("data { x = 3 |", {"x", "y", "atoms", "bonds"}),
        ("data { y = |", {"width", "range", *CALLS["source"]}),
        ("train { optimizer = |", {'"adam"', '"soap"'}),
    ],
)
def test_completion_knows_the_context_and_the_names_on_either_side(typed, expected):
    assert offered(spec(f"{DECLARED}{typed}")) == expected
    assert offered(spec(f"{typed}\n{DECLARED}")) == expected


def test_completion_at_the_start_and_in_train():
    assert offered("mo|") == {"model"}
    assert offered("model M {|") == STATEMENTS
    assert offered(spec(DECLARED + "train {|}")) >= {"epochs", "learning_rate", "y_weight"}


@pytest.mark.parametrize("path", sorted(SPECS.glob("*.gdl")), ids=lambda path: path.stem)
def test_each_name_in_an_example_is_offered_where_it_stands_and_has_a_hover(path):
    text = path.read_text()
    document = Document(text)
    declared = {each.name.text: each.name.span for each in parse(Source(text, "")).declarations}
    starts = {name: (span.line - 1, span.column - 1) for name, span in declared.items()}
    assert {n: s.words[1].start for n, s in document.outline.declared.items()} == starts
    for word in document.outline.words[2:]:
        place = document.outline.place(word.start)
        if word.kind == "name" and word.start not in starts.values() and word.text != "range":
            texts = [each.text.rstrip("=") for each in complete(document.outline, place)]
            assert word.text in texts
            assert word.text in ("on", "true", "false") or hover(document, place)


def test_no_text_makes_them_fail():
    rng = random.Random(0)
    words = re.findall(r"\w+|\n|\S", spec(DECLARED + 'train { epochs = 2 } data { x = "a" }'))
    hovers = 0
    for _ in range(300):
        mangled = [w for w in words[rng.choice([0, 0, 9]) :] if rng.random() > 0.05]
        mangled.insert(rng.randrange(len(mangled)), rng.choice(words))
        mangled.insert(rng.randrange(len(mangled)), "|")
        document, place = placed(" ".join(mangled).replace("| ", "|"))
        assert all(each.text for each in complete(document.outline, place))
        hovers += bool(hover(document, place))
    assert hovers > 50


def test_shapes_are_those_of_the_model():
    text = spec(DECLARED)
    assert "`[atoms, 2, 2, 3]`" in shown(text.replace("local(x", "local(|x"))
    assert "`[atoms, 2, 8]`" in shown(text.replace("pool(h", "pool(h|"))
    assert "`[samples, 5]`, logits" in shown(text.replace(" y:", " |y:"))
    model, seen = compile_text(text).model_class()(), []
    model.h.register_forward_hook(lambda _, __, result: seen.append(result.shape))
    assert model(torch.randn(7, 2, 2, 3), torch.tensor([[0], [1]])).shape == (1, 5)
    assert seen == [(7, 2, 8)]


@pytest.mark.parametrize("fault", ["stage s = local(", "input z: scalr\nstage s = local(z)", "$"])
def test_shapes_survive_errors_elsewhere(fault):
    text = f"model M {{ {fault}\n{DECLARED}"
    assert "`[atoms, 2, 8]`" in shown(text.replace("pool(h", "pool(|h"))


def test_a_name_is_told_from_a_parameter_call_or_keyword_of_the_same_spelling():
    def line(marked):
        document, place = placed(spec(DECLARED + marked))
        found = declaration_at(document.outline, place)
        return found and found.words[1].start[0]

    assert line("stage s = local(x, width=wi|dth)") == 1
    assert line("stage s = local(x, wi|dth=width)") is None
    assert line("stage pool = x  stage s = po|ol(pool, over=atoms)") is None
    assert line("stage pool = x  stage s = pool(po|ol, over=atoms)") == 10
    assert line("input input: scalar  stage s = local(in|put)") == 10
    assert line("in|put input: scalar") is None
    assert line("data { |x = 3 }") == 6
    assert line("# |x") is None


def test_the_reference_comes_from_the_registry():
    assert "at least 1, at most 64. The default is `2`" in shown(spec("stage s = local(de|pth=3)"))
    assert "tensor(space, rank, symmetric=false) `R` acts" in shown(spec("input t: ten|sor(S, 2)"))
    assert "above 0" in shown(spec("train { learning_|rate = 1 }"))
    chess = (SPECS / "chess.gdl").read_text()
    assert compile_text(chess).group in shown(chess.replace("symmetry", "sym|metry"))
    for name, forms in (pair for calls in CALLS.values() for pair in calls.items()):
        code, prose = call_entry(name)
        assert prose and all(each in code for form in forms for each in parameters(form))
        entries = (each.entry() for each in parameters_of(*forms).values())
        assert all(re.match(r"Takes [\w`]", entry.prose) for entry in entries)


@pytest.mark.parametrize("within", ["along(links), depth=3", "everywhere(nodes)"])
def test_the_editor_refuses_a_fanout_where_the_compiler_does(within):
    text = spec(
        "domain nodes = set()\ndomain links = edges(nodes)\ninput x: scalar on nodes\n"
        f"output y: scalar on nodes = local(x, within={within})\ntrain {{ fanout = [2, 2] }}"
    )
    with pytest.raises(GdlError, match="fanout") as refused:
        compile_text(text)
    expected, found = refused.value.diagnostics[-1], Document(text).derived.diagnostics[-1]
    assert (found.message, found.span.line) == (expected.message, expected.span.line)

import random
import re

import pytest

from gdldsl import GdlError
from gdldsl.editor.formatter import format_text
from gdldsl.editor.starting import STARTERS
from gdldsl.syntax.parser import parse
from gdldsl.syntax.source import Source
from tests.spec_drawing import valid_spec
from tests.support import SPECS, spec

EXAMPLES = [*sorted(SPECS.glob("*.gdl")), *STARTERS.values()]
WORD = re.compile(r'#.*|"(?:[^"\\\n]|\\.)*"|[\d.]+(?:e-?\d+)?|\w+|\S')
NAMES = ["x", "input", "on", "data", "größe", "a_name_that_takes_up_a_good_part_of_the_line"]


def formatted(text):
    return format_text(text, "m.gdl")


def meaning(text):
    """The syntax tree without its places."""

    def stripped(node):
        if not isinstance(node, tuple):
            return node
        return type(node).__name__, [stripped(n) for n in node if type(n).__name__ != "Span"]

    return stripped(parse(Source(text, "m.gdl")))


def in_order(text):
    """Words and comments as they follow each other."""
    return [word.rstrip() for word in WORD.findall(text) if word != ","]


def expression(rng, depth):
    def several(keywords):
        items = [expression(rng, depth - 1) for _ in range(rng.choice([0, 1, 1, 2, 3, 7]))]
        items = [f"{rng.choice(NAMES)}={i}" if rng.random() < keywords else i for i in items]
        return ", ".join(items) + rng.choice(["", "", ",", ",\n"]) * bool(items)

    match rng.randrange(7) if depth else 0:
        case 1 | 2:
            return f"{rng.choice(NAMES)}({several(0.3)})"
        case 3:
            return f"[{several(0)}]"
        case 4:
            return rng.choice(["({})", "-{}"]).format(expression(rng, depth - 1))
        case 5:
            return rng.choice("+-*/").join(expression(rng, depth - 1) for _ in range(2))
    return rng.choice([*NAMES, "1", "2.50", "1e-3", '"a # b"', '"\\", ("', "true"])


def any_spec(rng):
    """Follows the grammar, and means nothing."""
    forms = ["const N = E", "stage N = E", "symmetry E & E", "symmetry E", "input N: N on N, N"]
    forms += ["output N: N(E)[E] on N = E", "data { N = E, N = E N = E, }", "train { }"]
    text = spec("\n".join(rng.choices(forms, k=rng.randrange(5))))
    return re.sub("[NE]", lambda m: expression(rng, 3) if m[0] == "E" else rng.choice(NAMES), text)


def scattered(rng, text, comments):
    gaps = [" ", " ", " ", "\t", "   ", "\n", "\n\n\n  "]
    notes = [" # {}\n", "#{} \n", '\n  # {} "(,\n', "\n\n# {}\n\n", "# {}\n# }}\n"]
    words = ["", *(word for word in WORD.findall(text) if word[0] != "#")]
    return "".join(
        word + (rng.choice(notes).format(at) if rng.random() < comments else rng.choice(gaps))
        for at, word in enumerate(words)
    )


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_are_in_the_house_style_however_they_are_spaced(path):
    text = path.read_text()
    assert formatted(text) == text
    bare = [line for line in text.splitlines() if line and "#" not in line]
    assert formatted(" ".join(WORD.findall("\n".join(bare)))).splitlines() == bare


@pytest.mark.parametrize("comments", [0, 0.03, 0.3])
@pytest.mark.parametrize("draw", [valid_spec, any_spec])
def test_formatting_keeps_meaning_and_comments_and_is_idempotent(draw, comments):
    for seed in range(first := int(1000 * comments), first + 14):
        rng = random.Random(seed)
        text = scattered(rng, draw(rng), comments).rstrip(" \n" * (seed % 2))
        once = formatted(text)
        assert meaning(once) == meaning(text), text
        assert in_order(once) == in_order(text), text
        assert formatted(once) == once, text
        assert not re.search(r"[ \t]\n|\n\n\n|\A\n|\n\n\Z", once), text


def test_the_comparison_of_meanings_sees_a_changed_grouping():
    assert meaning(spec("const c = (1 + 2) * 3")) != meaning(spec("const c = 1 + 2 * 3"))


LONG = ", ".join(map(str, range(100, 125)))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("const c=- 1*( 2- -3 )", "const c = -1 * (2 - -3)"),
        ("input x :scalar [ 3 ]on a ,b", "input x: scalar[3] on a, b"),
        ("stage s=f ( x , k = [ 1 , ] , )", "stage s = f(x, k=[1])"),
        ("symmetry(f(x))", "symmetry (f(x))"),
        ("train{a=1,b=2,}data{ }", "train {\n  a = 1\n  b = 2\n}\ndata {}"),
        ("\n\nconst a=1#one\n\n\n#two\nconst b=2\n\n", "const a = 1  #one\n\n#two\nconst b = 2"),
        ("stage s = f(x # first\n, y)", "stage s = f(\n  x,  # first\n  y,\n)"),
        (
            "symmetry matrix(S, [[0,1],\n[1,0],\n])",
            "symmetry matrix(S, [\n  [0, 1],\n  [1, 0],\n])",
        ),
        (
            f"domain d = labels([{LONG}])",
            f"domain d = labels([\n  {LONG[:94]}\n  {LONG[95:]},\n])",
        ),
        (
            f"stage s = {'a' * 50} - 2 * {'b' * 50}",
            f"stage s = {'a' * 50}\n  - 2 * {'b' * 50}",
        ),
    ],
)
def test_layout(body, expected):
    assert formatted(spec(body)) == spec(re.sub(r"(?m)^(?=.)", "  ", expected))


@pytest.mark.parametrize(
    "body",
    ["const c = " + "(" * 3000 + "1" + ")" * 3000, "const c = [" + "1," * 4995 + "1]"],
    ids=["nested", "full"],
)
def test_a_spec_at_a_limit_is_not_taken_past_it(body):
    parse(Source(spec(body), "m.gdl"))
    with pytest.raises(GdlError, match="E002"):
        formatted(spec(body))

"""Each bad spec marks where its errors are: `@E101 ` stands just before the expected caret."""

import re

import pytest

from gdldsl import GdlError
from gdldsl.compiler import compile_text
from tests.support import spec

SET = "domain a = set()\ninput x: scalar on a\n"
GRAPH = SET + "domain e = edges(a)\n"
TWO_SETS = SET + "domain b = set()\ndomain e = edges(a, b)\n"
OUT = "\ninput i: scalar\noutput o: scalar"
LABELS = 'domain L = labels(["p", "q", "r"])\n'
PLANE = "domain S = space(2)\n"

CASES = [
    # syntax
    ("input x @E100 scalar" + OUT, "expected `:`"),
    ("@E100 inptu x: scalar" + OUT, "did you mean `input`?"),
    ("domain a = set(@E100 ;)" + OUT, "no separator"),
    ("const c = @E100 'text'" + OUT, "double quotes"),
    ('const c = @E100 "open' + OUT, "closing"),
    ("const c = @E100 // note" + OUT, "starts with `#`"),
    ('const c = @E100 "a\\q"' + OUT, "unknown escape"),
    ("const c @E100 =" + OUT, "not finished"),
    ("const c = [1, 2\n@E100 input j: scalar" + OUT, "close it with `]`"),
    ("const @E100 = 1\nconst d @E100 2" + OUT, "expected `=`"),
    # names
    (SET + "output y: scalar on a = local(@E101 xx)", "did you mean `x`?"),
    (SET + "output y: scalar on @E101 A", "did you mean `a`?"),
    (SET + "input @E102 x: scalar\noutput y: scalar", "first given here"),
    ("input @E103 _x: scalar" + OUT, "reserved"),
    ("input @E103 x_batch: scalar" + OUT, "`_batch`"),
    ("input @E103 class: scalar" + OUT, "Python argument"),
    ("input @E103 num_samples: scalar" + OUT, "taken"),
    ("input @E103 ﬁ: scalar" + OUT, "characters"),
    ("stage @E104 s = local(t)\nstage t = local(s)" + OUT, "s -> t -> s"),
    (SET + "output y: scalar on a = @E105 locl(x)", "did you mean `local`?"),
    (SET + "output y: @E105 scaler", "did you mean `scalar`?"),
    (SET + "output y: scalar = local(@E107 a)", "`a` is a domain"),
    (SET + "locality n = along(@E107 a)\noutput y: scalar", "`a` is a set"),
    ("domain a = @E107 set" + OUT, "write `set(...)`"),
    # arguments and values
    (SET + "output y: scalar on a = local(x, @E106 dept=2)", "did you mean `depth`?"),
    (SET + "output y: scalar on a = local(x, depth=1, @E106 depth=2)", "twice"),
    (SET + "output y: scalar on a = local(depth=1, @E106 x)", "positional"),
    (SET + "output y: scalar = @E106 pool(x)", "needs `over`"),
    (SET + "output y: scalar on a = local(x, depth=@E108 0)", "at least 1"),
    (SET + "output y: scalar on a = local(x, width=@E108 2.5)", "whole number"),
    (SET + 'output y: scalar on a = local(x, message=@E108 "atention")', "did you mean"),
    (SET + "output y: scalar on a = local(x, message=@E101 mlp)", 'write "mlp"'),
    (
        SET + 'output y: scalar on a = local(x, message="attention", aggregate=@E106 "max")',
        "weighs",
    ),
    (SET + "output y: scalar on a = local(x, dropout=@E108 1)", "below 1"),
    ("const c = 1 / @E108 0" + OUT, "division by zero"),
    ("input x: scalar[@E108 0]" + OUT, "channels"),
    ("domain L = labels(@E102 [1, 2, 1])" + OUT, "twice"),
    ("domain L = labels(@E108 [])" + OUT, "empty"),
    (SET + "output y: category(@E108 1)", "category(2)"),
    ('input x: category(2, extra=@E106 ["z"])' + OUT, "only an output"),
    ("train { @E101 epoch = 3 }" + OUT, "did you mean `epochs`?"),
    ("train { epochs = @E108 0 }" + OUT, "at least 1"),
    ("data { @E101 ii = 3 }" + OUT, "did you mean `i`?"),
    ("data { i = @E108 -1 }" + OUT, "column number"),
    # limits
    (SET + "output y: scalar on a = local(x, depth=@E002 1000000)", "at most 64"),
    (SET + "output @E002 y: scalar on a = local(x, depth=64, width=16384)", "weights"),
    ("const c = @E002 range(1000000000000)" + OUT, "items"),
    ("const c = @E002 1e400" + OUT, "at most"),
    ("const c = " + "[" * 51 + "@E002 [1" + "]" * 52 + OUT, "nests"),
    # domains and stages
    (SET + "domain b = set()\ninput z: scalar on a, @E200 b" + OUT, "edges(a, b)"),
    (SET + "output y: scalar = @E201 local(x)", "pool(..., over=a)"),
    (SET + "stage h = local(x)\noutput y: scalar = @E201 h", "pool(..., over=a)"),
    (SET + "domain b = set()\noutput y: scalar = pool(x, over=@E201 b)", "pool over `a`"),
    (SET + "domain b = set()\noutput y: scalar on b = coarsen(x, to=@E201 b)", "within=b"),
    (SET + "input z: scalar[2] on a\nstage s = @E202 x + z" + OUT, "cannot add"),
    (SET + "stage s = @E202 x / x" + OUT, "only by a constant"),
    (SET + "stage s = @E107 2 + 1" + OUT, "not a constant"),
    (SET + 'stage s = @E106 external("b", x)' + OUT, "`width`"),
    (SET + 'stage s = external(@E108 "a b", x, width=2)' + OUT, "a name"),
    (LABELS + "locality n = @E203 along(L)" + OUT, "[[a, b], ...]"),
    (LABELS + "input m: scalar\noutput y: category(L, mask=@E202 m)", "scalar on L"),
    (
        LABELS + "symmetry permute(L)\ninput m: scalar[3]\noutput y: category(L, mask=@E202 m)",
        "on L",
    ),
    # symmetries that cannot hold
    (LABELS + 'symmetry cycle(L, @E300 ["p", "Q"])' + OUT, 'did you mean `"q"`?'),
    (LABELS + 'symmetry cycle(L, @E300 ["p", "q"], ["q", "r"])' + OUT, "twice"),
    (LABELS + "symmetry @E300 permute(L) & negate(i)" + OUT, "family"),
    ("domain G = grid(3, 3)\nsymmetry rotate(G) & @E300 mirror(G)" + OUT, "own `symmetry` line"),
    ("domain G = grid(6, 7)\nsymmetry @E301 rotate(G)" + OUT, "6 x 7"),
    ("domain G = grid(6, 7)\nsymmetry @E301 transpose(G)" + OUT, "6 x 7"),
    ("domain G = grid(3, 3)\nsymmetry mirror(G, axis=@E300 2)" + OUT, "0 to 1"),
    ("input c: category(2)\nsymmetry @E300 negate(c)" + OUT, "no sign"),
    ("symmetry negate(i, at=@E300 [0])" + OUT, "no labels"),
    (LABELS + 'symmetry shift(L)\nlocality n = along(L, @E301 [["p", "q"]])' + OUT, '["q", "r"]'),
    (PLANE + "symmetry matrix(S, @E302 [[1, 1], [0, 1]])" + OUT, "infinite order"),
    (PLANE + "symmetry matrix(S, @E302 [[0.5, -0.866], [0.866, 0.5]])" + OUT, "16 digits"),
    (PLANE + "symmetry matrix(S, @E302 [[1, 0], [0, 0]])" + OUT, "infinite order"),
    (PLANE + "symmetry matrix(S, @E300 [[1, 0]])" + OUT, "2 x 2"),
    (PLANE + "symmetry mirror(S)\n@E302 symmetry matrix(S, [[1, 1], [0, -1]])" + OUT, "infinite"),
    (
        PLANE + "symmetry rotate(S, order=5)\n@E302 symmetry translate(S, by=[1, 0])" + OUT,
        "lattice",
    ),
    (PLANE + "symmetry mirror(S)\ninput i: scalar\noutput @E303 y: pseudoscalar(S)", "to zero"),
    (PLANE + "symmetry rotate(S, order=3)\ninput i: scalar\noutput @E303 y: vector(S)", "`i`"),
    ("symmetry negate(y)\ninput i: scalar\noutput @E303 y: scalar", "to zero"),
    (LABELS + "symmetry permute(L)\ninput i: scalar\noutput @E303 y: category(L)", "equal"),
    (LABELS + "symmetry shift(L)\ninput i: scalar\noutput @E303 y: category(L)", "equal"),
    (
        "symmetry negate(i)\ninput i: scalar\noutput @E303 y: scalar = linear(i, bias=false)",
        "use `local`",
    ),
    (
        PLANE + "symmetry translate(S, by=[1, 0])\ninput p: point(S)\n"
        "output y: scalar = linear(@E301 p)",
        "use `local`",
    ),
    (
        PLANE + "symmetry translate(S, by=[1, 0])\ninput p: point(S)\nstage s = @E301 2 * p" + OUT,
        "total weight 2",
    ),
    (
        "domain L = labels(8)\nsymmetry permute(L)\ninput x: scalar on L\n"
        'output @E002 y: scalar on L = local(x, method="average")',
        "3,000",
    ),
    (
        "domain L = labels(2)\nsymmetry shift(L) & negate(y)\ninput x: scalar on L\n"
        "output @E303 y: scalar = local(pool(x, over=L))",
        "`local` before `pool`",
    ),
    ("domain L = labels(30000)\nsymmetry @E002 shift(L)" + OUT, "20,000"),
    (PLANE + "symmetry translate(S, by=[0, 1]) & @E300 mirror(S)" + OUT, "their order"),
    (PLANE + "symmetry @E300 translate(S) & mirror(S)" + OUT, "a family"),
    (
        PLANE
        + "domain T = space(1)\nsymmetry translate(S, by=[0, 1]) & @E300 translate(T, by=[1])"
        + OUT,
        "one space",
    ),
    # spectra and pairs
    (GRAPH + 'locality n = @E106 spectrum(e, laplacian="combinatorial")' + OUT, "needs `bound`"),
    (GRAPH + 'locality n = spectrum(e, mass=@E106 x, laplacian="normalized")' + OUT, "no masses"),
    (GRAPH + "locality n = spectrum(e, iterations=@E106 5)" + OUT, "solves nothing"),
    (GRAPH + "locality n = spectrum(e, weights=@E202 x)" + OUT, "`x: scalar on e`"),
    (GRAPH + "locality n = spectrum(e, mass=@E107 o, bound=2)" + OUT, "not an input"),
    (GRAPH + "symmetry negate(x)\nlocality n = spectrum(e, mass=@E301 x)" + OUT, "negated"),
    (TWO_SETS + "locality n = spectrum(@E203 e)" + OUT, "joins two"),
    (TWO_SETS + "stage h = local(x, within=@E203 along(e), order=2)" + OUT, "one set"),
    (GRAPH + "stage h = local(x, within=@E203 spectrum(e), order=2)" + OUT, "along(e)"),
    ("stage h = local(i, order=@E200 2)" + OUT, "on none"),
    (SET + "stage h = local(x, order=@E002 3)" + OUT, "at most 2"),
    # several in one run, and none that only follows from another
    (
        "domain a = @E105 sett()\ninput x: scalar on a\ninput z: scalar on @E101 b\n"
        "stage h = local(x)\noutput y: scalar = pool(h, over=a)\ntrain { @E101 speed = 1 }",
        "did you mean `set`?",
    ),
]


def unmarked(marked):
    text, expected = "", []
    for piece in re.split(r"(@E\d+ )", marked):
        if piece.startswith("@E"):
            lines = text.split("\n")
            expected.append((piece[1:5], len(lines), len(lines[-1]) + 1))
        else:
            text += piece
    return text, expected


@pytest.mark.parametrize(("body", "words"), CASES, ids=[words for _, words in CASES])
def test_error_has_its_code_place_and_remedy(body, words):
    text, expected = unmarked(spec(body))
    with pytest.raises(GdlError) as caught:
        compile_text(text)
    found = caught.value.diagnostics
    assert [(d.code.value, d.span.line, d.span.column) for d in found] == expected
    assert all(d.remedy for d in found)
    assert words in str(caught.value)


def test_report_shows_the_line_a_caret_and_the_remedy():
    with pytest.raises(GdlError) as caught:
        compile_text("model M {\n  domain atoms = set()\n  output y: scalar on atom\n}")
    assert str(caught.value) == (
        "<spec>:3:23: error[E101]: `atom` is not declared\n"
        " 3 |   output y: scalar on atom\n"
        "   |                       ^^^^\n"
        "   = help: did you mean `atoms`?"
    )


@pytest.mark.parametrize(
    ("text", "code"),
    [("", "E100"), ("model M {}", "E109"), ("model M {} }", "E100"), ("#" * 100_001, "E002")],
    ids=["empty", "no output", "extra brace", "long"],
)
def test_whole_file_errors(text, code):
    with pytest.raises(GdlError, match=code):
        compile_text(text)


@pytest.mark.parametrize(
    ("body", "code", "name"),
    [
        (SET + "input z: scalar\noutput y: scalar on a = local(x)", "W002", "z"),
        (SET + "stage h = local(x)\noutput y: scalar on a = local(x)", "W001", "h"),
        (SET + "locality n = everywhere(a)\noutput y: scalar on a = local(x)", "W001", "n"),
        (GRAPH + "output y: scalar", "W001", "e"),
        (LABELS + "symmetry permute(L)" + OUT, "W001", "L"),
        (PLANE + "symmetry translate(S)  input at: point(S)" + OUT, "W002", "at"),
    ],
)
def test_what_has_no_effect_gets_a_warning(body, code, name):
    (warning,) = compile_text(spec(body)).warnings
    assert warning.code.value == code
    assert f"`{name}`" in warning.message

"""Terms as Python text. The interpreter itself says what the text means."""

import ast
import operator
import random

import pytest

from gdldsl import ir
from gdldsl.codegen.expressions import Expressions
from gdldsl.codegen.layout import statement
from gdldsl.ir.terms import Infix, Keyed, Listed, Lookup, Name, Negated, apply
from tests.support import build, randn

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
NAMES = {"a_long_name_for_a_number": 0.3, "x": -1.7, "largest": max}


def drawn(rng, depth):
    """A term, and its value."""
    if depth == 0:
        name = rng.choice(["a_long_name_for_a_number", "x"])
        return rng.choice([(Name(name), NAMES[name]), (-2.5, -2.5), (1e-3, 1e-3), (7, 7)])
    (a, first), (b, second) = drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    sign = rng.choice([*OPERATORS] if second else ["+"])
    return rng.choice(
        [
            *[(Infix(sign, a, b), OPERATORS[sign](first, second))] * 4,
            (Infix("**", a, 2), first**2),
            (Negated(a), -first),
            (apply("largest", Listed((a, b)), default=0), max(first, second)),
            (apply("largest", (a,)), first),
            (Lookup(Keyed((("a", a), ("b", b))), "a"), first),
        ]
    )


@pytest.mark.parametrize("targets", [1, 4])
def test_brackets_and_line_breaks_keep_the_meaning(targets):
    rng, broken = random.Random(targets), 0
    names = [f"a_long_name_for_result_{i}" for i in range(targets)]
    for _ in range(150):
        terms, values = zip(*(drawn(rng, 5) for _ in names), strict=True)
        codes = list(map(Expressions({}, ir.Namer(), {}), terms))
        lines, found = statement(names, " = ", codes, "", "a comment"), dict(NAMES)
        exec("\n".join(lines), found)
        assert tuple(found[name] for name in names) == values
        assert max(map(len, lines)) <= 100
        broken += len(lines) > 2
    assert broken > 20


def test_a_long_table_fills_its_lines():
    table = (tuple(range(-60, 60)),) * 2
    lines = statement(["TABLE"], " = ", [Expressions({}, ir.Namer(), {})(table)], "")
    assert ast.literal_eval("\n".join(lines).removeprefix("TABLE = ")) == table
    assert len(lines) < 20 and max(map(len, lines)) <= 100


@pytest.mark.parametrize("options", ["", ", lipschitz=1"])
def test_a_sum_of_hundreds_of_terms_is_no_deep_recursion(options):
    names = [f"x{i}" for i in range(300)]
    inputs = " ".join(f"input {name}: scalar" for name in names)
    model = build(f"{inputs}  output y: scalar = local({', '.join(names)}, width=2{options})")
    assert model(*randn(300, 5)).shape == (5,)

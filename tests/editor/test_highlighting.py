"""The TextMate grammar against the parser. Its patterns mean the same to `re`."""

import json
import re

import pytest
from lark import Token

from gdldsl.editor.starting import STARTERS
from gdldsl.syntax.errors import FORMS
from gdldsl.syntax.parser import parse_tokens, read_tokens
from gdldsl.syntax.source import Source
from tests.support import ROOT, SPECS

RULES = json.loads((ROOT / "grammars" / "gdl.tmLanguage.json").read_text())["patterns"]
TRICKY = r"""model model { const größe=-.5e-3*(2.+1) input input: scalar[größe] on on, data # "a
  stage train = f(input, stage="# \" ", true_=true, on=x2) symmetry g(symmetry) & h(restage)
  train { output = "é", } data{} }"""
TEXTS = {p.stem: p.read_text() for p in [*SPECS.glob("*.gdl"), *STARTERS.values()]}
TEXTS["tricky"] = TRICKY
ROLES = {
    "start": "entity.name.type.class",
    "call": "support.function",
    "keyword_argument": "variable.parameter",
    "setting": "variable.parameter",
    "name": "variable.other",
    "number": "constant.numeric",
    "string": "string.quoted.double",
    **dict.fromkeys(FORMS, "variable.other.declaration"),
}


def scoped(rules, line, at=0):
    """As TextMate reads a line: the earliest match wins, and of those the first rule."""
    while found := [(m, r) for r in rules if (m := re.compile(r["match"]).search(line, at))]:
        match, rule = min(found, key=lambda pair: pair[0].start())
        for group, each in ({"0": rule} if "name" in rule else rule["captures"]).items():
            start, end = match.span(int(group))
            if "name" in each:
                yield start + 1, line[start:end], each["name"].removesuffix(".gdl")
            else:
                yield from scoped(each["patterns"], line[:end], start)
        at = match.end()


def highlighted(text):
    lines = enumerate(text.split("\n"), 1)
    return {(n, at, word): scope for n, line in lines for at, word, scope in scoped(RULES, line)}


def parsed(text):
    source = Source(text, "")
    tokens = read_tokens(source)
    roles = {}
    for node in parse_tokens(source, tokens).iter_subtrees():
        first = node.children[0] if node.children else None
        if node.data == "type":
            roles[first.children[0].start_pos] = "support.type"
        elif isinstance(first, Token) and node.data in ROLES:
            is_truth = node.data == "name" and first in ("true", "false")
            roles[first.start_pos] = "constant.language" if is_truth else ROLES[node.data]
    symbols = dict.fromkeys("+-*/&=", "keyword.operator")
    symbols |= dict.fromkeys(",:", "punctuation.separator")
    symbols |= dict.fromkeys("()[]{}", "punctuation.bracket")
    return {
        (t.line, t.column, str(t)): roles.get(t.start_pos) or symbols.get(t, "keyword.control")
        for t in tokens[:-1]
    }


@pytest.mark.parametrize("name", sorted(TEXTS))
def test_each_word_has_the_scope_of_its_role_and_the_rest_is_comment(name):
    scopes = highlighted(TEXTS[name])
    comments = {place for place, scope in scopes.items() if scope.startswith("comment")}
    assert comments
    assert {place: scopes[place] for place in scopes.keys() - comments} == parsed(TEXTS[name])

"""Turns the parser's "unexpected token" into a message with a remedy."""

from lark import Token

from gdldsl.diagnostics import Code, Diagnostic, Span, suggest
from gdldsl.syntax.builder import token_span
from gdldsl.syntax.source import Source

UNREADABLE = "UNREADABLE"
FORMS = {
    "const": "const NAME = VALUE",
    "domain": "domain NAME = set()",
    "symmetry": "symmetry MOVE & MOVE",
    "input": "input NAME: TYPE on DOMAIN",
    "locality": "locality NAME = along(EDGES)",
    "stage": "stage NAME = local(FIELD, ...)",
    "output": "output NAME: TYPE on DOMAIN = EXPRESSION",
    "data": "data { FIELD = SOURCE }",
    "train": "train { OPTION = VALUE }",
    "model": "model Name { ... }",
}
KEYWORDS = frozenset({*map(str.upper, FORMS), "ON"})
STATEMENTS = KEYWORDS - {"MODEL", "ON"}
CLOSERS = {"(": ")", "[": "]", "{": "}"}

# Operators are left out: they can follow any value, and are rarely what was meant.
_EXPECTATIONS = {
    "MODEL": "`model`",
    "NUMBER": "a value",
    "NAME": "a name",
    "COLON": "`:`",
    "EQUAL": "`=`",
    "LBRACE": "`{`",
    "COMMA": "`,`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "ON": "`on`",
    "STAGE": "a statement",
    "RBRACE": "`}`",
    "$END": "the end of the file",
}
_CHARACTER_REMEDIES = {
    '"': 'this string needs a closing `"` on the same line',
    "'\u2018\u2019\u201c\u201d": 'write strings in plain double quotes: "like this"',
    ";": "remove it: statements need no separator",
    "\0\ufffd": "save the file as UTF-8",
    "\u2212\u2013": "write a plain `-`",
    ".": "names have no parts; write an operation as a call, such as `pool(x, over=items)`",
}


def explain(
    source: Source, tokens: list[Token], position: int, accepted: set[str], brackets: list[Token]
) -> tuple[Diagnostic, int]:
    """The error at `tokens[position]`, and the position from which to look for a statement."""
    token = tokens[position]
    span = token_span(source, token)
    if token.type == UNREADABLE:
        remedies = (text for characters, text in _CHARACTER_REMEDIES.items() if token in characters)
        shown = f"`{token}`" if token.isprintable() else f"U+{ord(token):04X}"
        remedy = next(remedies, "remove it; a comment starts with `#`")
        return Diagnostic(Code.SYNTAX, f"unexpected character {shown}", span, remedy), position

    if position > 1 and _was_statement(tokens, position - 1, accepted):
        # The line before broke off, and this line's keyword was taken for a name in it.
        position -= 1
        message = "this statement is not finished"
        span = token_span(source, tokens[position - 1])
    else:
        names = set(accepted) - ({"NAME"} if "NUMBER" in accepted else set())
        *others, last = [text for name, text in _EXPECTATIONS.items() if name in names]
        found = f"`{token[:40]}`" if token else "the end"
        message = f"expected {', '.join(others)}{' or ' if others else ''}{last}, found {found}"

    token = tokens[position]
    related: tuple[tuple[Span, str], ...] = ()
    begun = (t for t in reversed(tokens[:position]) if t.value in FORMS and _leads(source, t))
    form = FORMS[next(begun, "model")]
    remedy = f"the form is `{form}`"
    ended = token.type in STATEMENTS or token.type in ("$END", "RBRACE", "RPAR", "RSQB")
    if token.type == "SLASH":
        remedy = "a comment starts with `#`"
    elif token.type == "LSQB" and "STAR" in accepted:
        remedy = "fields have no subscripts; write `channels(x, [0, 2])` for some channels of `x`"
    elif "$END" in accepted:
        remedy = "a file holds one model; check for a `}` too many above"
    elif brackets and ended and (brackets[-1] != "{" or token.type == "$END"):
        related = ((token_span(source, brackets[-1]), "opened here"),)
        remedy = f"close it with `{CLOSERS[brackets[-1]]}`" if "NUMBER" not in accepted else remedy
    elif token.type == "NAME" and accepted & KEYWORDS:
        remedy = suggest(token, [word.lower() for word in sorted(accepted & KEYWORDS)], remedy)
    return Diagnostic(Code.SYNTAX, message, span, remedy, related), position


def _leads(source: Source, token: Token) -> bool:
    span = token_span(source, token)
    return not span.text[: span.column - 1].strip()


def _was_statement(tokens: list[Token], position: int, accepted: set[str]) -> bool:
    before, token = tokens[position - 1], tokens[position]
    # Read as a keyword, it would be waiting for a name or a `{`.
    read_as_name = not accepted & {"NAME", "LBRACE"}
    return token.type in STATEMENTS and token.line != before.line and read_as_name

"""A spec as the formatter sees it: words that carry their comments, nested by their brackets."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lark import Token

from gdldsl import limits
from gdldsl.diagnostics import Code, error
from gdldsl.syntax.builder import TreeBuilder, token_span
from gdldsl.syntax.parser import parse_tokens, read_tokens
from gdldsl.syntax.source import Source

NO_VALUE_ENDS = frozenset("([{,:=&+-*/")


@dataclass
class Word:
    text: str
    spaced: bool = False  # from the word before it, when they share a line
    starts_statement: bool = False  # or a setting
    after_comma: bool = False  # in brackets
    started_line: bool = False
    # The comments on lines of their own before it, and "" for an empty line.
    above: list[str] = field(default_factory=list)
    comment: str = ""  # the one that ends its line

    @property
    def stands_below(self) -> bool:
        """Whether it closes brackets that the author keeps open, by a last comma and a break."""
        return self.text in (")", "]") and self.after_comma and self.started_line


@dataclass
class Brackets:
    opener: Word
    closer: Word
    items: list[list["Word | Brackets"]]
    listing: bool  # a list or a call's arguments; other brackets take no comma


Node = Word | Brackets


@dataclass
class _Level:
    opener: Word
    listing: bool
    items: list[list[Node]] = field(default_factory=list)


def read_nodes(source: Source) -> list[Node]:
    """The whole spec, then an empty word for its end. Raises GdlError for a syntax error."""
    levels = [_Level(Word(""), False, [[]])]
    for word, token, after_value in _words(source):
        level = levels[-1]
        if word.text in (")", "]"):
            levels.pop()
            levels[-1].items[-1].append(Brackets(level.opener, word, level.items, level.listing))
            continue
        if word.after_comma or not level.items:
            level.items.append([])
        if word.text in ("(", "["):
            levels.append(_Level(word, listing=after_value == (word.text == "(")))
        else:
            level.items[-1].append(word)
        if len(levels) > 2 * limits.NESTING:  # the parser does not count idle parentheses
            message = f"an expression nests at most {limits.NESTING} deep"
            raise error(Code.LIMIT, message, token_span(source, token), "remove some parentheses")
    return levels[0].items[0]


def _words(source: Source) -> Iterator[tuple[Word, Token, bool]]:
    """Each word, with whether a value ends before it. Commas stay only after `on`."""
    tokens = read_tokens(source)
    parsed = parse_tokens(source, tokens)
    TreeBuilder(source).model(parsed)  # for its errors
    statements = [*parsed.children[1:], *parsed.find_data("setting")]
    starts = {each.meta.start_pos for each in statements if not isinstance(each, Token)}
    last = Word("")
    gap, end, depth, braces, after_value, glued, comma = "", 0, 0, 0, False, True, False
    for token in tokens:
        start = token.start_pos if token else len(source.text)
        assert start is not None
        gap, end = gap + source.text[end:start], start + len(token)
        if token == "," and (depth or braces > 1):
            comma, after_value = depth > 0, False
            continue
        above = _comments(gap, last)
        tight = token == "=" and depth > 0
        attached = token in (")", "]", ",", ":") or (token in ("(", "[") and after_value)
        spaced = not (glued or tight or attached)
        last = Word(str(token), spaced, start in starts, comma, "\n" in gap, above)
        yield last, token, after_value
        glued = tight or token in ("(", "[") or (token == "-" and not after_value)
        after_value = last.text not in NO_VALUE_ENDS and not last.starts_statement
        depth += (token in ("(", "[")) - (token in (")", "]"))
        braces += (token == "{") - (token == "}")
        gap, comma = "", False


def _comments(gap: str, before: Word) -> list[str]:
    """Gives `before` the comment on its line, and returns the whole lines of `gap`."""
    lines = [line.strip() for line in gap.split("\n")]
    if before.text:
        before.comment = lines.pop(0)
    return lines if lines and lines[-1] else lines[:-1]

"""The statements of a text that may be half typed, and what surrounds a place in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gdldsl.syntax.errors import FORMS

BLOCKS = ("data", "train")
DECLARATIONS = tuple(word for word in FORMS if word not in (*BLOCKS, "model", "symmetry"))
# Unlike the grammar's, a string may lack its end, and any other character is a symbol.
LEXEME = re.compile(
    r'(?P<comment>#.*)|(?P<string>"(?:[^"\\]|\\.)*"?)|(?P<name>[^\W\d]\w*)'
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|(?P<symbol>\S)"
)

Position = tuple[int, int]
"""A line and a column in it, both from 0."""


class Lexeme(NamedTuple):
    text: str
    kind: str
    start: Position

    @property
    def end(self) -> Position:
        return self.start[0], self.start[1] + len(self.text)

    @property
    def ends_value(self) -> bool:
        return self.text != "on" and (self.kind != "symbol" or self.text in ")]")


class Statement(NamedTuple):
    words: list[Lexeme]

    @property
    def keyword(self) -> str:
        return self.words[0].text

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    @property
    def call(self) -> str:
        """What a domain or locality is, as in `set` or `window`."""
        return "".join(word.text for word in self.words[3:4])


@dataclass
class OpenCall:
    name: str  # "" for other brackets
    first: str = ""  # the first word of its arguments
    position: int = 0
    keyword: str = ""  # of the argument at hand
    given: list[str] = field(default_factory=list)  # the keywords so far


class Place(NamedTuple):
    word: Lexeme | None  # the name, string, number or comment that it touches
    before: list[Lexeme]  # in its statement
    following: str  # the text of the next word
    brackets: list[OpenCall]

    @property
    def keyword(self) -> str:
        return self.before[0].text if self.before else ""

    @property
    def previous(self) -> str:
        return self.before[-1].text if self.before else ""

    @property
    def call(self) -> OpenCall | None:
        return next((each for each in reversed(self.brackets) if each.name), None)

    @property
    def in_block(self) -> bool:
        return self.keyword in BLOCKS and self.previous != "}" and len(self.before) > 1


class Outline:
    def __init__(self, lines: Sequence[str]) -> None:
        self.lexemes = [
            Lexeme(match[0], match.lastgroup or "", (number, match.start()))
            for number, line in enumerate(lines)
            for match in LEXEME.finditer(line)
        ]
        self.words = [each for each in self.lexemes if each.kind != "comment"]
        self.statements = list(_statements(self.words))
        self.declared: dict[str, Statement] = {}
        for each in self.statements:
            if each.keyword in DECLARATIONS and each.words[1:] and each.words[1].kind == "name":
                self.declared.setdefault(each.words[1].text, each)

    def named(self, *keywords: str) -> dict[str, Statement]:
        return {name: each for name, each in self.declared.items() if each.keyword in keywords}

    def place(self, position: Position) -> Place:
        touched = (e for e in self.lexemes if e.start <= position <= e.end and e.kind != "symbol")
        word = next(touched, None)
        start, end = (word.start, word.end) if word else (position, position)
        begun = [each.words for each in self.statements if each.words[0].start < start]
        before = [each for each in begun[-1] if each.start < start] if begun else []
        following = next((each.text for each in self.words if each.start >= end), "")
        return Place(word, before, following, _open_brackets(before))


def _statements(words: Sequence[Lexeme]) -> Iterator[Statement]:
    """A block is one statement. The model's own `}` is in none."""
    current: list[Lexeme] = []
    for at, word in enumerate(words):
        closed = bool(current) and (current[0].text not in BLOCKS or current[-1].text == "}")
        if _starts_statement(words, at, current) or (word.text == "}" and closed):
            if current:
                yield Statement(current)
            current = [] if word.text == "}" else [word]
        elif current or word.text != "}":
            current.append(word)
    if current:
        yield Statement(current)


def _starts_statement(words: Sequence[Lexeme], at: int, current: Sequence[Lexeme]) -> bool:
    """Keywords can be names, so the words around one decide."""
    word, following = words[at], words[at + 1 : at + 2]
    if word.text not in FORMS or not current:
        return False
    if word.text == "model" or any(each.text == "=" for each in following):
        return False
    before = words[at - 1]
    if before.text in "{}" or (before.ends_value and len(current) > 1):
        return True
    # The statement above may be unfinished.
    return before.start[0] < word.start[0] and any(
        each.start[0] == word.start[0] and (each.kind == "name" or each.text == "{")
        for each in following
    )


def _open_brackets(words: Sequence[Lexeme]) -> list[OpenCall]:
    found: list[OpenCall] = []
    for at, (text, _, _) in enumerate(words):
        before = words[at - 1]
        if found and not found[-1].first:
            found[-1].first = text
        if text in "([":
            is_call = text == "(" and at > 1 and before.kind == "name"
            found.append(OpenCall(before.text if is_call else ""))
        elif found and text in ")]":
            found.pop()
        elif found and text == ",":
            found[-1].position, found[-1].keyword = found[-1].position + 1, ""
        elif found and text == "=":
            found[-1].keyword = before.text
            found[-1].given.append(before.text)
    return found

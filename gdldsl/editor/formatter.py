"""Lays a spec out in the house style. Only white space and optional commas change."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gdldsl.editor.words import Brackets, Node, Word, read_nodes
from gdldsl.syntax.parser import parse
from gdldsl.syntax.source import Source

WIDTH = 100
INDENT = 2
BYTE_ORDER_MARK = "\ufeff"


def plain_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def format_text(text: str, path: str) -> str:
    """Keeps a byte-order mark, and CRLF if the first line has it. Raises GdlError."""
    page = _Page()
    page.spec(read_nodes(Source(plain_lines(text.removeprefix(BYTE_ORDER_MARK)), path)))
    formatted = "\n".join(page.lines) + "\n"
    parse(Source(formatted, f"{path}, once formatted"))  # which may take it past a limit
    newline = "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"
    return BYTE_ORDER_MARK * text.startswith(BYTE_ORDER_MARK) + formatted.replace("\n", newline)


class _Page:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.line = ""
        self.comment = ""  # waits for the line's end, since a comma may come first
        self.indent = 0  # of the line, or of the next if it is empty

    def spec(self, nodes: Sequence[Node]) -> None:
        margin = 0
        for statement in _statements(nodes):
            first = _first(statement[0])
            if first.text in ("}", ""):
                if first.text == "" or any(first.above) or self.comment or self.line[-1] != "{":
                    self.notes(first, margin, closes=True)
                margin = self.indent = max(margin - INDENT, 0)
                self.line, self.comment = (self.line or " " * margin) + first.text, first.comment
                continue
            self.notes(first, margin)
            self.statement(statement, margin + INDENT)
            margin += INDENT * _is(statement[-1], "{")

    def notes(self, word: Word, indent: int, closes: bool = False) -> None:
        """Writes what stands above a statement, with no run of empty lines, nor one at a brace."""
        opens = not self.line or self.line.endswith("{")
        self.new_line(indent)
        for note in word.above:
            if note or not opens:
                self.lines.append(note and " " * indent + note)
            opens = not note
        if closes and not self.lines[-1]:
            self.lines.pop()
        word.above = []

    def statement(self, nodes: Sequence[Node], indent: int) -> None:
        equals = next((i + 1 for i, node in enumerate(nodes) if _is(node, "=")), 0)
        head, value = nodes[:equals], nodes[equals:]
        if head:
            self.sequence(head, indent)
            if not self.fits(value) and _is_flat(value) and indent + _width(value) <= WIDTH:
                self.new_line(indent)
        self.sequence(value, indent)

    def sequence(self, nodes: Sequence[Node], indent: int, tail: int = 0) -> None:
        """`indent` is that of further lines, and `tail` the room for a comma after it."""
        breaks = [] if self.fits(nodes, tail) else _breaks(nodes)
        for start, stop in pairwise([0, *breaks, len(nodes)]):
            if start:
                self.new_line(indent)
            for at in range(start, stop):
                if isinstance(node := nodes[at], Word):
                    self.word(node, indent)
                else:
                    self.brackets(node, indent, _lead(nodes, at + 1, stop, tail))

    def brackets(self, node: Brackets, indent: int, tail: int) -> None:
        self.word(node.opener, indent)
        room = WIDTH - len(self.line) + 1 - tail
        if _is_flat([node]) and (_width([node]) <= room or not node.items):
            self.flat(list(_words([node]))[1:])
        elif (hugged := _hugged(node)) and _width(hugged) <= WIDTH - len(self.line):
            last = node.items[-1][0]
            assert isinstance(last, Brackets)
            self.flat(hugged)
            self.open(last)
            self.word(node.closer, indent)
        else:
            self.open(node)

    def open(self, node: Brackets) -> None:
        """Fills the lines between the opener, which is written, and the closer."""
        outer, inner, alone = self.indent, self.indent + INDENT, True
        for item in node.items:
            first = _first(item[0])
            asked = node.closer.stands_below and first.started_line
            if alone or asked or any(first.above) or not self.fits(item, node.listing):
                self.new_line(inner)
            self.above(first, inner)
            count = len(self.lines)
            self.sequence(item, inner + INDENT, node.listing)
            self.line += "," * node.listing
            alone = len(self.lines) > count
        self.above(node.closer, inner)
        self.new_line(outer)
        self.word(node.closer, outer)

    def fits(self, nodes: Sequence[Node], tail: int = 0) -> bool:
        column = len(self.line) + _first(nodes[0]).spaced if self.line else self.indent
        return not self.comment and _is_flat(nodes) and column + _width(nodes) + tail <= WIDTH

    def flat(self, words: Sequence[Word]) -> None:
        for word in words:
            self.put(word)

    def word(self, word: Word, indent: int) -> None:
        self.above(word, indent)
        if self.comment:
            self.new_line(indent)
        self.put(word)

    def put(self, word: Word) -> None:
        self.line += (" " * word.spaced if self.line else " " * self.indent) + word.text
        self.comment = word.comment

    def above(self, word: Word, indent: int) -> None:
        for note in filter(None, word.above):
            self.new_line(indent)
            self.lines.append(" " * indent + note)
        word.above = []

    def new_line(self, indent: int) -> None:
        if self.line:
            self.lines.append(f"{self.line}  {self.comment}".rstrip())
        self.line, self.comment, self.indent = "", "", indent


def _statements(nodes: Sequence[Node]) -> Iterator[Sequence[Node]]:
    """What gets a line of its own: a statement, a setting, a block's first or last line."""
    starts = [
        at
        for at, node in enumerate(nodes)
        if isinstance(node, Word) and (node.starts_statement or node.text in ("}", ""))
    ]
    return (nodes[start:stop] for start, stop in pairwise([0, *starts, len(nodes)]))


def _breaks(nodes: Sequence[Node]) -> list[int]:
    """Where the moves of a symmetry are joined, or else the terms of a sum."""
    joints = [at for at, node in enumerate(nodes) if _is(node, "&")]
    spaced = (at for at in range(len(nodes) - 1) if _first(nodes[at + 1]).spaced)
    return joints or [at for at in spaced if _is(nodes[at], "+") or _is(nodes[at], "-")]


def _hugged(node: Brackets) -> list[Word]:
    """For a call that ends in a list: its words up to that list's opener, if they can be a line."""
    if not node.items or not node.listing or node.opener.text != "(":
        return []
    last, *rest = node.items[-1]
    if rest or isinstance(last, Word) or last.opener.text != "[" or not last.items:
        return []
    words = list(_words([node]))
    head = words[: next(at for at, word in enumerate(words) if word is last.opener) + 1]
    return head[1:] if _is_flat(head) and _is_flat([last.closer, node.closer]) else []


def _lead(nodes: Sequence[Node], start: int, stop: int, tail: int) -> int:
    """The room that `nodes[start:stop]` needs before a line can break in it."""
    room = 0
    for at in range(start, stop):
        word = _first(nodes[at])
        room += word.spaced + len(word.text)
        if word is not nodes[at]:
            return room
    return room + tail * (stop == len(nodes))


def _is(node: Node, text: str) -> bool:
    return isinstance(node, Word) and node.text == text


def _first(node: Node) -> Word:
    return node if isinstance(node, Word) else node.opener


def _words(nodes: Sequence[Node]) -> Iterator[Word]:
    """The words of `nodes` as one line has them."""
    for node in nodes:
        yield _first(node)
        if isinstance(node, Brackets):
            for count, item in enumerate(node.items):
                if count:
                    yield Word(",")
                yield from _words(item)
            yield node.closer


def _width(nodes: Sequence[Node]) -> int:
    return sum(word.spaced + len(word.text) for word in _words(nodes)) - _first(nodes[0]).spaced


def _is_flat(nodes: Sequence[Node]) -> bool:
    """Whether `nodes` may share a line: no comment is within them, and no bracket kept open."""
    return not any(
        before.comment or any(word.above) or word.stands_below
        for before, word in pairwise(_words(nodes))
    )

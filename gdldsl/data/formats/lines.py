"""Text whose lines hold different numbers of words, as in meshes and adjacency lists."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from gdldsl.data.formats.tables.cells import read_text
from gdldsl.data.formats.tables.values import shown
from gdldsl.diagnostics import Code, GdlError, Span, error

T = TypeVar("T")


class Lines:
    """Iterates over the words of each line that has any before a `#`, and knows the last one."""

    def __init__(self, path: Path) -> None:
        # Only comments and names go beyond ASCII, in whatever encoding their writer used.
        text = read_text(path, errors="replace")
        self._path, self._lines = str(path), enumerate(text.split("\n"), 1)
        self._number, self._text = 0, ""

    def __iter__(self) -> Iterator[list[str]]:
        for self._number, self._text in self._lines:  # noqa: B020
            if words := self._text.partition("#")[0].split():
                yield words

    def next(self, what: str) -> list[str]:
        for words in self:
            return words
        message = f"the file ends before {what}"
        raise error(Code.DATA_FORMAT, message, Span(self._path), "fetch or save it again")

    def parse(
        self, words: Sequence[str], kind: Callable[[str], T], count: int, what: str
    ) -> list[T]:
        """The first `count` of `words` as numbers. `what` says what the line should hold."""
        try:
            if 0 <= count <= len(words):
                return list(map(kind, words[:count]))
        except ValueError:
            pass
        raise self.fault(f"{shown(self._text.strip())} is not {what}", "correct this line")

    def fault(self, message: str, remedy: str) -> GdlError:
        span = Span(self._path, self._number, text=self._text)
        return error(Code.DATA_FORMAT, message, span, remedy)

    def check_end(self, what: str) -> None:
        if next(iter(self), None):
            raise self.fault(f"the file goes on after {what}", "correct the counts above")

"""A spec's text, and places in it."""

from pathlib import Path

from gdldsl import limits
from gdldsl.diagnostics import Code, Span, error


class Source:
    def __init__(self, text: str, path: str) -> None:
        if len(text) > limits.SPEC_CHARACTERS:
            raise error(
                Code.LIMIT,
                f"a spec has at most {limits.SPEC_CHARACTERS:,} characters",
                Span(path, 1, 1),
                "check that this is a spec; data belongs in a file of its own",
            )
        self.text, self.path = text, path
        self.lines = text.split("\n")

    @classmethod
    def read(cls, path: Path) -> "Source":
        try:
            # A byte that is not UTF-8 is harmless in a comment, and gets a located error elsewhere.
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return cls(file.read(limits.SPEC_CHARACTERS + 1), str(path))
        except OSError as failure:
            message = f"cannot read this spec: {failure.strerror}"
            raise error(
                Code.FILE, message, Span(str(path)), "give the path of a .gdl file"
            ) from None

    def span(self, line: int, column: int, end_line: int, end_column: int) -> Span:
        """The given range, as far as it lies on its first line."""
        text = self.lines[line - 1]
        end = end_column if end_line == line else len(text.rstrip()) + 1
        return Span(self.path, line, column, max(end - column, 1), text)

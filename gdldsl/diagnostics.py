"""Spans, coded errors and their rendering."""

import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from numbers import Integral
from typing import Any, Self

SHOWN_COLUMNS = 120
SHOWN_CHOICES = 12


class Code(Enum):
    """What went wrong. docs/errors.md explains each; a code is never reused."""

    FILE = "E001"
    LIMIT = "E002"
    ARGUMENT = "E003"
    NOT_SUPPORTED = "E004"
    MISSING_EXTRA = "E005"

    SYNTAX = "E100"
    UNKNOWN_NAME = "E101"
    DUPLICATE = "E102"
    RESERVED_NAME = "E103"
    CYCLE = "E104"
    UNKNOWN_CALL = "E105"
    CALL_ARGUMENTS = "E106"
    WRONG_KIND = "E107"
    BAD_VALUE = "E108"
    NO_OUTPUT = "E109"

    BAD_DOMAINS = "E200"
    NO_PART = "E201"
    MISMATCH = "E202"
    BAD_LOCALITY = "E203"
    NO_CAP = "E204"
    UNREAD = "E205"

    BAD_MOVE = "E300"
    BROKEN_SYMMETRY = "E301"
    INFINITE_GROUP = "E302"
    FORCED_ZERO = "E303"

    DATA_FORMAT = "E400"
    DATA_MISSING = "E401"
    DATA_SHAPE = "E402"
    DATA_VALUE = "E403"
    DATA_SPLIT = "E404"
    RUN = "E405"
    TRAINING = "E406"
    EXPORT = "E407"

    UNUSED = "W001"
    UNUSED_INPUT = "W002"
    DILATED = "W003"
    NOT_CAUSAL = "W004"
    FURTHER_SYMMETRY = "W005"


@dataclass(frozen=True)
class Span:
    """A place in a file. `line` and `column` count from 1; 0 means that there is none."""

    path: str
    line: int = 0
    column: int = 0
    length: int = 1
    text: str = ""  # the whole line, to show under the message

    def __str__(self) -> str:
        return ":".join([self.path, *(str(n) for n in (self.line, self.column) if n)])


@dataclass(frozen=True)
class Diagnostic:
    code: Code
    message: str
    span: Span
    remedy: str = ""
    related: tuple[tuple[Span, str], ...] = ()

    @property
    def is_error(self) -> bool:
        return self.code.value.startswith("E")

    def render(self) -> str:
        severity = "error" if self.is_error else "warning"
        gutter = max(len(str(span.line)) for span, _ in ((self.span, ""), *self.related))
        lines = [f"{self.span}: {severity}[{self.code.value}]: {self.message}"]
        lines += _excerpt(self.span, gutter, "^", "")
        for span, note in self.related:
            lines += _excerpt(span, gutter, "-", note)
        if self.remedy:
            lines.append(f" {'':{gutter}} = help: {self.remedy}")
        return "\n".join(_printable(line) for line in lines)


class GdlError(Exception):
    """A bad spec, file or argument. `str(error)` is the report that `gdlc` prints."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(diagnostic.render() for diagnostic in self.diagnostics)

    @property
    def first(self) -> Diagnostic:
        return self.diagnostics[0]

    def with_first(self, **changes: Any) -> Self:
        """The same error, with these `changes` to its first diagnostic."""
        return type(self)(replace(self.first, **changes), *self.diagnostics[1:])


def error(code: Code, message: str, span: Span, remedy: str = "") -> GdlError:
    return GdlError(Diagnostic(code, message, span, remedy))


class Refusal(Exception):
    """An error raised where there is no source text; the caller that has the span locates it.

    `about` names the argument, stage or symmetry line at fault.
    """

    def __init__(self, code: Code, message: str, remedy: str = "", about: str = "") -> None:
        super().__init__(message)
        self.code, self.message, self.remedy, self.about = code, message, remedy, about

    def at(self, span: Span) -> GdlError:
        return error(self.code, self.message, span, self.remedy)


def listing(names: Iterable[object], conjunction: str = "and") -> str:
    """`a`, `b` and `c`, cut short when there are many."""
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > SHOWN_CHOICES:
        quoted[SHOWN_CHOICES:] = [f"{len(quoted) - SHOWN_CHOICES} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """A remedy for a misspelt `word`: the nearest choice, else `otherwise`, else all choices."""
    import difflib

    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if close:
        return f"did you mean `{by_lower_case[close[0]]}`?"
    if otherwise or not by_lower_case:
        return otherwise
    return f"choose from {listing(by_lower_case.values(), 'or')}"


def one_line(cause: object, length: int = 200) -> str:
    """The start of another library's error, to quote within a message."""
    return " ".join(str(cause).split())[:length]


def whole_number(name: str, value: object, least: int | None = None) -> int:
    """The argument `name` as Python's own integer. Raises GdlError."""
    if not isinstance(value, Integral) or (least is not None and int(value) < least):
        remedy = "give a whole number" + ("" if least is None else f", {least} or more")
        raise error(Code.ARGUMENT, f"`{name}` is {value!r}", Span(f"--{name}"), remedy)
    return int(value)


def print_notes(place: object, *notes: str) -> None:
    for note in notes:
        print(f"{place}: note: {note}", file=sys.stderr)


def _excerpt(span: Span, gutter: int, marker: str, note: str) -> list[str]:
    if not span.text.strip():
        return []
    column = max(span.column - 1, 0)
    start = max(column - SHOWN_COLUMNS // 2, 0) if len(span.text) > SHOWN_COLUMNS else 0
    shown = span.text[start : start + SHOWN_COLUMNS].replace("\t", " ")
    lines = [f" {span.line:>{gutter}} | {shown}"]
    if span.column:
        before, marked = shown[: column - start], shown[column - start :][: span.length]
        underline = " " * _width(before) + marker * max(_width(marked), 1)
        lines.append(f" {'':{gutter}} | {underline} {note}".rstrip())
    return lines


def _width(text: str) -> int:
    """The terminal columns that `text` takes."""
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def _printable(text: str) -> str:
    """Keeps a file's control characters from reaching the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)

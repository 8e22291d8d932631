"""A quote that is never closed, and so takes the rows below it into one cell."""

import re
from collections.abc import Sequence

from gdldsl.diagnostics import Code, GdlError, Span, error


def unclosed(span: Span) -> GdlError:
    remedy = 'close it with `"`, and write a quote within it as `""`'
    return error(Code.DATA_FORMAT, "a quoted cell is never closed", span, remedy)


def check_closed(path: str, first: int, lines: Sequence[str], separator: str, width: int) -> None:
    """Refuses the `lines` of one row, from line `first`, if they rather are several rows."""
    # The quote that seems to close a stray one opens another cell, or is in the middle of one.
    if _has_stray_quote(lines, separator) or _are_rows(lines, separator, width):
        raise unclosed(Span(path, first, text=lines[0]))


def _has_stray_quote(lines: Sequence[str], separator: str) -> bool:
    padless = separator.join(piece.strip(" ") for piece in "\n".join(lines).split(separator))
    between = re.escape(separator)
    cell = rf'(?:"(?:[^"]++|"")*+"|(?!")[^{between}\n]*+)'
    return not re.fullmatch(rf"{cell}(?:{between}{cell})*+", padless)


def _are_rows(lines: Sequence[str], separator: str, width: int) -> bool:
    """Prose has commas and line ends, but neither tabs nor the first line's pattern of numbers."""
    rows = [line.split(separator) for line in lines if line.strip()]
    if any(len(row) != width for row in rows):
        return False
    patterns = {tuple(cell.strip(' "+-')[:1].isdigit() for cell in row) for row in rows}
    return separator == "\t" or width == 1 or (len(patterns) == 1 and any(patterns.pop()))

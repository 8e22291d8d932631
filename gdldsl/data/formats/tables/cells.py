"""A delimited text file as a grid of cells that remember their place."""

import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.data.arrays import Array, first_true
from gdldsl.data.formats.tables.quotes import check_closed, unclosed
from gdldsl.diagnostics import Code, GdlError, Span, error

SEPARATORS = "\t;,|"  # on a tie the earlier one wins, since a comma may be a decimal mark
SAMPLED_LINES = 200
QUOTED = re.compile(r'"[^"]*"')


@dataclass(frozen=True)
class TextCells:
    """The rows that hold anything. Each distinct text is kept, and later parsed, only once."""

    path: str
    lines: list[str]
    separator: str
    words: Array  # the distinct texts, without padding
    codes: Array  # [rows, columns], into `words`; short rows end in empty cells
    line_numbers: Array  # [rows], from 1
    widths: Array  # [rows], the cells that each row has in the file
    header: tuple[str, ...] = ()
    comments: Mapping[int, str] = field(default_factory=dict)  # by the number of their line
    empty_rows: tuple[int, ...] = ()  # the lines that have the cells of a row, all of them empty

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def usual_width(self) -> int:
        """The usual number of cells in a row, not counting separators that end every row."""
        filled = np.flatnonzero((self.words != "")[self.codes].any(0))
        return int(min(np.bincount(self.widths, minlength=1).argmax(), filled.max(initial=-1) + 1))

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.header) or self.usual_width

    def row(self, row: int) -> list[str]:
        return list(self.words[self.codes[row]])

    def column(self, column: int) -> Array:
        return self.words[self.codes[:, column]]

    def heading(self, column: int) -> str:
        """Empty where the header has none."""
        return self.header[column] if column < len(self.header) else ""

    def row_above(self, body: "TextCells") -> int:
        """The last row before the `body` of these cells, which is its header if it has one."""
        return max(len(self) - len(body) - 1, 0)

    def starting_at(self, row: int, header: tuple[str, ...] = ()) -> "TextCells":
        return replace(
            self,
            codes=self.codes[row:],
            line_numbers=self.line_numbers[row:],
            widths=self.widths[row:],
            header=header,
        )

    def rows(self, chosen: Array) -> "TextCells":
        codes, lines, widths = (x[chosen] for x in (self.codes, self.line_numbers, self.widths))
        return replace(self, codes=codes, line_numbers=lines, widths=widths)

    def check_widths(self, needed: int, allowed: int) -> None:
        """Refuses a row that has lost or gained a cell, which would shift the others."""
        filled = (self.words != "")[self.codes]
        extents = filled.shape[1] - filled[:, ::-1].argmax(1)
        usual = min(max(needed, int(np.median(extents))), allowed)
        if at := first_true((self.widths < usual) | (extents > allowed)):
            (row,) = at
            is_short = self.widths[row] < usual
            raise error(
                Code.DATA_SHAPE,
                f"row {self.line_numbers[row]} has {self.widths[row]} cells, but the table has "
                f"{allowed} columns",
                self.span(row),
                "give it a cell for each column, or remove the row if it is not data"
                if is_short
                else "remove the surplus cells, and quote any text that holds the separator",
            )

    def span(self, row: int, column: int | None = None) -> Span:
        number = int(self.line_numbers[row])
        line = self.lines[number - 1]
        pieces = QUOTED.sub(lambda quoted: "_" * len(quoted[0]), line).split(self.separator)
        if column is None or column >= len(pieces):
            return Span(self.path, number, text=line)
        start = sum(map(len, pieces[:column])) + column
        return Span(self.path, number, start + 1, len(pieces[column]), line)

    def fault(self, row: int, column: int, cause: str, remedy: str) -> GdlError:
        name = self.heading(column)
        place = f"column `{name}`" if name else f"column {column} (from 0)"
        message = f"row {self.line_numbers[row]}, {place}: {cause}"
        return error(Code.DATA_VALUE, message, self.span(row, column), remedy)


def read_cells(path: Path) -> TextCells:
    return cells_of(path, read_text(path))


def cells_of(path: Path, text: str, separator: str = "") -> TextCells:
    lines = text.split("\n")
    has_quotes = '"' in text
    # A quoted cell may span lines, and then its row is wider than any of them.
    records = QUOTED.sub("_", text).split("\n") if has_quotes else lines
    separator = separator or separator_of(records)
    per_line = np.array([line.count(separator) for line in lines])
    columns = 1 + max(int(per_line.max()), max(record.count(separator) for record in records))
    if columns * len(lines) > 16 * len(text) + 2**24:
        span = Span(str(path), int(per_line.argmax()) + 1)
        message = f"this row has {columns} cells, far more than the others"
        raise error(Code.DATA_SHAPE, message, span, "give every row the same columns")
    codes, raw = _encoded(_frame(path, text, separator, columns))

    def in_each_row(character: str) -> Array:
        if not has_quotes:
            return np.zeros(len(codes), dtype=np.int64)
        return np.array([word.count(character) for word in raw])[codes].sum(1)

    heights = 1 + in_each_row("\n")
    ends = heights.cumsum()
    before = np.concatenate([[0], per_line.cumsum()])
    widths = 1 + before[ends] - before[ends - heights] - in_each_row(separator)
    words = np.array([word.strip() for word in raw], dtype=object)
    kept = (words != "")[codes].any(1)
    first_lines = ends - heights + 1
    single = widths[kept & (heights == 1)]
    width = int(np.bincount(single if len(single) else widths[kept], minlength=1).argmax())
    for row in np.flatnonzero(heights > 1):
        own = lines[first_lines[row] - 1 : ends[row]]
        check_closed(str(path), int(first_lines[row]), own, separator, width)
    empty = np.flatnonzero(~kept & (widths >= width))
    if width <= 1:  # A table of one column writes an empty cell as `""`.
        kept[empty] = ['"' in lines[number - 1] for number in first_lines[empty]]
    cells = TextCells(
        str(path), lines, separator, words, codes[kept], first_lines[kept], widths[kept]
    )
    return _with_row_names(replace(cells, empty_rows=tuple(first_lines[empty[~kept[empty]]])))


def _with_row_names(cells: TextCells) -> TextCells:
    """R's `write.table` quotes names, and has no cell in its header above the rows' own names."""
    if len(cells) < 2 or (cells.widths[1:] != cells.widths[0] + 1).any():
        return cells
    head, first = (cells.lines[number - 1] for number in cells.line_numbers[:2])
    is_quoted = not QUOTED.sub("", head).strip(cells.separator + " ") and first.startswith('"')
    names = cells.words[cells.codes[1:, 0]]
    # One quoted cell may also be a title.
    is_named = len(set(names)) == len(names) and (cells.widths[0] > 1 or names[0].isdecimal())
    if not (is_quoted and is_named and cells.usual_width > cells.widths[0]):
        return cells
    codes, widths = cells.codes.copy(), cells.widths.copy()
    codes[0], widths[0] = np.roll(codes[0], 1), widths[1]
    return replace(cells, codes=codes, widths=widths)


def read_bytes(path: Path) -> bytes:
    """Unpacked, if the file is gzipped."""
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (gzip.BadGzipFile, EOFError, zlib.error):
        message = "this gzip file is damaged or cut short"
        raise error(Code.DATA_FORMAT, message, Span(str(path)), "fetch or pack it again") from None


def read_text(
    path: Path,
    errors: str = "strict",
    encoding: str = "UTF-8",
    remedy: str = "save it in UTF-8, or give the data as an NPZ file (`.npz`)",
) -> str:
    content, message = read_bytes(path), f"this is not {encoding} text"
    try:
        text = content.decode(encoding, errors).removeprefix("\ufeff")
    except UnicodeError as failure:
        span = Span(str(path), content.count(b"\n", 0, getattr(failure, "start", 0)) + 1)
        raise error(Code.DATA_FORMAT, message, span, remedy) from None
    if "\0" in text:
        span = Span(str(path), text.count("\n", 0, text.index("\0")) + 1)
        raise error(Code.DATA_FORMAT, f"{message}: it has a zero byte", span, remedy)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def separator_of(lines: list[str]) -> str:
    """The separator that cuts the most lines into one same number of cells."""
    sample = list(islice(filter(str.strip, lines), SAMPLED_LINES))

    def agreement(separator: str) -> tuple[int, bool]:
        counts = Counter(line.count(separator) for line in sample if separator in line)
        inside = any(separator in line.strip() for line in sample)  # tabs also serve as padding
        return max(counts.values(), default=0) * inside, separator == "," and not counts

    return max(SEPARATORS, key=agreement)


def _encoded(frame: pd.DataFrame) -> tuple[Array, Array]:
    """Codes [rows, columns] into the distinct texts of the whole table."""
    # A column at a time, so that a table of pixels is never copied whole.
    codes, texts = np.empty(frame.shape, dtype=np.int32, order="F"), []
    for index, (_, column) in enumerate(frame.items()):
        codes[:, index], own = pd.factorize(column.to_numpy())
        texts.append(own)
    shared, distinct = pd.factorize(np.concatenate(texts))
    for index, start in enumerate(np.cumsum([0, *map(len, texts[:-1])])):
        codes[:, index] = shared[start:][codes[:, index]]
    return codes, distinct


def _frame(path: Path, text: str, separator: str, columns: int) -> pd.DataFrame:
    try:
        return pd.read_csv(
            io.StringIO(text),
            sep=separator,
            header=None,
            names=range(columns),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError:
        odd = (n for n, line in enumerate(text.split("\n"), 1) if line.count('"') % 2)
        raise unclosed(Span(str(path), next(odd, 0))) from None

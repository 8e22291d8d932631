"""From the text of cells to numbers and positions of categories."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal, InvalidOperation
from itertools import compress
from unicodedata import normalize

import numpy as np

from gdldsl.blueprint.base import Label
from gdldsl.data.arrays import Array
from gdldsl.data.fields import LARGEST_NUMBER, NO_CLASS, ONLY_OPTIONAL, Field
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.lexicon import ABSENT_WORDS
from gdldsl.diagnostics import listing

MISSING_WORDS = frozenset(["", "nan", "na", "n/a", "#n/a", "null", "\\n", "?"])
SHOWN_CHARACTERS = 40
# A column of booleans is written in either way, depending on the program.
OTHER_TRUTHS: dict[tuple[str, ...], tuple[str, ...]] = {
    ("0", "1"): ("false", "true"),
    ("false", "true"): ("0", "1"),
}
UNKNOWN = -2  # the position of a text that is no declared value
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")  # reads both as thousands and as a fraction


def fold(text: str) -> str:
    """`text` without the differences of letter case, spacing and Unicode form."""
    return " ".join(normalize("NFKC", text).casefold().split())


def spelling_among(name: str, offered: Collection[str]) -> str | None:
    """`name` if it is offered, else the only one that differs just in letter case."""
    alike = [other for other in offered if other.casefold() == name.casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def to_numbers(words: Sequence[str] | Array) -> Array:
    """float64 [len(words)], with either decimal mark; NaN where a word is no number."""
    plain = np.array(list(map(_plain, words)), dtype=object)
    is_number = np.array([bool(_DECIMAL.fullmatch(word)) for word in plain], dtype=bool)
    numbers = np.full(len(plain), np.nan)
    numbers[is_number] = plain[is_number].astype(np.float64)
    return numbers


def are_numbers(words: Sequence[str] | Array) -> Array:
    """bool [len(words)]"""
    return ~np.isnan(to_numbers(words))


def to_positions(words: Sequence[str] | Array, classes: Sequence[Label]) -> Array:
    """int64 [len(words)]: each word's position in `classes`, or UNKNOWN.

    The exact text decides first, so that `P` and `p` can be different classes. Numbers are
    compared as exact decimals, since float64 cannot tell long ids apart.
    """
    texts = [str(label) for label in classes]
    exact = {text: position for position, text in enumerate(texts)}
    positions = np.array([exact.get(word, UNKNOWN) for word in words], dtype=np.int64)
    for key in (fold, _to_decimal):
        if len(unknown := np.flatnonzero(positions == UNKNOWN)):
            known = _unambiguous(list(map(key, texts)))
            positions[unknown] = [
                known.get(key(words[index]), UNKNOWN) for index in unknown.tolist()
            ]
    return positions


def class_positions(words: Sequence[str] | Array, field: Field) -> Array:
    """int64 [len(words)]: positions in a category, NO_CLASS where it is missing, or UNKNOWN."""
    if field.lexicon is None:
        positions = to_positions(words, field.classes or ())
        if truths := OTHER_TRUTHS.get(tuple(fold(str(label)) for label in field.classes or ())):
            positions = np.where(positions == UNKNOWN, to_positions(words, truths), positions)
        for index in np.flatnonzero((positions == UNKNOWN) & field.may_be_missing).tolist():
            if words[index].casefold() in MISSING_WORDS:
                positions[index] = NO_CLASS
        return positions
    absent = ABSENT_WORDS if field.may_be_missing else {""}
    is_value = np.array([word not in absent for word in words], dtype=bool)
    positions = np.full(len(words), NO_CLASS if field.may_be_missing else UNKNOWN)
    positions[is_value] = field.lexicon.codes(compress(words, is_value))
    return positions


def values_remedy(field: Field, word: str) -> str:
    """For a `word` that is no value of a category."""
    if word.casefold() not in MISSING_WORDS:
        return f"its values are {listing(field.classes or ())}"
    values = "" if field.has_other else f"its values are {listing(field.classes or ())}; "
    return f"{values}{ONLY_OPTIONAL} absent"


def read_field(cells: TextCells, columns: Sequence[int], field: Field) -> Array:
    """[rows, *field.shape], from `columns` in row-major order."""
    block = Block(cells, columns)
    values = _categories(block, field) if field.classes else _numbers(block, field)
    return values.astype(field.stored_type)[block.codes].reshape(len(cells), *field.shape)


def read_indices(cells: TextCells, columns: Sequence[int], count: int, of: str) -> Array:
    """int64 [rows, columns] from 0, for cells that count from 1 to `count`."""
    if not len(cells):
        return np.zeros((0, len(columns)), dtype=np.int64)
    block = Block(cells, columns)
    numbers = to_numbers(block.words)
    block.refuse(
        ~((numbers >= 1) & (numbers <= count) & (numbers == np.floor(numbers))),
        lambda word: f"{shown(word)} is not the number of {of}",
        f"give a whole number from 1 to {count}",
    )
    return numbers.astype(np.int64)[block.codes] - 1


def check_decimal_marks(cells: TextCells, columns: Sequence[int], known: str = "") -> str:
    """The decimal mark of all `columns` of numbers, if they have one.

    Refuses a comma or point that may separate thousands. The `known` mark, of training, does not.
    """
    block = Block(cells, columns)
    commas, points = block.where(lambda word: "," in word), block.where(lambda word: "." in word)
    commas, points = commas & ~points, points & ~commas  # a word with both is no number
    remedy = "write all numbers with a decimal point and no thousands separator, between commas"
    doubtful = points if known == "," else commas
    # Semicolons go with decimal commas. A point there is in doubt beside whole numbers.
    if cells.separator == ";" and not known:
        doubtful = points & block.where(str.isdecimal).any()
    if all(map(_GROUPED.fullmatch, block.words[doubtful])):
        block.refuse(doubtful, lambda word: f"{shown(word)}: decimals or thousands?", remedy)
    if commas.any():
        rarer, usual = sorted([commas, points], key=lambda marked: marked[block.codes].sum())
        other = shown(block.words[usual.argmax()])
        block.refuse(rarer, lambda word: f"{shown(word)} has another mark than {other}", remedy)
        return ","
    return "." if points.any() else ""


class Block:
    """Some columns of a table, with their distinct words."""

    def __init__(self, cells: TextCells, columns: Sequence[int]) -> None:
        self.cells, self.columns = cells, columns
        codes, used = cells.codes[:, list(columns)], np.zeros(len(cells.words), dtype=bool)
        used[codes] = True
        self.codes: Array = (used.cumsum() - 1).astype(codes.dtype)[codes]
        self.words: Array = cells.words[used]

    def where(self, test: Callable[[str], object]) -> Array:
        return np.array([bool(test(word)) for word in self.words], dtype=bool)

    def missing(self, among: Array, field: Field) -> Array:
        """Which of the words `among` those unread stand for a value that is left out."""
        missing = among & field.may_be_missing
        missing[missing] = [word.casefold() in MISSING_WORDS for word in self.words[missing]]
        return missing

    def refuse(self, bad: Array, cause: Callable[[str], str], remedy: str) -> None:
        """Raises for the first cell whose word is `bad`."""
        if bad.any():
            row, column = divmod(int(bad[self.codes].argmax()), len(self.columns))
            word = self.words[self.codes[row, column]]
            raise self.cells.fault(row, self.columns[column], cause(word), remedy)


def _numbers(block: Block, field: Field) -> Array:
    numbers = to_numbers(block.words)
    unread = ~(np.abs(numbers) <= LARGEST_NUMBER)
    block.refuse(
        unread & ~block.missing(unread, field),
        lambda word: f"`{field.name}` needs a finite number, but finds {shown(word)}",
        f"write a plain number, with no unit or thousands separator; {ONLY_OPTIONAL} empty",
    )
    return numbers


def _categories(block: Block, field: Field) -> Array:
    positions = class_positions(block.words, field)
    if (is_unknown := positions == UNKNOWN).any():
        first = block.words[block.codes.flat[is_unknown[block.codes].argmax()]]
        block.refuse(
            is_unknown,
            lambda word: f"{shown(word)} is not a value of `{field.name}`",
            values_remedy(field, first),
        )
    return positions


def _plain(word: str) -> str:
    return word.replace(",", ".").replace("\N{MINUS SIGN}", "-")


def _to_decimal(word: str) -> Decimal | None:
    try:
        return Decimal(_plain(word)) if _DECIMAL.fullmatch(_plain(word)) else None
    except InvalidOperation:  # an exponent of more than 18 digits
        return None


def _unambiguous(keys: Sequence[object]) -> dict[object, int]:
    counts = Counter(key for key in keys if key is not None)
    return {key: position for position, key in enumerate(keys) if counts[key] == 1}


def shown(word: str) -> str:
    if len(word) > SHOWN_CHARACTERS:
        return f"`{word[:SHOWN_CHARACTERS]}...`"
    return f"`{word}`" if word else "an empty cell"

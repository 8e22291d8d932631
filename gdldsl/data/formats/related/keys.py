"""The ids of a set's elements, and the keys by which other rows name them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

import numpy as np
import pandas as pd

from gdldsl.data.arrays import Array, first_true
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.values import UNKNOWN, Block, fold, shown
from gdldsl.data.lexicon import ABSENT_WORDS, plain_word
from gdldsl.diagnostics import counted

EMPTY = -1  # the element of a key that names none
EMPTY_KEYS = ABSENT_WORDS | {"None", "<NA>"}


class Elements:
    """Those of the set `name`, with the `ids` that `file` gives them. An id is text."""

    def __init__(self, name: str, file: str, ids: Array) -> None:
        self.name, self.file, self.ids = name, file, ids

    @classmethod
    def listed(cls, name: str, file: str, body: TextCells, column: int) -> "Elements":
        """Raises GdlError for an id that is empty or repeated."""
        ids = body.column(column)
        if at := first_true(ids == ""):
            cause = f"this element of `{name}` has no id"
            raise body.fault(at[0], column, cause, "fill it in, or remove the row")
        if at := first_true(pd.Index(ids).duplicated()):
            (row,) = at
            first = body.line_numbers[(ids == ids[row]).argmax()]
            cause = f"the id {shown(ids[row])} is repeated: row {first} has it too"
            remedy = f"give each of `{name}` one row, or name a column whose values all differ"
            raise body.fault(row, column, cause, remedy)
        return cls(name, file, ids)

    def with_keys(self, body: TextCells, column: int) -> tuple["Elements", TextCells]:
        """With the new keys in `column`, for a set with no table; and the first row of each."""
        block = Block(body, [column])
        words = pd.Index(list(map(plain_word, block.words)), dtype=object)[block.codes[:, 0]]
        is_new = ~(words.duplicated() | words.isin(self.ids) | words.isin(list(EMPTY_KEYS)))
        ids = np.concatenate([self.ids, words[is_new].to_numpy()])
        return Elements(self.name, self.file, ids), body.rows(is_new)

    def named(self, body: TextCells, column: int, notes: list[str]) -> Array:
        """The element that each row's key names, or EMPTY. Raises GdlError for a dangling one."""
        block = Block(body, [column])
        words, codes = block.words, block.codes[:, 0]
        found = self._find(words, str)
        found[(found == UNKNOWN) & block.where(EMPTY_KEYS.__contains__)] = EMPTY
        found[found == UNKNOWN] = self._find(words[found == UNKNOWN], plain_word)
        is_inexact = found == UNKNOWN
        found[is_inexact] = self._find(words[is_inexact], fold)
        if at := first_true(dangling := found[codes] == UNKNOWN):
            (row,) = at
            word, count = words[codes[row]], int(dangling.sum())
            cause = f"{shown(word)} is not an id of `{self.name}` in `{self.file}`"
            cause += f", nor are the keys of {counted(count - 1, 'more row')}" if count > 1 else ""
            raise body.fault(row, column, cause, self._remedy(word))
        if count := int(is_inexact[codes].sum()):
            notes.append(
                f"{counted(count, 'key')} of `{self.name}`, such as {shown(words[is_inexact][0])}, "
                "can be found only in another letter case or spacing"
            )
        return found[codes]

    def _find(self, words: Array, spell: Callable[[str], str]) -> Array:
        """The one id that is spelled as each word is, or UNKNOWN."""
        if not len(words):
            return np.zeros(0, np.int64)
        ids = pd.Index(list(map(spell, self.ids)), dtype=object)
        places = np.flatnonzero(~ids.duplicated(keep=False))
        found = ids[places].get_indexer(pd.Index(list(map(spell, words)), dtype=object))
        return np.append(places, UNKNOWN)[found]

    def _remedy(self, word: str) -> str:
        if (number := _number(word)) is not None:
            for other in self.ids:
                if _number(other) == number:
                    return f"ids are text: write it as {shown(other)}, if it means that one"
        return f"add it to `{self.file}`, correct the key, or leave the key empty"


def read_ends(
    name: str, ends: Sequence[tuple[Elements, int]], body: TextCells, notes: list[str]
) -> tuple[Array, TextCells]:
    """The edges `name` [2, E], from the columns of their `ends`; and the rows that are one."""
    pairs = np.stack([elements.named(body, column, notes) for elements, column in ends])
    is_edge = np.all(pairs != EMPTY, axis=0)
    if not is_edge.all():
        notes.append(
            f"`{name}` has no edge for {counted(int((~is_edge).sum()), 'row')} with an empty "
            f"key, from row {body.line_numbers[is_edge.argmin()]} on"
        )
    return pairs[:, is_edge], body.rows(is_edge)


def _number(word: str) -> Decimal | None:
    with suppress(InvalidOperation):
        return number if (number := Decimal(word)).is_finite() else None
    return None

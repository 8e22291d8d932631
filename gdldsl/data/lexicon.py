"""The values of a `category(n, other=true)`: all that a file holds, and those that get a class."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pandas as pd

from gdldsl.data.arrays import Array, Ragged, Rows, in_blocks, values_of

OTHER = "<other>"  # the last class
UNUSED = "<unused {}>"  # a class for which the training data had no value
# In these spellings only, since `Na` is sodium and `Nan` a name.
ABSENT_WORDS = frozenset(["", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "\\N", "?"])
EXACT_INTEGERS = 2**53  # beyond it, a number that passed through a float may have been rounded
_FROM_FLOAT = re.compile(r"-?(0|[1-9]\d{0,15})[.,]0+|-?[1-9]e\+\d\d", re.ASCII)


def plain_word(word: str) -> str:
    """`word`, but `12` for the `12.0` of pandas and `100000` for R's `1e+05`. `007` stays."""
    if _FROM_FLOAT.fullmatch(word) and abs(float(word.replace(",", "."))) < EXACT_INTEGERS:
        return str(int(float(word.replace(",", "."))))
    return normalize("NFC", word)


class Lexicon:
    """Numbers the distinct values of a field from 0, as a reader meets them."""

    def __init__(self, words: Iterable[str] = ()) -> None:
        self._codes = {word: code for code, word in enumerate(words)}

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(self._codes)

    def codes(self, words: Iterable[str]) -> Array:
        known = self._codes
        return np.array([known.setdefault(plain_word(w), len(known)) for w in words], np.int64)


@dataclass(frozen=True)
class Coded:
    """A field as it was read: `codes` into `words`, and -1 where a value is absent."""

    words: Sequence[str]
    codes: Rows

    def counts(self, times: Array | None = None) -> dict[str, int]:
        """How often each word occurs, where each row counts so many `times` [rows], or once."""
        totals = np.zeros(len(self.words) + 1, np.int64)
        for places, block in in_blocks(self.codes):
            weights = None if times is None else times[places].repeat(block[:1].size)
            totals += np.bincount(block.ravel() + 1, weights, len(totals)).astype(np.int64)
        return {w: n for w, n in zip(self.words, totals[1:].tolist(), strict=True) if n}

    def positions(self, classes: Sequence[str]) -> Rows:
        """Among `classes`, the last of which takes all other words. An absence stays -1."""
        found = pd.Index(classes, dtype=object).get_indexer(pd.Index(self.words, dtype=object))
        table = np.append(found % len(classes), -1).astype(np.min_scalar_type(-len(classes)))
        values = table[values_of(self.codes)]
        return Ragged(values, self.codes.lengths) if isinstance(self.codes, Ragged) else values


def is_value(name: object) -> bool:
    """Whether the class of this `name` stands for a value of the data."""
    return not re.fullmatch(r"<(other|unused \d+)>", str(name))


def commonest(counts: Mapping[str, int], classes: int) -> tuple[str, ...]:
    """The names of so many `classes`: the commonest words first, ties by alphabet, then `OTHER`."""
    words = sorted(filter(is_value, counts), key=lambda w: (-counts[w], w.casefold(), w))
    spare = [UNUSED.format(position) for position in range(len(words), classes - 1)]
    return (*words[: classes - 1], *spare, OTHER)

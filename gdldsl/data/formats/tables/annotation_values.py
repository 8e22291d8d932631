"""From the names of groups, from dates and from weights to numbers."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from gdldsl.data.arrays import Array
from gdldsl.data.fields import LARGEST_NUMBER, Field
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.values import (
    MISSING_WORDS,
    Block,
    are_numbers,
    check_decimal_marks,
    shown,
    to_numbers,
)
from gdldsl.data.lexicon import EXACT_INTEGERS
from gdldsl.diagnostics import Code, Refusal

Refuse = Callable[[Array, Callable[[str], str], str], None]
"""Raises for the first row with a bad word, given which are bad, the cause and the remedy."""

GUESSES = 20  # of the words that suggest how dates are spelled
# pandas guesses no format with a short year.
SHORT_DATES = [
    mark.join(parts) + time
    for parts in (("%d", "%m", "%y"), ("%m", "%d", "%y"), ("%d", "%b", "%y"))
    for mark in "/.-"
    for time in ("", " %H:%M", " %H:%M:%S")
]
ISO = "write dates as 2024-01-31, or as 2024-01-31 18:05:00"


def read_annotation(cells: TextCells, columns: Sequence[int], field: Field) -> Array:
    """float64 [rows, columns]."""
    values = []
    for column in columns:
        block = Block(cells, [column])
        if field.name != "split_by" and are_numbers(block.words).all():
            check_decimal_marks(cells, [column])
        values.append(_numbers(field.name, block.words, block.refuse)[block.codes])
    return np.hstack(values)


def annotation_values(option: str, array: Array, noun: str = "row") -> Array:
    """float64 [rows, columns], from numbers, text or dates with a row for each `noun`."""
    columns = array.reshape(len(array), -1).T
    return np.column_stack([_column(option, column, noun) for column in columns])


def _column(option: str, column: Array, noun: str) -> Array:
    if column.dtype.kind in "biuf":
        numbers = column.astype(np.float64)
        if (np.abs(numbers) < EXACT_INTEGERS).all():
            return numbers
    words, codes = np.unique(np.char.strip(column.astype(str)), return_inverse=True)

    def refuse(bad: Array, cause: Callable[[str], str], remedy: str) -> None:
        if bad.any():
            row = int(bad[codes].argmax())
            message = f"{noun} {row} (from 0): {cause(str(words[codes[row]]))}"
            raise Refusal(Code.DATA_VALUE, message, remedy)

    return _numbers(option, words.astype(object), refuse)[codes]


def _numbers(option: str, words: Array, refuse: Refuse) -> Array:
    """For distinct `words`."""
    numbers = to_numbers(words)
    is_missing = np.array([word.casefold() in MISSING_WORDS for word in words], dtype=bool)
    if option == "split_by":
        # A hash is the same in every file. `NA` may be a name, so only empty cells are alike.
        hashes = pd.util.hash_array(words, categorize=False) // 2**11
        return np.where(np.abs(numbers) < EXACT_INTEGERS, numbers, hashes)
    is_number = np.abs(numbers) <= LARGEST_NUMBER
    if option == "weight_by":
        refuse(
            ~(is_number & (numbers >= 0)),
            lambda word: f"`weight_by` needs a weight, but finds {shown(word)}",
            "write a number, 0 or more",
        )
    refuse(is_missing, lambda word: f"`{option}` cannot place {shown(word)}", "fill it in")
    return numbers if is_number.all() else _seconds(words, is_number, refuse)


def _seconds(words: Array, is_number: Array, refuse: Refuse) -> Array:
    """Dates, in any spelling that leaves no doubt about their order."""
    readings = [parsed_dates(words, "ISO8601")]
    if np.isnan(readings[0]).any():
        readings += [parsed_dates(words, form) for form in dict.fromkeys(date_formats(words))]
    whole = [seconds for seconds in readings if not np.isnan(seconds).any()]
    if not whole:
        refuse(
            min([~is_number, *map(np.isnan, readings)], key=np.sum),
            lambda word: f"`order_by` needs all numbers or all dates, but finds {shown(word)}",
            f"write plain numbers, or {ISO}",
        )
    ranks = [np.unique(seconds, return_inverse=True)[1] for seconds in whole]
    for other in ranks[1:]:
        refuse(other != ranks[0], lambda word: f"{shown(word)}: day or month first?", ISO)
    return whole[0]


def date_formats(words: Array) -> Iterator[str]:
    with warnings.catch_warnings(action="ignore"):
        guesses = [
            guess_datetime_format(word, dayfirst=is_day_first)
            for word in words[:: -(-len(words) // GUESSES)]
            for is_day_first in (False, True)
        ]
    # Nobody writes the day between the year and the month.
    yield from (form for form in guesses if form and form[:2] + form[3:5] != "%Y%d")
    yield from (
        form for form in SHORT_DATES if not np.isnan(parsed_dates(words[:GUESSES], form)).all()
    )


def parsed_dates(words: Array, form: str) -> Array:
    """Seconds since 1970; NaN where a word is not of that `form`."""
    dates = pd.to_datetime(words, format=form, errors="coerce", utc=True)
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")).total_seconds())

"""The words that the classes of a `category(n)` stand for."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gdldsl.data.fields import Field
from gdldsl.data.formats.tables.values import MISSING_WORDS, are_numbers, fold
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import listing


def is_numbered(field: Field, columns: Sequence[int]) -> bool:
    """Whether `field` has only numbers for its classes, and a column for each of its values."""
    classes = () if field.has_other else field.classes or ()
    return bool(classes) and classes == tuple(range(len(classes))) and len(columns) == field.size


def learn_words(recorder: Recorder, field: Field, found: Collection[str]) -> list[str]:
    """Records the training data's words, if they are exactly one a class. Returns notes."""
    if not recorder.learns_words or field.name in recorder.classes:
        return []
    spellings = {fold(word): word for word in sorted(found, reverse=True)}
    words = sorted(word for folded, word in spellings.items() if folded not in MISSING_WORDS)
    if not words or len(words) != len(field.classes or ()) or are_numbers(words).any():
        return []
    recorder.classes[field.name] = tuple(words)
    return [f"the classes of `{field.name}`, from 0, are {listing(words)}"]


def worded(recorder: Recorder, field: Field) -> Field:
    return replace(field, classes=recorder.classes.get(field.name, field.classes))

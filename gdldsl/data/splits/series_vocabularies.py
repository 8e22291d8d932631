"""The classes that a series' categories take from its training span."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from gdldsl.data.fields import Field
from gdldsl.data.inherited_words import InheritedWords
from gdldsl.data.lexicon import commonest
from gdldsl.data.series.building import check_alphabet
from gdldsl.data.series.dataset import Series
from gdldsl.data.splits.folds import Fold, with_datasets
from gdldsl.data.vocabularies import with_vocabularies
from gdldsl.diagnostics import counted


def with_series_vocabularies(
    folds: Sequence[Fold], inherited: InheritedWords
) -> tuple[list[Fold], list[str]]:
    """The folds, each on data with its own classes, and notes on those of the first.

    The fields of one series share theirs. A text without `other` keeps the alphabet of the first
    fold, whose training span all later ones begin with.
    """
    data = folds[0].train.dataset
    assert isinstance(data, Series)
    if not (fields := [field for field in data.fields if field.name in data.whole.coded]):
        return list(folds), []
    made, notes = [], []
    for fold in folds:
        shared: dict[object, tuple[str, ...]] = {}
        classes = {}
        for field in fields:
            window = data.windows.get(field.name)
            key = window.framing.series if window else field.name, len(field.classes or ())
            if key not in shared:
                counts = data.word_counts(field, (fold if field.has_other else folds[0]).train)
                shared[key] = _classes(field, counts, inherited)
                if fold is folds[0] and (note := _unknown(data, field, shared[key])):
                    notes.append(note)
            classes[field.name] = shared[key]
        made += with_datasets([fold], partial(_worded, classes=classes))
    return made, notes


def _classes(field: Field, counts: Mapping[str, int], inherited: InheritedWords) -> tuple[str, ...]:
    count = len(field.classes or ())
    if field.has_other:
        return inherited.classes(field.name, counts, count)
    return (*sorted(counts), *commonest({}, count)[len(counts) :])


def _unknown(data: Series, field: Field, classes: Sequence[str]) -> str:
    counts = data.whole.coded[field.name].counts()
    if not (rest := counts.keys() - set(classes)):
        return ""
    share = sum(counts[word] for word in rest) / sum(counts.values())
    why = "training seldom or never has" if field.has_other else "training lacks"
    values = f"{counted(len(rest), 'value')} that {why}"
    return f"`{field.name}` reads as `{classes[-1]}` {values}, {share:.2%} of the series"


def _worded(series: object, classes: Mapping[str, tuple[str, ...]]) -> Series:
    assert isinstance(series, Series)
    check_alphabet(whole := with_vocabularies(series.whole, classes))
    return replace(
        series,
        whole=whole,
        record=series.record.model_copy(update={"classes": whole.record.classes}),
    )

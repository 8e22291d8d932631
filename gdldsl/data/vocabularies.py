"""Giving each `category(n, other=true)` of a data set its classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gdldsl.blueprint.series_sources import Frames, Text
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.formats.tables.values import fold, shown
from gdldsl.data.lexicon import Coded, Lexicon, commonest
from gdldsl.diagnostics import counted

Vocabularies = Mapping[str, tuple[str, ...]]
"""For each such field, the names of its classes."""


def with_lexicons(fields: Sequence[Field]) -> list[Field]:
    """The `fields` as a reader takes them: it fills such a category with codes, of any number."""
    return [replace(f, lexicon=Lexicon()) if f.has_other else f for f in fields]


def continued(dataset: Dataset, fields: Sequence[Field]) -> list[Field]:
    """Likewise, to read further rows of `dataset`."""
    coded = dataset.coded
    return [replace(f, lexicon=Lexicon(coded[f.name].words)) if f.has_other else f for f in fields]


def decoded(dataset: Dataset, fields: Sequence[Field], known: Vocabularies) -> Dataset:
    """What a reader made of `fields`, with the `known` classes of the training data.

    Data that has none takes its own commonest values, until a split says which of it trains.
    """
    coded, classes, notes = {}, dict(known), list(dataset.notes)
    for field in fields:
        if field.lexicon is None:
            continue
        own = coded[field.name] = Coded(field.lexicon.words, dataset.arrays[field.name])
        counts = own.counts()
        source = dataset.blueprint.data.get(field.name)
        if not (isinstance(source, Frames) and isinstance(source.series, Text)):
            notes += _spellings(field.name, [*classes.get(field.name, ()), *counts])
        if field.name not in classes:
            classes[field.name] = commonest(counts, len(field.classes or ()))
        elif not any(f.is_target for f in fields):
            others = sum(counts[word] for word in counts.keys() - set(classes[field.name]))
            if others:
                notes.append(
                    f"`{field.name}` is read as `<other>` for {others:,} of its "
                    f"{counted(sum(counts.values()), 'value')}"
                )
    if not coded:
        return dataset
    return with_vocabularies(replace(dataset, coded=coded, notes=tuple(notes)), classes)


def _spellings(name: str, words: Sequence[str]) -> list[str]:
    """Such a pair may be cobalt and carbon monoxide, or a slip."""
    firsts: dict[str, str] = {}
    for word in words:
        if (first := firsts.setdefault(fold(word), word)) != word:
            return [
                f"`{name}` takes spellings such as {shown(first)} and {shown(word)} as two values"
            ]
    return []


def with_vocabularies(dataset: Dataset, vocabularies: Vocabularies) -> Dataset:
    """Of a data set in memory."""
    arrays = {name: own.positions(vocabularies[name]) for name, own in dataset.coded.items()}
    classes = dataset.record.classes | dict(vocabularies)
    record = dataset.record.model_copy(update={"classes": classes})
    return replace(dataset, arrays={**dataset.arrays, **arrays}, record=record)


def vocabularies_of(dataset: Dataset) -> dict[str, tuple[str, ...]]:
    fields = (*dataset.inputs, *dataset.outputs)
    return {f.name: tuple(map(str, f.classes or ())) for f in fields if f.has_other}

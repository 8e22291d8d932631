"""Each fold's classes for a `category(n, other=true)`: the commonest values that it trains on."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.inherited_words import InheritedWords
from gdldsl.data.shards import converted, selected_parts
from gdldsl.data.splits.folds import Fold, with_datasets
from gdldsl.data.splits.links import shown_rows
from gdldsl.data.vocabularies import with_vocabularies
from gdldsl.diagnostics import counted

Marked = dict[str | None, Array]
"""Some rows of each set, each edges domain and the samples (None): bool [rows]."""


def with_own_vocabularies(
    folds: Sequence[Fold], inherited: InheritedWords
) -> tuple[list[Fold], list[str]]:
    """The folds, each on data with its own classes, and notes on those of the first."""
    data = folds[0].train.dataset
    fields = [field for field in (*data.inputs, *data.outputs) if field.has_other]
    if not fields:
        return list(folds), []
    made, notes = [], []
    for fold in folds:
        counts = _training_counts(fold)
        classes = {
            f.name: inherited.classes(f.name, counts[f.name], len(f.classes or ())) for f in fields
        }
        convert = partial(with_vocabularies, vocabularies=classes)
        made += with_datasets([fold], partial(converted, convert=convert))
        if fold is folds[0]:
            notes = [
                _described(name, counts[name], own, name in inherited.fixed)
                for name, own in classes.items()
            ]
    return made, notes


def _described(name: str, counts: Counter[str], classes: Sequence[str], is_fixed: bool) -> str:
    rest = counts.keys() - set(classes)
    if not rest:
        return f"`{name}` has a class for each of the {counted(len(counts), 'value')} in training"
    share = sum(counts[word] for word in rest) / counts.total()
    kept = f"{len(counts) - len(rest):,}"
    return (
        f"`{name}` has classes for {kept if is_fixed else f'the {kept} commonest'} of the "
        f"{len(counts):,} values in training; the rest, {share:.1%} of it, are `{classes[-1]}`"
    )


def _training_counts(fold: Fold) -> dict[str, Counter[str]]:
    data = fold.train.dataset
    counts = {field.name: Counter[str]() for field in (*data.inputs, *data.outputs)}
    others = [subset for subset in (fold.valid, fold.test) if subset.dataset is data]
    held = {
        name: np.any([np.zeros_like(rows), *(subset.selection[name] for subset in others)], 0)
        for name, rows in fold.train.selection.items()
    }
    shown = shown_rows(fold.train) if data.blueprint.queries else {}
    parts = zip(selected_parts(fold.train), selected_parts(Subset(data, held)), strict=True)
    for training, held_out in parts:
        part, own = training.dataset, rows_of_training(training, held_out)
        for field in (f for f in (*part.inputs, *part.outputs) if f.has_other):
            rows = training.selection.get(field.name, shown.get(field.rows, own[field.rows]))
            times = rows * _uses(training, field.rows).clip(1)
            counts[field.name].update(part.coded[field.name].counts(times))
    return counts


def rows_of_training(training: Subset, held_out: Subset) -> Marked:
    """Those of its samples. In one graph, less the rows that lie nearest to `held_out` alone."""
    near, near_held = _nearest(training), _nearest(held_out)
    owners = training.dataset.sample_of
    return {rows: near[None][owners[rows]] & (near[rows] | ~near_held[rows]) for rows in owners}


def _uses(training: Subset, rows: str | None) -> Array:
    """Of how many targets on edges each row is an end: every id occurs once among its own set."""
    data = training.dataset
    uses = np.zeros(len(data.sample_of[rows]), np.int64)
    for output in data.outputs:
        if edges := data.blueprint.edges.get(output.rows or ""):
            for end, places in zip(edges.ends, data.dense(str(output.rows)), strict=True):
                if end == rows:
                    np.add.at(uses, places[training.selection[output.name]], 1)
    return uses


def _nearest(subset: Subset) -> Marked:
    """The selected rows, and in each other domain those that the fewest steps lead to from them."""
    data = subset.dataset
    empty = {domain: np.zeros(len(rows), bool) for domain, rows in data.sample_of.items()}
    marked: Marked = {}
    for output in data.outputs:
        marked[output.rows] = marked.get(output.rows, False) | subset.selection[output.name]
    while found := list(_steps(data, marked)):
        for domain, rows in found:
            marked.setdefault(domain, empty[domain])[rows] = True
    samples = np.isin(np.arange(data.num_samples), subset.samples())
    return empty | marked | {None: samples}


def _steps(data: Dataset, marked: Mapping[str | None, Array]) -> Iterator[tuple[str | None, Array]]:
    """From an edge to its ends, from an element to its parent, and back."""
    sets, edges = data.blueprint.sets, data.blueprint.edges
    pointers = [(name, own.within, data.parents[name]) for name, own in sets.items() if own.within]
    for name, own in edges.items():
        pointers += [(name, *each) for each in zip(own.ends, data.dense(name), strict=True)]
    for domain, into, indices in pointers:
        if domain in marked and into not in marked:
            yield into, indices[marked[domain]]
        elif into in marked and domain not in marked:
            yield domain, marked[into][indices]

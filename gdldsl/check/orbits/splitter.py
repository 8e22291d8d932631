"""The one splitter: it obeys stated roles, keeps copies together, and counts those that remain."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gdldsl.check.orbits.copies import sample_groups
from gdldsl.check.orbits.row_copies import row_groups, twin_groups
from gdldsl.check.orbits.series_splitter import split_series
from gdldsl.data.arrays import Array
from gdldsl.data.compositions import must_train
from gdldsl.data.dataset import Dataset, Selection, Subset
from gdldsl.data.inherited_words import InheritedWords
from gdldsl.data.series.dataset import Series
from gdldsl.data.shards import Shards, all_compositions
from gdldsl.data.splits.covered_splits import within_coverage
from gdldsl.data.splits.fold_vocabularies import with_own_vocabularies
from gdldsl.data.splits.folds import (
    Fold,
    group_sizes,
    make_folds,
    states,
    total_counts,
    training_rows,
)
from gdldsl.data.splits.links import split_links
from gdldsl.data.splits.listed_pairs import check_pairs_are_hidden
from gdldsl.data.splits.options import check_options, in_time_order, rows_without_role
from gdldsl.data.splits.stated_groups import with_stated_groups
from gdldsl.data.splits.strata import Groups
from gdldsl.diagnostics import counted

FEW_GROUPS = 30
MANY_COPIES = 3  # in a group, on average


def split_data(
    data: Dataset,
    *,
    valid: Dataset | None = None,
    test: Dataset | None = None,
    folds: int | None = None,
    splits: Path | None = None,
    seed: int = 0,
    as_format_1: bool = False,
    inherited: InheritedWords | None = None,
) -> tuple[list[Fold], list[str]]:
    """`make_folds` with copies, images and twin edges on one side. Raises GdlError.

    A run of format 1 stores no rows, so to resume it they are drawn again `as_format_1` did.
    """
    if isinstance(data, Series):
        return split_series(data, valid, test, folds, splits, seed, inherited or InheritedWords())
    are_given = (test or states(data, "test")) and (valid or states(data, "valid")) and not folds
    data, timed = (data, []) if splits or are_given else in_time_order(data)
    split = partial(_split, valid, test, folds, splits, seed, as_format_1)
    made, notes = split_links(data, split) if data.blueprint.queries else split(data)
    made, worded = with_own_vocabularies(made, inherited or InheritedWords())
    return made, [*timed, *notes, *worded]


def _split(
    valid: Dataset | None,
    test: Dataset | None,
    folds: int | None,
    splits: Path | None,
    seed: int,
    as_format_1: bool,
    data: Dataset,
) -> tuple[list[Fold], list[str]]:
    if as_format_1 and folds:
        data = _without_test_role(data)
    datasets = [dataset for dataset in (data, valid, test) if dataset is not None]
    found, notes = find_groups(datasets)
    joined = with_stated_groups(datasets, found)
    groups_of = {id(dataset): own for dataset, own in zip(datasets, joined, strict=True)}
    draw = partial(make_folds, data, valid=valid, test=test, folds=folds, splits=splits, seed=seed)
    is_drawn = not splits and (bool(folds) or (test is None and not states(data, "test")))
    if as_format_1:
        made, told = draw()
        made = [_with_unseen(fold, groups_of) for fold in made]
        return made, [*told, *_repeats(made)]
    draws_valid = not splits and valid is None and not states(data, "valid")
    groups, is_ordered = joined[0], "order_by" in data.annotations and not splits
    kept = must_train(data, all_compositions(data), training_rows(data))
    if is_ordered:  # A late copy must neither train, nor take an early row with it.
        groups = _without_copies(data)
    elif not splits and (count := _too_few(data, found[0], folds)):
        groups = _without_copies(data)
        if is_drawn:
            notes.append(
                f"the model can tell only {count} of the inputs apart, too few to hold out"
            )
    notes += check_options(data, groups, folds, draws_test=is_drawn, draws_valid=draws_valid)
    made, told = draw(groups=groups, kept=kept if kept.any() else None)
    if is_ordered:
        notes += [] if folds else rows_without_role(made[0])
        made, left = _without_repeats(made, groups_of, draws_valid, is_drawn)
        notes += left
    if is_drawn and kept.any():
        notes.append(f"training keeps {counted(kept.sum(), 'sample')}, to determine the offsets")
    # A drawn test set is a fair sample of all rows, and those are better evidence.
    for judged in [Subset(data, data.labelled)] if is_drawn else [fold.test for fold in made]:
        notes += check_pairs_are_hidden(judged)
    if is_drawn and (groups is joined[0] or is_ordered) and not draws_valid:
        made, moved = _validating_without_test(made, groups_of)
        notes += moved
    made, uncovered = within_coverage(made)
    made = [_with_unseen(fold, groups_of) for fold in made]
    return made, [*told, *notes, *uncovered, *_repeats(made)]


def find_groups(datasets: Sequence[Dataset]) -> tuple[list[Groups], list[str]]:
    """The copies among the samples; if the first data set is one sample, among their rows."""
    if datasets[0].num_samples == 1 and not any(isinstance(each, Shards) for each in datasets):
        return row_groups(datasets), []
    found, notes = sample_groups(datasets)
    return [
        {output.name: groups[dataset.sample_of[output.rows]] for output in dataset.outputs}
        for dataset, groups in zip(datasets, found, strict=True)
    ], notes


def _without_copies(data: Dataset) -> Groups:
    """Only twin edges and the rows of one `split_by` are joined."""
    samples = {output.name: data.sample_of[output.rows] for output in data.outputs}
    return with_stated_groups([data], [twin_groups(data) if data.num_samples == 1 else samples])[0]


def _too_few(data: Dataset, groups: Groups, folds: int | None) -> int:
    """The number of groups, if holding some out would say nothing; else 0."""
    pool = training_rows(data)
    sizes = group_sizes(data, groups)
    if len(sizes) == sizes.sum():
        return 0
    if len(sizes) < max(folds or 0, 3):
        return len(sizes)
    is_few = len(sizes) < FEW_GROUPS or _classes_are_groups(data, groups, pool)
    return len(sizes) if is_few and sizes.mean() >= MANY_COPIES else 0


def _classes_are_groups(data: Dataset, groups: Groups, pool: Selection) -> bool:
    """Whether most targets' classes have one group each, and would leave training with it."""
    for output in data.outputs:
        rows, targets = pool[output.name], data.targets[output.name]
        if not (output.classes and rows.any() and (targets.counts[rows] == 1).all()):
            return False
        classes, own = targets.sums[rows].astype(np.int64), groups[output.name][rows]
        some = np.zeros(classes.max() + 1, np.int64)
        some[classes] = own
        has_several = np.bincount(classes, own != some[classes]) > 0
        if has_several[classes].mean() >= 0.5:
            return False
    return True


def _validating_without_test(
    folds: Sequence[Fold], groups_of: dict[int, Groups]
) -> tuple[list[Fold], list[str]]:
    """Stated validation data may repeat a drawn test set, which must not choose the epoch."""
    made, notes = [], []
    for fold in folds:
        valid, rest = fold.valid, _new_part(fold.valid, [fold.test], groups_of)
        is_changed = any((rest.selection[n] != rows).any() for n, rows in valid.selection.items())
        if is_changed and len(rest.samples()):
            notes = ["validation leaves out what repeats the drawn test data"]
            fold = replace(fold, valid=rest)
        made.append(fold)
    return made, notes


def _without_repeats(
    folds: Sequence[Fold], groups_of: dict[int, Groups], draws_valid: bool, draws_test: bool
) -> tuple[list[Fold], list[str]]:
    """The end of an order leaves out what repeats an earlier part, unless that is most of it."""
    made, count = [], 0
    for fold in folds:
        for role in ["valid"] * draws_valid + ["test"] * draws_test:
            earlier = [fold.train] if role == "valid" else [fold.train, fold.valid]
            subset = fold.roles[role]
            new = _new_part(subset, earlier, groups_of)
            if 2 * new.size() >= subset.size():
                count += subset.size() - new.size()
                fold = replace(fold, valid=new) if role == "valid" else replace(fold, test=new)
        made.append(fold)
    told = f"validation and test leave out {counted(count, 'repeat')} of earlier inputs"
    return made, [told] if count else []


def _new_part(subset: Subset, others: Sequence[Subset], groups_of: dict[int, Groups]) -> Subset:
    """The rows of `subset` that have no copy in the `others`."""
    selection = {
        name: rows & ~_is_in(subset.dataset, name, others, groups_of)
        for name, rows in subset.selection.items()
    }
    return Subset(subset.dataset, selection)


def _with_unseen(fold: Fold, groups_of: dict[int, Groups]) -> Fold:
    unseen = _new_part(fold.test, [fold.train, fold.valid], groups_of)
    if all((unseen.selection[name] == rows).all() for name, rows in fold.test.selection.items()):
        return fold
    return replace(fold, unseen=unseen)


def _repeats(folds: Sequence[Fold]) -> list[str]:
    if not any(fold.unseen for fold in folds):
        return []
    repeats, tested = total_counts(folds)
    noun = "samples" if folds[0].train.dataset.num_samples > 1 else "rows"
    grouped = (
        ", or share their `split_by`" if "split_by" in folds[0].test.dataset.annotations else ""
    )
    return [
        f"{repeats:,} of the {tested:,} test {noun} repeat inputs that training saw or validated "
        f"on, as copies or as images under the symmetry{grouped}"
    ]


def _is_in(
    data: Dataset, name: str, subsets: Sequence[Subset], groups_of: dict[int, Groups]
) -> Array:
    """For each row of the output `name` in `data`: whether one of `subsets` has a copy of it."""
    own, others = groups_of[id(data)][name], []
    (rows,) = (output.rows for output in data.outputs if output.name == name)
    is_in = np.zeros(len(own), bool)
    for subset in subsets:
        selected = subset.selection[name]
        groups = groups_of[id(subset.dataset)][name][selected]
        if subset.dataset is data and data.num_samples > 1:
            # Masks may divide one sample among the roles, and it is no copy of itself.
            samples = data.sample_of[rows]
            is_in |= _has_another(groups, samples[selected], own, samples)
        else:
            others.append(groups)
    return is_in | np.isin(own, np.concatenate([own[:0], *others]))


def _has_another(groups: Array, samples: Array, asked: Array, asking: Array) -> Array:
    """Whether each `asked` group holds one of `samples` that is not the one `asking`."""
    size = int(asked.max(initial=0)) + 1
    lowest, highest = np.full(size, np.iinfo(np.int64).max), np.full(size, -1)
    np.minimum.at(lowest, groups, samples)
    np.maximum.at(highest, groups, samples)
    return (lowest[asked] < asking) | (highest[asked] > asking)


def _without_test_role(data: Dataset) -> Dataset:
    tested = data.masks.get("test", {})
    train = {name: rows | tested.get(name, False) for name, rows in training_rows(data).items()}
    masks = {role: selection for role, selection in data.masks.items() if role != "test"}
    return replace(data, masks={**masks, "train": train})

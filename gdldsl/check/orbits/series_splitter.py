"""Splitting a series: by whole trajectories where it has enough, and else in time."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdldsl.check.orbits.copies import numbered
from gdldsl.check.orbits.passages import repeats_of, seen_passages, trajectory_hashes
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.inherited_words import InheritedWords
from gdldsl.data.series.dataset import Series
from gdldsl.data.splits.covered_splits import within_coverage
from gdldsl.data.splits.folds import (
    Fold,
    group_sizes,
    make_folds,
    states,
    total_counts,
)
from gdldsl.data.splits.options import check_options
from gdldsl.data.splits.series_vocabularies import with_series_vocabularies
from gdldsl.data.splits.stated_groups import with_stated_groups
from gdldsl.data.splits.strata import Groups
from gdldsl.data.splits.time_split import TimeSplit
from gdldsl.diagnostics import Code, Span, counted, error


def split_series(
    data: Series,
    valid: Dataset | None,
    test: Dataset | None,
    folds: int | None,
    splits: Path | None,
    seed: int,
    inherited: InheritedWords,
) -> tuple[list[Fold], list[str]]:
    """As `split_data`. Raises GdlError."""
    if splits:
        message = "a file of splits lists samples, and those of a series share their targets"
        remedy = "use `--folds`, or state roles by files, or by masks of the trajectories"
        raise error(Code.DATA_SPLIT, message, Span(str(splits)), remedy)
    draws_test = bool(folds) or (test is None and not states(data, "test"))
    draws_valid = valid is None and not states(data, "valid")
    groups, needed = _trajectory_groups(data), max(1 + draws_test + draws_valid, 2 * (folds or 0))
    is_timed = data.blueprint.train.order_by is not None and _is_simultaneous(data)
    is_few = len(group_sizes(data, groups)) < needed
    in_time = is_timed or (is_few and not data.annotations)
    if in_time:
        _check_time_divides(data)
    if is_timed:
        data = replace(data, annotations={})
    notes = check_options(data, groups, folds, draws_test=draws_test, draws_valid=draws_valid)
    divider = TimeSplit(data) if in_time else None
    made, told = make_folds(
        data, valid=valid, test=test, folds=folds, seed=seed, groups=groups, divider=divider
    )
    if draws_test or draws_valid:
        told.append(_described(made, in_time))
    made, uncovered = within_coverage(made)
    if valid or not (in_time and draws_test):  # what recurs within a series is a fact about it
        made = list(map(_with_unseen, made))
    made, worded = with_series_vocabularies(made, inherited)
    return made, [*told, *notes, *uncovered, *_repeats(made), *worded]


def _trajectory_groups(data: Series) -> Groups:
    own = (
        np.zeros(1, np.int64) if data.whole.num_samples == 1 else numbered(trajectory_hashes(data))
    )
    groups = dict.fromkeys(data.labelled, own.repeat(len(data.moments)))
    return with_stated_groups([data], [groups])[0]


def _is_simultaneous(data: Series) -> bool:
    """Whether `order_by` names the times of the moments, and so puts no trajectory first."""
    order = data.whole.annotations["order_by"].values
    return bool((order == order[0]).all())


def _check_time_divides(data: Series) -> None:
    if steady := [output.name for output in data.outputs if output.name not in data.windows]:
        message = f"`{steady[0]}` does not change in time, so a test would ask what training saw"
        remedy = "give it `frames`, or give more trajectories, and no `order_by` of their moments"
        raise error(Code.DATA_SPLIT, message, Span(data.path), remedy)
    if "split_by" in data.annotations:
        message = "`split_by` holds out trajectories, and this `order_by` their last moments"
        raise error(Code.DATA_SPLIT, message, Span(data.path), "keep one of them")


def _described(folds: Sequence[Fold], in_time: bool) -> str:
    data, parts = folds[0].train.dataset, []
    assert isinstance(data, Series)
    nouns = {"train": "training", "valid": "validation", "test": "the test"}
    for role, subset in folds[0].roles.items():
        if subset.dataset is data:
            held = data.held([subset], targets=role != "train")
            first, last = np.flatnonzero(held.any(0))[[0, -1]]
            whole = counted(int(held.any(1).sum()), "trajectory", "trajectories")
            what = f"moments {first:,} to {last:,}" if in_time else whole
            parts.append(f"{nouns[role]} has {what}")
    return ("in the first fold, " if len(folds) > 1 else "") + "; ".join(parts)


def _with_unseen(fold: Fold) -> Fold:
    tested = fold.test.dataset
    assert isinstance(tested, Series)
    repeats = repeats_of(tested, seen_passages([fold.train, fold.valid]))
    if not any((rows & repeats[name]).any() for name, rows in fold.test.selection.items()):
        return fold
    new = {name: rows & ~repeats[name] for name, rows in fold.test.selection.items()}
    return replace(fold, unseen=Subset(tested, new))


def _repeats(folds: Sequence[Fold]) -> list[str]:
    repeats, tested = total_counts(folds)
    note = f"{repeats:,} of the {tested:,} test samples repeat moments of training or validation"
    return [note] if repeats else []

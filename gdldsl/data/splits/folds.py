"""Which targets train, which choose the epoch, and which test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gdldsl.blueprint.field_types import Category
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Selection, Subset
from gdldsl.data.splits.holding_out import divider_of
from gdldsl.data.splits.split_file import read_split_file
from gdldsl.data.splits.strata import Groups, Strata
from gdldsl.diagnostics import Code, Span, error

TEST_SHARE = 0.2
VALID_SHARE = 0.1


@dataclass(frozen=True)
class Fold:
    """`unseen` is the part of `test` that repeats nothing of the other two, unless that is all."""

    train: Subset
    valid: Subset
    test: Subset
    unseen: Subset | None = None

    @property
    def roles(self) -> dict[str, Subset]:
        return {"train": self.train, "valid": self.valid, "test": self.test}

    def counts(self) -> dict[str, int]:
        """How many samples are tested, and are repeats; rows, if the data is one sample."""
        repeats = _without(self.test.selection, (self.unseen or self.test).selection)
        subsets = {"tested": self.test, "repeats": Subset(self.test.dataset, repeats)}
        by_samples = self.train.dataset.num_samples > 1
        return {name: subset.size(by_samples=by_samples) for name, subset in subsets.items()}


def total_counts(folds: Sequence[Fold]) -> tuple[int, int]:
    """The repeats among the test data of all `folds`, and all that is tested."""
    counts = [fold.counts() for fold in folds]
    return sum(each["repeats"] for each in counts), sum(each["tested"] for each in counts)


def datasets_of(folds: Sequence[Fold]) -> list[Dataset]:
    """Each once, in the order of the folds and their roles."""
    return list({id(s.dataset): s.dataset for fold in folds for s in fold.roles.values()}.values())


def with_datasets(folds: Sequence[Fold], convert: Callable[[Dataset], Dataset]) -> list[Fold]:
    """The same selections of `convert(dataset)`, which they share as they did the `dataset`."""
    new = {id(dataset): convert(dataset) for dataset in datasets_of(folds)}

    def moved(subset: Subset) -> Subset:
        return Subset(new[id(subset.dataset)], subset.selection)

    return [
        Fold(moved(f.train), moved(f.valid), moved(f.test), f.unseen and moved(f.unseen))
        for f in folds
    ]


def make_folds(
    data: Dataset,
    *,
    valid: Dataset | None = None,
    test: Dataset | None = None,
    folds: int | None = None,
    splits: Path | None = None,
    seed: int = 0,
    groups: Groups | None = None,
    kept: Array | None = None,
    divider: Strata | None = None,
) -> tuple[list[Fold], list[str]]:
    """The folds, and notes on what was held out. Raises GdlError.

    `splits` decides everything. Otherwise a role comes from its own file, else from the masks of
    `data`, else from a share of the training data, as the `train` block says; `folds` makes the
    test sets. What is drawn keeps the `groups` whole, and leaves the `kept` samples to training.
    A `divider` draws in place of the one that the `train` block asks for.
    """
    if splits:
        made = [
            Fold(*(_subset(data, selection) for selection in roles))
            for roles in read_split_file(splits, data)
        ]
        return checked(made, str(splits)), []
    strata, notes = divider or divider_of(data, seed, groups, kept), []
    options = data.blueprint.train
    training = training_rows(data)
    given_valid = _given(data, valid, "valid")
    if folds:
        if states(data, "test"):
            notes.append(
                "`--folds` divides the training rows, and the file's test rows stay unused"
            )
        if (count := strata.count(training)) < folds:
            message = f"{count} {strata.noun} with targets cannot make {folds} folds"
            raise error(Code.DATA_SPLIT, message, Span(data.path), "ask for fewer folds")
        parts = strata.deal(training, folds)
        pairs = [(strata.rest(training, part), Subset(data, part)) for part in parts]
        if "order_by" in data.annotations:
            notes.append("each fold tests a stretch of the order, and trains on all before it")
        elif untested := count - sum(map(strata.count, parts)):
            notes.append(f"{untested:,} {strata.noun} stay in training in every fold")
    else:
        tested = _given(data, test, "test")
        rest, held_out = _completed(strata, training, tested, options.test_share or TEST_SHARE)
        if tested is None:
            count = strata.count(held_out.selection)
            held = f"1 {strata.noun[:-1]} is" if count == 1 else f"{count} {strata.noun} are"
            notes.append(f"no test data was given, so {held} held out to test")
        pairs = [(rest, held_out)]
    made = []
    for rest, held_out in pairs:
        rest, validation = _completed(strata, rest, given_valid, options.valid_share or VALID_SHARE)
        made.append(Fold(Subset(data, rest), validation, held_out))
    return checked(made, data.path), notes


def _masked(data: Dataset, role: str, output: str) -> Array:
    """The labelled rows of `output` that the file's own masks give to `role`."""
    return data.labelled[output] & data.masks.get(role, {}).get(output, False)


def training_rows(data: Dataset) -> Selection:
    """The rows of the training mask; for an output without one, those of no other mask."""
    return {
        name: _masked(data, "train", name)
        if states(data, "train") and name in data.masks["train"]
        else rows & ~_masked(data, "valid", name) & ~_masked(data, "test", name)
        for name, rows in data.labelled.items()
    }


def group_sizes(data: Dataset, groups: Groups) -> Array:
    """Of those that have `training_rows`."""
    return Strata(data, np.random.default_rng(0), groups).sizes(training_rows(data))


def _subset(data: Dataset, selection: Selection) -> Subset:
    """The labelled rows of `selection`; none for an output that it lacks."""
    labelled = data.labelled.items()
    return Subset(data, {name: rows & selection.get(name, False) for name, rows in labelled})


def states(data: Dataset, role: str) -> bool:
    """Whether the file gives any row that role."""
    return any(rows.any() for rows in data.masks.get(role, {}).values())


def _given(data: Dataset, own_file: Dataset | None, role: str) -> Subset | None:
    """A role's own file counts whole; or its rows with that role, else those with no other."""
    if not own_file:
        return _subset(data, data.masks[role]) if states(data, role) else None
    free = dict(own_file.labelled)
    for other in own_file.masks:
        free = {name: rows & ~_masked(own_file, other, name) for name, rows in free.items()}
    return _subset(own_file, free | {**own_file.masks[role]} if states(own_file, role) else free)


def _completed(
    strata: Strata, training: Selection, given: Subset | None, share: float
) -> tuple[Selection, Subset]:
    """The rows left to train on, and a held-out subset: `given`, else a `share` of `training`."""
    if given:
        return training, given
    held_out = strata.draw(training, share)
    return strata.rest(training, held_out), Subset(strata.dataset, held_out)


def _without(selection: Selection, removed: Selection) -> Selection:
    return {name: rows & ~removed[name] for name, rows in selection.items()}


def checked(folds: list[Fold], path: str) -> list[Fold]:
    remedy = "give more data with targets; training, validation and test each need some"
    for number, fold in enumerate(folds, 1):
        where = f" in fold {number}" if len(folds) > 1 else ""
        for name, rows in fold.train.selection.items():
            if not rows.any():
                message = f"no target of `{name}` is left to train on{where}"
                raise error(Code.DATA_SPLIT, message, Span(path), remedy)
        for role, subset in (("validate", fold.valid), ("test", fold.test)):
            if not len(subset.samples()):
                own = path if subset.dataset is fold.train.dataset else subset.dataset.path
                message = f"there is no target to {role} on{where}"
                if subset.dataset.masks:
                    remedy += "; a row that the file gives one role has no other"
                raise error(Code.DATA_SPLIT, message, Span(own), remedy)
        _check_classes(fold.train, where)
    return folds


def _check_classes(training: Subset, where: str) -> None:
    data = training.dataset
    for output, declared in zip(data.outputs, data.blueprint.outputs, strict=True):
        kind = declared.typed.type
        if output.name in data.record.drawn:
            continue  # each step draws the other class
        # One class is enough where a symmetry moves it: the right choice may always come first.
        if output.name in data.probabilities:
            continue
        if isinstance(kind, Category) and not (kind.domain and data.blueprint.symmetries):
            targets, rows = data.targets[output.name], training.selection[output.name]
            highest = int(targets.maxima[rows].max())
            if not output.class_grid and (targets.sums == highest * targets.counts)[rows].all():
                remedy = (
                    "add examples of another class, such as negatives, or check the field's source"
                )
                if (targets.sums != highest * targets.counts)[data.labelled[output.name]].any():
                    remedy = "the other classes are all held out; add more examples of them"
                raise error(
                    Code.DATA_SPLIT,
                    f"every training target of `{output.name}`{where} is "
                    f"`{(output.classes or ())[highest]}`, so there is nothing to tell apart",
                    Span(data.path),
                    remedy,
                )

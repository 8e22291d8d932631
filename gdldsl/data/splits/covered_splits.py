"""Held-out targets that training leaves undetermined, which a run would refuse to predict."""

from collections.abc import Sequence
from dataclasses import replace

from gdldsl.data.compositions import Counts
from gdldsl.data.coverage import Coverage, Gap, undetermined, unseen
from gdldsl.data.dataset import Subset
from gdldsl.data.shards import all_compositions
from gdldsl.data.splits.folds import Fold, datasets_of
from gdldsl.diagnostics import counted


def within_coverage(folds: Sequence[Fold]) -> tuple[list[Fold], list[str]]:
    """The folds without such targets in validation and test, and notes that count them."""
    counts = {id(dataset): all_compositions(dataset) for dataset in datasets_of(folds[:1])}
    made, notes = [], []
    for number, fold in enumerate(folds, 1):
        coverage = Coverage.of(fold.train, counts[id(fold.train.dataset)])
        subsets, where = {}, f" of fold {number}" if len(folds) > 1 else ""
        for role, noun in (("valid", "the validation score"), ("test", "the test score")):
            subset = fold.roles[role]
            own = counts[id(subset.dataset)]
            subsets[role], told = _covered(subset, coverage, own, noun + where)
            notes += told
        made.append(replace(fold, valid=subsets["valid"], test=subsets["test"]))
    return made, notes


def _covered(
    subset: Subset, coverage: Coverage, counts: Counts, score: str
) -> tuple[Subset, list[str]]:
    dataset, selection, notes = subset.dataset, dict(subset.selection), []
    gaps: list[tuple[str | None, Gap | None]] = [
        (None, unseen(dataset.blueprint, [coverage], counts))
    ]
    gaps += undetermined(dataset.blueprint, [coverage], counts).items()
    for name, gap in gaps:
        outputs = [output for output in dataset.outputs if name in (None, output.name)]
        if gap and (count := gap.samples[Subset(dataset, selection).samples(*outputs)].sum()):
            for output in outputs:
                is_open = gap.samples[dataset.sample_of[output.rows]]
                selection[output.name] = selection[output.name] & ~is_open
            what = f"`{name}` in " if name else ""
            notes.append(f"{score} leaves out {what}{counted(count, 'sample')}: {gap.cause}")
    return Subset(dataset, selection), notes

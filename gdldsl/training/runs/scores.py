"""A run's scores over its folds: the content of metrics.json, and what `gdlc train` prints."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from gdldsl.data.splits.folds import Fold
from gdldsl.diagnostics import counted, listing
from gdldsl.training.checkpoint import State
from gdldsl.training.metrics import Metrics, describe

UNSEEN = "test_without_repeats"
MEAN = "ensemble"  # the scores of an ensemble, in the record of its last member
LAST_VALUE = "last_value"
UNCOMPARED = "uncompared_runs"
FRAMES = "frames"  # in a model's record, its `Scores.frames`
BY_TYPE = "by_config_type"
SHOWN_TYPES = 20


def summary(records: Sequence[State], folds: Sequence[Fold]) -> State:
    """`records` has each model's metrics, fold by fold."""
    size, frames = len(records) // len(folds), frames_of(records, folds)
    records = [_of_fold(records[n * size :][:size]) | fold.counts() for n, fold in enumerate(folds)]
    records = [{key: x for key, x in each.items() if key != FRAMES} for each in records]
    parts = ["test", "valid", "baseline", *records[0].keys() & {LAST_VALUE}]
    found: State = {part: _means([each.get(part, {}) for each in records]) for part in parts}
    found |= {name: sum(each[name] for each in records) for name in ("tested", "repeats")}
    if (steps := folds[0].train.dataset.blueprint.train.rollout) > 1:
        found["steps"] = steps
    if found["repeats"]:
        own = (each.get(UNSEEN, {}) if each["repeats"] else each["test"] for each in records)
        found[UNSEEN] = _means(list(own))
    by_type = {role: _by_type([own.get(role, []) for own in frames]) for role in ("test", "valid")}
    if any(by_type.values()):
        found[BY_TYPE] = by_type
    return {**found, "folds": records}


def frames_of(records: Sequence[State], folds: Sequence[Fold]) -> list[State]:
    """Each fold's `Scores.frames`; in an ensemble, those of the mean."""
    size = len(records) // len(folds)
    return [last.get(MEAN, last).get(FRAMES, {}) for last in records[size - 1 :: size]]


def _by_type(folds: Sequence[Sequence[State]]) -> State:
    """The commonest type first."""
    rows: dict[str, list[State]] = {}
    for row in (row for fold in folds for row in fold):
        rows.setdefault(row["name"], []).append(row)
    counts = Counter({name: sum(row["frames"] for row in own) for name, own in rows.items()})
    return {
        name: {"frames": count, "scores": _means([row["scores"] for row in rows[name]])}
        for name, count in counts.most_common()
    }


def _of_fold(members: Sequence[State]) -> State:
    if len(members) == 1:
        return members[0]
    shared = MEAN, "baseline", LAST_VALUE, FRAMES
    own = [{k: v for k, v in each.items() if k not in shared} for each in members]
    return {**members[0], **members[-1][MEAN], "members": own}


def score_lines(metrics: State) -> list[str]:
    """The test score, labelled with what it is a score of, and those of the baselines."""
    names = {"baseline": "a constant answer", LAST_VALUE: "the last value"}
    given = [
        f"baseline, {names[key]}: {describe(metrics[key])}" for key in names if metrics.get(key)
    ]
    return [*_test_lines(metrics), *_type_lines(metrics), *given]


def _type_lines(metrics: State) -> list[str]:
    """They stand below the score whose frames they divide."""
    lines = [
        f"  config_type {name!r}, {counted(own['frames'], 'frame')}: {describe(own['scores'])}"
        for name, own in metrics.get(BY_TYPE, {}).get("test", {}).items()
    ]
    if len(lines) > SHOWN_TYPES:
        lines[SHOWN_TYPES:] = [f"  and {len(lines) - SHOWN_TYPES:,} more, in `metrics.json`"]
    return lines


def _test_lines(metrics: State) -> list[str]:
    count, repeats = len(metrics["folds"]), metrics.get("repeats", 0)
    title = f"test, mean of {count} folds" if count > 1 else "test"
    if members := metrics["folds"][0].get("members"):
        title += f", ensemble of {len(members)}"
    if steps := metrics.get("steps"):
        title += f", over rollouts of {steps} steps"
    if runs := metrics.get(UNCOMPARED):
        title += f", which {listing(runs)} may have trained on"
    if not repeats:
        return [f"{title}: {describe(metrics['test'])}"]
    if not metrics[UNSEEN]:
        return [f"{title}, on inputs that training saw: {describe(metrics['test'])}"]
    share = f"{repeats:,} of {metrics['tested']:,}"
    return [
        f"{title}, with {share} on inputs that training saw: {describe(metrics['test'])}",
        f"{title}, without those repeats: {describe(metrics[UNSEEN])}",
    ]


def _means(folds: Sequence[dict[str, Metrics]]) -> dict[str, Metrics]:
    """Each figure's mean over the folds that have it: a fold of one class has no `auc`."""
    figures: dict[str, dict[str, list[float]]] = {}
    for fold in folds:
        for output, metrics in fold.items():
            for name, value in metrics.items():
                figures.setdefault(output, {}).setdefault(name, []).append(value)
    return {
        output: {name: fmean(values) for name, values in metrics.items()}
        for output, metrics in figures.items()
    }

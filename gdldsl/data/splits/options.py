"""Where the `train` block's options for a split do not fit the data, or the command."""

from dataclasses import replace

import numpy as np

from gdldsl.data.annotations import SAMPLE_TIMES
from gdldsl.data.dataset import ROLES, Dataset, Subset
from gdldsl.data.splits.folds import Fold, group_sizes, training_rows
from gdldsl.data.splits.strata import Groups
from gdldsl.diagnostics import Code, Span, counted, error


def in_time_order(data: Dataset) -> tuple[Dataset, list[str]]:
    """Samples that are moments are ordered by their times, since neighbours are much alike."""
    times = data.annotations.get(SAMPLE_TIMES)
    if not times or len(np.unique(times.values)) < len(ROLES):
        return data, []
    note = "the samples are moments, so the latest are held out; `split_by` their times draws any"
    return replace(data, annotations={**data.annotations, "order_by": times}), [note]


def check_options(
    data: Dataset, groups: Groups, folds: int | None, *, draws_test: bool, draws_valid: bool
) -> list[str]:
    """Raises GdlError. Returns a note for each option that has nothing to decide."""
    options, span = data.blueprint.train, Span(data.path)
    if folds and options.hold_out == "smallest":
        message = '`--folds` tests every group, and `hold_out = "smallest"` only the smallest'
        raise error(Code.DATA_SPLIT, message, span, "leave one of them out")
    if options.split is not None and not data.masks:
        message = "`split` chooses among the splits that the data states, and it states none"
        raise error(Code.DATA_SPLIT, message, span, "remove it; `--seed` draws another split")
    parts = 1 + draws_test + draws_valid
    pool = training_rows(data)
    if "split_by" in data.annotations:
        count = len(group_sizes(data, groups))
        if count < max(parts, folds or 0):
            raise error(
                Code.DATA_SPLIT,
                f"`split_by` leaves {counted(count, 'group')}, with copies kept together, and "
                f"the split needs {max(parts, folds or 0)}",
                span,
                "split by a finer column, or give `--valid` and `--test` data of their own",
            )
    if order := data.annotations.get("order_by"):
        places = [order.values[data.annotated_rows(order, o)[pool[o.name]]] for o in data.outputs]
        needed = parts + (folds or 1) - 1
        if (count := len(np.unique(np.concatenate(places), axis=0))) < needed:
            subject, remedy = "`order_by`", "order by a finer column"
            if options.order_by is None:
                subject, remedy = "the time", "give more moments, or ask for fewer folds"
            message = f"{subject} has {counted(count, 'value')}, and the split needs {needed}"
            raise error(Code.DATA_SPLIT, message, span, remedy)
    idle = {
        "test_share": options.test_share and (folds or not draws_test),
        "valid_share": options.valid_share and not draws_valid,
        "order_by": options.order_by is not None and parts == 1,
    }
    return [f"`{name}` is not used, since that split is given" for name in idle if idle[name]]


def rows_without_role(fold: Fold) -> list[str]:
    """A note on the rows that an ordered split gives no role."""
    data = fold.train.dataset
    unused = dict(training_rows(data))
    for subset in (each for each in fold.roles.values() if each.dataset is data):
        unused = {name: rows & ~subset.selection[name] for name, rows in unused.items()}
    if not (count := Subset(data, unused).size()):
        return []
    return [
        f"the split leaves out {counted(count, 'sample' if data.num_samples > 1 else 'row')} of "
        "groups that begin before a held-out part and reach into its time"
    ]

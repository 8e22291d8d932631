"""Dividing the rows of edges that are asked about, so that no link has two roles."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import ROLES, Dataset, Selection, Subset
from gdldsl.data.links.twins import Twins, with_copies
from gdldsl.data.shards import Shards
from gdldsl.data.splits.folds import Fold, checked, training_rows
from gdldsl.diagnostics import Code, Span, counted, error

Selections = Mapping[str, Selection]
Split = tuple[list[Fold], list[str]]


def split_links(data: Dataset, split: Callable[[Dataset], Split]) -> Split:
    """The folds that `split` makes of the rows of all samples together, and notes."""
    check_held_whole(data)
    twins = Twins(data := with_copies(data))
    _check_other_outputs(twins)
    stated = {**data.masks, "train": training_rows(data)}
    masks = _kept_apart(twins, stated)
    folds, notes = split(_as_one_sample(replace(data, masks=masks)))
    # A file of splits, or an order, may part twins too.
    drawn = [{role: own.selection for role, own in fold.roles.items()} for fold in folds]
    apart = [_kept_apart(twins, roles) for roles in drawn]
    if count := _size(stated) - _size(masks) + _size(drawn[0]) - _size(apart[0]):
        notes.append(
            f"training and validation leave out {counted(count, 'row')} between the same two "
            "elements as a held-out edge"
        )
    notes += [
        f"`{copy}` lists pairs of `{original}`, so they are hidden there too"
        for copy, original in data.record.copies.items()
    ]
    made = [
        Fold(
            **{role: Subset(data, selection) for role, selection in roles.items()},
            unseen=fold.unseen and Subset(data, fold.unseen.selection),
        )
        for fold, roles in zip(folds, apart, strict=True)
    ]
    return checked(made, data.path), notes


def links_of(twins: Twins, selection: Selection) -> Array:
    """bool [links]: those with a selected row of an output on queries."""
    found = np.zeros(twins.count, bool)
    for output in twins.data.outputs:
        if output.rows in twins.data.blueprint.queries and output.name in selection:
            found |= twins.among({str(output.rows): selection[output.name]})
    return found


def held_out_links(twins: Twins, training: Selection) -> Array:
    """bool [links]: those with a target that does not train, whatever role it has."""
    labelled = twins.data.labelled.items()
    return links_of(twins, {name: rows & ~training[name] for name, rows in labelled})


def shown_rows(train: Subset) -> dict[str | None, Array]:
    """Of the edges that are hidden when held out, the rows that training may see."""
    twins = Twins(train.dataset)
    held_out = held_out_links(twins, train.selection)
    return {name: ~held_out[twins.link_of[name]] for name in twins.hidden}


def check_held_whole(data: Dataset) -> None:
    if isinstance(data, Shards):
        message = "`queries` divides the edges of all samples, and shards are read one at a time"
        raise error(Code.DATA_FORMAT, message, Span(data.path), "give the data as one NPZ file")


def _check_other_outputs(twins: Twins) -> None:
    data, queries = twins.data, twins.data.blueprint.queries
    asked = next(iter(queries))
    for output in (output for output in data.outputs if output.rows not in queries):
        if output.rows in twins.hidden:
            message = f"`{output.name}` is on `{output.rows}`, whose held-out rows are hidden"
            raise error(Code.DATA_SPLIT, message, Span(data.path), f"declare it `on {asked}`")
        if data.num_samples > 1 or not output.rows:
            message = f"`{asked}` holds out edges of each sample, and `{output.name}` whole samples"
            remedy = "train the two in turn, and start the second with `--init`"
            raise error(Code.DATA_SPLIT, message, Span(data.path), remedy)


def _as_one_sample(data: Dataset) -> Dataset:
    if data.num_samples == 1:
        return data
    blueprint = data.blueprint
    tops = {n: np.zeros_like(data.parents[n]) for n, s in blueprint.sets.items() if not s.within}
    inputs = tuple(field for field in blueprint.inputs if field.site.rows)
    blueprint = blueprint.model_copy(update={"inputs": inputs})
    return replace(data, blueprint=blueprint, num_samples=1, parents={**data.parents, **tops})


def _kept_apart(twins: Twins, roles: Selections) -> Selections:
    """A link that has several roles keeps the last alone. One that trains does so whole."""
    data, apart = twins.data, {}
    taken = np.zeros(twins.count, bool)
    for role in (role for role in reversed(ROLES) if role in roles):
        if role == "train":
            taken |= held_out_links(twins, roles[role])
        own = apart[role] = dict(roles[role])
        for output in data.outputs:
            if output.rows in data.blueprint.queries and output.name in own:
                own[output.name] = own[output.name] & ~taken[twins.link_of[str(output.rows)]]
        taken |= links_of(twins, own)
    return apart


def _size(roles: Selections) -> int:
    return sum(max(int(rows.sum()) for rows in by.values()) for by in roles.values())

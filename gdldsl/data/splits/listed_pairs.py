"""Labels on pairs that only say whether the pair is among the edges that the model is given."""

from collections.abc import Iterator

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.shards import selected_parts
from gdldsl.diagnostics import Code, Span, error

AGREEMENT = 0.95  # negatives that were drawn at random are edges now and then
COVERAGE = 0.5
CHANCE = 1e-4


def check_pairs_are_hidden(judged: Subset) -> list[str]:
    """Raises GdlError if most targets can be read off the edges that carry messages.

    Fewer may be links that honestly recur, so for those it returns a note.
    """
    notes = []
    for output, edges in _candidates(judged.dataset.blueprint):
        found = [_lookup(part, output, edges) for part in selected_parts(judged)]
        values, listed = (np.concatenate(each, -1) for each in zip(*found, strict=True))
        shown, present = max(_given_away(values, each) for each in (*listed, listed[0] | listed[1]))
        if shown >= COVERAGE * present:
            raise error(
                Code.DATA_SPLIT,
                f"the targets of `{output}` say whether a pair is in `{edges}`, along which "
                "messages run, so the model would be shown the answers that it is tested on",
                Span(judged.dataset.path),
                f"use `queries({edges})`, which hides what is asked; or state roles "
                f"with masks, and leave held-out pairs out of `{edges}`, in both directions",
            )
        if shown:
            notes.append(
                f"{shown:,} of the {present:,} links among the targets of `{output}` are also in "
                f"`{edges}`, so the model is shown those answers; unless they are earlier links "
                f"that recur, leave them out of `{edges}`"
            )
    return notes


def _candidates(blueprint: Blueprint) -> Iterator[tuple[str, str]]:
    """Each output on edges, with the other edges between the same sets that carry messages."""
    for output in blueprint.outputs:
        if output.site.rows in blueprint.queries:
            continue  # training hides them
        if pairs := blueprint.edges.get(output.site.rows or ""):
            for name, edges in blueprint.edges.items():
                is_other = name != output.site.rows and sorted(edges.ends) == sorted(pairs.ends)
                if is_other and name in blueprint.message_edges:
                    yield output.name, name


def _lookup(part: Subset, output: str, edges: str) -> tuple[Array, Array]:
    """Each selected pair's mean target [pairs], and if it is an edge in each order: [2, pairs]."""
    data: Dataset = part.dataset
    (pairs,) = (str(field.rows) for field in data.outputs if field.name == output)
    rows, targets, ends = part.selection[output], data.targets[output], data.blueprint.edges
    size = max(len(data.sample_of[name]) for name in ends[pairs].ends)
    source, target = data.dense(pairs)[:, rows].astype(np.int64)
    listed = np.zeros((2, len(source)), bool)
    for order, step in enumerate((1, -1)):
        if ends[edges].ends[::step] == ends[pairs].ends:
            first, second = data.dense(edges)[::step].astype(np.int64)
            listed[order] = np.isin(source * size + target, first * size + second)
    return targets.sums[rows] / targets.counts[rows], listed


def _given_away(values: Array, is_listed: Array) -> tuple[int, int]:
    """Where one value means "no edge": how many pairs with another are listed, and of how many."""
    if is_listed.all() or not is_listed.any():
        return 0, 1
    distinct, counts = np.unique(values[~is_listed], return_counts=True)
    for absent in distinct[np.argsort(-counts)[:2]]:
        is_present = values != absent
        hits = (is_present & is_listed).sum()
        if hits >= AGREEMENT * is_listed.sum() and is_present.mean() ** hits < CHANCE:
            return int(hits), int(is_present.sum())
    return 0, 1

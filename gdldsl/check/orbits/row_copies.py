"""Which rows of one big sample, such as the nodes and edges of a graph, are copies of others."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from gdldsl.check.orbits.copies import COMMON_SHARE, commoner_than, hops, numbered
from gdldsl.check.orbits.hashing import bits, mixed, totals
from gdldsl.data.arrays import Array, in_blocks
from gdldsl.data.dataset import Dataset
from gdldsl.data.splits.strata import Groups

MOST_COUNTED_COPIES = 16  # whole numbers agree by chance more often than measurements do

Colours = dict[str | None, Array]
"""A hash for each row of each set, of each edges domain and of the samples."""


def row_groups(datasets: Sequence[Dataset]) -> list[Groups]:
    """Elements are copies if they have the same rare inputs, or the same neighbourhoods too.

    Edges are copies if their ends are, in either order and in any edges domain.
    """
    own = [own_inputs(dataset) for dataset in datasets]
    common = {}
    for name in datasets[0].blueprint.sets:
        keys = np.concatenate([inputs[name] for inputs in own])
        ends = np.cumsum([len(inputs[name]) for inputs in own])
        common[name] = np.split(commoner_than(most_copies(datasets[0], name), keys), ends[:-1])
    colours = [
        told_apart(dataset, own[number], {name: each[number] for name, each in common.items()})
        for number, dataset in enumerate(datasets)
    ]
    return _groups(datasets, colours)


def twin_groups(dataset: Dataset) -> Groups:
    """Only the edges between the same two elements are joined."""
    places = {rows: mixed(rows or "", np.arange(len(s))) for rows, s in dataset.sample_of.items()}
    return _groups([dataset], [places])[0]


def _groups(datasets: Sequence[Dataset], colours: Sequence[Colours]) -> list[Groups]:
    pairs = zip(datasets, colours, strict=True)
    keys = [row_keys(data, y.rows, own.__getitem__) for data, own in pairs for y in data.outputs]
    ends = np.cumsum([len(each) for each in keys])
    numbers = iter(np.split(numbered(np.concatenate(keys)), ends[:-1]))
    return [{output.name: next(numbers) for output in dataset.outputs} for dataset in datasets]


def row_keys(dataset: Dataset, rows: str | None, of_set: Callable[[str | None], Array]) -> Array:
    """The colours of a set's elements. An edge has those of its two ends, in either order."""
    if not (rows and (edges := dataset.blueprint.edges.get(rows))):
        return of_set(rows)
    ends = zip(edges.ends, dataset.dense(rows), strict=True)
    source, target = (mixed(of_set(name)[places]) for name, places in ends)
    return source + target


def own_inputs(dataset: Dataset) -> Colours:
    colours = {rows: mixed(rows or "").repeat(len(s)) for rows, s in dataset.sample_of.items()}
    for field in dataset.inputs:
        for places, block in in_blocks(dataset.arrays[field.name]):
            flat = block.reshape(len(places), -1).astype(float)
            entries = mixed(field.name, np.arange(flat.shape[1]), bits(flat))
            colours[field.rows][places] += entries.sum(1)
    return colours


def told_apart(dataset: Dataset, own: Colours, common: Mapping[str, Array]) -> Colours:
    """The `own` colours, refined for the elements of each set whose inputs are `common`."""
    if not any(rows.any() for rows in common.values()):
        return own
    refined = refined_colours(dataset, own)
    return own | {name: np.where(rows, refined[name], own[name]) for name, rows in common.items()}


def refined_colours(dataset: Dataset, own: Colours) -> Colours:
    """Weisfeiler-Lehman colours, along edges in both directions and between nested sets."""
    blueprint, colours = dataset.blueprint, dict(own)
    links = [
        (own[name], list(zip(edges.ends, dataset.dense(name), strict=True)))
        for name, edges in blueprint.edges.items()
    ]
    for name, elements in blueprint.sets.items():
        children = np.arange(len(own[name]))
        if elements.within:
            links.append(
                (mixed(name), [(name, children), (elements.within, dataset.parents[name])])
            )
    for _ in range(hops(blueprint) if links else 0):
        before, colours = colours, {rows: mixed(each) for rows, each in colours.items()}
        for label, ends in links:
            for direction, ((sending, senders), (rows, receivers)) in enumerate((ends, ends[::-1])):
                messages = mixed(direction, label, before[sending][senders])
                colours[rows] += totals(receivers, messages, len(before[rows]))
    return colours


def most_copies(dataset: Dataset, rows: str) -> float:
    """How many elements may share their own inputs for those to identify one thing."""
    fields = [field for field in dataset.inputs if field.rows == rows]
    most = COMMON_SHARE * len(dataset.sample_of[rows])
    blocks = (block for field in fields for _, block in in_blocks(dataset.arrays[field.name]))
    if any(block.dtype.kind == "f" and (block % 1).any() for block in blocks):
        return most
    return min(most, MOST_COUNTED_COPIES) if sum(field.size for field in fields) > 1 else 0

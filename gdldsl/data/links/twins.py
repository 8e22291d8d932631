"""Which rows join the same two elements, and so give each other away."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, Rows
from gdldsl.data.dataset import Dataset

COPIED_SHARE = 0.95  # of the rows of other edges, for those to be a listing of the same links
STEP_SHARE = 0.1  # of the links, which one pass hides and scores


def pair_keys(data: Dataset, name: str, pairs: Array) -> Array:
    """For `pairs` [2, P] with the ends of `name`: a number that is the same for a reverse."""
    ends, (first, second) = data.blueprint.edges[name].ends, pairs.astype(np.int64, copy=False)
    if ends[0] == ends[1]:
        first, second = np.minimum(first, second), np.maximum(first, second)
    elif ends[0] > ends[1]:
        first, second = second, first
    return first * len(data.sample_of[max(ends)]) + second


def is_read(blueprint: Blueprint, edges: str) -> bool:
    """Whether the model reads these edges, which may be there only to be asked about."""
    sites = (site for stage in blueprint.stages for site in stage.built)
    sites_read = {*sites, *(field.site for field in blueprint.inputs)}
    return edges in blueprint.message_edges or any(site.rows == edges for site in sites_read)


def with_copies(data: Dataset) -> Dataset:
    """Records which edges list the links of asked ones again, as reversed ratings would."""
    blueprint, copies = data.blueprint, {}
    asked = blueprint.queries
    for name in (n for n in blueprint.edges if n not in {*asked, *asked.values()}):
        keys = pair_keys(data, name, data.dense(name))
        for queries, edges in asked.items():
            if _sets_of(blueprint, edges) == _sets_of(blueprint, name):
                # A held-out file adds queries, and no edges.
                links = pair_keys(data, edges, np.hstack([data.dense(edges), data.dense(queries)]))
                if np.isin(keys, links).sum() >= COPIED_SHARE * len(keys) > 0:
                    copies[name] = edges
    return replace(data, record=data.record.model_copy(update={"copies": copies}))


def _sets_of(blueprint: Blueprint, edges: str) -> tuple[str, ...]:
    return tuple(sorted(blueprint.edges[edges].ends))


class Twins:
    """Numbers the links: the pairs of elements that some query or edge joins, in either order.

    `link_of` has each row's link, for the queries and for the edges that are `hidden` with them.
    Those are the ones that are asked about, and the record's copies of these.
    """

    def __init__(self, data: Dataset) -> None:
        self.data, blueprint = data, data.blueprint
        self.hidden = [*dict.fromkeys(blueprint.queries.values()), *data.record.copies]
        between = {name: _sets_of(blueprint, name) for name in (*self.hidden, *blueprint.queries)}
        self.link_of: dict[str, Array] = {}
        self.count = 0
        for sets in dict.fromkeys(between.values()):
            keys = {n: pair_keys(data, n, data.dense(n)) for n in between if between[n] == sets}
            distinct, links = np.unique(np.concatenate(list(keys.values())), return_inverse=True)
            ends = np.cumsum([len(each) for each in keys.values()])
            self.link_of |= zip(keys, np.split(self.count + links, ends[:-1]), strict=True)
            self.count += len(distinct)

    def among(self, rows: Mapping[str, Array | slice]) -> Array:
        """bool [links]: those of the given `rows` of each domain."""
        found = np.zeros(self.count, bool)
        for name, own in rows.items():
            found[self.link_of[name][own]] = True
        return found

    def posed(self, is_hidden: Array, queries: Mapping[str, Rows]) -> Dataset:
        """The data without the edges of the hidden links, and with other `queries` and targets."""
        data, arrays = self.data, {**self.data.arrays, **queries}
        for name in self.hidden:
            shown = np.zeros(0, np.int64)
            if is_read(data.blueprint, name):
                shown = np.flatnonzero(~is_hidden[self.link_of[name]])
            arrays[name] = data.dense(name)[:, shown]
            arrays |= {f.name: data.dense(f.name)[shown] for f in data.inputs if f.rows == name}
        return replace(data, arrays=arrays, masks={})

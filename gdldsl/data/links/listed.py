"""Files list edges, never queries. So a reader takes an output on `queries(E)` to be on `E`."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gdldsl.blueprint.domains import Edges
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Output
from gdldsl.blueprint.parts import Typed
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Annotation, Dataset
from gdldsl.data.fields import NO_CLASS
from gdldsl.data.links.twins import pair_keys
from gdldsl.data.record import Recorder

YES_OR_NO = Typed(type=Category(classes=2))


class _Listed(Blueprint):
    @property
    def edges(self) -> dict[str, Edges]:
        return {name: edges for name, edges in super().edges.items() if name not in self.queries}


def as_listed(blueprint: Blueprint, by_name: Collection[str] = ()) -> Blueprint:
    """What a reader sees. It finds the outputs `by_name` under their own name, or not at all."""
    if not blueprint.queries:
        return blueprint

    def moved(output: Output) -> Output:
        rows = blueprint.queries.get(output.site.rows or "", output.site.rows)
        return output.model_copy(update={"site": output.site.model_copy(update={"rows": rows})})

    data = blueprint.data | {name: name for name in by_name}
    changed = {"outputs": tuple(map(moved, blueprint.outputs)), "data": data}
    return _Listed.model_construct(None, **dict(blueprint) | changed)


def may_be_drawn(blueprint: Blueprint) -> list[str]:
    """The outputs that say whether a pair is an edge, unless a column has their name."""
    return [
        output.name
        for output in blueprint.outputs
        if output.site.rows in blueprint.queries and not output.site.axes
        if output.typed == YES_OR_NO and output.name not in blueprint.data
    ]


def with_edge_targets(listed: Dataset, drawn: Collection[str], recorder: Recorder) -> Dataset:
    """The `drawn` outputs get the target 1 in each of the file's rows."""
    arrays = dict(listed.arrays)
    for output in (output for output in listed.outputs if output.name in drawn):
        count = len(listed.sample_of[output.rows])
        is_listed = np.arange(count) < count - recorder.added.get(output.rows, 0)
        arrays[output.name] = np.where(is_listed, 1, NO_CLASS).astype(np.int8)
    return replace(listed, arrays=arrays)


def with_queries(
    listed: Dataset, blueprint: Blueprint, drawn: Collection[str], recorder: Recorder
) -> Dataset:
    """What was read `as_listed`, with a query for each of the file's rows of the edges.

    An undirected edge that is listed both ways keeps one target of the `drawn` outputs.
    """
    if not blueprint.queries:
        return listed
    arrays, masks = dict(listed.arrays), {role: dict(by) for role, by in listed.masks.items()}
    annotations = dict(listed.annotations)
    for name, edges in blueprint.queries.items():
        count = listed.dense(edges).shape[1] - recorder.added.get(edges, 0)
        pairs = arrays[name] = listed.dense(edges)[:, :count]
        for option, stated in listed.annotations.items():
            if stated.rows == edges:
                annotations[option] = Annotation(name, stated.values[:count])
        for output in (o.name for o in blueprint.outputs if o.site.rows == name):
            roles = [by for by in masks.values() if output in by]
            for by in roles:
                by[output] = by[output][:count]
            if output in arrays:
                arrays[output] = listed.dense(output)[:count]
            if output in drawn and blueprint.edges[name].undirected:
                twins = np.unique(pair_keys(listed, edges, pairs), return_inverse=True)[1]
                is_reverse = _are_reverses(pairs, twins)
                arrays[output] = np.where(is_reverse, NO_CLASS, 1).astype(np.int8)
                for by in roles:  # an edge has the roles that its reverse was given
                    by[output] = by[output] | np.isin(twins, twins[by[output] & is_reverse])
    record = listed.record.model_copy(update={"drawn": tuple(drawn)}) if drawn else listed.record
    changed = replace(listed, arrays=arrays, masks=masks, annotations=annotations)
    return replace(changed, blueprint=blueprint, record=record)


def _are_reverses(pairs: Array, twins: Array) -> Array:
    """Of the rows between two elements, those in the rarer direction, or else the falling one."""
    ways = np.sign(pairs[1] - pairs[0])
    return ways * np.where(np.bincount(twins, ways) < 0, -1, 1)[twins] < 0

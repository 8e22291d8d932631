"""Undirected edges, which a file may list in one direction or in both."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, Refusal, listing

ROUNDING = 1e-5  # by which the inputs of an edge and of its reverse may differ


def with_reverses(dataset: Dataset, fields: Sequence[Field], recorder: Recorder) -> Dataset:
    """Each undirected edge in both directions. Raises Refusal where the two disagree.

    An added reverse follows the file's rows. It has the same inputs, and no target or role.
    """
    for name, edges in dataset.blueprint.edges.items():
        own = [field for field in fields if field.rows == name]
        if not edges.undirected or not len(lone := _lone(dataset, name, own)):
            continue
        pairs, arrays = dataset.dense(name), dict(dataset.arrays)
        arrays[name] = np.hstack([pairs, pairs[::-1, lone]])
        for field in own:
            values = dataset.dense(field.name)
            added = values[lone]
            if field.is_target:
                added = np.full(added.shape, field.absent, np.int8 if field.classes else np.float32)
            arrays[field.name] = np.concatenate([values, added])
        padding = {field.name: len(lone) for field in own}
        masks = {
            role: {output: np.pad(rows, (0, padding.get(output, 0))) for output, rows in by.items()}
            for role, by in dataset.masks.items()
        }
        recorder.added[name] = len(lone)
        annotations = dict(dataset.annotations)
        for option, each in dataset.annotations.items():
            if each.rows == name:
                annotations[option] = replace(
                    each, values=np.vstack([each.values, each.values[lone]])
                )
        probabilities = {
            output: np.concatenate([chances, chances[lone]]) if output in padding else chances
            for output, chances in dataset.probabilities.items()
        }
        dataset = replace(
            dataset,
            arrays=arrays,
            masks=masks,
            annotations=annotations,
            probabilities=probabilities,
        )
    return dataset


def _lone(dataset: Dataset, name: str, fields: Sequence[Field]) -> Array:
    """The rows that lack a reverse with the same inputs. Each repeated edge needs its own."""
    source, target = dataset.dense(name).astype(np.int64, copy=False)
    if not len(source):
        return source
    inputs = {f.name: dataset.dense(f.name) for f in fields if not f.is_target}
    columns = [values.reshape(len(source), -1) for values in inputs.values()]
    size = int(max(source.max(), target.max())) + 1
    pairs = np.minimum(source, target) * size + np.maximum(source, target)
    ways = np.sign(target - source).astype(np.int8)
    edges = np.unique(pairs, return_inverse=True)[1]
    for column in (column for block in columns for column in block.T):
        codes, values = pd.factorize(column, use_na_sentinel=False)
        edges = pd.factorize(edges * len(values) + codes)[0]
    surplus = np.bincount(edges, ways).astype(np.int32)[edges] * ways
    lone = np.flatnonzero(surplus > 0)
    if (np.bincount(edges[lone])[edges[lone]] > surplus[lone]).any():
        repeats = pd.Series(edges[lone]).groupby(edges[lone]).cumcount().to_numpy()
        lone = lone[repeats < surplus[lone]]
    if not columns:
        return lone
    # What is left between two elements in both directions was meant as one edge.
    forth, back = (lone[ways[lone] == way] for way in (1, -1))
    shared, *places = np.intersect1d(pairs[forth], pairs[back], return_indices=True)
    forth, back = forth[places[0]], back[places[1]]
    agree = [np.isclose(c[forth], c[back], ROUNDING, 0, equal_nan=True).all(1) for c in columns]
    if len(shared) and not (is_alike := np.all(agree, 0)).all():
        at = int(is_alike.argmin())
        differing = listing(n for n, same in zip(inputs, agree, strict=True) if not same[at])
        first, second = sorted((forth[at], back[at]))
        raise Refusal(
            Code.DATA_VALUE,
            f"edges {first} and {second} of `{name}` (from 0) join the same two elements in "
            f"opposite directions, but differ in {differing}",
            "give both the same values; list two separate edges with their ends in one order; or "
            "remove `undirected=true`",
        )
    return np.setdiff1d(lone, np.concatenate([forth, back]))

"""A data set's inputs as another spec would have read them."""

from dataclasses import replace

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Ragged, Rows, values_of
from gdldsl.data.counterparts import NEW, Values, category_values, counterparts, value_places
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import NO_CLASS, Field, input_fields
from gdldsl.data.lexicon import OTHER


class Incomparable(Exception):
    """Why a data set cannot be compared with that of an earlier run."""


class Translation:
    """From data like `dataset` to the terms of `blueprint`, whose categories have `values`.

    `rows` has the name in `blueprint` of each set that it has. Raises Incomparable.
    """

    def __init__(self, dataset: Dataset, blueprint: Blueprint, values: Values) -> None:
        own, self.blueprint = dataset.blueprint, blueprint
        wanted = {field.name: field for field in input_fields(blueprint)}
        offered = {field.name: field for field in input_fields(own)}
        read = {*blueprint.message_edges, *(field.rows for field in wanted.values())}
        edges = [name for name in blueprint.edges if name in read]
        self._sets = counterparts(blueprint.sets, own.sets)
        self._grids = counterparts(blueprint.any_size_grids, own.any_size_grids)

        def joins_the_same(name: str, other: str) -> bool:
            return tuple(map(self._sets.get, blueprint.edges[name].ends)) == own.edges[other].ends

        self._edges = counterparts(edges, own.edges, joins_the_same)
        rows: dict[str | None, str | None] = {None: None}
        rows.update((self._sets | self._edges).items())

        def is_alike(name: str, other: str) -> bool:
            a, b = wanted[name], offered[other]
            return (rows.get(a.rows, ""), _kind(a)) == (b.rows, _kind(b))

        self._inputs = counterparts(wanted, offered, is_alike)
        self.rows = {new: old for old, new in rows.items()}
        found = {**self._sets, **self._grids, **self._edges, **self._inputs}
        for name in (*blueprint.sets, *blueprint.any_size_grids, *edges, *wanted):
            if name not in found:
                raise Incomparable(f"this spec has nothing like its `{name}`")
        self._values, self._own_values = values, category_values(own, dataset.record)
        for name, other in self._inputs.items():
            if (
                name in values
                and (value_places(self._own_values[other], values[name]) == NEW).all()
            ):
                raise Incomparable(f"`{other}` has none of the values of its `{name}`")

    def __call__(self, part: Dataset) -> Dataset:
        """Numbers are rounded to float32, so that a run's precision does not matter."""
        arrays: dict[str, Rows] = {
            name: np.zeros((2, 0), np.int64) for name in self.blueprint.edges
        }
        arrays |= {name: part.arrays[other] for name, other in self._edges.items()}
        for name, other in self._inputs.items():
            array, words = part.arrays[other], self._own_values.get(other, ())
            if coded := part.coded.get(other):
                array, words = coded.codes, tuple(coded.words)
            values = values_of(array)
            if words != (classes := self._values.get(name, ())):
                places = value_places(words, classes)
                places[places == NEW] = len(classes) - (classes[-1] == OTHER)
                values = np.append(places, NO_CLASS)[values]
            elif values.dtype == np.float64:
                values = values.astype(np.float32)
            arrays[name] = replace(array, values=values) if isinstance(array, Ragged) else values
        parents = {name: part.parents[other] for name, other in self._sets.items()}
        shapes = {name: part.shapes[other] for name, other in self._grids.items()}
        return Dataset(part.path, self.blueprint, part.num_samples, arrays, parents, shapes)


def _kind(field: Field) -> object:
    return field.shape, field.any_size, bool(field.classes), bool(field.class_grid)

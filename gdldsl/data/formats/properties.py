"""Graphs whose numbers come under names, as a mesh's and an adjacency list's do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.fields import LARGEST_NUMBER, NO_CLASS, ONLY_OPTIONAL, Field, how_to_bind, sources
from gdldsl.data.formats.tables.values import UNKNOWN, class_positions, spelling_among
from gdldsl.diagnostics import Code, Refusal, listing


@dataclass(frozen=True)
class Properties:
    """Arrays [rows] or [rows, values] by name, for the rows that `noun` stands for."""

    noun: str
    arrays: Mapping[str, Array]

    def read(self, blueprint: Blueprint, field: Field) -> Array:
        """[rows, *field.shape]. Raises Refusal."""
        names = [self._name(field, str(source)) for source in sources(blueprint, field.name)]
        values = np.column_stack([self.arrays[name] for name in names]).astype(np.float64)
        if values.shape[1] != field.size:
            raise Refusal(
                Code.DATA_SHAPE,
                f"each {self.noun} has {values.shape[1]} values in {listing(names)}, but "
                f"`{field.name}` holds {field.size}",
                f"change the type of `{field.name}`, or bind it to another source",
            )
        is_missing = np.isnan(values) & field.may_be_missing
        read, is_bad = values, ~(np.abs(values) <= LARGEST_NUMBER)
        remedy = f"give finite numbers; {ONLY_OPTIONAL} NaN"
        if field.classes:
            distinct, codes = np.unique(values, return_inverse=True)
            read = class_positions(list(map(str, distinct)), field)[codes].reshape(values.shape)
            is_bad = (read == UNKNOWN) | np.isnan(values)
            remedy = f"the declared values are {listing(field.classes)}"
            read[is_missing] = NO_CLASS
        if at := first_true(is_bad & ~is_missing):
            row, column = at
            found = f"{self.noun} {row} (from 0) has {values[row, column]:g}"
            raise Refusal(Code.DATA_VALUE, f"{found}, which is no value of `{field.name}`", remedy)
        return read.astype(field.stored_type).reshape(len(values), *field.shape)

    def _name(self, field: Field, source: str) -> str:
        if name := spelling_among(source, self.arrays):
            return name
        offered = ", ".join(f"`{name}`" for name in self.arrays) or "nothing"
        raise Refusal(
            Code.DATA_MISSING,
            f"there is no `{source}` for `{field.name}`; each {self.noun} has {offered}",
            how_to_bind(field, source, self.arrays)
            if self.arrays
            else "give the data as an NPZ file",
        )


def joined_edges(sizes: Sequence[int], edges: Sequence[Array]) -> Array:
    """[2, E] over all graphs, from each one's number of nodes and its own edges."""
    starts = np.cumsum([0, *sizes[:-1]])
    return np.hstack([own + start for own, start in zip(edges, starts, strict=True)])

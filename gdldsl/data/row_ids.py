"""Which rows of a data set its files have, and what these call them."""

import numpy as np

from gdldsl.data.arrays import Array, Ragged, Rows
from gdldsl.data.dataset import Dataset

ID_COLUMNS = ("id", "source", "target")


def rows_read(dataset: Dataset, rows: str | None) -> int:
    """The reverses that reading added come after these."""
    return len(dataset.sample_of[rows]) - dataset.added.get(rows, 0)


def first_rows(values: Rows, count: int) -> Rows:
    if isinstance(values, Ragged):
        return Ragged(values.values[..., : values.lengths[:count].sum()], values.lengths[:count])
    return values[:count]


def row_ids(dataset: Dataset, rows: str | None, by_sample: bool = False) -> dict[str, Array]:
    """`id`, if the files have one; for edges `source` and `target`. Each is [rows read].

    An element without an id has that of its sample, as an atom has its molecule's.
    An end without an id is its position from 0: in the data, or `by_sample` in its own sample.
    """
    edges = dataset.blueprint.edges.get(rows or "")
    if not (rows and edges):
        if rows in dataset.ids or None not in dataset.ids:
            return {"id": dataset.ids[rows]} if rows in dataset.ids else {}
        return {"id": dataset.ids[None][dataset.sample_of[rows]]}
    found, ends = {}, dataset.dense(rows)[:, : rows_read(dataset, rows)]
    for column, name, places in zip(ID_COLUMNS[1:], edges.ends, ends, strict=True):
        if name in dataset.ids:
            places = dataset.ids[name][places]
        elif by_sample:
            places = places - np.searchsorted(
                dataset.sample_of[name], dataset.sample_of[name][places]
            )
        found[column] = places
    return found

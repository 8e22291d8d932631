"""The rows of each split, as a run stores them."""

import io
from collections.abc import Mapping, Sequence

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Subset
from gdldsl.data.formats.npz.archive import write_arrays
from gdldsl.data.shards import selected_parts
from gdldsl.data.splits.folds import Fold


def split_rows(folds: Sequence[Fold], orders: Mapping[str, Array]) -> bytes:
    """An NPZ file. `FOLD/ROLE` has the samples, ascending and from 0 in the role's own data.

    Where a role has only some of the targets of its samples, `FOLD/ROLE/OUTPUT` has those rows.
    `orders` has, by the data's option, each sample's place in a Python data set.
    """
    arrays: dict[str, Array] = {}
    for number, fold in enumerate(folds, 1):
        for role, subset in fold.roles.items():
            samples = subset.samples()
            order = orders.get("data" if subset.dataset is fold.train.dataset else role)
            arrays[f"{number}/{role}"] = samples if order is None else np.sort(order[samples])
            for output in subset.dataset.outputs:
                whole = np.isin(subset.dataset.sample_of[output.rows], samples)
                whole &= subset.dataset.labelled[output.name]
                if (whole != subset.selection[output.name]).any():
                    arrays[f"{number}/{role}/{output.name}"] = _rows(subset, output.name)
    file = io.BytesIO()
    write_arrays(file, arrays)
    return file.getvalue()


def _rows(subset: Subset, output: str) -> Array:
    return np.flatnonzero(np.concatenate([p.selection[output] for p in selected_parts(subset)]))

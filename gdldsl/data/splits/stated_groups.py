"""The groups that `split_by` states, joined with those that are found."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gdldsl.data.dataset import Dataset
from gdldsl.data.splits.strata import Groups


def with_stated_groups(datasets: Sequence[Dataset], found: Sequence[Groups]) -> list[Groups]:
    """The finest groups that part neither those `found` nor rows with the same `split_by`."""
    own, values = [], []
    for dataset, groups in zip(datasets, found, strict=True):
        if stated := dataset.annotations.get("split_by"):
            for output in dataset.outputs:
                rows = dataset.labelled[output.name]
                own.append(groups[output.name][rows])
                values.append(stated.values[dataset.annotated_rows(stated, output)[rows]])
    if not own:
        return list(found)
    first = 1 + max(int(numbers.max(initial=0)) for each in found for numbers in each.values())
    distinct, keys = np.unique(np.concatenate(values), axis=0, return_inverse=True)
    size, ends = first + len(distinct), (np.concatenate(own), first + keys.ravel())
    links = coo_array((np.ones(keys.size, bool), ends), shape=(size, size))
    joined = connected_components(links, directed=False)[1]
    return [{name: joined[numbers] for name, numbers in each.items()} for each in found]

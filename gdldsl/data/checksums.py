"""Checksums of data, by which a resumed run knows that it is the same."""

import zlib
from collections.abc import Iterable

import numpy as np

from gdldsl.data.arrays import Array, in_blocks, values_of
from gdldsl.data.dataset import Dataset


def data_checksum(dataset: Dataset) -> str:
    """Changes with the values that the spec reads, and not with the file's name or age."""
    values = []
    for name, rows in sorted({**dataset.arrays, **dataset.shapes}.items()):
        array = values_of(rows)
        # A run of format 1 has the checksum of the reading for float32, whatever its precision.
        is_rounded = not dataset.record.is_kept and name in dataset.widened and array.itemsize > 4
        values.append(array.astype(np.float32) if is_rounded else array)
    values += [parents for _, parents in sorted(dataset.parents.items())]
    values += [annotation.values for _, annotation in sorted(dataset.annotations.items())]
    values += [chances for _, chances in sorted(dataset.probabilities.items())]
    return checksum([*values, *(weights for _, weights in sorted(dataset.weights.items()))])


def checksum(arrays: Iterable[Array]) -> str:
    total = 0
    for array in arrays:
        for _, block in in_blocks(array):
            total = zlib.crc32(block.tobytes(), total)
    return f"{total:08x}"

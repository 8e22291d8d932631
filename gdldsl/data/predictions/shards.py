"""Writing the predictions for a folder of shards, with those of one shard in memory at a time."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from gdldsl.data.arrays import Rows
from gdldsl.data.fields import Field
from gdldsl.data.predictions.files import checked_kind, dump_predictions, write_predictions
from gdldsl.data.predictions.table import IdColumns
from gdldsl.diagnostics import Code, Refusal, Span
from gdldsl.files import Writer

SIZES_DIFFER = Refusal(
    Code.DATA_SHAPE,
    "the shards' grids differ in size, so their predictions do not fit in one file",
    "give `-o` a folder, which gets a file for each shard",
)


def write_shard_predictions(
    path: Path,
    outputs: Sequence[Field],
    shards: Sequence[Path],
    predict: Callable[[Path], tuple[Mapping[str, Rows], IdColumns]],
    writer: Writer,
) -> None:
    """One file with the shards' rows in turn; or, for a `path` with no suffix, a file for each."""
    if not path.suffix or path.is_dir():
        files = {path / shard.name: shard for shard in shards}
        for each in files:
            writer.check(each, checked_kind(each, outputs))
        for each, shard in files.items():
            values, ids = predict(shard)
            write_predictions(each, outputs, values, writer, ids)
        return
    join = _join_arrays if path.suffix.lower() == ".npz" else _join_tables
    with (
        writer.replacing(path, checked_kind(path, outputs)) as file,
        tempfile.TemporaryDirectory(".partial", ".", Path(file.name).parent) as scratch,
    ):
        parts = [Path(scratch, str(index)) for index in range(len(shards))]
        for part, shard in zip(parts, shards, strict=True):
            with part.open("wb") as written:
                dump_predictions(written, path.suffix, outputs, *predict(shard))
        if not join(parts, file):
            raise SIZES_DIFFER.at(Span(str(path)))


def _join_tables(parts: Sequence[Path], file: BinaryIO) -> bool:
    """Returns whether the `parts` fit together."""
    headers = set()
    for part in parts:
        with part.open("rb") as table:
            headers.add(header := table.readline())
            if part is parts[0]:
                file.write(header)
            shutil.copyfileobj(table, file)
    return len(headers) == 1


def _join_arrays(parts: Sequence[Path], file: BinaryIO) -> bool:
    """Returns whether the `parts` fit together."""
    shapes: dict[str, list[tuple[int, ...]]] = {}
    types = {}
    for part in parts:
        with np.load(part) as arrays:
            for name, array in arrays.items():
                shapes.setdefault(name, []).append(array.shape)
                types[name] = npy.dtype_to_descr(array.dtype)
    if any(shape[1:] != each[0][1:] for each in shapes.values() for shape in each):
        return False
    with ZipFile(file, "w") as archive:
        for name, each in shapes.items():
            shape = sum(shape[0] for shape in each), *each[0][1:]
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": types[name], "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(member, header)
                for part in parts:
                    with np.load(part) as arrays:
                        member.write(arrays[name].tobytes())
    return True

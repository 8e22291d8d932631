"""Choosing the reader for a path, and the checks that hold for every format."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.adjacency import is_adjacency_lists, read_adjacency_lists
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, input_fields, output_fields
from gdldsl.data.folders import files_in
from gdldsl.data.graph6 import is_graph6, read_graph6
from gdldsl.data.meshes import is_mesh, read_meshes
from gdldsl.data.node_folder import is_node_folder, read_node_folder
from gdldsl.data.npz import read_npz
from gdldsl.data.precision import at_precision, with_precision
from gdldsl.data.record import Record
from gdldsl.data.structure import check_structure
from gdldsl.data.table import read_table
from gdldsl.data.tu import is_tu, read_tu
from gdldsl.data.xyz import is_xyz, read_xyz
from gdldsl.diagnostics import Code, Refusal, Span, error


def read_dataset(
    path: Path,
    blueprint: Blueprint,
    *,
    targets: bool = True,
    bound: Collection[str] = (),
    wide: bool = False,
    record: Record | None = None,
) -> Dataset:
    """Reads a file or folder in any format of docs/data.md. Raises GdlError.

    Without `targets`, outputs and masks are not looked at. `bound` names the fields whose source
    the user gave for this very file, so that no other may stand in for it. `wide` reads for a
    model in float64. Given the `record` of the training data, the file is read as that was.
    """
    fields = input_fields(blueprint) + (output_fields(blueprint) if targets else [])
    is_npz = path.suffix.lower() == ".npz" and not path.is_dir()
    fields = with_precision(fields, blueprint, wide, is_npz=is_npz, is_xyz=is_xyz(path))
    try:
        if is_npz:
            dataset = read_npz(path, blueprint, fields, bound)
        else:
            dataset = _reader(path, blueprint)(path, blueprint, fields)
        _check_edges_stay_in_samples(dataset)
        check_structure(dataset)
    except Refusal as refusal:
        raise refusal.at(Span(str(path))) from None
    except OSError as failure:
        raise error(
            Code.FILE,
            f"cannot read the data: {failure.strerror or failure}",
            Span(str(failure.filename or path)),
            "give the path of a table, an NPZ, XYZ, graph6 or mesh file, or a folder of graphs",
        ) from None
    except MemoryError:
        message = "the data does not fit in memory"
        raise error(Code.LIMIT, message, Span(str(path)), "use a part of it") from None
    return at_precision(dataset, fields)


def _reader(
    path: Path, blueprint: Blueprint
) -> Callable[[Path, Blueprint, Sequence[Field]], Dataset]:
    if not path.is_dir() and is_xyz(path):
        return read_xyz
    files = files_in(path)
    if path.is_dir() and any(map(is_tu, files)):
        return read_tu
    if any(map(is_mesh, files)):
        return read_meshes
    if any(map(is_graph6, files)):
        return read_graph6
    if path.is_dir() and is_node_folder(path, blueprint):
        return read_node_folder
    if blueprint.sets and any(map(is_adjacency_lists, files)):
        return read_adjacency_lists
    return read_tu if path.is_dir() else read_table


def _check_edges_stay_in_samples(dataset: Dataset) -> None:
    for name, edges in dataset.blueprint.edges.items():
        at_target = dataset.sample_of[edges.ends[1]][dataset.dense(name)[1]]
        at_source = dataset.sample_of[name]
        for edge in np.flatnonzero(at_source != at_target)[:1]:
            raise Refusal(
                Code.DATA_VALUE,
                f"edge {edge} of `{name}` joins sample {at_source[edge]} to sample "
                f"{at_target[edge]} (all counted from 0)",
                "number the elements over the whole data set, not within each sample",
            )

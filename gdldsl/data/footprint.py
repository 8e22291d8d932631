"""The files that belong to a data set, or would if they existed: no output may land on them."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.fields import sources
from gdldsl.data.formats.atoms.xyz import is_xyz
from gdldsl.data.formats.folders import (
    CSV_SUFFIXES,
    LABEL_WORDS,
    NETCDF_SUFFIXES,
    files_in,
    plain_name,
    tables_called,
)
from gdldsl.data.formats.graphs.graph6 import is_graph6
from gdldsl.data.formats.graphs.node_folder import EDGE_WORDS, NODE_WORDS, is_node_folder
from gdldsl.data.formats.graphs.tu import is_tu
from gdldsl.data.formats.meshes.reader import is_mesh
from gdldsl.data.formats.shard_files import shard_files
from gdldsl.data.formats.sourced import sourced_format
from gdldsl.data.formats.tables.role_columns import ROLE_OF, SPLIT_WORDS
from gdldsl.files import Writer, writing

Test = Callable[[Path], bool]


def writer_beside(
    data: Iterable[Path | None], blueprint: Blueprint, others: Iterable[Path], overwrite: bool
) -> Writer:
    """The writer of a command that reads the data sets at `data`, and the files `others`."""
    inputs, tests = list(others), []
    for path in filter(None, data):
        inputs.append(path)
        folder = path if path.is_dir() else path.parent
        with writing(folder, "beside the data"):
            if path.exists() and (belongs := _test_of_names(path, folder, blueprint)):
                inputs += filter(belongs, files_in(folder))
                tests.append((os.path.realpath(folder), belongs))

    def would_be_data(file: Path) -> bool:
        place = os.path.realpath(file.parent)
        return any(place == folder and belongs(file) for folder, belongs in tests)

    return Writer(inputs, overwrite, would_be_data)


def _test_of_names(path: Path, folder: Path, blueprint: Blueprint) -> Test | None:
    """Whether a file in `folder` is read with `path`, for training if not for predicting."""
    if sourced := sourced_format(blueprint):
        return partial(sourced.reads, blueprint) if path.is_dir() else None
    files = files_in(path)
    if path.is_dir() and any(map(is_tu, files)):
        return lambda file: file.suffix == ".txt"
    if any(map(is_mesh, files)):
        stems = {plain_name(file).stem for file in files_in(folder) if is_mesh(file)}
        tables = {stem + suffix for stem in stems for suffix in CSV_SUFFIXES}
        return lambda file: is_mesh(file) or plain_name(file).name in tables or _is_labels(file)
    if any(map(is_graph6, files)):
        return lambda file: is_graph6(file) or _is_labels(file)
    if not path.is_dir():
        return None
    domains = [*blueprint.sets, *blueprint.edges]
    words = [*NODE_WORDS, *EDGE_WORDS, *map(str.lower, domains)]
    if shard_files(path, blueprint) or not is_node_folder(path, blueprint):
        # An NPZ file would be a shard, and a node table would change the folder's format.
        return lambda file: (
            plain_name(file).suffix in (".npz", ".txt", *NETCDF_SUFFIXES)
            or is_xyz(file)
            or bool(tables_called([file], words))
        )
    words += [*ROLE_OF, *SPLIT_WORDS, "mtx"]
    named = {str(sources(blueprint, domain)[0]).lower() for domain in domains}
    return lambda file: bool(
        tables_called([file], words) or named & {file.name.lower(), plain_name(file).stem}
    )


def _is_labels(file: Path) -> bool:
    return bool(tables_called([file], LABEL_WORDS))
